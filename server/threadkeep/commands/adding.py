"""Adds messages to a thread with no call of the agent."""

import secrets
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from threadkeep import clock
from threadkeep.agents.registry import Agents
from threadkeep.agui.events import Json, Message
from threadkeep.agui.unknown import ROLES
from threadkeep.auth.caller import Caller
from threadkeep.commands.attaching import Attaching
from threadkeep.commands.update import check_title
from threadkeep.errors import invalid, only_for_backends
from threadkeep.model.keys import ThreadKey, check_id
from threadkeep.model.summary import Opening
from threadkeep.model.thread import Thread
from threadkeep.runs.feeds import Feeds
from threadkeep.runs.opening import import_run, split_into_runs, title_of
from threadkeep.runs.request import RunRequest
from threadkeep.store.records import Change
from threadkeep.tasks import Stint
from threadkeep.threads.reading import Reading
from threadkeep.threads.threads import Threads


class Given(NamedTuple):
    message: Json
    author: str
    time: int | None


class Added(NamedTuple):
    thread: Thread
    messages: int


class Adding:
    def __init__(self, threads: Threads, feeds: Feeds, agents: Agents, attaching: Attaching):
        self._threads, self._feeds = threads, feeds
        self._agents, self._attaching = agents, attaching

    async def add(
        self, caller: Caller, key: ThreadKey, given: Sequence[Given], title: str, request_id: str
    ) -> Added:
        if not caller.policy.is_trusted:
            raise only_for_backends("AddMessages")
        self._agents.find(key.app)
        _check(given, title)
        run_input = {"runId": request_id, "messages": [each.message for each in given]}
        request = await self._attaching.request(caller, key, run_input)
        messages = await _checked(request)

        async def act(reading: Reading) -> Added | Thread:
            known = await self._known_ids(reading, {message["id"] for message in messages})
            new = [
                (m, each) for m, each in zip(messages, given, strict=True) if m["id"] not in known
            ]
            if not new:
                return Added(reading.thread, 0)
            if reading.thread.is_busy:
                return reading.thread
            await self._attaching.keep(reading, request.attached, [message for message, _ in new])
            return Added(await self._threads.commit(await _adding(reading, new, title)), len(new))

        while not isinstance(added := await self._threads.command(key, act), Added):
            await self._threads.await_change(key, added)
        return added

    async def _known_ids(self, reading: Reading, names: set[str]) -> set[str]:
        tree, live = reading.thread.tree, await self._feeds.peek(reading)
        stored = (await reading.index()).messages
        known = {name for name in names if any(run in tree for run in stored.get(name, ()))}
        queued = (item.message_ids for item in reading.thread.queue.items)
        return known.union(live.fold.message_stamps if live else (), *queued)


def _check(given: Sequence[Given], title: str) -> None:
    if not given:
        raise invalid("messages", "expected at least one")
    if title:
        check_title(title)
    tomorrow = clock.now() + clock.DAY
    for at, (message, author, time) in enumerate(given):
        if not isinstance(role := message.get("role"), str) or role not in ROLES:
            raise invalid(f"messages[{at}].role", f"expected one of {', '.join(sorted(ROLES))}")
        if time is not None and not 0 < time < tomorrow:
            raise invalid(f"messages[{at}].create_time", "expected a time between 1970 and now")
        if author:
            check_id(author, f"messages[{at}].author")


async def _checked(request: RunRequest) -> list[Message]:
    messages: dict[str, Message] = {}
    stint = Stint()
    for at in range(len(request.messages)):
        message = request.checked(at)
        if messages.setdefault(message["id"], message) is not message:
            raise invalid(f"messages[{at}].id", f"{message['id']!r} is used twice")
        await stint.pause_if_long()
    return list(messages.values())


async def _adding(reading: Reading, new: list[tuple[Message, Given]], title: str) -> Change:
    thread, now, stint = reading.thread, clock.now(), Stint()
    messages = [message for message, _ in new]
    stamps = {message["id"]: (given.time or now, given.author) for message, given in new}
    times = [time for time, _ in stamps.values()]
    named = replace(
        thread,
        epoch=thread.epoch or secrets.token_hex(8),
        title=thread.title or title or title_of(messages),
    )
    after = thread.standing.added_after if thread.standing else None
    change, state = Change(reading.key, named), await reading.state()
    for group in filter(None, split_into_runs(messages, is_import=True)):
        own = {message["id"]: stamps[message["id"]] for message in group}
        opening = Opening(
            imported=True, added_after=thread.head if after is None else after, stamps=own
        )
        began, ended = min(own.values())[0], max(own.values())[0]
        import_run(change, change.thread.head, thread.trail, group, state, opening, began, ended)
        await stint.pause_if_long()
    # A thread that was only made to hold these takes its dates from them.
    change.thread = replace(
        change.thread,
        created_at=min(thread.created_at or now, *times),
        updated_at=max(thread.updated_at if thread.standing else 0, *times),
    )
    return change
