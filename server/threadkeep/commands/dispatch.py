"""Sends the item of a queue that is due."""

import asyncio
from collections.abc import Mapping

import msgspec
from cachetools import TTLCache

from threadkeep.agui.events import NOTE, omit
from threadkeep.agui.instructions import Statement
from threadkeep.auth.caller import Caller
from threadkeep.auth.policy import Policy
from threadkeep.errors import Error, Reason
from threadkeep.model import transitions
from threadkeep.model.facts import ItemDue
from threadkeep.model.keys import ThreadKey
from threadkeep.model.thread import Item, Thread
from threadkeep.runs.registry import Registry
from threadkeep.runs.request import Plan, RunRequest
from threadkeep.runs.start import Starter
from threadkeep.runs.stop import Stopper
from threadkeep.settings import Settings
from threadkeep.store.database import Unstorable
from threadkeep.store.records import Change
from threadkeep.threads.reading import Reading
from threadkeep.threads.reconciler import Reconciler
from threadkeep.threads.threads import Threads

_HEADERS_KEPT, _HEADERS_SECONDS = 100_000, 86_400


class Dispatcher:
    def __init__(
        self,
        threads: Threads,
        reconciler: Reconciler,
        registry: Registry,
        starter: Starter,
        stopper: Stopper,
        settings: Settings,
    ) -> None:
        self._threads, self._reconciler, self._registry = threads, reconciler, registry
        self._starter, self._stopper, self._settings = starter, stopper, settings
        # Forwarded headers are never stored, so they reach only a run that this instance starts.
        self._headers: TTLCache[tuple[ThreadKey, str], Mapping[str, str]] = TTLCache(
            _HEADERS_KEPT, _HEADERS_SECONDS
        )

    def keep_headers(self, key: ThreadKey, item_id: str, headers: Mapping[str, str]) -> None:
        if headers:
            self._headers[key, item_id] = headers

    def drop_headers(self, key: ThreadKey, item_id: str) -> None:
        self._headers.pop((key, item_id), None)

    async def dispatch(self, key: ThreadKey, due: ItemDue) -> None:
        """If there is no room for the run, this fails, and the item stays due until there is."""
        if not due.is_urgent:
            await asyncio.sleep(self._settings.queue_delay)
        await self._send(key)

    async def make_way(self, key: ThreadKey, thread: Thread, item_id: str) -> None:
        """Wait for the live run to stop for an urgent item, and see that the item starts."""
        if thread.queue.urgent != item_id:
            return
        await self._stopper.await_stop(key, thread)
        # If the run ended here, the item's dispatch has just begun.
        job = self._reconciler.job(key, ItemDue)
        if job and isinstance(job.chore, ItemDue) and job.chore.is_urgent:
            await job.tried.wait()
            if job.is_done:
                return
        try:
            await self._send(key)
        except Error as error:
            if error.reason not in (Reason.TOO_MANY, Reason.APP_NOT_FOUND):  # It stays due.
                raise

    async def _send(self, key: ThreadKey) -> None:
        async def act(reading: Reading) -> None:
            thread = reading.thread
            if thread.phase != "due" or self._registry.is_draining:
                return
            item = thread.queue.next_item
            stored = await reading.request(item)
            if stored is None:  # It is for the user to edit or remove it.
                await self._threads.commit(Change(key, transitions.hold(thread)))
                return
            policy = Policy.of(item.sender, self._settings.private_state)
            caller = Caller(key.app, key.user_id, policy, self._headers.get((key, item.id), {}))
            rest = omit(stored, "messages", "state", NOTE)
            request = RunRequest(caller, key, item.id, [], rest, item.sender)
            statement = msgspec.convert(stored.get(NOTE), Statement | None)
            plan = Plan(thread.head, stored["messages"], stored.get("state"), statement=statement)
            change = Change(key, transitions.take_item(thread, item), old_items=[item.number])
            try:
                await self._starter.start(reading, request, plan, change)
            except Unstorable:  # As for a damaged item.
                await self._threads.commit(Change(key, transitions.hold(thread)))
                return
            self.drop_headers(key, item.id)

        await self._threads.command(key, act, *self._starter.reads(key))


def damaged_item(item: Item) -> Error:
    message = f"The stored item {item.id!r} is damaged. Edit or remove it."
    return Error(Reason.HISTORY_DAMAGED, message, item_id=item.id)
