"""The change that opens a run, and the input for its agent."""

import secrets
from dataclasses import dataclass
from itertools import islice

import msgspec
from msgspec.structs import replace

from threadkeep import clock, limits
from threadkeep.agui import codec, patch, recap
from threadkeep.agui.events import (
    NO_TOOLS,
    NOTE,
    PROTOCOL_VERSION,
    Json,
    Message,
    calls_of,
    omit,
    run_started,
    text_of,
)
from threadkeep.agui.names import Past
from threadkeep.auth.policy import has_private_input
from threadkeep.model import transitions
from threadkeep.model.keys import ThreadKey, derived_id
from threadkeep.model.run import Run
from threadkeep.model.summary import Opening
from threadkeep.model.thread import Resumable, Standing, StateTrail
from threadkeep.runs.briefing import Briefing, brief, brief_again, state_to_send
from threadkeep.runs.ending import end_import
from threadkeep.runs.request import Plan, RunRequest
from threadkeep.settings import Settings
from threadkeep.store import formats
from threadkeep.store.records import Change
from threadkeep.threads.reading import Reading

# An event of ours after a run's opening: the files that starting its branch left as they were.
FILE_CONFLICTS = "threadkeep.file_conflicts"

_TITLE_LENGTH = 80


@dataclass
class Opened:
    change: Change
    run: Run
    past: Past
    agent_input: dict[str, Json]
    # How many runs the agent's view reaches back.
    reach: int
    # The request less its ids and messages, as far as the agent gets it.
    rest: dict[str, Json]
    # What to store for the run's next owner, if it can have one.
    resumable: Resumable

    def encode_input(self, workspace: str | None) -> bytes:
        if isinstance(props := self.agent_input["forwardedProps"], dict):
            props["threadkeep"]["workspace"] = workspace
        return codec.encode(self.agent_input)


async def open_run(
    reading: Reading, change: Change, request: RunRequest, plan: Plan, settings: Settings
) -> Opened:
    """Add the plan's runs to a change of the reading's thread."""
    key, time, thread = reading.key, clock.now(), change.thread
    state, trail = await reading.state(plan.parent), await reading.trail(plan.parent)
    is_trusted = request.caller.policy.is_trusted
    *imports, inputs = groups = split_into_runs(
        plan.messages, is_import=is_trusted and not thread.tree.size
    )
    named = replace(
        thread,
        epoch=thread.epoch or secrets.token_hex(8),
        title=thread.title or title_of(plan.messages),
        needs_title=thread.needs_title or bool(settings.titles and not thread.title),
    )
    briefing = await brief(reading, named, plan, groups, state, settings, is_trusted=is_trusted)
    change.thread = briefing.thread
    if plan.parent != thread.head:
        change.state = formats.dump(state)

    parent = plan.parent
    for messages, quoted in zip(imports, briefing.quoted, strict=False):
        imported = Opening(imported=True, quoted=quoted)
        import_run(change, parent, trail, messages, state, imported, time, time)
        parent = change.thread.head

    rest = request.rest if plan.answers else omit(request.rest, "resume")
    opening = _opening(thread.standing, request, rest, plan, briefing, state, settings)
    change.thread = transitions.start(change.thread, request.run_id, parent, trail, time)
    run = _run(change, inputs, state, opening, time)
    change.logs += formats.dump_log(run.number, run.log.since(0))

    agent_input, props = _input(key, run, rest, briefing), rest.get("forwardedProps", {})
    resumable = Resumable(
        "unknown",
        briefing.uncut,
        has_private_input(agent_input, props, request.sender, settings.private_state),
        only_answers=plan.answers and not plan.can_queue,
    )
    rest = omit(rest, "state")
    return Opened(change, run, briefing.past, agent_input, briefing.reach, rest, resumable)


def import_run(
    change: Change,
    parent: int,
    trail: StateTrail,
    messages: list[Message],
    state: Json,
    opening: Opening,
    began: int,
    ended: int,
) -> None:
    """Add a run that only holds what a caller brought. `trail` and `state` are its parent's."""
    run_id = derived_id(change.thread.epoch, str(change.thread.tree.size))
    change.thread = transitions.start(change.thread, run_id, parent, trail, began)
    end_import(change, _run(change, messages, state, opening, began), ended)


async def reopen_run(
    reading: Reading, stored: Run, settings: Settings, rest: dict[str, Json] | None = None
) -> Opened:
    """The reading's live run as it was opened, before any event of its agent's."""
    key, resumable, rest = reading.key, reading.thread.resumable, rest or {}
    assert resumable
    run = Run(stored.number, stored.state_before)
    for entry in stored.log.since(0, 2):
        if not entry.position or entry.event.get("name") == FILE_CONFLICTS:
            run.record(entry.event, entry.time)
    inputs = run.fold.opening.get("input", {}).get("messages", [])
    briefing = await brief_again(reading, inputs, Opening.of(run.fold), resumable.window, settings)
    change, agent_input = Change(key, reading.thread), _input(key, run, rest, briefing)
    return Opened(change, run, briefing.past, agent_input, briefing.reach, rest, resumable)


def _input(key: ThreadKey, run: Run, rest: dict[str, Json], briefing: Briefing) -> dict[str, Json]:
    return {
        **NO_TOOLS,
        **rest,
        "threadId": briefing.thread_id,
        "runId": run.id,
        "protocolVersion": PROTOCOL_VERSION,
        "messages": briefing.messages,
        "context": recap.in_context(rest.get("context", []), briefing.recap),
        "state": state_to_send(run.fold.state, briefing.window),
        "forwardedProps": forwarded_props(key, rest.get("forwardedProps", {}), briefing.omitted),
    }


def _opening(
    before: Standing | None,
    request: RunRequest,
    rest: dict[str, Json],
    plan: Plan,
    briefing: Briefing,
    stored_state: Json,
    settings: Settings,
) -> Opening:
    before = before or Standing("", "succeeded")
    open_calls = plan.calls_left_open
    state = patch.apply(stored_state, list(plan.state_patch))
    if plan.state is not None:
        state = request.caller.policy.accept_state(state, plan.state)
    return Opening(
        state=patch.diff(stored_state, state),
        tools=[tool["name"] for tool in rest.get("tools", [])],
        open_calls=open_calls,
        frontend_calls=[name for name in before.frontend_calls if name in open_calls],
        answers=plan.answers,
        repairs=before.left_a_call,
        resume=rest.get("resume") or request.command_answer,
        forwarded_props=rest.get("forwardedProps", {}) if settings.history_metadata else None,
        sender=request.sender,
        instructions=briefing.instructions,
        window=briefing.window,
        heard=briefing.heard,
        quoted=briefing.quoted[-1],
        omitted=briefing.omitted,
    )


def _run(change: Change, messages: list[Message], state: Json, opening: Opening, time: int) -> Run:
    """The run that a change has just started."""
    thread = change.thread
    assert thread.standing is not None
    run = Run(thread.head, state)
    started = run_started(change.key.thread_id, thread.standing.run_id, messages)
    run.record(started | {NOTE: msgspec.to_builtins(opening)}, time)
    return run


def title_of(messages: list[Message]) -> str:
    return as_title(next((text_of(each) for each in messages if each["role"] == "user"), ""))


def as_title(text: str) -> str:
    return " ".join(text[:1000].split())[:_TITLE_LENGTH]


def split_into_runs(messages: list[Message], *, is_import: bool) -> list[list[Message]]:
    """Group a request's messages into runs, the last of which is the one for the agent.

    Each user message opens a run, so that a rollback can go to just before any of them, and
    no run's input is larger than one event may be.
    """
    runs: list[list[Message]] = [[]]
    total = 0
    pending = iter(messages)
    for message in pending:
        # A caller's own call stays with its results, to be quoted with them.
        unit = [message, *islice(pending, 0 if is_import else len(calls_of(message)))]
        size = sum(len(codec.encode(each)) for each in unit)
        if runs[-1] and (message["role"] == "user" or total + size > limits.MESSAGE_BYTES):
            runs.append([])
            total = 0
        runs[-1] += unit
        total += size
    is_answered = is_import and any(message["role"] == "assistant" for message in runs[-1])
    return [*runs, []] if is_answered else runs


def forwarded_props(key: ThreadKey, props: Json, omitted: int = 0) -> Json:
    """Say who the agent works for, whatever the request claims. Only an object has room for it."""
    if not isinstance(props, dict):
        return props
    identity = {"userId": key.user_id, "appName": key.app}
    ours = {"app": key.app, "userId": key.user_id, "threadId": key.thread_id, "omitted": omitted}
    return props | {k: v for k, v in identity.items() if k in props} | {"threadkeep": ours}
