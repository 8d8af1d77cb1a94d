"""A thread's queue: its commands, and sending the item that is due."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cachetools import TTLCache
from msgspec.structs import replace

from threadkeep import clock, limits
from threadkeep.agui import codec
from threadkeep.agui.events import INSTRUCTION_ROLES, Json, Message, omit
from threadkeep.commands.admission import Plan
from threadkeep.errors import Error, Reason, invalid
from threadkeep.runs.registry import Runs
from threadkeep.runs.request import Caller, RunRequest
from threadkeep.settings import Settings
from threadkeep.store import formats
from threadkeep.store.records import Change, Item, Queue, Thread, ThreadKey
from threadkeep.store.writer import Stale
from threadkeep.threads.reading import Reading
from threadkeep.threads.threads import Threads, receipt

_DROPPED = 200


@dataclass(frozen=True)
class Queued:
    item: Item
    request: dict[str, Json]


class _Dispatch(NamedTuple):
    # The head, and the time at which an item became due after it.
    due: tuple[int, int]
    is_urgent: bool
    task: asyncio.Task[bool]


class Queues:
    def __init__(self, threads: Threads, runs: Runs, settings: Settings) -> None:
        self._threads, self._runs, self._settings = threads, runs, settings
        self._dispatching: dict[ThreadKey, _Dispatch] = {}
        # Forwarded headers are never stored, so they reach only a run that this instance starts.
        self._headers: TTLCache[tuple[ThreadKey, str], Mapping[str, str]] = TTLCache(
            100_000, 86_400
        )
        threads.on_commit.append(self._schedule)

    async def add(
        self, reading: Reading, request: RunRequest, plan: Plan, *, urgent: bool
    ) -> Queued:
        """Queue a request, within a command. An urgent one goes first, and stops the live run."""
        thread, queue = reading.thread, reading.thread.queue
        if len(queue.items) >= limits.QUEUE_ITEMS:
            message = f"The queue is at its limit of {limits.QUEUE_ITEMS} items."
            raise Error(Reason.QUEUE_FULL, message)
        change = Change(reading.key, thread)
        state = {"state": plan.state} if urgent and plan.state else {}
        kept = _to_keep(request, plan.messages) | state
        item = _store(change, request.run_id, kept, clock.now())
        change.thread = replace(thread, queue=replace(queue, items=[*queue.items, item]))
        if urgent:
            _hurry(change, item)
        if request.caller.headers:
            self._headers[reading.key, item.id] = request.caller.headers
        await self._threads.commit(change)
        reading.advance(change)
        return Queued(item, kept)

    async def read(self, key: ThreadKey) -> tuple[Reading, list[Queued]]:
        while True:
            reading = await self._threads.read(key)
            queued = await self.contents(reading)
            if len(queued) == len(reading.thread.queue.items) or not await self._moved_on(reading):
                return reading, queued

    async def _moved_on(self, reading: Reading) -> bool:
        return (await self._threads.read(reading.key)).thread.version != reading.thread.version

    async def contents(self, reading: Reading, only: str = "") -> list[Queued]:
        """The reading's items, less any that have been changed since."""
        items = [item for item in reading.thread.queue.items if only in ("", item.id)]
        requests = await reading.requests([item.number for item in items])
        return [Queued(item, requests[item.number]) for item in items if item.number in requests]

    async def edit(
        self, key: ThreadKey, item_id: str, edit: str | RunRequest, request_id: str = ""
    ) -> Queued | None:
        """Replace an item's text, keeping all else, or its whole request."""
        requests: dict[int, dict[str, Json]] = {}

        async def decide(reading: Reading) -> Change:
            item, queue = await _find(reading, item_id), reading.thread.queue
            if isinstance(edit, str):
                request = _with_text(await _request_of(reading, item), edit)
            else:
                request = _to_keep(edit, await self._new_messages(reading, item, edit))
            change = Change(key, reading.thread, old_items=[item.number])
            edited = _store(change, item.id, request, item.created_at)
            requests[edited.number] = request
            if gone := [name for name in item.message_ids if name not in edited.message_ids]:
                queue = _drop(queue, replace(item, message_ids=gone))
            items = [edited if each is item else each for each in queue.items]
            change.thread = replace(reading.thread, queue=replace(queue, items=items))
            return change

        thread = await self._threads.change(key, decide, receipt("edit", request_id))
        if (item := thread.queue.find(item_id)) and item.number in requests:
            return Queued(item, requests[item.number])
        return next(iter(await self.contents(await self._threads.read(key), item_id)), None)

    async def move(self, key: ThreadKey, item_id: str, index: int, request_id: str = "") -> None:
        async def decide(reading: Reading) -> Change:
            item, queue = await _find(reading, item_id), reading.thread.queue
            items = [each for each in queue.items if each is not item]
            items.insert(index, item)
            return Change(key, replace(reading.thread, queue=replace(queue, items=items)))

        await self._threads.change(key, decide, receipt("move", request_id))

    async def remove(self, key: ThreadKey, item_id: str, request_id: str = "") -> None:
        async def decide(reading: Reading) -> Change:
            item, before = await _find(reading, item_id), reading.thread.queue
            queue = _drop(_without(before, item), item)
            if before.urgent not in (None, item.id) or (queue.items and not before.urgent):
                queue = replace(queue, due_at=before.due_at, urgent=before.urgent)
            return Change(key, replace(reading.thread, queue=queue), old_items=[item.number])

        await self._threads.change(key, decide, receipt("remove", request_id))
        self._headers.pop((key, item_id), None)

    async def send_now(
        self, caller: Caller, key: ThreadKey, item_id: str, request_id: str = ""
    ) -> None:
        async def decide(reading: Reading) -> Change:
            change = Change(key, reading.thread)
            _hurry(change, await _find(reading, item_id))
            if not reading.thread.live:
                self._runs.check_room(caller, key)
            return change

        thread = await self._threads.change(key, decide, receipt("send now", request_id))
        await self.make_way(key, thread, item_id)

    async def make_way(self, key: ThreadKey, thread: Thread, item_id: str) -> None:
        """Wait for the live run to stop for an urgent item, and see that the item starts."""
        if thread.queue.urgent == item_id:
            await self._runs.await_stop(key, thread)
            # If the run ended here, the item's dispatch has just begun.
            dispatch = self._dispatching.get(key)
            if not (dispatch and dispatch.is_urgent and await asyncio.shield(dispatch.task)):
                await self._send_due(key)

    def _schedule(self, change: Change) -> None:
        key, queue = change.key, change.thread.queue
        if queue.due_at and change.thread.owner == self._threads.instance:
            pending = self._dispatching.get(key)
            if pending is None or pending.due != (change.thread.head, queue.due_at):
                delay = 0 if queue.urgent else self._settings.queue_delay
                task = self._threads.tasks.spawn(self._dispatch(key, delay), "dispatch")
                self._dispatching[key] = _Dispatch(
                    (change.thread.head, queue.due_at), bool(queue.urgent), task
                )

    async def _dispatch(self, key: ThreadKey, delay: float) -> bool:
        def is_current() -> bool:
            pending = self._dispatching.get(key)
            return pending is not None and pending.task is asyncio.current_task()

        try:
            await asyncio.sleep(delay)
            if is_current():
                await self._send_due(key)
        except Error:
            self._threads.doubt()  # The check of our own threads makes it due again.
            return False
        finally:
            if is_current():
                del self._dispatching[key]
        return True

    async def _send_due(self, key: ThreadKey) -> None:
        async def act(reading: Reading) -> None:
            thread, queue = reading.thread, reading.thread.queue
            if not queue.due_at or self._runs.is_draining:
                return
            item = queue.find(queue.urgent) or queue.items[0]
            stored = await _request_of(reading, item)
            caller = Caller(key.app, key.user_id, self._headers.get((key, item.id), {}))
            request = RunRequest(caller, key, item.id, [], omit(stored, "messages", "state"))

            def take_item(change: Change) -> None:
                change.thread = replace(change.thread, queue=_without(queue, item))
                change.old_items.append(item.number)

            plan = Plan(thread.head, stored["messages"], stored.get("state"))
            (await self._runs.start(reading, request, plan, take_item)).close()
            self._headers.pop((key, item.id), None)

        await self._threads.command(key, act, *self._runs.start_reads(key))

    async def _new_messages(self, reading: Reading, item: Item, edit: RunRequest) -> list[Message]:
        queue, index = reading.thread.queue, await reading.index()
        live = await self._runs.peek(reading)
        others = {name for each in queue.items if each is not item for name in each.message_ids}
        messages = [edit.checked(at) for at in range(len(edit.messages))]
        for at, message in enumerate(messages):
            name = message["id"]
            if message["role"] not in (
                "user",
                *(INSTRUCTION_ROLES if edit.caller.is_trusted else ()),
            ):
                raise invalid(f"messages[{at}].role", "an item holds only what the user says")
            if name in others or name in index.messages or (live and name in live.fold.by_id):
                raise invalid(f"messages[{at}].id", f"{name!r} is in use")
            others.add(name)
        if not messages or messages[-1]["role"] != "user":
            raise invalid("messages", "an item ends in a user message")
        return messages


async def _find(reading: Reading, item_id: str) -> Item:
    if item := reading.thread.queue.find(item_id):
        return item
    if await reading.find_run(item_id):
        raise Error(Reason.ITEM_SENT, f"The item {item_id!r} has been sent.", item_id=item_id)
    raise Error(Reason.ITEM_NOT_FOUND, f"The queue has no item {item_id!r}.", item_id=item_id)


async def _request_of(reading: Reading, item: Item) -> dict[str, Json]:
    request: dict[str, Json] | None = (await reading.requests([item.number])).get(item.number)
    if request is None:
        raise Stale
    return request


def _to_keep(request: RunRequest, messages: Sequence[Message]) -> dict[str, Json]:
    """A queued request is behind by the time that it runs, so its state does not count."""
    return omit(request.rest, "state", "resume") | {"messages": messages}


def _store(change: Change, item_id: str, request: dict[str, Json], time: int) -> Item:
    number = change.thread.version + 1  # One change stores one item, so this is never reused.
    change.new_items[number] = formats.dump(request, number)
    return Item(item_id, number, [message["id"] for message in request["messages"]], time)


def _hurry(change: Change, item: Item) -> None:
    thread, queue = change.thread, change.thread.queue
    items = [item, *(each for each in queue.items if each is not item)]
    due_at = None if thread.live else clock.now()
    queue = replace(queue, items=items, urgent=item.id, due_at=due_at)
    change.thread = replace(thread, queue=queue, stopping=bool(thread.live))


def _without(queue: Queue, item: Item) -> Queue:
    items = [each for each in queue.items if each is not item]
    return replace(queue, items=items, due_at=None, urgent=None)


def _drop(queue: Queue, item: Item) -> Queue:
    return replace(queue, dropped=[*queue.dropped[1 - _DROPPED :], item])


def _with_text(request: dict[str, Json], text: str) -> dict[str, Json]:
    *earlier, last = request["messages"]
    content: Json = text
    if isinstance(last["content"], list):
        attachments = [part for part in last["content"] if part["type"] != "text"]
        content = [{"type": "text", "text": text}, *attachments]
    last = last | {"content": content}
    if len(codec.encode(last)) > limits.MESSAGE_BYTES:
        raise limits.exceeded("text", limits.MESSAGE_BYTES)
    return request | {"messages": [*earlier, last]}
