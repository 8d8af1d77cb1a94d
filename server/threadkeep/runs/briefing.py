"""Decides what a run's agent is told of the conversation, and under which thread id."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from threadkeep import limits
from threadkeep.agents import registry
from threadkeep.agui import codec, context, instructions, recap, transcript
from threadkeep.agui.agent_view import AgentView
from threadkeep.agui.events import Json, Message, calls_of, is_aside, messages_in_state
from threadkeep.agui.instructions import Placed
from threadkeep.agui.names import Past
from threadkeep.agui.transcript import Piece
from threadkeep.agui.window import Limits, Window, fit
from threadkeep.model import memory
from threadkeep.model.summary import Opening
from threadkeep.model.thread import Heard, Standing, Thread
from threadkeep.runs.past import past_of, recall
from threadkeep.runs.request import Plan
from threadkeep.settings import Settings
from threadkeep.threads.reading import Reading

# A memory that has missed more runs of `AddMessages` than this gives way to a new one.
_MOST_ADDED = 50


@dataclass
class Briefing:
    # The thread, with a new memory if the run needs one.
    thread: Thread
    thread_id: str
    messages: list[Message]
    # The recap, if it goes in `context`.
    recap: str | None
    omitted: int
    past: Past
    # How many runs had to be read.
    reach: int
    # The window before this run's own cut.
    uncut: Window
    # The rest is for the run's opening to note.
    window: Window
    heard: Heard
    instructions: Placed | None
    # For each of the new runs.
    quoted: list[Sequence[str]]


async def brief(
    reading: Reading,
    thread: Thread,
    plan: Plan,
    groups: Sequence[list[Message]],
    state: Json,
    settings: Settings,
    *,
    is_trusted: bool,
) -> Briefing:
    """Each of `groups` is the input of a new run. The agent is called for the last."""
    new = {thread.tree.size + at: _piece_of(group) for at, group in enumerate(groups, 1)}
    number, before = max(new), await reading.standing(plan.parent)
    late = _late_results(plan.messages, before)
    if before and late:  # The agent remembers those calls as interrupted.
        before = replace(before, spoils_memory=True)
    for run, group in zip(new, groups, strict=True):
        quoted = [] if is_trusted else _calls_and_results(group)
        quoted += [message["id"] for message in group if run == number and message in late]
        new[run].quoted = quoted or ()
    reads = settings.reads_of(reading.key.app)
    missed = [
        n for n, group in zip(new, groups[:-1], strict=False) if not all(map(is_aside, group))
    ]
    last, added = plan.parent, []
    if before and before.added_after is not None:
        last = before.added_after
        added = thread.tree.branch(plan.parent).between(last + 1, plan.parent)
        before = None if late or len(added) > _MOST_ADDED else await reading.standing(last)
    if before and before.status == "failed" and await _had_no_output(reading, last):
        missed.insert(0, last)
    thread, heard = memory.go_on(
        thread,
        last,
        before,
        number,
        missed,
        added,
        answers=plan.answers,
        reads_last=reads == "last",
        holds_messages=bool(messages_in_state(state)),
    )
    # LangGraph would put turns that it has not had after those that it has.
    may_widen = heard.since == number or not messages_in_state(state)
    window = _window_after(before, _bounds(settings), may_widen=may_widen)
    if plan.statement:
        recalled = await recall(reading, plan.parent, window.first, new)
        placed = instructions.restated(recalled.messages, plan.statement)
        new[number] = replace(new[number], instructions=placed)
    return await _compose(
        reading, thread, plan.parent, new, window, heard, plan.calls_left_open, settings
    )


async def brief_again(
    reading: Reading, inputs: list[Message], opening: Opening, window: Window, settings: Settings
) -> Briefing:
    """The briefing that the live run had, from what was noted of it."""
    thread, heard = reading.thread, opening.heard
    assert heard
    piece = replace(_piece_of(inputs), instructions=opening.instructions, quoted=opening.quoted)
    new = {thread.head: piece}
    return await _compose(
        reading, thread, thread.tip, new, window, heard, opening.open_calls, settings
    )


async def _compose(
    reading: Reading,
    thread: Thread,
    parent: int,
    new: dict[int, Piece],
    uncut: Window,
    heard: Heard,
    open_calls: Sequence[str],
    settings: Settings,
) -> Briefing:
    number, bounds, reads = max(new), _bounds(settings), settings.reads_of(reading.key.app)
    thread_id = memory.agent_thread_id(thread, heard)
    recalled = await recall(reading, parent, uncut.first, new)
    view = recalled.view(uncut, heard.since, memory.tag_of(thread_id, heard))
    # Its translation rebuilds the route's own messages, for which it needs them unmended.
    view.is_verbatim = registry.is_ai_sdk_route(settings, reading.key.app)
    window, messages, view.unsent = fit(view, uncut, bounds, number)
    view.omitted, omitted = window.omitted, window.omitted + len(view.unsent)

    runs = {held.key: held.run for held in view}
    heard = replace(heard, missed=[run for run in heard.missed if run >= window.first])
    retold = None
    if reads == "last" and heard.since == number:
        heard, messages = _with_carrier(heard, messages, runs, bounds.text_bytes)
    if reads != "messages":
        unheard = [message for message in messages if heard.has_missed(runs[message["id"]])]
        retold = recap.recap(unheard, recap.CONTEXT_BYTES)

    past = await past_of(reading, recalled, view)
    past.open_calls = frozenset(open_calls)
    past.has_recap = retold is not None
    sent = _less_withheld(view, messages, heard, number)
    if not view.is_verbatim:
        sent = context.with_agents_ids(context.shown(sent, past.open_calls), view)
    return Briefing(
        thread,
        thread_id,
        sent,
        retold,
        omitted,
        past,
        len(recalled.runs),
        uncut,
        window,
        heard,
        new[number].instructions,
        [piece.quoted for piece in new.values()],
    )


def state_to_send(state: Json, window: Window) -> Json:
    """LangGraph's copy of the conversation would bring back all that was cut. It has its own."""
    copy = messages_in_state(state)
    is_copy = all(isinstance(message, dict) and "type" in message for message in copy)
    if is_copy and window.limits and 0 < window.limits.text_bytes // 4 < len(codec.encode(copy)):
        return state | {"messages": []}
    return state


def _bounds(settings: Settings) -> Limits:
    return Limits(settings.context_kib * 1024, limits.ATTACHED_BYTES, settings.context_messages)


def _piece_of(inputs: list[Message]) -> Piece:
    return Piece(count=len(inputs), inputs=len(inputs), body=transcript.body_of(inputs))


def _calls_and_results(inputs: list[Message]) -> list[str]:
    """An end user's could pass for the work of the agent's own tools."""
    made = {call["id"] for message in inputs for call in calls_of(message)}
    return [m["id"] for m in inputs if m["role"] == "assistant" or m.get("toolCallId") in made]


def _late_results(inputs: list[Message], before: Standing | None) -> list[Message]:
    if before is None:
        return []
    expected = {*before.open_calls, *(call["id"] for m in inputs for call in calls_of(m))}
    return [m for m in inputs if m["role"] == "tool" and m["toolCallId"] not in expected]


async def _had_no_output(reading: Reading, number: int) -> bool:
    [piece] = await reading.pieces([number])
    return piece.count == piece.inputs


def _window_after(before: Standing | None, bounds: Limits, *, may_widen: bool) -> Window:
    """Cuts that were made for other limits are made anew."""
    window = before.window if before else Window()
    return Window() if may_widen and window.limits not in (None, bounds) else window


def _with_carrier(
    heard: Heard, messages: list[Message], runs: dict[str, int], most_bytes: int
) -> tuple[Heard, list[Message]]:
    """Put the recap before the first message of a memory."""
    own = [at for at, message in enumerate(messages) if runs[message["id"]] == heard.since]
    at = next((at for at in own if messages[at]["role"] == "user"), None)
    earlier = [message for message in messages if runs[message["id"]] < heard.since]
    if at is None or not (text := recap.recap(earlier, most_bytes)):
        return heard, messages
    carrier = recap.in_message(messages[at], text)
    return replace(heard, has_carrier=True), [*messages[:at], carrier, *messages[at + 1 :]]


def _less_withheld(
    view: AgentView, messages: list[Message], heard: Heard, number: int
) -> list[Message]:
    """The messages less those that the agent has, and must not be sent again."""
    retold, removable = set(), set()
    for held in view if heard.has_carrier or heard.withheld else ():
        # A user message is never altered once it is sent, so the carrier is sent only once.
        is_carrier = held.run == heard.since < number and held.stored["role"] == "user"
        if heard.has_carrier and not held.is_instruction and (held.run < heard.since or is_carrier):
            retold.add(held.key)
        elif held.run < heard.withheld and not held.is_instruction:
            removable.add(held.key)
    view.unsent |= retold
    return [m for m in messages if m["id"] not in retold and m["id"] not in removable]
