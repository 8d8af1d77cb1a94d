"""The instances that a run can be handed to."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from itertools import count
from time import monotonic
from typing import Any

import grpc

from threadkeep.errors import SetupError
from threadkeep.settings import Address
from threadkeep.sidecar.settings import SidecarSettings
from threadkeep.v1.run_service_pb2_grpc import RunServiceStub

# Each channel connects anew, so that a load balancer chooses again and no backoff is inherited.
_OPTIONS = [("grpc.use_local_subchannel_pool", 1)]
# An address that has failed is tried last for this long.
_SHUNNED_SECONDS = 5


@dataclass(eq=False)
class _Connection:
    channel: grpc.aio.Channel
    calls: int = 0


class Instances:
    def __init__(self, settings: SidecarSettings) -> None:
        # How many calls have yet to make their instance a run's owner.
        self.offers = 0
        self._addresses: Sequence[Address] = settings.server
        self._tls = _credentials(settings)
        self._turns = count()
        self._connections: dict[Address, _Connection] = {}
        self._failed_at: dict[Address, float] = {}

    def in_order(self) -> list[Address]:
        """All addresses, each first in its turn, unless it has just failed."""
        at, long_ago = next(self._turns) % len(self._addresses), monotonic() - _SHUNNED_SECONDS
        rotated = [*self._addresses[at:], *self._addresses[:at]]
        return sorted(rotated, key=lambda each: max(self._failed_at.get(each, 0), long_ago))

    @contextmanager
    def offering(self) -> Iterator[None]:
        self.offers += 1
        try:
            yield
        finally:
            self.offers -= 1

    @asynccontextmanager
    async def stub(self, address: Address) -> AsyncIterator[Any]:
        """Calls share a connection until one of them fails, or the last is over."""
        if not (connection := self._connections.get(address)):
            connection = self._connections[address] = _Connection(self._open(address))
        connection.calls += 1
        try:
            yield RunServiceStub(connection.channel)
        except Exception:
            self._failed_at[address] = monotonic()
            self._retire(address, connection)
            raise
        finally:
            connection.calls -= 1
            if not connection.calls:
                self._retire(address, connection)
                await connection.channel.close()

    def _retire(self, address: Address, connection: _Connection) -> None:
        if self._connections.get(address) is connection:
            del self._connections[address]

    def _open(self, address: Address) -> grpc.aio.Channel:
        if self._tls:
            return grpc.aio.secure_channel(str(address), self._tls, _OPTIONS)
        return grpc.aio.insecure_channel(str(address), _OPTIONS)


def _credentials(settings: SidecarSettings) -> grpc.ChannelCredentials | None:
    try:
        roots = settings.server_ca.read_bytes() if settings.server_ca else None
    except OSError as error:
        raise SetupError(f"--server-ca: cannot read it: {error.strerror}") from None
    return grpc.ssl_channel_credentials(roots) if roots or settings.server_tls else None
