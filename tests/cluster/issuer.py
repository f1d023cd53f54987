"""Issues short-lived credentials for a test cluster, and is its API server's token webhook.

usage: issuer.py ADDRESS (in the cluster's state directory)

  GET /token, /certificate  ?user=U&seconds=S[&groups=A,B][&apiVersion=V]  an ExecCredential
  GET /revoke?user=U   revokes U's tokens so far, and answers once the API server refuses them
  POST /review         the webhook

The API server remembers an accepted token for ten seconds, and no flag changes that. So a token that
is to live less is shown to the API server ten seconds before its end, and handed out only later: the
server's memory of it and the token then run out together. A user's first such token is a short wait.
"""

import contextlib
import http.client
import json
import secrets
import ssl
import sys
import threading
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

PORT = 6480
SERVER_MEMORY_SECONDS = 10
TOKENS_AGED_PER_SECOND = 2
KEEP_AGEING_SECONDS = 60


@dataclass(frozen=True)
class Identity:
    user: str
    groups: tuple[str, ...]


@dataclass
class Token:
    identity: Identity
    expiry: int
    text: str = field(default_factory=lambda: secrets.token_hex(16))
    handed_out: bool = False


class ApiServer:
    """One kept-alive connection, used to learn what the API server makes of a token."""

    def __init__(self) -> None:
        trust = ssl.create_default_context(cafile="ca.crt")
        self.connection = http.client.HTTPSConnection("127.0.0.1", 6443, context=trust, timeout=5)

    def refuses(self, token: Token) -> bool:
        try:
            self.connection.request("GET", "/version", headers={"Authorization": f"Bearer {token.text}"})
            response = self.connection.getresponse()
            response.read()
        except (OSError, http.client.HTTPException):
            self.connection.close()
            return False
        return response.status == 401


class Tokens:
    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.live: dict[str, Token] = {}
        self.last_wanted: dict[Identity, float] = {}

    def add(self, token: Token) -> Token:
        with self.changed:
            self.live[token.text] = token
        return token

    def issue(self, identity: Identity, seconds: int) -> Token:
        if seconds >= SERVER_MEMORY_SECONDS:
            return self.add(Token(identity, int(time.time()) + seconds, handed_out=True))
        with self.changed:
            self.last_wanted[identity] = time.time()
            while not (token := self.aged(identity, seconds)):
                self.changed.wait()
            token.handed_out = True
            return token

    def aged(self, identity: Identity, seconds: int) -> Token | None:
        """An unused token with between `seconds` and one more left."""
        expiry = int(time.time()) + seconds + 1
        unused = (token for token in self.live.values() if not token.handed_out)
        return next((token for token in unused if (token.identity, token.expiry) == (identity, expiry)), None)

    def age_forever(self) -> None:
        server = ApiServer()
        while True:
            time.sleep(1 - time.time() % 1)
            now = int(time.time())
            with self.changed:
                self.live = {text: token for text, token in self.live.items() if token.expiry > now}
                wanted = [who for who, when in self.last_wanted.items() if now - when < KEEP_AGEING_SECONDS]
                self.changed.notify_all()
            for identity in wanted * TOKENS_AGED_PER_SECOND:
                server.refuses(self.add(Token(identity, now + SERVER_MEMORY_SECONDS)))

    def revoke(self, user: str) -> None:
        with self.changed:
            revoked = [t for t in self.live.values() if t.handed_out and t.identity.user == user]
            for token in revoked:
                del self.live[token.text]
        server = ApiServer()
        with contextlib.closing(server.connection):
            for token in revoked:
                while not server.refuses(token):
                    time.sleep(0.2)

    def review(self, text: str) -> dict[str, Any]:
        token = self.live.get(text)
        if not token or token.expiry <= time.time():
            return {"authenticated": False}
        user = {"username": token.identity.user, "groups": token.identity.groups}
        return {"authenticated": True, "user": user}


def sign_certificate(identity: Identity, expiry: int) -> dict[str, str]:
    authority = x509.load_pem_x509_certificate(Path("ca.crt").read_bytes())
    authority_key = serialization.load_pem_private_key(Path("ca.key").read_bytes(), None)
    assert isinstance(authority_key, ec.EllipticCurvePrivateKey)
    key = ec.generate_private_key(ec.SECP256R1())
    names = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group) for group in identity.groups]
    certificate = (
        x509.CertificateBuilder()
        .subject_name(x509.Name([*names, x509.NameAttribute(NameOID.COMMON_NAME, identity.user)]))
        .issuer_name(authority.subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(datetime.fromtimestamp(time.time() - 1, UTC))
        .not_valid_after(datetime.fromtimestamp(expiry, UTC))
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH]), critical=False)
        .sign(authority_key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    key_pem = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return {
        "clientCertificateData": certificate.public_bytes(pem).decode(),
        "clientKeyData": key_pem.decode(),
    }


def exec_credential(kind: str, query: dict[str, str]) -> dict[str, Any]:
    groups = query.get("groups", "system:masters").split(",")
    identity = Identity(query["user"], tuple(filter(None, groups)))
    seconds = int(query["seconds"])
    if kind == "token":
        token = TOKENS.issue(identity, seconds)
        expiry, status = token.expiry, {"token": token.text}
    else:
        expiry = int(time.time()) + seconds + 1
        status = sign_certificate(identity, expiry)
    status["expirationTimestamp"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(expiry))
    version = query.get("apiVersion", "client.authentication.k8s.io/v1")
    return {"apiVersion": version, "kind": "ExecCredential", "status": status}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        if url.path in ("/token", "/certificate"):
            self.reply(exec_credential(url.path[1:], query))
        elif url.path == "/revoke":
            TOKENS.revoke(query["user"])
            self.reply({})
        else:
            self.send_error(404)

    def do_POST(self) -> None:
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.reply({**review, "spec": {}, "status": TOKENS.review(review["spec"]["token"])})

    def reply(self, document: dict[str, Any]) -> None:
        body = json.dumps(document).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def server_bind(self) -> None:
        # The default also looks up the address's name, and the cluster has no DNS.
        self.socket.bind(self.server_address)


TOKENS = Tokens()
threading.Thread(target=TOKENS.age_forever, daemon=True).start()
Server((sys.argv[1], PORT), Handler).serve_forever()
