"""The commands on a thread's queue. The rules for when an item is due are in `model`."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from threadkeep import clock, limits
from threadkeep.agui import codec
from threadkeep.agui.events import NOTE, Json, Message, omit
from threadkeep.auth.caller import Caller
from threadkeep.auth.forwarding import SEALED, Forwarding
from threadkeep.commands.attaching import Attaching
from threadkeep.commands.dispatch import Dispatcher, damaged_item
from threadkeep.errors import Error, Reason, invalid
from threadkeep.model import transitions
from threadkeep.model.keys import ThreadKey, receipt
from threadkeep.model.thread import Item, Sender, id_bytes
from threadkeep.runs.feeds import Feeds
from threadkeep.runs.registry import Registry
from threadkeep.runs.request import Plan, RunRequest
from threadkeep.store import formats
from threadkeep.store.records import Change
from threadkeep.threads.items import Queued
from threadkeep.threads.reading import Reading
from threadkeep.threads.threads import Threads


class Queues:
    def __init__(
        self,
        threads: Threads,
        registry: Registry,
        feeds: Feeds,
        dispatcher: Dispatcher,
        attaching: Attaching,
        forwarding: Forwarding,
    ) -> None:
        self._threads, self._registry, self._forwarding = threads, registry, forwarding
        self._feeds, self._dispatcher, self._attaching = feeds, dispatcher, attaching

    async def add(
        self, reading: Reading, request: RunRequest, plan: Plan, *, urgent: bool
    ) -> Queued:
        """Queue a request, within a command. An urgent one goes first, and stops the live run."""
        thread, time = reading.thread, clock.now()
        if len(thread.queue.items) >= limits.QUEUE_ITEMS:
            message = f"The queue is at its limit of {limits.QUEUE_ITEMS} items."
            raise Error(Reason.QUEUE_FULL, message)
        change = Change(reading.key, thread)
        state = {"state": plan.state} if urgent and plan.state else {}
        kept = _to_keep(request, plan.messages) | state
        if plan.statement:
            kept[NOTE] = msgspec.to_builtins(plan.statement)
        await self._attaching.keep(reading, request.attached, kept)
        item = self._store_from(request.caller, change, request.run_id, kept, time)
        change.thread = transitions.enqueue(thread, item)
        if not thread.is_busy and (obstacle := self._dispatcher.lack_of_agent(reading.key)):
            change.thread = transitions.hold(change.thread, obstacle)
        if urgent:
            change.thread = transitions.hurry(change.thread, item, time)
        await self._threads.commit(change)
        reading.advance(change)
        return Queued.shown(item, kept, request.caller.policy)

    async def edit(
        self, caller: Caller, key: ThreadKey, item_id: str, edit: str | RunRequest, request_id: str
    ) -> Queued | None:
        """Replace an item's text, keeping all else, or its whole request."""
        requests: dict[int, dict[str, Json]] = {}

        async def decide(reading: Reading) -> Change:
            item, stored = await find_item(reading, item_id), None
            if not isinstance(edit, str):
                request = _to_keep(edit, await self._new_messages(reading, item, edit))
                await self._attaching.keep(reading, edit.attached, request)
            elif stored := await reading.request(item):
                request = _with_text(stored, edit)
            else:  # It was damaged, and starts anew.
                blank = {"id": item.message_ids[-1], "role": "user", "content": ""}
                request = _with_text({"messages": [blank]}, edit)
            change = Change(key, reading.thread, old_items=[item.number])
            if stored:  # It is still the request of whoever sent it, with their headers.
                edited = _store(change, item.id, request, item.created_at, item.sender)
                edited = replace(edited, headers=item.headers)
            else:
                edited = self._store_from(caller, change, item.id, request, item.created_at)
            requests[edited.number] = request
            change.thread = transitions.edit_item(reading.thread, item, edited)
            return change

        thread = await self._threads.change(key, decide, receipt("edit", request_id))
        if (item := thread.queue.find(item_id)) and item.number in requests:
            return Queued.shown(item, requests[item.number], caller.policy)
        found = await self._threads.command(
            key, lambda r: self._threads.items.read(r, caller.policy, item_id)
        )
        return next(iter(found), None)

    async def move(self, key: ThreadKey, item_id: str, index: int, request_id: str) -> None:
        async def decide(reading: Reading) -> Change:
            item = await find_item(reading, item_id)
            return Change(key, transitions.move_item(reading.thread, item, index))

        await self._threads.change(key, decide, receipt("move", request_id))

    async def remove(self, key: ThreadKey, item_id: str, request_id: str) -> None:
        removed: list[Item] = []

        async def decide(reading: Reading) -> Change:
            item = await find_item(reading, item_id)
            thread = transitions.remove_item(reading.thread, item)
            removed.append(item)
            return Change(key, thread, old_items=[item.number])

        await self._threads.change(key, decide, receipt("remove", request_id))
        for item in removed:
            self._forwarding.forget(key, item)

    async def send_now(self, caller: Caller, key: ThreadKey, item_id: str, request_id: str) -> None:
        async def decide(reading: Reading) -> Change:
            item = await find_item(reading, item_id)
            if await reading.request(item) is None:
                raise damaged_item(item)
            self._dispatcher.require_agent(key)
            if caller.policy.is_trusted or item.sender == caller.policy.sender:
                self._forwarding.remember(key, item, caller.headers)
            if not reading.thread.live:
                self._registry.check_room(key, caller.policy)
            return Change(key, transitions.hurry(reading.thread, item, clock.now()))

        thread = await self._threads.change(key, decide, receipt("send now", request_id))
        await self._dispatcher.make_way(key, thread, item_id)

    def _store_from(
        self, caller: Caller, change: Change, item_id: str, request: dict[str, Json], time: int
    ) -> Item:
        """Store a request with what can be kept of its caller's headers."""
        forwarding, headers = self._forwarding, caller.headers
        if sealed := forwarding.seal(change.key, item_id, headers):
            request = request | {SEALED: sealed}
        item = _store(change, item_id, request, time, caller.policy.sender)
        item = replace(item, headers=forwarding.required(headers))
        forwarding.forget(change.key, item)
        forwarding.remember(change.key, item, headers)
        return item

    async def _new_messages(self, reading: Reading, item: Item, edit: RunRequest) -> list[Message]:
        queue, index = reading.thread.queue, await reading.index()
        live = await self._feeds.peek(reading)
        others = {name for each in queue.items if each is not item for name in each.message_ids}
        if len(edit.messages) > limits.NEW_USER_MESSAGES and not edit.caller.policy.is_trusted:
            raise limits.too_much(limits.NEW_USER_MESSAGES, "new user messages")
        messages = [edit.checked(at) for at in range(len(edit.messages))]
        for at, message in enumerate(messages):
            name = message["id"]
            if message["role"] not in ("user", *edit.caller.policy.instruction_roles):
                raise invalid(f"messages[{at}].role", "an item holds only what the user says")
            if name in others or name in index.messages or (live and name in live.fold.by_id):
                raise invalid(f"messages[{at}].id", f"{name!r} is in use")
            others.add(name)
        if not messages or messages[-1]["role"] != "user":
            raise invalid("messages", "an item ends in a user message")
        return messages


async def find_item(reading: Reading, item_id: str) -> Item:
    if item := reading.thread.queue.find(item_id):
        return item
    if await reading.find_run(item_id):
        raise Error(Reason.ITEM_SENT, f"The item {item_id!r} has been sent.", item_id=item_id)
    raise Error(Reason.ITEM_NOT_FOUND, f"The queue has no item {item_id!r}.", item_id=item_id)


def _to_keep(request: RunRequest, messages: Sequence[Message]) -> dict[str, Json]:
    """A queued request is behind by the time that it runs, so its state does not count."""
    return omit(request.rest, "state", "resume", NOTE, SEALED) | {"messages": messages}


def _store(
    change: Change, item_id: str, request: dict[str, Json], time: int, sender: Sender
) -> Item:
    number = change.thread.version + 1  # One change stores one item, so this is never reused.
    item = Item(item_id, number, [message["id"] for message in request["messages"]], time, sender)
    others = [each for each in change.thread.queue.items if each.id != item_id]
    if id_bytes([*others, item]) > limits.QUEUE_ID_BYTES:
        raise limits.exceeded("The list of the queue's message ids", limits.QUEUE_ID_BYTES)
    change.new_items[number] = formats.dump(request, number)
    return item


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
