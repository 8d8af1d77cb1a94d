"""A TCP proxy on loopback that can fail in the ways that a network does."""

import asyncio
from contextlib import asynccontextmanager, suppress
from itertools import cycle

from sqlalchemy import make_url


class Proxy:
    def __init__(self, *targets):
        self._targets = cycle(targets)
        self.cuts = 0
        # Given the size of some bytes of a reply, says after how many of them to cut, if at all.
        self.cut_after = lambda size: None
        self._writers = set()
        self._is_down = False
        self._flowing = asyncio.Event()
        self._flowing.set()
        self._doomed = None

    def lead_to(self, target):
        """For new connections, as when a name is given another address."""
        self._targets = cycle([target])

    def cut(self):
        """Reset the connections that are open."""
        for writer in self._writers:
            writer.transport.abort()

    def go_down(self):
        self._is_down = True
        self.cut()

    def hang(self):
        """Pass nothing on, but close nothing either."""
        self._flowing.clear()

    def come_back(self):
        self._is_down = False
        self._flowing.set()

    def lose_reply(self, after, then=b"COMMIT"):
        """Once a connection has sent `after`, let its next `then` through and drop the reply."""
        self._doomed = after, then, asyncio.Event()
        return self._doomed[2]

    async def _serve(self, reader, writer):
        writers = [writer]
        with suppress(OSError):
            if not self._is_down:
                upstream_reader, upstream = await asyncio.open_connection(*next(self._targets))
                writers.append(upstream)
                self._writers.update(writers)
                state = {}
                await asyncio.gather(
                    self._pump(reader, upstream, state, is_request=True),
                    self._pump(upstream_reader, writer, state, is_request=False),
                )
        self._writers.difference_update(writers)
        for each in writers:
            each.transport.abort()

    async def _pump(self, reader, writer, state, *, is_request):
        with suppress(OSError):
            while data := await reader.read(2**16):
                await self._flowing.wait()
                if not is_request and "lost" in state:
                    # Several statements may share the request, and all of them are to run.
                    with suppress(TimeoutError):
                        await asyncio.wait_for(reader.read(), 0.2)
                    state["lost"].set()
                    break
                if is_request and self._doomed:
                    after, then, lost = self._doomed
                    state["armed"] = state.get("armed") or after in data
                    if state["armed"] and then in data:
                        state["lost"], self._doomed = lost, None
                if not is_request and (kept := self.cut_after(len(data))) is not None:
                    self.cuts += 1
                    writer.write(data[:kept])
                    break
                writer.write(data)
                await writer.drain()
        writer.close()


@asynccontextmanager
async def proxy_to(*targets):
    """A proxy whose `port` leads to each (host, port) in turn."""
    proxy = Proxy(*targets)
    async with await asyncio.start_server(proxy._serve, "127.0.0.1", 0) as server:
        proxy.port = server.sockets[0].getsockname()[1]
        try:
            yield proxy
        finally:
            proxy.come_back()
            proxy.go_down()


@asynccontextmanager
async def database_proxy(database_url):
    """A proxy whose `url` leads to the same database."""
    url = make_url(database_url)
    async with proxy_to((url.host, url.port or 3306)) as proxy:
        proxy.url = url.set(host="127.0.0.1", port=proxy.port).render_as_string(hide_password=False)
        yield proxy
