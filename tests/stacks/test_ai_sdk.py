"""The AI SDK's transport and its route: each with an AG-UI peer, and odd cases of the two."""

import asyncio
import json

import pytest
from aiohttp import web

from tests.stacks.ai_sdk.building import bundled
from tests.support import events as ev
from tests.support.agent import serving
from tests.support.waiting import until
from threadkeep.agents import demo
from threadkeep.agui.context import INTERRUPTED

STEP = {"type": "step-start"}


@pytest.fixture
def database_url(tmp_path):
    return f"sqlite:///{tmp_path}/threadkeep.db"


class Tabs:
    """Runs JavaScript in one page. `$` keeps values from one line to the next."""

    def __init__(self, child):
        self._child = child

    async def __call__(self, source):
        self._child.stdin.write(json.dumps(source).encode() + b"\n")
        result = json.loads(await self._child.stdout.readline())
        if "error" in result:
            raise RuntimeError(result["error"])
        return result.get("value")

    async def open(self, name, keep, **options):
        await self(f"void ($.{name} = await $.open({json.dumps({'url': keep.url} | options)}))")

    async def wait(self, condition):
        await until(lambda: self(condition))

    async def parts(self, name="a"):
        return await self(f"$.{name}.lastMessage.parts")

    async def reloads_alike(self):
        assert await self("await $.a.keep.loadMessages('t')") == await self("$.a.messages")


@pytest.fixture(scope="module")
async def js(tmp_path_factory):
    program = await bundled("tabs", tmp_path_factory.mktemp("ai-sdk-tabs"))
    child = await asyncio.create_subprocess_exec(*program, stdin=-1, stdout=-1, limit=2**24)
    yield Tabs(child)
    child.kill()
    await child.wait()


class Route:
    """Answers each request with the next of its lists of chunks, or with a status."""

    def __init__(self):
        self.answers, self.bodies = [], []

    async def handle(self, request):
        self.bodies.append(json.loads(await request.content.read()))
        if isinstance(answer := self.answers.pop(0), int):
            return web.Response(status=answer)
        lines = [*map(json.dumps, answer), "[DONE]"]
        text = "".join(f"data: {line}\n\n" for line in lines)
        return web.Response(text=text, content_type="text/event-stream")


@pytest.fixture
async def route(host):
    made = Route()
    async with serving(made.handle) as url:
        made.keep = await host(agent=[f"ai-sdk:{url}"])
        yield made


def text(said):
    return [
        {"type": "start-step"},
        {"type": "text-start", "id": "0"},
        {"type": "text-delta", "id": "0", "delta": said},
        {"type": "text-end", "id": "0"},
    ]


def shown(said):
    return {"type": "text", "text": said, "state": "done"}


def call(name="c"):
    return {"type": "tool-input-available", "toolCallId": name, "toolName": "go", "input": {"n": 1}}


def output(value, name="c"):
    return {"type": "tool-output-available", "toolCallId": name, "output": value}


ASKING = [call(), {"type": "tool-approval-request", "toolCallId": "c", "approvalId": "may"}]
GO = {"type": "tool-go", "toolCallId": "c", "input": {"n": 1}}


async def test_the_demo_agent_answers_and_asks_through_the_transport(js, host, monkeypatch):
    monkeypatch.setattr(demo, "_SECONDS_PER_WORD", 0)
    await js.open("a", await host(agent=[demo.agent]))
    await js("await $.a.sendMessage({text: 'two words'})")
    parts = await js.parts()
    kinds = ["step-start", "reasoning", "tool-count_words", "step-start", "text"]
    assert [part["type"] for part in parts] == kinds
    assert (parts[2]["input"], parts[2]["output"]) == ({"text": "two words"}, {"words": 2})
    await js("await $.a.sendMessage({text: 'approval'})")
    await js.reloads_alike()

    approval = (await js.parts())[-1]["approval"]
    assert approval["requestReason"] == "Publish the post?"
    await js(f"await $.a.addToolApprovalResponse({{id: '{approval['id']}', approved: true}})")
    await js.wait("$.a.status === 'ready' && $.a.lastMessage.parts.length > 3")
    *_, published, _, said = await js.parts()
    assert (published["output"], said) == (
        {"published": True},
        shown("Published, in make-believe."),
    )
    assert await js("$.a.messages.length") == 4


async def test_an_abort_only_detaches_and_stop_stops(js, keep, agent):
    await js.open("a", keep)
    agent.by_hand()
    # As when a component unmounts at once.
    await js("void $.a.sendMessage({parts: [{type: 'text', text: 'hi'}]}), await $.a.stop()")
    held = await agent.next_call()
    await held.send(ev.STARTED, ev.start("m"), ev.delta("m", "One "))
    await js("void $.a.resumeStream()")
    await held.send(ev.delta("m", "two"))
    await js.wait("$.a.lastMessage.parts[1]?.text === 'One two'")

    await js("await $.a.keep.stop('t')")
    await js.wait("$.a.status === 'ready'")
    assert await js.parts() == [STEP, shown("One two")]
    await js.reloads_alike()
    await js("await $.a.keep.stop('t'), await $.a.keep.stop('unknown')")
    assert await js("await $.a.keep.reconnectToStream({chatId: 't'})") is None


async def test_a_dropped_connection_loses_and_repeats_nothing(js, keep, agent):
    cuttable = (
        "(url, init) => fetch(url, {...init, signal: ($.line = new AbortController()).signal})"
    )
    await js(f"void ($.a = await $.open({{url: '{keep.url}', fetch: {cuttable}}}))")
    agent.by_hand()
    await js("void $.a.sendMessage({text: 'hi'})")
    held = await agent.next_call()
    await held.send(ev.STARTED, ev.start("m"), ev.delta("m", "One "))
    await js.wait("$.a.lastMessage.parts[1]?.text === 'One '")
    await js("$.line.abort(new TypeError('network error'))")
    await held.finish(ev.delta("m", "two"), ev.end("m"))
    await js.wait("$.a.status !== 'streaming'")
    assert (await js("$.a.status"), await js.parts()) == ("ready", [STEP, shown("One two")])
    assert len(agent.inputs) == 1


async def test_a_run_that_ends_between_loading_and_resuming_is_not_cut_short(js, keep, agent):
    agent.by_hand()
    stream = await keep.start("hi")
    held = await agent.next_call()
    await held.send(ev.STARTED, ev.start("m"), ev.delta("m", "One "))
    await stream.until_said("One")
    await js.open("a", keep)
    await held.finish(ev.delta("m", "two"), ev.end("m"))
    await stream.rest()
    await js("await $.a.resumeStream()")
    assert await js("$.a.messages.map(({parts}) => parts.at(-1).text)") == ["hi", "One two"]


async def test_an_agent_gets_the_pages_tools_and_their_outputs(js, keep, agent):
    tools = [{"name": "locate", "description": "Where the user is"}]
    await js.open("a", keep, tools=tools, body={"model": "small"}, userId="ann")
    ids = {"toolCallId": "c"}
    chunk = {"type": "TOOL_CALL_CHUNK", **ids, "toolCallName": "locate", "delta": "{}"}
    agent.plays(*ev.run(chunk))
    await js("await $.a.sendMessage({text: 'Where?'}, {body: {tone: 'dry'}})")
    agent.by_hand()
    await js("await $.a.addToolOutput({tool: 'locate', toolCallId: 'c', output: 'Oslo'})")
    second, first = await agent.next_call(), agent.inputs[0]
    props = first["forwardedProps"]
    assert (props["model"], props["tone"], props["threadkeep"]["userId"]) == ("small", "dry", "ann")
    assert first["tools"] == tools
    assert [m.get("content") for m in second.input["messages"]] == ["Where?", None, "Oslo"]

    await second.send(ev.STARTED, ev.start("m"), ev.delta("m", "In Oslo."))
    await js.wait("$.a.lastMessage.parts.length === 4")
    await js.open("b", keep, userId="ann")
    await js("void $.b.resumeStream()")
    await js.wait("$.b.status === 'streaming'")
    await second.finish(ev.end("m"))
    await js.wait("$.a.status === 'ready' && $.b.status === 'ready'")
    assert await js("$.b.messages") == await js("$.a.messages")
    # The replay does not have the tool run a second time.
    assert await js("[$.a.heard, $.b.heard]") == [["c"], []]


async def test_activity_custom_events_and_a_guardrail(js, keep, agent):
    plan = {"messageId": "p", "activityType": "plan"}
    patch = [{"op": "move", "from": "/todo/0", "path": "/done/-"}]
    agent.plays(
        *ev.run(
            {"type": "ACTIVITY_SNAPSHOT", **plan, "content": {"todo": ["x"], "done": []}},
            {"type": "ACTIVITY_DELTA", **plan, "patch": patch},
            {"type": "CUSTOM", "name": "toast", "value": 1},
            *ev.text("m", "The password is 1234."),
            {"type": "MESSAGES_SNAPSHOT", "messages": [ev.assistant("m", "I cannot say.")]},
        )
    )
    await js.open("a", keep)
    await js("await $.a.sendMessage({text: 'hi'})")
    data = {"type": "data-plan", "id": "p", "data": {"todo": [], "done": ["x"]}}
    assert await js.parts() == [STEP, data, shown("I cannot say.")]
    assert {"type": "data-toast", "data": 1, "transient": True} in await js("$.a.heard")
    await js.reloads_alike()


async def test_a_question_about_no_call_is_a_part_to_answer(js, keep, agent):
    schema = {"type": "object", "required": ["city"]}
    question = {"id": "q", "reason": "input", "message": "Where to?", "responseSchema": schema}
    outcome = {"type": "interrupt", "interrupts": [question]}
    agent.plays(ev.STARTED, *ev.text("m", "Well."), ev.FINISHED | {"outcome": outcome})
    await js.open("a", keep)
    await js("await $.a.sendMessage({text: 'hi'})")
    await js.reloads_alike()
    part = (await js.parts())[-1]
    assert (part["toolName"], part["input"]["message"]) == ("interrupt", "Where to?")
    await js("await $.a.addToolApprovalResponse({id: 'q', approved: true})")
    await js.wait("$.a.error?.message.includes('asks for more than a yes')")

    agent.plays(*ev.run(*ev.text("n", "Off we go.")))
    await js(
        f"await $.a.addToolOutput({{toolCallId: '{part['toolCallId']}', output: {{city: 1}}}})"
    )
    await js.wait("$.a.status === 'ready' && $.a.lastMessage.parts.at(-1).text === 'Off we go.'")
    answer = {"interruptId": "q", "status": "resolved", "payload": {"city": 1}}
    assert [each.get("resume") for each in agent.inputs] == [None, [answer]]


async def test_refusals_name_their_cause(js, host):
    keep = await host(service_key=["k" * 32])
    with pytest.raises(RuntimeError, match=r"RunError: .*(token|credential|Authorization)"):
        await js.open("a", keep)
    with pytest.raises(RuntimeError, match="needs the url"):
        await js("new $.ThreadkeepTransport({api: '/chat'})")
    await js.open("a", keep, token="k" * 32, userId="ann")
    await js("await $.a.sendMessage()")
    assert await js("$.a.error.message") == "The chat has no message to send."


async def test_a_stale_tab_adds_to_the_thread_and_hides_nothing(js, route):
    route.answers += map(text, "ABC")
    await js.open("a", route.keep)
    await js("await $.a.sendMessage({text: '1'})")
    await route.keep.say("2")
    await js("await $.a.sendMessage({text: '3'})")
    said = [message["parts"][-1]["text"] for message in route.bodies[-1]["messages"]]
    assert said == ["1", "A", "2", "B", "3"]


async def test_a_chat_from_before_threadkeep_is_imported(js, route):
    old = [
        {"id": "s", "role": "system", "parts": [{"type": "text", "text": "Be brief."}]},
        {"id": "u", "role": "user", "parts": [{"type": "text", "text": "Go"}]},
        {
            "id": "a",
            "role": "assistant",
            "metadata": {"n": 1},
            "parts": [STEP, GO | {"state": "output-available", "output": 2}, STEP, shown("Gone.")],
        },
    ]
    route.answers.append(text("Again."))
    await js.open("a", route.keep)
    await js(f"$.a.messages = {json.dumps(old)}, await $.a.sendMessage({{text: 'More'}})")
    assert route.bodies[0]["messages"][:-1] == old
    await js.reloads_alike()


async def test_large_files_come_back_whole(js, route):
    url = "data:image/png;base64," + "QUJD" * 100_000
    file = {"type": "file", "mediaType": "image/png", "url": url}
    route.answers += [[file], text("Both.")]
    await js.open("a", route.keep)
    await js(f"await $.a.sendMessage({{files: [{json.dumps(file)}]}})")
    await js("await $.a.sendMessage({text: 'And?'})")
    assert [message["parts"] for message in route.bodies[1]["messages"][:2]] == [[file], [file]]
    await js.reloads_alike()
    await js.open("b", route.keep, attachments="url")
    assert (await js("$.b.messages[1].parts[0].url")).startswith(f"{route.keep.url}/attachments/")


async def test_an_approval_can_be_sent_again_after_the_route_failed(js, route):
    route.answers += [ASKING, 500, [output("done"), *text("Done.")]]
    await js.open("a", route.keep)
    await js("await $.a.sendMessage({text: 'Go'})")
    await js("await $.a.addToolApprovalResponse({id: 'may', approved: true})")
    await js.wait("$.a.error?.message.includes('500')")
    await js("await $.a.sendMessage()")
    assert route.bodies[2] == route.bodies[1]
    assert (await js.parts())[0]["output"] == "done"
    await js.reloads_alike()


async def test_dropping_turns_keeps_a_run_that_only_gave_a_result(js, route):
    route.answers += [[*ASKING, *text("May I?")], [output("done")], text("A"), text("B")]
    await js(
        f"void ($.a = await $.open({{url: '{route.keep.url}'}}, {{sendAutomaticallyWhen: null}}))"
    )
    await js("await $.a.sendMessage({text: 'Go'})")
    await js("await $.a.addToolApprovalResponse({id: 'may', approved: true})")
    await js("await $.a.sendMessage(), await $.a.sendMessage({text: 'dropped'})")
    await js("$.a.messages = $.a.messages.slice(0, 2), await $.a.sendMessage({text: 'kept'})")
    _, answer, said = route.bodies[-1]["messages"]
    assert (answer["parts"][0]["output"], said["parts"][0]["text"]) == ("done", "kept")
    await js.reloads_alike()


async def test_a_route_may_reuse_the_id_of_a_call(js, route):
    route.answers += [[call()], text("A"), [call()], text("B")]
    await js.open("a", route.keep)
    for place, said in ("here", "A"), ("there", "B"):
        await js("await $.a.sendMessage({text: 'Go'})")
        # `addToolOutput` would find the first call of that id.
        given = json.dumps(GO | {"state": "output-available", "output": place})
        await js(f"$.a.messages = $.a.messages.with(-1, {{...$.a.lastMessage, parts: [{given}]}})")
        await js("await $.a.sendMessage()")
        assert await js.parts() == [json.loads(given), STEP, shown(said)]
    firsts = [message["parts"][0] for message in route.bodies[-1]["messages"][1::2]]
    assert [(part["toolCallId"], part["output"]) for part in firsts] == [
        ("c", "here"),
        ("c", "there"),
    ]
    await js.reloads_alike()


async def test_an_ag_ui_client_talks_to_a_route(route):
    keep = route.keep
    route.answers += [[*text("May I?"), *ASKING], [output({"ok": 1}), *text("Done.")]]
    events = await keep.say("Go")
    assert ev.said(events) == "May I?"
    [question] = events[-1]["outcome"]["interrupts"]
    assert (question["id"], question["toolCallId"], question["message"]) == ("may", "c", "Run go?")

    answer = {"interruptId": "may", "status": "resolved", "payload": {"approved": True}}
    events = await keep.say(resume=[answer])
    assert [e["content"] for e in events if e["type"] == "TOOL_CALL_RESULT"] == ['{"ok":1}']
    body = route.bodies[1]
    approved = {"state": "approval-responded", "approval": {"id": "may", "approved": True}}
    assert body["messages"][1]["parts"] == [STEP, shown("May I?"), GO | approved]
    assert (body["id"], body["messageId"]) == ("t", body["messages"][1]["id"])


async def test_a_call_that_an_ag_ui_client_passes_over_gets_a_result(route):
    route.answers += [ASKING, text("As you wish.")]
    await route.keep.say("Go")
    await route.keep.say("Never mind")
    error = {"state": "output-error", "errorText": INTERRUPTED}
    assert route.bodies[1]["messages"][1]["parts"] == [GO | error]


@pytest.mark.parametrize(
    ("chunk", "cause"),
    [
        ([], "chunk: expected an object with a type"),
        ({"type": "text-delta", "id": "1", "delta": "x"}, "the text part '1' is not open"),
        ({"type": "tool-input-start", "toolCallId": "c"}, "it lacks 'toolName'"),
        (output(1, "other"), "there is no tool call 'other'"),
        (ev.STARTED, "it looks like AG-UI"),
    ],
)
async def test_a_bad_chunk_fails_the_run_and_keeps_its_text(route, chunk, cause):
    route.answers.append([*text("So far"), chunk])
    events = await route.keep.say("Go")
    assert (ev.said(events), events[-1]["code"]) == ("So far", "AGENT_VIOLATION")
    assert cause in events[-1]["message"]
