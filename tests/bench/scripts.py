"""What the scripted agent can say at once. Each gives the events between a run's start and end."""

import random
from collections import defaultdict
from functools import cache

import msgspec

from tests.support import events as ev

_LATIN = [f"w{n:x} " for n in range(10007)]
_CHINESE = [chr(0x4E00 + n) for n in range(3000)]
_memories = defaultdict(list)


@cache
def words(size):
    """Text of so many bytes, which compresses to about half, as prose does."""
    return "".join(random.Random(size).choices(_LATIN, k=size // 3 + 1))[:size]


def short(run_input, size):
    return ev.text(_id(run_input), words(size))


def prose(run_input, size):
    """Unlike `short`, it is new each time."""
    return ev.text(_id(run_input), "".join(random.choices(_LATIN, k=size // 6)))


def burst(run_input, tokens):
    return ev.text(_id(run_input), *(_LATIN[n % 10007] for n in range(tokens)))


def chinese(run_input, tokens):
    return ev.text(_id(run_input), *random.choices(_CHINESE, k=tokens))


def tools(run_input, calls):
    events = []
    for name in (_id(run_input, n) for n in range(calls)):
        events += _call(name, ['{"query": "', *words(60).split(), '"}'], words(2000))
    return events + short(run_input, 500)


def large(run_input, size):
    return _call(_id(run_input, "call"), ["{}"], words(size)) + short(run_input, 500)


def interleaved(run_input, tokens):
    streams = [ev.text(_id(run_input, n), *_LATIN[: tokens // 4]) for n in range(4)]
    return [event for step in zip(*streams, strict=True) for event in step]


def patches(run_input, tokens):
    start, *deltas, end = burst(run_input, tokens)
    events = [{"type": "STATE_SNAPSHOT", "snapshot": {"draft": {"words": []}}}, start]
    for delta in deltas:
        added = {"op": "add", "path": "/draft/words/-", "value": delta["delta"]}
        events += [delta, {"type": "STATE_DELTA", "delta": [added]}]
    return [*events, end]


def restating(run_input, size):
    """As LangGraph does: all the messages that it remembers, as state and then as a snapshot."""
    answer = prose(run_input, size)
    messages = _memories[run_input["threadId"]]
    messages += [run_input["messages"][-1], ev.assistant(_id(run_input), ev.said(answer))]
    return [
        *answer,
        {"type": "STATE_SNAPSHOT", "snapshot": {"messages": messages}},
        {"type": "MESSAGES_SNAPSHOT", "messages": messages},
    ]


def file(run_input, size):
    written = msgspec.json.encode({"files": [{"path": "notes.txt", "content": words(size)}]})
    return _call(_id(run_input, "call"), ["{}"], written.decode())


def _id(run_input, suffix="answer"):
    return f"{run_input['runId']}-{suffix}"


def _call(name, arguments, result):
    call = {"toolCallId": name}
    return [
        {"type": "TOOL_CALL_START", "toolCallName": "search", **call},
        *({"type": "TOOL_CALL_ARGS", "delta": part, **call} for part in arguments),
        {"type": "TOOL_CALL_END", **call},
        {"type": "TOOL_CALL_RESULT", "messageId": f"{name}-result", "content": result, **call},
    ]
