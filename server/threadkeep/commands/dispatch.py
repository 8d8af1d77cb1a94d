"""Sends the item of a queue that is due."""

import asyncio

import msgspec

from threadkeep.agents.registry import Agents
from threadkeep.agui.events import NOTE, Json, omit
from threadkeep.agui.instructions import Statement
from threadkeep.auth.caller import Caller
from threadkeep.auth.forwarding import SEALED, Forwarding, Headers
from threadkeep.auth.policy import Policy
from threadkeep.errors import Error, Reason
from threadkeep.model import transitions
from threadkeep.model.facts import ItemDue
from threadkeep.model.keys import ThreadKey
from threadkeep.model.thread import Item, Thread
from threadkeep.runs.live import LiveRun
from threadkeep.runs.registry import Registry
from threadkeep.runs.request import Plan, RunRequest
from threadkeep.runs.start import Recorder, Starter
from threadkeep.runs.stop import Stopper
from threadkeep.settings import Settings
from threadkeep.store.database import Unstorable
from threadkeep.store.records import Change
from threadkeep.threads.reading import Reading
from threadkeep.threads.reconciler import Reconciler
from threadkeep.threads.threads import Threads

_NO_AGENT = "The app has no agent to call. A backend answers an item with RecordRun."


class Dispatcher:
    def __init__(
        self,
        threads: Threads,
        reconciler: Reconciler,
        registry: Registry,
        starter: Starter,
        stopper: Stopper,
        agents: Agents,
        forwarding: Forwarding,
        settings: Settings,
    ) -> None:
        self._threads, self._reconciler, self._registry = threads, reconciler, registry
        self._starter, self._stopper, self._settings = starter, stopper, settings
        self._agents, self._forwarding = agents, forwarding

    def require_agent(self, key: ThreadKey) -> None:
        self._agents.get(key.app)

    def lack_of_agent(self, key: ThreadKey) -> str:
        return "" if self._agents.find(key.app) else _NO_AGENT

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
            await self._send(key, item_id)
        except Error as error:
            if error.reason not in (Reason.TOO_MANY, Reason.APP_NOT_FOUND):  # It stays due.
                raise

    async def start(
        self,
        reading: Reading,
        item: Item,
        stored: dict[str, Json],
        headers: Headers,
        recorder: Recorder | None = None,
    ) -> LiveRun:
        """Within a command: take an item out of the queue, and start its run."""
        key, thread = reading.key, reading.thread
        policy = Policy.of(item.sender, self._settings.private_state)
        caller = Caller(key.app, key.user_id, policy, headers)
        rest = omit(stored, "messages", "state", NOTE, SEALED)
        request = RunRequest(caller, key, item.id, [], rest, item.sender)
        statement = msgspec.convert(stored.get(NOTE), Statement | None)
        plan = Plan(thread.head, stored["messages"], stored.get("state"), statement=statement)
        change = Change(key, transitions.take_item(thread, item), old_items=[item.number])
        live = await self._starter.start(reading, request, plan, change, recorder)
        self._forwarding.forget(key, item)
        return live

    async def _send(self, key: ThreadKey, hurried: str = "") -> None:
        async def act(reading: Reading) -> None:
            thread, queue = reading.thread, reading.thread.queue
            # The run's owner may have held the item for lack of headers that we have.
            is_ours = thread.phase == "held" and queue.obstacle and queue.next_item.id == hurried
            if thread.phase != "due" and not is_ours:
                return
            if self._registry.is_draining:
                if thread.owner == self._threads.instance:
                    await self._threads.commit(Change(key, transitions.abandon(thread)))
            elif obstacle := await self._try_to_start(reading, queue.next_item):
                await self._threads.commit(Change(key, transitions.hold(thread, obstacle)))

        await self._threads.command(key, act, *self._starter.reads(key))

    async def _try_to_start(self, reading: Reading, item: Item) -> str:
        """Says what is in the way, if that is for the user to deal with."""
        if obstacle := self.lack_of_agent(reading.key):
            return obstacle
        if (stored := await reading.request(item)) is None:
            return damaged_item(item).message
        headers = self._forwarding.recall(reading.key, item, stored.get(SEALED, ""))
        if headers is None:
            return (
                f"The instance that was to send the next item does not have its headers "
                f"({', '.join(item.headers)}). Send it now, or give every instance one --seal-key."
            )
        try:
            await self.start(reading, item, stored, headers)
        except Unstorable as error:
            return error.message
        return ""


def damaged_item(item: Item) -> Error:
    message = f"The stored item {item.id!r} is damaged. Edit or remove it."
    return Error(Reason.HISTORY_DAMAGED, message, item_id=item.id)
