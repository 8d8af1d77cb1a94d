"""Expands the three `*_CHUNK` shorthands into opener, delta and closer.

The agent and each of its subagents has a lane, with at most one chunked stream open. A chunk
without an id continues its lane, and most other events of that lane close it.
"""

from typing import NamedTuple

from threadkeep.agui.events import (
    CALL,
    CLOSERS,
    DELTAS,
    ENDINGS,
    OPENERS,
    REASONING,
    TEXT,
    Event,
    Stream,
    Violation,
    omit,
    pick,
)

CHUNKS = {"TEXT_MESSAGE_CHUNK": TEXT, "TOOL_CALL_CHUNK": CALL, "REASONING_MESSAGE_CHUNK": REASONING}

_OPENER_KEYS = ("role", "name", "toolCallName", "parentMessageId")
_CLOSE_ALL_LANES = {*ENDINGS, "RUN_STARTED", "MESSAGES_SNAPSHOT"}
_CLOSE_OWN_LANE = {
    *OPENERS,
    *DELTAS,
    *CLOSERS,
    "TOOL_CALL_RESULT",
    "STATE_SNAPSHOT",
    "STATE_DELTA",
    "CUSTOM",
    "SUBAGENT_FINISHED",
    "SUBAGENT_ERROR",
}


class _Lane(NamedTuple):
    stream: Stream
    opener: Event


class ChunkExpander:
    def __init__(self) -> None:
        self._lanes: dict[str | None, _Lane] = {}
        self._tools: dict[str, str] = {}

    def expand(self, event: Event) -> list[Event]:
        kind = event["type"]
        if kind in CHUNKS:
            return self._expand(CHUNKS[kind], event)
        if not self._lanes:
            return [event]
        if kind in _CLOSE_ALL_LANES:
            return [*(end for owner in list(self._lanes) for end in self._close(owner)), event]
        if kind in _CLOSE_OWN_LANE:
            return [*self._close(event.get("subagentRunId")), event]
        return [event]

    def _expand(self, stream: Stream, chunk: Event) -> list[Event]:
        owner = self._owner_of(stream, chunk)
        lane = self._lanes.get(owner)
        events = []
        if lane and lane.stream is stream and _agree(chunk, lane.opener, stream.key):
            for key in (*_OPENER_KEYS, "subagentRunId"):
                if not _agree(chunk, lane.opener, key):
                    raise Violation(f"{chunk['type']}: {key} differs from the first chunk's")
        else:
            if stream is CALL and stream.key in chunk:
                chunk = self._with_tool_name(chunk)
            for key in (stream.key, "toolCallName") if stream is CALL else (stream.key,):
                if key not in chunk:
                    raise Violation(f"{chunk['type']}: the first chunk needs {key}")
            opener = omit(chunk, "delta", "rawEvent") | {"type": stream.opener}
            if stream is not CALL:
                opener["role"] = chunk.get("role", "assistant") if stream is TEXT else "reasoning"
            lane = _Lane(stream, opener)
            events = [*self._close(owner), lane.opener]
            self._lanes[owner] = lane
            if "delta" not in chunk:
                return events
        identity = pick(lane.opener, stream.key, "subagentRunId")
        delta = {"type": stream.delta, **identity, "delta": chunk.get("delta", "")}
        return [*events, omit(chunk, *_OPENER_KEYS) | delta]

    def _with_tool_name(self, chunk: Event) -> Event:
        """Where the chunks of calls interleave, only the very first of each may name its tool."""
        if name := chunk.get("toolCallName") or self._tools.get(chunk["toolCallId"]):
            self._tools[chunk["toolCallId"]] = name
            return chunk | {"toolCallName": name}
        return chunk

    def _owner_of(self, stream: Stream, chunk: Event) -> str | None:
        tag: str | None = chunk.get("subagentRunId")
        lanes = {owner: lane for owner, lane in self._lanes.items() if lane.stream is stream}
        if stream.key in chunk:
            holders = (o for o, lane in lanes.items() if _agree(chunk, lane.opener, stream.key))
            return next(holders, tag)
        if tag is not None or None in lanes:
            return tag
        if len(lanes) > 1:
            raise Violation(f"{chunk['type']}: no id, while several subagents have one open")
        return next(iter(lanes), None)

    def _close(self, owner: str | None) -> list[Event]:
        lane = self._lanes.pop(owner, None)
        if lane is None:
            return []
        return [{"type": lane.stream.closer, **pick(lane.opener, lane.stream.key, "subagentRunId")}]


def _agree(chunk: Event, opener: Event, key: str) -> bool:
    return key not in chunk or chunk[key] == opener.get(key)
