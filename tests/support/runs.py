"""Runs that between them use every kind of event, in the orders that trip a rejoin up."""

from itertools import chain, zip_longest

from tests.support import events as ev
from tests.support.events import event


def interleave(*streams):
    return [each for each in chain(*zip_longest(*streams)) if each]


def tagged(subagent, events):
    return [each | {"subagentRunId": subagent} for each in events]


def step(name, *events):
    return [event("STEP_STARTED", stepName=name), *events, event("STEP_FINISHED", stepName=name)]


def subagent(name, *events, **fields):
    opener = event("SUBAGENT_STARTED", subagentRunId=name, name=f"the {name}", **fields)
    return [opener, *events, event("SUBAGENT_FINISHED", subagentRunId=name)]


def plan(**fields):
    return {"messageId": "plan", "activityType": "PLAN"} | fields


def add(path, value):
    return [{"op": "add", "path": path, "value": value}]


VARIED = {
    "interleaved": step(
        "think",
        *interleave(
            ev.reasoning("r1", "Let me ", "think."),
            ev.text("a1", "你好，", "wörld ", "😀"),  # noqa: RUF001
            ev.text("a2", "second ", "voice"),
        ),
        event("REASONING_ENCRYPTED_VALUE", subtype="message", entityId="r1", encryptedValue="x"),
        *ev.text("a1", " reopened"),
    ),
    "parallel calls": [
        *ev.text("a1", "Looking."),
        *interleave(
            ev.call("c1", '{"q":', '"one"', "}", parentMessageId="a1"),
            ev.call("c2", '{"q":', '"two"}', parentMessageId="a1"),
            ev.call("c3", "{", "}"),
        ),
        event("REASONING_ENCRYPTED_VALUE", subtype="tool-call", entityId="c1", encryptedValue="y"),
        *interleave(ev.text("a2", "Mean", "while"), [ev.result("c2"), ev.result("c3")]),
        ev.result("c1", [{"type": "text", "text": "found"}]),
        ev.result("no such call"),
    ],
    "subagents": [
        *subagent("scout", *tagged("scout", step("work", *ev.text("s0", "early")))),
        *step(
            "work",
            *subagent(
                "writer",
                *interleave(
                    tagged("writer", step("work", *ev.text("s1", "draft ", "one"))),
                    subagent(
                        "critic",
                        *tagged("critic", [*ev.call("c1", '{"a":', "1}"), ev.result("c1")]),
                        parentSubagentRunId="writer",
                    ),
                ),
                parentSubagentRunId="scout",
            ),
        ),
        event("SUBAGENT_STARTED", subagentRunId="late", name="late", parentSubagentRunId="critic"),
        event("SUBAGENT_ERROR", subagentRunId="late", message="gave up"),
        *ev.text("a1", "Done."),
    ],
    "state and activity": [
        ev.set_state("/count", 1),
        event("ACTIVITY_SNAPSHOT", **plan(content={"steps": []}, metadata={"a": 1})),
        ev.start("a1", metadata={"model": "m", "n": 1}),
        event("ACTIVITY_DELTA", **plan(patch=add("/steps/-", "first"))),
        ev.delta("a1", "Working", metadata={"n": 2}),
        ev.state({"doc": {"lines": ["x" * 600] * 3}, "flag": 1}),
        ev.state({"doc": {"lines": ["x" * 600] * 4}, "flag": True}),
        event("STATE_DELTA", delta=[*add("/half", 1), {"op": "remove", "path": "/missing"}]),
        event("STATE_DELTA", delta=[{"op": "move", "from": "/doc/lines/0", "path": "/first"}]),
        event("ACTIVITY_SNAPSHOT", **plan(content={"ignored": True}, replace=False)),
        event("ACTIVITY_DELTA", **plan(patch=add("/no/such/path", 1))),
        event("CUSTOM", name="progress", value=None),
        event("FROM_THE_FUTURE", anything=[1]),
        ev.end("a1", metadata={"done": True}),
    ],
    "chunks": [
        event("REASONING_MESSAGE_CHUNK", messageId="r1", delta="Hm"),
        event("REASONING_MESSAGE_CHUNK", delta="m."),
        event("TEXT_MESSAGE_CHUNK", messageId="a1", delta="Half \ud83d", name="Ada"),
        event("TEXT_MESSAGE_CHUNK", delta="\ude00 whole"),
        event("SUBAGENT_STARTED", subagentRunId="aide", name="aide"),
        event("TEXT_MESSAGE_CHUNK", messageId="s1", delta="as", subagentRunId="aide"),
        event("TEXT_MESSAGE_CHUNK", delta="!"),
        event("TEXT_MESSAGE_CHUNK", delta="ide", subagentRunId="aide"),
        event("SUBAGENT_FINISHED", subagentRunId="aide"),
        event("TOOL_CALL_CHUNK", toolCallId="c1", toolCallName="f", parentMessageId="a1"),
        event("TOOL_CALL_CHUNK", delta='{"x":'),
        event("TOOL_CALL_CHUNK", toolCallId="c1", delta="1}"),
        ev.result("c1"),
        event("TEXT_MESSAGE_CHUNK", messageId="a2", delta="Bye"),
    ],
    "snapshots": [
        *ev.reasoning("r1", "kept"),
        *ev.text("draft", "to be replaced"),
        *ev.call("c1", '{"a":', "1}", parentMessageId="a1"),
        ev.result("c1", message_id="streamed"),
        ev.snapshot(
            ev.user("U"),
            ev.caller("a1", "c1", '{"a": 1}'),
            ev.tool("c1", message_id="restated"),
            ev.assistant("a2", "Final"),
        ),
        *ev.text("a2", " and more"),
    ],
}
