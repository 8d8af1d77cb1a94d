"""What requests may take of an instance at one time, all together and for each end user."""

import asyncio
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from threadkeep.auth.caller import EndUser
from threadkeep.errors import too_many
from threadkeep.limits import MIB, SMALL_BYTES
from threadkeep.metrics import Metrics
from threadkeep.settings import Settings

# An end user's calls are worked on this many at a time, which leaves most of the database's
# connections to others. What a call will load is not known before, so no budget could do that.
_TURNS = 2
# A call that takes longer is most likely waiting, as for a run to stop, and so lets the next by.
_TURN_SECONDS = 3


@dataclass(eq=False)
class _Account:
    """What one end user has in flight, or all trusted callers."""

    name: Hashable
    visits: int = 0
    calls: int = 0
    size: int = 0
    turns: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_TURNS))
    uploads: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_TURNS))


class Budgets:
    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self.settings = settings
        self.calls = self.size = 0
        self.accounts: dict[Hashable, _Account] = {}
        metrics.calls.set_function(lambda: self.calls)
        metrics.bytes_in_flight.set_function(lambda: self.size)


class Visit:
    """One request's part of the budgets, from its head until it is closed.

    It is a *call in flight* until its first response. `user` is None for a trusted caller, whom
    only the instance's budgets bind.
    """

    def __init__(self, budgets: Budgets, user: EndUser | None) -> None:
        name = user and (*user.apps[:1], user.user_id)
        settings, account = budgets.settings, budgets.accounts.get(name) or _Account(name)
        if name and account.calls >= settings.max_user_calls:
            raise too_many("The user", settings.max_user_calls, "calls in flight")
        if budgets.calls >= settings.max_calls:
            raise too_many("This instance", settings.max_calls, "calls in flight")
        self.user = user
        self._budgets, self._account = budgets, budgets.accounts.setdefault(name, account)
        self._is_call, self._request_size, self._response_size = True, 0, 0
        self._lapse: asyncio.TimerHandle | None = None
        budgets.calls += 1
        account.calls += 1
        account.visits += 1

    def hold_request(self, size: int) -> None:
        """Count the request at this size, in place of any that was given before."""
        self._request_size = self._resize(self._request_size, size)

    def hold_response(self, size: int) -> None:
        """The same for the response, or the part of a stream, that waits for its reader."""
        self._response_size = self._resize(self._response_size, size)

    async def take_turn(self) -> None:
        """Wait until the user's earlier calls leave room to work on this one."""
        if self._account.name:
            await self._wait_for(self._account.turns)
            self._lapse = asyncio.get_running_loop().call_later(_TURN_SECONDS, self._end_turn)

    @asynccontextmanager
    async def uploading(self) -> AsyncIterator[None]:
        """An end user's turn to send a message whose size shows only once it is all here."""
        await self._wait_for(self._account.uploads)
        try:
            yield
        finally:
            self._account.uploads.release()

    def answered(self) -> None:
        """A stream keeps its request, so that counts against its user until it is closed.

        For the instance it does not, or thousands of live runs would leave no room for a start.
        """
        if self._is_call:
            self._is_call = False
            self._budgets.calls -= 1
            self._account.calls -= 1
            self._budgets.size -= self._request_size
            self._end_turn()

    def close(self) -> None:
        self.answered()
        self.hold_response(0)
        account = self._account
        account.size -= self._request_size
        account.visits -= 1
        if not account.visits:
            del self._budgets.accounts[account.name]

    def _resize(self, old: int, new: int) -> int:
        new = new if new > SMALL_BYTES else 0
        if new > old:
            self._check_room()
        self._account.size += new - old
        self._budgets.size += new - old
        return new

    def _check_room(self) -> None:
        """Only what other requests hold counts, so that nothing is too large ever to get by."""
        budgets, account, settings = self._budgets, self._account, self._budgets.settings
        of_user = account.size - self._response_size - self._request_size
        if account.name and of_user >= settings.max_user_flight_mib * MIB:
            raise too_many("The user", settings.max_user_flight_mib, "MiB in flight")
        of_all = budgets.size - self._response_size - self._request_size * self._is_call
        if of_all >= settings.max_flight_mib * MIB:
            raise too_many("This instance", settings.max_flight_mib, "MiB in flight")

    async def _wait_for(self, turns: asyncio.Semaphore) -> None:
        try:
            async with asyncio.timeout(self._budgets.settings.client_timeout):
                await turns.acquire()
        except TimeoutError:
            raise too_many("The user", _TURNS, "calls being worked on") from None

    def _end_turn(self) -> None:
        if self._lapse:
            self._lapse.cancel()
            self._lapse = None
            self._account.turns.release()
