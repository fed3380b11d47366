"""Usage: serve ADDRESS | call WAY... | hold WAY..."""

import asyncio
import os
import sys

from websockets.asyncio.client import connect
from websockets.asyncio.server import serve


async def echo(socket):
    async for message in socket:
        await (
            socket.close(4000, "bye") if message == "close" else socket.send(message)
        )


async def greet(way):
    address, _, proxy = way.partition(",")
    proxy = f"http://{proxy}" if proxy else None
    socket = await connect(f"ws://{address}/x", proxy=proxy, subprotocols=["chat"])
    await socket.send(["hel", "lo"])
    return socket, await socket.recv()


async def call(way):
    socket, greeting = await greet(way)
    noise = os.urandom(900_000)
    await socket.send(noise)
    echoed = await socket.recv() == noise
    ponged = await (await socket.ping()) >= 0
    await socket.send("close")
    await socket.wait_closed()
    closed = socket.close_code, socket.close_reason
    print(socket.subprotocol, greeting, echoed, ponged, *closed)


async def main(mode, *ways):
    if mode == "serve":
        server = await serve(echo, *ways[0].split(":"), subprotocols=["chat"])
        print("ready", flush=True)
        await server.serve_forever()
    elif mode == "call":
        for way in ways:
            await call(way)
    else:
        sockets = [await greet(way) for way in ways]
        print("open", flush=True)
        for socket, _ in sockets:
            await socket.wait_closed()
            print(int(socket.close_code))


asyncio.run(main(*sys.argv[1:]))
