"""What stands between a client and an API server. Prints its port, then serves until it is killed.

    gateway.py KIND UPSTREAM LOG [--tls CERT KEY] [--login USER:PASSWORD] [--prefix PATH]

KIND is `connect` or `socks5` for a proxy, or `front` for a gateway that ends TLS and strips a path prefix.
It connects only to UPSTREAM, and adds a line to LOG for each client that it lets through.
"""

import argparse
import asyncio
import base64
import contextlib
import ssl
from asyncio import StreamReader, StreamWriter

parser = argparse.ArgumentParser()
parser.add_argument("kind")
parser.add_argument("upstream")
parser.add_argument("log")
parser.add_argument("--tls", nargs=2)
parser.add_argument("--login")
parser.add_argument("--prefix", default="")
options = parser.parse_args()


# Each kind answers its client, and gives the first bytes for the server, or None to refuse.
async def connect(reader: StreamReader, writer: StreamWriter) -> bytes | None:
    head = await reader.readuntil(b"\r\n\r\n")
    if options.login and b" Basic " + base64.b64encode(options.login.encode()) + b"\r\n" not in head:
        writer.write(b"HTTP/1.1 407 Proxy Authentication Required\r\nContent-Length: 0\r\n\r\n")
        return None
    writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
    return b""


async def socks5(reader: StreamReader, writer: StreamWriter) -> bytes | None:
    async def counted() -> bytes:
        return await reader.readexactly((await reader.readexactly(1))[0])

    await reader.readexactly(1)
    method = b"\2" if options.login else b"\0"
    if method not in await counted():
        writer.write(b"\5\xff")
        return None
    writer.write(b"\5" + method)
    if options.login:
        await reader.readexactly(1)
        if await counted() + b":" + await counted() != options.login.encode():
            writer.write(b"\1\1")
            return None
        writer.write(b"\1\0")
    is_name = (await reader.readexactly(4))[3] == 3
    await (counted() if is_name else reader.readexactly(4))
    await reader.readexactly(2)
    writer.write(b"\5\0\0\1" + bytes(6))
    return b""


async def front(reader: StreamReader, writer: StreamWriter) -> bytes | None:
    method, rest = (await reader.readuntil(b"\r\n\r\n")).split(b" ", 1)
    if not rest.startswith(options.prefix.encode() + b"/"):
        writer.write(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
        return None
    head = method + b" " + rest[len(options.prefix) :]
    # One request for each connection, so that every one passes the check above.
    return head if b"\r\nupgrade:" in head.lower() else head[:-2] + b"Connection: close\r\n\r\n"


async def copy(reader: StreamReader, writer: StreamWriter) -> None:
    with contextlib.closing(writer):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()


async def serve(reader: StreamReader, writer: StreamWriter) -> None:
    with contextlib.closing(writer), contextlib.suppress(OSError, EOFError):
        first = await {"connect": connect, "socks5": socks5, "front": front}[options.kind](reader, writer)
        if first is None:
            return
        with open(options.log, "a") as log:
            print(file=log)
        tls = ssl._create_unverified_context() if options.kind == "front" else None
        from_server, to_server = await asyncio.open_connection(*options.upstream.split(":"), ssl=tls)
        to_server.write(first)
        await asyncio.gather(copy(reader, to_server), copy(from_server, writer))


async def main() -> None:
    tls = None
    if options.tls:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(*options.tls)
    server = await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls)
    print(server.sockets[0].getsockname()[1])
    await server.serve_forever()


asyncio.run(main())
