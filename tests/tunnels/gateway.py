"""gateway.py CLUSTER_DIR ADDRESS MODE LOG: an HTTPS gateway in front of the API server.

MODE says what a plain SPDY upgrade meets: `pass`, a status such as `403`, or `mute` (101, then nothing).
It prints its port. LOG gets a line for each request, and the number of streams on each SPDY link that ends.
"""

import asyncio
import contextlib
import ssl
import sys
from asyncio import StreamReader, StreamWriter

cluster, address, mode, log_path = sys.argv[1:]
SYN_STREAM = b"\x80\x03\x00\x01"


def log(line: str) -> None:
    with open(log_path, "a") as file:
        file.write(line + "\n")


async def copy(reader: StreamReader, writer: StreamWriter) -> None:
    with contextlib.suppress(OSError), contextlib.closing(writer):
        while chunk := await reader.read(1 << 18):
            writer.write(chunk)
            await writer.drain()


async def copy_frames(start: bytes, reader: StreamReader, writer: StreamWriter) -> None:
    streams = 0
    try:
        while True:
            header = start + await reader.readexactly(8 - len(start))
            start = b""
            writer.write(header + await reader.readexactly(int.from_bytes(header[5:], "big")))
            streams += header.startswith(SYN_STREAM)
            await writer.drain()
    finally:
        log(f"streams {streams}")


async def copy_requests(client: StreamReader, to_client: StreamWriter, to_server: StreamWriter) -> None:
    kind = None
    # Requests start with a letter, and the frames of both protocols with a high bit.
    while (start := await client.readexactly(1)) < b"\x80":
        head = start + await client.readuntil(b"\r\n\r\n")
        kinds = [name for name in ("spdy", "websocket") if f"upgrade: {name}".encode() in head.lower()]
        kind = kinds[0] if kinds else "watch" if b"watch=true" in head else "read"
        log(f"{kind} {head.split()[1].decode()}")
        if kind != "spdy" or mode == "pass":
            to_server.write(head)
        elif mode == "mute":
            to_client.write(b"HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\n\r\n")
            await client.read()
        else:
            to_client.write(f"HTTP/1.1 {mode} No\r\nContent-Length: 14\r\n\r\nWebSocket only".encode())
    if kind == "spdy":
        await copy_frames(start, client, to_server)
    to_server.write(start)
    await copy(client, to_server)


async def serve(client: StreamReader, to_client: StreamWriter) -> None:
    server, to_server = await asyncio.open_connection(*address.split(":"), ssl=trust)
    replies = asyncio.create_task(copy(server, to_client))
    with contextlib.suppress(OSError, EOFError), contextlib.closing(to_server):
        await copy_requests(client, to_client, to_server)
    await replies


async def main() -> None:
    identity = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    identity.load_cert_chain(f"{cluster}/server.crt", f"{cluster}/server.key")
    listener = await asyncio.start_server(serve, "127.0.0.1", 0, ssl=identity, backlog=1024)
    print(listener.sockets[0].getsockname()[1])
    await listener.serve_forever()


trust = ssl.create_default_context(cafile=f"{cluster}/ca.crt")
trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
asyncio.run(main())
