"""Guarantee 8 for assistant-ui: our runtime through the server, against its own with none."""

import json

import pytest

from tests.stacks.assistant_ui.pages import browser, built, visit  # noqa: F401
from tests.support import events as ev
from tests.support.waiting import until

# ruff: noqa: F811

AT_REST = "!runtime.thread.getState().isRunning"
NEXT_FRAME = "new Promise(requestAnimationFrame)"
SHOWN = """() => runtime.thread.getState().messages.map(({ role, status, content, ...rest }) => ({
    role,
    attachments: rest.attachments?.map(({ name, content }) => [name, content]),
    status: status && [status.type, status.type === "complete" || status.reason, status.error],
    parts: content.map(({ type, text, name, data, toolName, args, result, isError, approval }) =>
        [type, text, name, data, toolName, args, result, !!isError, JSON.stringify(approval)]),
}))"""
SAY = "runtime.thread.append('{}')".format
ANSWER = "runtime.thread.getMessageByIndex(1)"
PNG = "data:image/png;base64,iVBORw0KGgo="
GATE = {"id": "i", "reason": "tool_call", "toolCallId": "c", "message": "Sure?"}
FORM = {"id": "i", "reason": "input_required", "responseSchema": {"type": "string"}}


def says(name):
    return ev.run(*ev.text(name, f"text {name}"))


def restates(run_input):
    held = run_input["messages"]
    answer = ev.assistant(f"a{len(held)}", "Text")
    return ev.run(*ev.text(answer["id"], "Text"), ev.snapshot(*held, answer))


def doubles(call_id, n):
    return ev.call(call_id, f'{{"n":{n}}}', name="double", parentMessageId="a")


# Each step is what the page does, and then what the agent plays in each run that follows.
SCENARIOS = {
    "reasoning, tools, activity and custom events": [
        (
            SAY("U1"),
            ev.run(
                ev.event("CUSTOM", name="first", value=1),
                *ev.reasoning("r", "Hm"),
                *ev.call("c", '{"q":1}', parentMessageId="m"),
                ev.result("c", '{"hits":2}'),
                *ev.text("a", "One"),
                ev.event("CUSTOM", name="chart", value={"x": 1}),
                ev.event("CUSTOM", name="chart", value={"x": 2}),
                *ev.reasoning("r2", "More"),
                *ev.text("b", "Two"),
                *ev.call("d", "{}"),
                ev.result("d"),
                ev.event("ACTIVITY_SNAPSHOT", messageId="p", activityType="plan", content={"n": 1}),
            ),
        ),
    ],
    "edit, reload and pick a branch": [
        (SAY("U1"), says("a")),
        (SAY("U2"), says("b")),
        (
            """const { composer } = runtime.thread.getMessageByIndex(2);
            composer.beginEdit(); composer.setText("U2'"); composer.send()""",
            says("c"),
        ),
        (f"{ANSWER}.reload()", says("d")),
        (f"{ANSWER}.switchToBranch({{ position: 'previous' }})",),
        (SAY("U3"), says("e")),
    ],
    "a snapshot, as LangGraph ends with": [
        (SAY("U1"), restates),
        (SAY("U2"), restates),
    ],
    "frontend tools": [
        (SAY("U1"), ev.run(*ev.text("a", "On it"), *doubles("c", 2), *doubles("d", -1)), says("b")),
        (SAY("U2"), says("e")),
    ],
    "a tool that the user answers": [
        (
            SAY("U1"),
            ev.run(*ev.text("a", "Pick"), *ev.call("c", "{}", name="pick", parentMessageId="a")),
        ),
        (f"{ANSWER}.getMessagePartByToolCallId('c').addToolResult('red')", says("b")),
    ],
    "calls that the run lists": [
        (
            SAY("U1"),
            [
                ev.STARTED,
                *ev.text("a", "Both"),
                *doubles("c", 2),
                *ev.call("d", "{}", parentMessageId="a"),
                ev.FINISHED | {"outcome": {"type": "success", "pendingToolCallIds": ["c"]}},
            ],
            says("b"),
        ),
    ],
    "an approval": [
        (SAY("U1"), [ev.STARTED, *ev.text("a", "May I"), *doubles("c", 2), ev.interrupted(GATE)]),
        (
            f"""{ANSWER}.getMessagePartByToolCallId('c')
                .respondToToolApproval({{ approved: false, reason: 'No' }})""",
            ev.run(ev.result("c", "declined"), *ev.text("b", "Fine")),
        ),
    ],
    "an interrupt": [
        (SAY("U1"), [ev.STARTED, *ev.text("a", "Name?"), ev.interrupted(FORM)]),
        ("extras.respond([{ interruptId: 'i', status: 'resolved', payload: 'Al' }])", says("b")),
    ],
    "state": [
        (SAY("U1"), ev.run(ev.state({"n": 1}), ev.set_state("/m", 2), *ev.text("a", "A"))),
        (SAY("U2"), says("b")),
        ("extras.setState({ n: 5 })",),
        (SAY("U3"), ev.run(ev.set_state("/k", 3), *ev.text("c", "C"))),
        (SAY("U4"), says("d")),
    ],
    "an image, a run config and a failure": [
        (
            f"""runtime.thread.append({{
                content: [{{ type: "text", text: "U1" }}],
                attachments: [{{
                    type: "image", name: "a.png", status: {{ type: "complete" }},
                    content: [{{ type: "image", image: "{PNG}", filename: "a.png" }}],
                }}],
                runConfig: {{ custom: {{ mode: "fast" }} }},
            }})""",
            [ev.STARTED, *ev.text("a", "Half"), ev.event("RUN_ERROR", message="Broke")],
        ),
        (SAY("U2"), says("b")),
    ],
}


@pytest.fixture
def database_url(tmp_path):
    return f"sqlite:///{tmp_path}/threadkeep.db"


def essence(run_input):
    """Without ids that each side makes up, and without what the server documents that it adds."""
    keys = ("role", "content", "toolCalls", "toolCallId", "error")
    return {
        "messages": [
            {key: each.get(key) or None for key in keys} for each in run_input["messages"]
        ],
        "tools": run_input["tools"],
        "context": [
            each for each in run_input["context"] if "earlier" not in each["description"].lower()
        ],
        "props": {k: v for k, v in run_input["forwardedProps"].items() if k != "threadkeep"},
        "state": run_input.get("state") or {},
        "resume": run_input.get("resume"),
    }


def as_text(value):
    """A difference in lines is one that can be read."""
    return json.dumps(value, indent=1, sort_keys=True)


async def play(tab, agent, steps):
    """Gives what the agent was sent, and what the page held after each step."""
    page, runs, seen = tab.page, [], []
    agent.inputs.clear()

    def script(run_input):
        run = runs.pop(0)
        return run(run_input) if callable(run) else run

    agent.script = script
    await page.wait_for_function("window.runtime && !runtime.thread.getState().isLoading")
    for action, *played in steps:
        runs.extend(played)
        await page.evaluate(f"() => {{ {action} }}")
        await until(lambda: not runs)
        await page.wait_for_function(AT_REST)
        await page.evaluate(NEXT_FRAME)
        held = "[extras.state ?? {}, extras.interrupts.map(({ id }) => id), executed, errors]"
        seen.append([await page.evaluate(SHOWN), await page.evaluate(held)])
    return [essence(each) for each in agent.inputs], seen


@pytest.mark.parametrize("name", SCENARIOS)
async def test_no_harm(name, keep, agent, visit):
    sent, seen = await play(await visit(agent, "page.html?stock"), agent, SCENARIOS[name])
    assert [tool["name"] for tool in sent[0]["tools"]] == ["double", "pick"]
    our_sent, our_seen = await play(await visit(keep, "page.html"), agent, SCENARIOS[name])
    assert as_text(our_sent) == as_text(sent)
    assert as_text(our_seen) == as_text(seen)
