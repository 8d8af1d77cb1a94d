"""Keeps in touch with the sidecars behind one agent's URL, for the runs that they hold."""

import asyncio
from collections.abc import Mapping

import aiohttp
import msgspec
from yarl import URL

from threadkeep.agents.sidecar_protocol import HERE, PING_SECONDS, SIDECAR, Orders
from threadkeep.agents.tether import Order, Tether, name_of
from threadkeep.tasks import Tasks

# A ping that takes this long still leaves time for the next, before the sidecar gives us up.
_TIMEOUT = aiohttp.ClientTimeout(total=1.5)


class Sidecars:
    def __init__(
        self, session: aiohttp.ClientSession, url: URL, headers: Mapping[str, str]
    ) -> None:
        self._session, self._url, self._headers = session, url, headers
        self._by_address: dict[str, _Sidecar] = {}
        self._tasks = Tasks()

    async def is_there(self) -> bool:
        try:
            async with self._session.options(
                self._url, headers=self._headers, timeout=_TIMEOUT, allow_redirects=False
            ) as response:
                return SIDECAR in response.headers
        except aiohttp.ClientError, TimeoutError:
            return False

    def hold(self, tether: Tether, address: str) -> None:
        """Ping for the run until it is released."""
        if not (sidecar := self._by_address.get(address)):
            # Our headers are for the agent's URL, and so go nowhere else.
            way = (self._url, self._headers) if address == HERE else (address, {})
            sidecar = self._by_address[address] = _Sidecar(self._session, *way)
            self._tasks.spawn(self._ping_while_needed(address, sidecar), "sidecar")
        sidecar.tethers[name_of(tether.ticket)] = tether
        tether.holder = sidecar

    async def close(self) -> None:
        await self._tasks.finish()
        await asyncio.gather(*(each.ping() for each in self._by_address.values() if each.stored))

    async def _ping_while_needed(self, address: str, sidecar: _Sidecar) -> None:
        while sidecar.tethers or sidecar.stored:
            await asyncio.sleep(PING_SECONDS)
            await sidecar.ping()
        del self._by_address[address]


class _Sidecar:
    def __init__(
        self, session: aiohttp.ClientSession, url: URL | str, headers: Mapping[str, str]
    ) -> None:
        self._session, self._url, self._headers = session, url, headers
        self.tethers: dict[str, Tether] = {}
        # The runs whose endings are stored. If it misses that, it asks an instance.
        self.stored: list[str] = []

    async def order(self, tether: Tether, order: Order) -> None:
        await self._send({name_of(tether.ticket): order})

    def release(self, tether: Tether, *, is_stored: bool) -> None:
        if self.tethers.get(name := name_of(tether.ticket)) is tether:
            del self.tethers[name]
        if is_stored:
            self.stored.append(name)

    async def ping(self) -> None:
        tethers, stored, self.stored = dict(self.tethers), self.stored, []
        orders: Orders = dict.fromkeys(tethers, "ping")
        orders.update(dict.fromkeys(stored, "forget"))
        if orders and (unknown := await self._send(orders)) is not None:
            for name, tether in tethers.items():
                tether.denials = tether.denials + 1 if name in unknown else 0

    async def _send(self, orders: Orders) -> set[str] | None:
        try:
            async with self._session.patch(
                self._url,
                data=msgspec.json.encode(orders),
                headers=self._headers,
                timeout=_TIMEOUT,
                allow_redirects=False,
                raise_for_status=True,
            ) as response:
                return msgspec.json.decode(await response.read(), type=set[str])
        except aiohttp.ClientError, TimeoutError, msgspec.DecodeError:
            return None
