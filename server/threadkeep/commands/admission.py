"""Decides what a request means for its thread. The server owns the history, so a request that
resends all of it and one that brings a single message come to the same thing."""

import asyncio
from dataclasses import dataclass

from threadkeep import limits
from threadkeep.agui import transcript
from threadkeep.agui.events import Json, Message, is_aside
from threadkeep.agui.fold import Fold
from threadkeep.agui.instructions import Statement
from threadkeep.commands import interrupts
from threadkeep.commands.instructions import Instructions, read_instructions
from threadkeep.commands.resent import with_thread_ids
from threadkeep.commands.results import callers_calls, late_results
from threadkeep.errors import Error, Reason, invalid
from threadkeep.model.summary import Opening
from threadkeep.runs.request import Plan, RunRequest
from threadkeep.threads.index import Index
from threadkeep.threads.reading import Reading

_CHECKS_AT_ONCE = 500


@dataclass(frozen=True)
class Again:
    """The request has been made before: its run or queue item has this id."""

    run_id: str


async def admit(reading: Reading, request: RunRequest, live: Fold | None) -> Again | Plan:
    request = await with_thread_ids(reading, request, live)
    admission = _Admission(reading, request, await reading.index(), live)
    await admission.check_unseen()
    return await admission.decide()


class _Admission:
    def __init__(self, reading: Reading, request: RunRequest, index: Index, live: Fold | None):
        self._reading, self._request, self._index, self._live = reading, request, index, live
        self._thread = thread = reading.thread
        self._queued = {name: item for item in thread.queue.items for name in item.message_ids}
        self._dropped = {name: item for item in thread.queue.dropped for name in item.message_ids}
        self._unseen: dict[int, Message] = {}

    async def check_unseen(self) -> None:
        for at, message in enumerate(self._request.messages):
            if not self._is_seen(message["id"]):
                self._unseen[at] = self._request.checked(at)
                if not len(self._unseen) % _CHECKS_AT_ONCE:
                    await asyncio.sleep(0)
        taken = set()
        for at, message in self._unseen.items():
            if message["id"] in taken:
                raise invalid(f"messages[{at}].id", f"{message['id']!r} is used twice")
            taken.add(message["id"])

    async def decide(self) -> Again | Plan:
        request, thread = self._request, self._thread
        if not thread.tree.size and request.caller.policy.is_trusted:
            interrupts.check_answer(None, request, [], has_message=True)
            messages = list(self._unseen.values())
            return Plan(0, messages, request.rest.get("state") or None)

        said = self._said()
        if len(said) > limits.NEW_USER_MESSAGES and not request.caller.policy.is_trusted:
            raise limits.too_much(limits.NEW_USER_MESSAGES, "new user messages")
        queue = thread.queue
        if await self._reading.find_run(request.run_id) or any(
            item.id == request.run_id for item in (*queue.items, *queue.dropped)
        ):
            if said:
                message = f"The run id {request.run_id!r} was used before, for another message."
                raise Error(Reason.RUN_ID_REUSED, message)
            return Again(request.run_id)

        results = self._results()
        has_message = any(message["role"] == "user" for message in said)
        answers = interrupts.check_answer(
            thread.standing, request, results, has_message=has_message
        )
        if answers:
            await interrupts.check_asker(self._reading, request)
        last = next((m for m in reversed(request.messages) if not is_aside(m)), None)
        if last and last["role"] == "user" and not (said or answers):
            return await self._redo(last)
        # They need a new memory, and an answer needs the old one. The client will send them again.
        late = [] if answers else await self._late_results(results)
        is_idle = not (said or answers or late)
        if is_idle and last and not self._is_seen(last["id"]):
            raise _nothing_new(last)
        if is_idle and not request.may_redo and last and (runs := self._runs_with(last["id"])):
            return Again(await self._run_id(runs[0]))
        if request.behind == "branch" and not answers and (fork := await self._fork(said)):
            return fork
        # A late result passes over other frontend calls, whose results may then come late too.
        if is_idle or not (said or answers or (thread.standing and thread.standing.frontend_calls)):
            interrupts.check_none_open(thread.standing)

        added = [*late, *results, *said]
        is_stale = await self._is_behind(thread.head, added)
        if is_stale and is_idle:
            message = (
                "The request has nothing new, and lacks the latest messages. Load the history."
            )
            raise Error(Reason.STALE_REQUEST, message)
        state = None if is_stale else request.rest.get("state") or None
        goes_on = answers and not has_message
        open_calls = thread.standing.open_calls if goes_on and thread.standing else ()
        more, statement = await self._instructions(thread.head, added)
        messages = [*late, *results, *more, *said]
        return Plan(
            thread.head, messages, state, (), answers, open_calls, is_stale, statement=statement
        )

    async def _instructions(self, parent: int, added: list[Message]) -> Instructions:
        return await read_instructions(self._reading, self._request, parent, added, self._runs_with)

    def _is_seen(self, name: str) -> bool:
        return bool(self._runs_with(name)) or name in self._queued or name in self._dropped

    def _runs_with(self, name: str) -> list[int]:
        if self._live and name in self._live.message_stamps:
            return [self._thread.head]
        tree, runs = self._thread.tree, self._index.messages.get(name, ())
        return [run for run in runs if run <= tree.size and run not in tree.undelivered]

    def _said(self) -> list[Message]:
        """The new user messages at the request's end, and the caller's own calls among them."""
        said: list[Message] = []
        known = self._index.calls, self._live.calls if self._live else ()
        calls = (
            {} if self._thread.was_deleted else callers_calls(self._request, self._unseen, known)
        )
        for at, message in reversed(list(enumerate(self._request.messages))):
            if at in calls:
                said.insert(0, calls[at])
            elif message["role"] == "user" and at in self._unseen:
                said.insert(0, self._unseen[at])
            elif not (is_aside(message) or (message["role"] == "tool" and not said)):
                break
        # A tab left open on a deleted thread may still hold messages that were never answered.
        return said[-1:] if self._thread.was_deleted else said

    def _results(self) -> list[Message]:
        if not (standing := self._thread.standing):
            return []
        # An end user's result for any other call would pass for the work of the agent's own tool.
        is_trusted = self._request.caller.policy.is_trusted
        open_calls = standing.open_calls if is_trusted else standing.awaited_calls
        results: dict[str, Message] = {}
        # A client may still hold an answer that was not delivered, beside the one that replaces it.
        for message in sorted(self._unseen.values(), key=lambda m: m["id"] in self._index.messages):
            if message["role"] == "tool" and message["toolCallId"] in open_calls:
                results.setdefault(message["toolCallId"], message)
        return list(results.values())

    async def _late_results(self, results: list[Message]) -> list[Message]:
        taken = {result["toolCallId"] for result in results}
        others = (m for m in self._unseen.values() if m.get("toolCallId") not in taken)
        return await late_results(self._reading, others, self._live)

    async def _redo(self, last: Message) -> Again | Plan:
        """The request ends in a user message that the thread has: join, regenerate or edit."""
        reading, thread = self._reading, self._thread
        if item := self._queued.get(last["id"]):
            return Again(item.id)
        runs = self._runs_with(last["id"])
        if not runs and not self._request.may_redo:
            return Again(self._dropped[last["id"]].id)
        if not runs:
            raise Error(
                Reason.ITEM_REMOVED, f"The message {last['id']!r} was removed from the queue."
            )
        number = self._nearest(runs)
        stored = next((m for m in await self._inputs(number) if m["id"] == last["id"]), None)
        if stored is None or stored["role"] != "user":
            raise invalid("messages", f"the id {last['id']!r} is that of a message from the agent")
        if not self._request.may_redo:
            return Again(await self._run_id(runs[0]))
        sent = self._request.checked(self._request.messages.index(last))
        if not _differs(sent["content"], stored["content"]):
            is_latest = number == await self._last_turn()
            if not is_latest and self._request.behind != "branch":
                message = f"The message {last['id']!r} is not the latest one. Load the history."
                raise Error(Reason.STALE_REQUEST, message)
            if is_latest and thread.live and self._request.if_busy != "interrupt":
                return Again(await self._run_id(thread.live))
            sent = stored

        parent = thread.tree.parent(number)
        is_behind = await self._is_behind(thread.head, [])
        state = None if is_behind else self._request.rest.get("state") or None
        first_time = Opening.of((await reading.replay(number, rows=1)).fold)
        more, statement = await self._instructions(parent, [sent])
        if not (more or statement) and first_time.instructions is not None:
            statement = Statement(first_time.instructions, is_whole=True)
        return Plan(
            parent,
            [*more, sent],
            state,
            first_time.state,
            is_stale=await self._is_behind(parent, [sent]),
            is_redo=True,
            statement=statement,
        )

    async def _fork(self, said: list[Message]) -> Plan | None:
        """Go on from where the request's messages end, unless that is where the thread does."""
        thread = self._thread
        held = [m for m in self._request.messages if not is_aside(m) and self._runs_with(m["id"])]
        if not (held or said):
            return None
        parent = self._nearest(self._runs_with(held[-1]["id"])) if held else 0
        newest = await self._last_message(thread.head)
        if not said and held[-1]["role"] == "tool" and held[-1]["id"] != newest:
            inputs = await self._inputs(parent)
            if held[-1]["id"] in (message["id"] for message in inputs):  # It is answered again.
                parent, said = thread.tree.parent(parent), [m for m in inputs if not is_aside(m)]
        elif parent == (self._nearest(self._runs_with(newest)) if newest else 0):
            return None
        if parent == thread.head:
            return None
        more, statement = await self._instructions(parent, said)
        is_stale = await self._is_behind(parent, said)
        return Plan(parent, [*more, *said], is_stale=is_stale, is_fork=True, statement=statement)

    def _nearest(self, runs: list[int]) -> int:
        return next((run for run in runs if run in self._reading.branch), runs[-1])

    async def _run_id(self, number: int) -> str:
        if number == self._thread.head and self._thread.standing:
            return self._thread.standing.run_id
        return (await self._reading.summaries([number]))[0].standing.run_id

    async def _inputs(self, number: int) -> list[Message]:
        if self._live and number == self._thread.live:
            return self._live.messages[: self._live.inputs]
        [piece] = await self._reading.pieces([number])
        return transcript.messages_in([piece.body])[: piece.inputs]

    async def _last_turn(self) -> int | None:
        thread = self._thread
        if thread.live and any(m["role"] == "user" for m in await self._inputs(thread.live)):
            return thread.live
        async for number, piece in self._reading.walk(reversed(thread.tree.branch(thread.tip))):
            if piece.opens_turn:
                return number
        return None

    async def _is_behind(self, head: int, added: list[Message]) -> bool:
        """Whether the request carries earlier messages, but not as they stand at that run."""
        new = {message["id"] for message in added}
        held = {m["id"] for m in self._request.messages if not is_aside(m)} - new
        if not held:
            return False
        branch = self._thread.tree.branch(head)
        for name in held:
            if (runs := self._runs_with(name)) and not any(run in branch for run in runs):
                return True
        return await self._last_message(head) not in held

    async def _last_message(self, head: int) -> str | None:
        def last_of(messages: list[Message]) -> str | None:
            return next((m["id"] for m in reversed(messages) if not is_aside(m)), None)

        if self._live and head == self._thread.live:
            if name := last_of(self._live.messages):
                return name
            head = self._thread.tip
        async for _, piece in self._reading.walk(reversed(self._thread.tree.branch(head))):
            if name := last_of(transcript.messages_in([piece.body])):
                return name
        return None


def _differs(sent: Json, stored: Json) -> bool:
    """Whether content was changed. The stock client strips fields that it does not know."""
    if isinstance(sent, dict) and isinstance(stored, dict):
        return any(key not in stored or _differs(sent[key], stored[key]) for key in sent)
    if isinstance(sent, list) and isinstance(stored, list):
        return len(sent) != len(stored) or any(map(_differs, sent, stored, strict=True))
    return bool(sent != stored)


def _nothing_new(last: Message) -> Error:
    if last["role"] == "tool":
        message = f"The tool call {last['toolCallId']!r} is not waiting for a result."
        return Error(Reason.NOT_WAITING, message)
    return invalid("messages", f"a thread takes no new {last['role']} message from a caller")
