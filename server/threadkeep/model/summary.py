"""What is recorded of a run besides its log. All of it can be worked out from the log again."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from threadkeep.agui.events import INSTRUCTION_ROLES, NOTE, Event, Json, messages_in_state
from threadkeep.agui.fold import Fold
from threadkeep.agui.instructions import Placed
from threadkeep.agui.window import Window
from threadkeep.errors import Reason
from threadkeep.model.thread import Heard, Sender, Standing, StateTrail, Status

# The failures in which we close the connection to an agent that may still be at work.
_HANG_UPS = {reason.name for reason in Reason} - {"AGENT_BROKE_OFF", "AGENT_CRASHED"}
# The note on a stop that came while the run had lost its owner, and with that its newest events.
LOST = {"lost": True}


class Opening(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a run's stored `RUN_STARTED` notes about the request."""

    # A patch from the state before the run to the state that the request brought.
    state: Sequence[Json] = ()
    tools: Sequence[str] = ()
    open_calls: Sequence[str] = ()
    frontend_calls: Sequence[str] = ()
    answers: bool = False
    # Whether it is the first to tell the agent that a call was interrupted.
    repairs: bool = False
    resume: Json = None
    forwarded_props: Json = None
    imported: bool = False
    sender: Sender = ""
    # If set, these replace all earlier instructions. `transcript` reads them by this name.
    instructions: Placed | None = None
    window: Window = Window()
    heard: Heard | None = None
    # The ids of the inputs that the agent gets in the user's words. `transcript` reads these too.
    quoted: Sequence[str] = ()
    omitted: int = 0
    # The handover at which the log was last replaced. Cursors from before that would be wrong.
    rewritten: int = 0
    # For a run that `AddMessages` made: as in `Standing`, and the times and authors that it gave.
    added_after: int | None = None
    stamps: dict[str, tuple[int, str]] = {}

    @classmethod
    def of(cls, fold: Fold) -> Opening:
        return msgspec.convert(fold.opening.get(NOTE, {}), cls)


class Summary(msgspec.Struct, frozen=True, omit_defaults=True):
    """All that is known of an ended run besides its messages and state."""

    standing: Standing
    started_at: int
    ended_at: int
    ending: Event | None
    # Whether it only holds messages that a caller brought, and no agent was called.
    imported: bool = False
    forwarded_props: Json = None
    resume: Json = None
    # When each message and call appeared, and its author if that is not the app.
    messages: dict[str, tuple[int, str | None]] = {}
    calls: dict[str, tuple[int, str | None]] = {}
    trail: StateTrail | None = None
    sender: Sender = ""
    # How many messages its agent was not sent, for their size.
    omitted: int = 0


class Ids(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """The ids that a run brought into its thread, and those of the messages that it changed."""

    run_id: str
    messages: Sequence[str]
    calls: Sequence[str]
    changed: Sequence[str]
    has_instructions: bool
    # If it replaced the instructions: the id of each, after that of the message that it precedes.
    stated: Sequence[tuple[str, str]] | None = None


def summarise(fold: Fold, user_id: str, ending: Event | None, time: int, end: int) -> Summary:
    """Sum up a run that ends with `ending`, or that is live if there is none."""
    opening = Opening.of(fold)
    brought = {
        message["id"]
        for message in fold.messages[: fold.inputs]
        if not opening.imported or message["role"] in ("user", *INSTRUCTION_ROLES)
    }
    standing = _standing(fold, opening, ending, end)
    standing = replace(
        standing,
        window=opening.window,
        heard=opening.heard,
        lost=standing.lost or bool(opening.rewritten),
        added_after=opening.added_after,
    )
    stamps = {
        name: (stamp.time, user_id if name in brought else stamp.subagent)
        for name, stamp in fold.message_stamps.items()
        if name in fold.by_id
    }
    stamps |= {name: (at, who or stamps[name][1]) for name, (at, who) in opening.stamps.items()}
    return Summary(
        standing=standing,
        started_at=fold.started_at,
        ended_at=time,
        ending=ending,
        imported=opening.imported,
        forwarded_props=opening.forwarded_props,
        resume=opening.resume,
        sender=opening.sender,
        omitted=opening.omitted,
        messages=stamps,
        calls={name: stamp for name, stamp in fold.call_stamps.items() if name in fold.calls},
    )


def ids_of(fold: Fold) -> Ids:
    placed = fold.opening.get(NOTE, {}).get("instructions")
    return Ids(
        run_id=fold.opening.get("runId", ""),
        messages=list(fold.message_stamps),
        calls=list(fold.call_stamps),
        changed=[*fold.edits, *(after for after, _ in fold.late)],
        has_instructions=any(message["role"] in INSTRUCTION_ROLES for message in fold.messages),
        stated=None if placed is None else [(before, each["id"]) for before, each in placed],
    )


def _spoils_memory(fold: Fold, opening: Opening, ending: Event) -> bool:
    """Whether an agent's memory is of no use after this run has failed or been stopped."""
    has_failed = ending["type"] == "RUN_ERROR"
    # A checkpointer may still be parked at the question. Or, stopped at just the wrong moment, it
    # has lost the call but kept our result, which models refuse from then on.
    if opening.answers or (opening.repairs and has_failed):
        return True
    # After a hang-up, some agents run on and remember more than the user saw, and some forget it
    # all. One that keeps its messages in its state can be told, and has other state to lose.
    has_output = len(fold.messages) > fold.inputs
    hung_up = not has_failed or (has_output and ending.get("code") in _HANG_UPS)
    return hung_up and not messages_in_state(fold.state)


def _standing(fold: Fold, opening: Opening, ending: Event | None, end: int) -> Standing:
    run_id = fold.opening.get("runId", "")
    if ending is None:
        return Standing(run_id, "live", end)
    answered = {m["toolCallId"] for m in fold.by_id.values() if m["role"] == "tool"}
    made = [] if opening.imported else [name for name in fold.call_stamps if name in fold.calls]
    open_calls = [name for name in (*opening.open_calls, *made) if name not in answered]

    outcome = ending.get("outcome", {"type": "success"})
    has_failed = ending["type"] == "RUN_ERROR"
    if has_failed or outcome["type"] == "cancelled":
        return Standing(
            run_id,
            "failed" if has_failed else "stopped",
            end,
            left_a_call=bool(open_calls),
            spoils_memory=_spoils_memory(fold, opening, ending),
            hides_removals=fold.hides_removals,
            lost=ending.get("code") == Reason.INSTANCE_LOST.name or ending.get(NOTE) == LOST,
        )

    named = [name for name in outcome.get("pendingToolCallIds", ()) if name in open_calls]
    offered = [name for name in made if fold.calls[name][1]["function"]["name"] in opening.tools]
    frontend = named or [n for n in (*opening.frontend_calls, *offered) if n in open_calls]
    if outcome["type"] == "success":
        # Beside a frontend call or a question, the agent's own calls only wait for their turn.
        last = [] if fold.questions else fold.calls_since_text()
        pending = frontend or [name for name in last if name in open_calls]
        outcome = {"type": "success", "pendingToolCallIds": pending} if pending else None
    status: Status = "waiting" if outcome or fold.questions else "succeeded"
    return Standing(run_id, status, end, open_calls, outcome, fold.questions, frontend)
