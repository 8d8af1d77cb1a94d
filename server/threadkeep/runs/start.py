"""The change that starts a run, and what its agent is given."""

import secrets
from collections.abc import Container
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from threadkeep import clock, limits
from threadkeep.agui import codec, context, patch, transcript
from threadkeep.agui.events import (
    INSTRUCTION_ROLES,
    NO_TOOLS,
    NOTE,
    PROTOCOL_VERSION,
    Json,
    Message,
    calls_of,
    omit,
    run_finished,
    run_started,
    text_of,
)
from threadkeep.agui.names import Past
from threadkeep.commands import interrupts
from threadkeep.commands.admission import Plan
from threadkeep.model.summary import Opening
from threadkeep.runs import endings
from threadkeep.runs.feed import Feed
from threadkeep.runs.request import RunRequest, derived_id
from threadkeep.settings import Settings
from threadkeep.store import formats
from threadkeep.store.records import Change, Standing, Thread, ThreadKey
from threadkeep.threads.reading import Reading
from threadkeep.views.page import newest_turns

_TITLE_LENGTH = 80


@dataclass
class Start:
    change: Change
    feed: Feed
    past: Past
    agent_input: dict[str, Json]

    def encode_input(self, workspace: str | None) -> bytes:
        self.agent_input["forwardedProps"]["threadkeep"]["workspace"] = workspace
        return codec.encode(self.agent_input)


async def prepare(reading: Reading, request: RunRequest, plan: Plan, settings: Settings) -> Start:
    key, time = reading.key, clock.now()
    state = await reading.state(plan.parent)
    change = Change(key, _point_at(reading.thread, plan, time))
    if plan.parent != reading.thread.head:
        change.thread = replace(change.thread, trail=await reading.trail(plan.parent))
        change.state = formats.dump(state)

    *preludes, inputs = _split(plan.messages)
    for messages in preludes:
        run_id = derived_id(change.thread.epoch, str(change.thread.tree.size))
        feed = _open(change, run_id, messages, state, Opening(imported=True), time)
        ending = run_finished(key.thread_id, run_id)
        endings.compact_log(change, feed, ending, time, start=0)
        endings.end_run(change, feed, ending, time)

    rest = request.rest if plan.answers else omit(request.rest, "resume")
    supplied = {message.get("toolCallId") for message in plan.messages}
    open_calls = [name for name in plan.open_calls if name not in supplied]
    before = reading.thread.standing or Standing("", "succeeded")
    opening = Opening(
        state=[] if plan.state is None else patch.diff(state, plan.state),
        tools=[tool["name"] for tool in rest.get("tools", [])],
        open_calls=open_calls,
        frontend_calls=[name for name in before.frontend_calls if name in open_calls],
        answers=plan.answers,
        repairs=before.left_a_call,
        resume=rest.get("resume") or interrupts.command_answer(rest),
        forwarded_props=rest.get("forwardedProps", {}) if settings.history_metadata else None,
    )
    feed = _open(change, request.run_id, inputs, state, opening, time)
    change.logs += formats.dump_log(feed.number, feed.log.since(0))

    prelude = [message for messages in preludes for message in messages]
    past = await recall(reading, plan.parent, prelude, settings.context_messages)
    past.open_calls = frozenset(open_calls)
    earlier = [*await _older_instructions(reading, plan.parent, past), *past.messages]
    agent_input = {
        **NO_TOOLS,
        **rest,
        "threadId": agent_thread_id(change.thread),
        "runId": request.run_id,
        "protocolVersion": PROTOCOL_VERSION,
        "messages": context.shown(earlier + inputs, settings.context_messages, past.open_calls),
        "state": feed.fold.state,
        "forwardedProps": _forwarded_props(key, rest.get("forwardedProps", {})),
    }
    return Start(change, feed, past, agent_input)


async def recall(reading: Reading, parent: int, prelude: list[Message], spoken: int) -> Past:
    """The turns before a run, back to at least `spoken` messages. With 0, all of them."""
    index, branch = await reading.index(), reading.thread.tree.branch(parent)
    if spoken:
        numbers = await newest_turns(reading, reversed(branch), spoken, lambda p: p.spoken, least=2)
    else:
        numbers = list(branch)
    messages = transcript.messages_in(transcript.join(await reading.pieces(numbers))) + prelude
    return Past(
        messages,
        whole=not numbers or not reading.thread.tree.parent(numbers[0]),
        message_ids=_Either(index.messages, {message["id"] for message in prelude}),
        call_ids=_Either(index.calls, {c["id"] for m in prelude for c in calls_of(m)}),
        run_ids=index.runs,
    )


def agent_thread_id(thread: Thread) -> str:
    """The id under which the agent remembers the current branch."""
    branch = thread.tree.branch(thread.head)
    return memory_id(thread, next(run for run in reversed(thread.memories) if run in branch))


def memory_id(thread: Thread, run: int) -> str:
    return derived_id(thread.epoch, "memory", str(run))


class _Either(msgspec.Struct, frozen=True):
    first: Container[str]
    second: Container[str]

    def __contains__(self, name: object) -> bool:
        return name in self.first or name in self.second


def _point_at(thread: Thread, plan: Plan, time: int) -> Thread:
    """Ready a thread for new runs after the plan's parent."""
    standing = thread.standing
    # A checkpointer that is still parked at a question would ask it again instead of listening.
    is_parked = standing is not None and (
        standing.spoils_memory or (standing.status == "waiting" and not plan.answers)
    )
    is_new_memory = not plan.parent or is_parked or bool(thread.tree.children(plan.parent))
    return replace(
        thread,
        epoch=thread.epoch or secrets.token_hex(8),
        created_at=thread.created_at or time,
        updated_at=time,
        head=plan.parent,
        memories=[*thread.memories, thread.tree.size + 1] if is_new_memory else thread.memories,
        owner=None,
        title=thread.title or _title(plan.messages),
    )


def _title(messages: list[Message]) -> str:
    text = next((text_of(message) for message in messages if message["role"] == "user"), "")
    return " ".join(text[:1000].split())[:_TITLE_LENGTH]


def _split(messages: list[Message]) -> list[list[Message]]:
    """Group a request's messages into runs, the last of which is the one for the agent.

    Each user message opens a run, so that a rollback can go to just before any of them, and
    no run's input is larger than one event may be.
    """
    runs: list[list[Message]] = [[]]
    total = 0
    for message in messages:
        size = len(codec.encode(message))
        if runs[-1] and (message["role"] == "user" or total + size > limits.MESSAGE_BYTES):
            runs.append([])
            total = 0
        runs[-1].append(message)
        total += size
    return [*runs, []] if any(message["role"] == "assistant" for message in runs[-1]) else runs


def _open(
    change: Change, run_id: str, messages: list[Message], state: Json, opening: Opening, time: int
) -> Feed:
    tree = change.thread.tree.grow(change.thread.head)
    standing = Standing(run_id, "live")
    change.thread = replace(change.thread, tree=tree, head=tree.size, standing=standing)
    feed = Feed(tree.size, state)
    started = run_started(change.key.thread_id, run_id, messages)
    feed.add(started | {NOTE: msgspec.to_builtins(opening)}, time)
    return feed


async def _older_instructions(reading: Reading, parent: int, past: Past) -> list[Message]:
    if past.whole:
        return []
    index, branch = await reading.index(), reading.thread.tree.branch(parent)
    numbers = [number for number in index.with_instructions if number in branch]
    later = await reading.pieces(index.changers(numbers, branch))
    messages = transcript.messages_in(transcript.join(await reading.pieces(numbers), later))
    recent = {message["id"] for message in past.messages}
    return [m for m in messages if m["role"] in INSTRUCTION_ROLES and m["id"] not in recent]


def _forwarded_props(key: ThreadKey, props: dict[str, Json]) -> dict[str, Json]:
    """Say who the agent works for, whatever the request claims."""
    identity = {"userId": key.user_id, "appName": key.app}
    ours = {"app": key.app, "userId": key.user_id, "threadId": key.thread_id}
    return props | {k: v for k, v in identity.items() if k in props} | {"threadkeep": ours}
