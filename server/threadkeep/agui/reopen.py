"""Events that let a viewer into the middle of a run, and events that close a run there."""

from threadkeep.agui.events import CALL, NOTE, Event, Message, calls_of, copy_message, pick
from threadkeep.agui.fold import Fold

# An opener's metadata is left out: the snapshot holds it, with any newer values on top.
_OPENER_KEYS = ("type", "role", "name", "toolCallName", "parentMessageId", "subagentRunId")


def messages_to_join(fold: Fold) -> list[Message]:
    """The run's messages, to be followed by `openers`.

    Clients up to 1.0.3 append to the arguments of a reopened call and later ones replace them,
    so an open call goes out blank and its arguments follow as a delta.
    """
    messages = [copy_message(message) for message in fold.messages]
    for message in messages:
        for call in calls_of(message):
            if (CALL.opener, call["id"]) in fold.open:
                call["function"]["arguments"] = ""
    return messages


def openers(fold: Fold) -> list[Event]:
    """What a client must have seen for it to accept the rest of the run."""
    events = []
    # Finished subagents too: any of them may yet be named as the parent of a new one.
    for subagent in fold.subagents.values():
        events += [subagent.opener, subagent.closer] if subagent.closer else [subagent.opener]
    for opened in fold.open.values():
        opened.settle()
        identity = pick(opened.opener, opened.stream.key)
        events.append(pick(opened.opener, *_OPENER_KEYS) | identity)
        if opened.stream is CALL and (arguments := opened.target["function"]["arguments"]):
            events.append({"type": CALL.delta, **identity, "delta": arguments})
    return events


def cut_short(fold: Fold) -> list[Event]:
    """The `closers` of a run that is stopped. They note that the agent did not send them."""
    return [
        event | {NOTE: {}} if event["type"] != "SUBAGENT_ERROR" else event
        for event in closers(fold)
    ]


def closers(fold: Fold) -> list[Event]:
    """What a client must see before it accepts `RUN_FINISHED`."""
    events = [
        {"type": opened.stream.closer, **pick(opened.opener, opened.stream.key, "subagentRunId")}
        for opened in reversed(fold.open.values())
    ]
    cut_short = {"message": "The run ended before this subagent did.", "code": "CANCELLED"}
    return events + [
        {"type": "SUBAGENT_ERROR", "subagentRunId": subagent_id, **cut_short}
        for subagent_id, subagent in reversed(fold.subagents.items())
        if not subagent.closer
    ]
