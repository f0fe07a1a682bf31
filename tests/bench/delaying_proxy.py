"""A proxy between two Unix sockets that holds back all that a client sends, as a program: LISTEN SERVER SECONDS."""

from __future__ import annotations

import asyncio
import selectors
import sys
from contextlib import suppress


async def relay(source: asyncio.StreamReader, sink: asyncio.StreamWriter, delay: float) -> None:
    """Reading goes on while earlier data is held, so a pipeline pays the delay once, as on a real network."""
    loop = asyncio.get_running_loop()
    with suppress(ConnectionError):
        while data := await source.read(1 << 16):
            loop.call_later(delay, sink.write, data)
    loop.call_later(delay, sink.close)


async def main(listen: str, server: str, delay: float) -> None:
    async def serve(from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        from_server, to_server = await asyncio.open_unix_connection(server)
        await asyncio.gather(relay(from_client, to_server, delay), relay(from_server, to_client, 0))

    proxy = await asyncio.start_unix_server(serve, listen)
    print("ready", flush=True)
    await proxy.serve_forever()


if __name__ == "__main__":
    # select takes its timeout in microseconds; epoll would round it up to whole milliseconds.
    precise_loop = asyncio.SelectorEventLoop(selectors.SelectSelector())
    precise_loop.run_until_complete(main(sys.argv[1], sys.argv[2], float(sys.argv[3])))
