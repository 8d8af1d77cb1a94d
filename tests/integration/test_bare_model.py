import base64
import logging
import os

import pytest

from tests.support import events as ev
from tests.support.agent import serving
from tests.support.completions import chunk
from tests.support.strict_model import KEY, StrictModel, arguments, call, error, says
from tests.support.waiting import until
from threadkeep.errors import SetupError
from threadkeep.settings import header

PICK = {"name": "pick", "description": "Picks a colour.", "parameters": {"type": "object"}}


@pytest.fixture
def database_url(tmp_path):
    return f"sqlite:///{tmp_path}/threadkeep.db"


@pytest.fixture
async def model(monkeypatch):
    strict = StrictModel()
    async with serving(strict.handle) as strict.url:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{strict.url}v1")
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        yield strict


@pytest.fixture
async def keep(host, model):
    return await host(agent=[], model=["llama3:8b"], agent_retry=0)


def attached(kind, media_type, data, filename):
    source = {"type": "data", "mimeType": media_type, "value": base64.b64encode(data).decode()}
    return {"type": kind, "source": source, "metadata": {"filename": filename}}


async def test_a_chat_from_the_command_line(spawn, model):
    prompt = "Be brief, and kind.\nTake it that x=1."
    env = os.environ | {"THREADKEEP_SYSTEM_PROMPT": prompt}
    keep = await spawn("--agent", "other=none", "--model", "org/name:8b", env=env)
    await keep.say("U1")
    assert ev.said(await keep.say("U2")) == "re: U2"
    assert model.inputs[-1]["model"] == "org/name:8b"
    assert model.prompt == [
        ("system", prompt),
        ("user", "U1"),
        ("assistant", "re: U1"),
        ("user", "U2"),
    ]
    assert await keep.contents() == ["U1", "re: U1", "U2", "re: U2"]


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
async def test_reasoning_and_usage_are_kept(keep, model, field):
    usage = {
        "prompt_tokens": 9,
        "completion_tokens": 4,
        "total_tokens": 13,
        "prompt_tokens_details": {"cached_tokens": 5},
        "completion_tokens_details": None,
    }
    thinks = [chunk(**{field: "h", "content": None}), chunk(**{field: "m"})]
    model.plays(chunk(role="assistant"), *thinks, *says("yes"), {"choices": [], "usage": usage})
    events = await keep.say("U1")
    assert model.inputs[0]["stream_options"] == {"include_usage": True}
    counts = {"inputTokens": 9, "outputTokens": 4, "totalTokens": 13, "cachedInputTokens": 5}
    assert events[-1]["usage"] == [{"model": "llama3:8b", **counts}]
    assert await keep.contents() == ["U1", "hm", "yes"]
    assert (await keep.GetUsage()).total.total_tokens == 13
    await keep.say("U2")
    assert model.inputs[1]["messages"][1] == {"role": "assistant", "content": "yes"}


@pytest.mark.parametrize(
    "calls",
    [
        [call(0, "a", "pick"), call(1, "b", "pick"), arguments(0, '{"n":1}'), arguments(1, "{}")],
        [call(0, "a", "pick", '{"n":1}'), call(0, "b", "pick", "{}")],
        [call(None, "a", "pick", '{"n":1}'), call(None, "b", "pick")],
        [call(0, "", "pick", '{"n":'), arguments(0, "1}"), call(1, None, "pick", "{}")],
        [call(0, "a", "pick", '{"n":'), call(0, "a", "pick", "1}"), call(1, "a", "pick", "{}")],
    ],
    ids=["interleaved", "one index", "no index", "no ids", "one id"],
)
async def test_frontend_tools_are_offered_and_their_results_go_back(keep, model, calls):
    model.plays(chunk(reasoning_content="hm"), chunk(content="So."), *calls, chunk("tool_calls"))
    await keep.say("U1", tools=[PICK, {"name": "bare", "description": ""}])
    assert model.inputs[0]["tools"][0] == {"type": "function", "function": PICK}
    assert model.inputs[0]["tools"][1]["function"]["parameters"]["type"] == "object"

    first, second = ev.ids((await keep.messages())[-1]["toolCalls"])
    model.plays(*says("Red."))
    failed = ev.tool(second, "") | {"error": "no palette"}
    assert ev.said(await keep.say(ev.tool(first, "red"), failed, tools=[PICK])) == "Red."
    _, caller, *results = model.inputs[1]["messages"]
    assert (caller["content"], caller["reasoning_content"]) == ("So.", "hm")
    assert [each["function"]["arguments"] for each in caller["tool_calls"]] == ['{"n":1}', "{}"]
    assert [(each["tool_call_id"], each["content"]) for each in results] == [
        (first, "red"),
        (second, "Error: no palette"),
    ]


async def test_images_and_text_files_are_passed_in_every_turn(keep, model):
    photo = bytes(range(256)) * 400
    content = [
        {"type": "text", "text": "Look."},
        attached("image", "image/png", photo, "a.png"),
        attached("document", "application/octet-stream", "\ufeffx = 'é'".encode(), "a.py"),
        attached("document", "application/zip", b"PK\0\xff", "a.zip"),
    ]
    model.plays(*says("Seen."))
    await keep.say(ev.user("U1", content))
    assert ev.said(await keep.say("U2")) == "Seen."
    text, image, code, archive = model.prompt[0][1]
    assert text == {"type": "text", "text": "Look."}
    assert image["image_url"]["url"] == f"data:image/png;base64,{base64.b64encode(photo).decode()}"
    assert code["text"] == "Attached file a.py:\nx = 'é'"
    assert "a.zip" in archive["text"]
    assert "cannot be shown" in archive["text"]


async def test_stop_closes_the_stream_and_the_model_is_shown_what_was_seen(keep, model):
    model.by_hand()
    for message, chunks in (("U1", []), ("U2", [chunk(content="half"), call(0, "a", "pick", "{")])):
        stream = await keep.start(message)
        request = await model.next_call()
        await request.send(chunk(role="assistant"), *chunks)
        if chunks:
            await stream.until(lambda events: "TOOL_CALL_ARGS" in ev.kinds(events))
        await keep.cancel()
        await until(request.hung_up.is_set)
    model.plays(*says("Fine."))
    assert ev.said(await keep.say("U3")) == "Fine."
    assert model.prompt[:2] == [("user", "U1\n\nU2"), ("assistant", "half")]
    assert [role for role, _ in model.prompt[2:]] == ["tool", "user"]


async def test_instructions_and_context_join_the_system_prompt(host, model):
    keep = await host(
        agent=[], model=["m", "shop=big"], system_prompt=["General.", "help=Helpful: a=b."]
    )
    rule = {"id": "d", "role": "developer", "content": "No puns."}
    context = [{"description": "The page", "value": "/cart"}]
    await keep.say("U1", rule, "U2", context=context, forwardedProps={"appName": "shop"})
    await keep.say("U", forwardedProps={"appName": "help"})
    assert [(each["model"], each["messages"][0]["content"]) for each in model.inputs] == [
        ("big", "General.\n\nNo puns.\n\nThe page:\n/cart"),
        ("m", "Helpful: a=b."),
    ]


async def test_a_model_gets_no_secret_that_is_meant_for_agents(host, model, agent):
    given = [header("Authorization: Bearer ours"), header("bot=X-Own: yes")]
    keep = await host(model=["bot=m"], agent_header=given, forward_header=["x-session"])
    keep.headers = {"X-Session": "secret", "baggage": "user=ann"}
    assert ev.said(await keep.say("U", forwardedProps={"appName": "bot"})) == "re: U"
    [headers] = model.headers
    assert headers["x-own"] == "yes"
    assert not any(name in headers for name in ("x-session", "baggage", "threadkeep-ticket"))


@pytest.mark.parametrize(
    ("status", "said", "code", "advice"),
    [
        (404, "The model `x` does not exist or you do not have access", None, "--model that it"),
        (404, 'model "x" not found, try pulling it first', None, "no model 'llama3:8b'"),
        (400, "Too many tokens.", "context_length_exceeded", "--context-kib"),
        (400, "This model's maximum context length is 4096 tokens.", None, "--context-kib"),
        (400, "request exceeds the available context size", 400, "--context-kib"),
        (429, "You exceeded your current quota.", "insufficient_quota", "billing"),
        (500, "image input is not supported", 500, "roll it back"),
        (400, "x does not support tools", None, "takes no tools"),
        (503, "Loading model", 503, "not ready"),
        (400, "Something else.", None, "--log-level debug"),
    ],
)
async def test_a_refusal_says_what_to_do(keep, model, status, said, code, advice):
    async def refuse(request):
        return error(status, said, code)

    model.handler = refuse
    failure = (await keep.say("U1"))[-1]
    assert advice in failure["message"]
    assert said not in failure["message"]
    model.handler = None
    assert ev.said(await keep.say("U2")) == "re: U1\n\nU2"


async def test_a_wrong_key_is_named_and_never_shown(host, model, monkeypatch, caplog):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-a-wrong-key\n")
    keep = await host(agent=[], model=["m"])
    with caplog.at_level(logging.DEBUG, "threadkeep"):
        failure = (await keep.say("U"))[-1]
    assert "OPENAI_API_KEY" in failure["message"]
    assert "Incorrect API key" in caplog.text
    assert "sk-a-wrong-key" not in caplog.text + failure["message"]


@pytest.mark.parametrize(
    ("path", "answer"), [("v1/", "re: U"), ("v1/chat/completions", "re: U"), ("", "")]
)
async def test_the_base_url_as_people_write_it(host, model, monkeypatch, path, answer):
    monkeypatch.setenv("OPENAI_BASE_URL", model.url + path)
    events = await (await host(agent=[], model=["m"])).say("U")
    assert ev.said(events) == answer
    assert answer or "ends in /v1" in events[-1]["message"]


@pytest.mark.parametrize(
    ("last", "code"),
    [
        ([chunk("length")], "MODEL_LENGTH"),
        ([chunk("content_filter")], "MODEL_CONTENT_FILTER"),
        ([{"error": {"message": "Out of memory."}}], "AGENT_HTTP_ERROR"),
        ([{"choices": "none"}], "AGENT_VIOLATION"),
        ([], "AGENT_BROKE_OFF"),
    ],
)
async def test_an_answer_that_is_cut_short_stays_and_says_so(keep, model, last, code):
    model.plays(chunk(content="half"), *last)
    assert (await keep.say("U"))[-1]["code"] == code
    assert await keep.contents() == ["U", "half"]


async def test_a_chunk_of_megabytes_arrives_whole(keep, model):
    model.plays(*says("é " * 800_000))
    assert ev.said(await keep.say("U")) == "é " * 800_000


@pytest.mark.parametrize(
    ("options", "env", "cause"),
    [
        ({}, {"OPENAI_BASE_URL": "", "OPENAI_API_KEY": ""}, "set OPENAI_API_KEY"),
        ({}, {"OPENAI_BASE_URL": "localhost:11434"}, "OPENAI_BASE_URL: expected a URL"),
        ({}, {"OPENAI_API_KEY": "sk-\u200b"}, "OPENAI_API_KEY: it has a character"),
        ({"agent": ["none"]}, {}, "both for all apps"),
        ({"model": ["a=m", "a=n"]}, {}, "--model: there are two for the app 'a'"),
        ({"model": [], "system_prompt": ["Hi."]}, {}, "there is no --model for it"),
        ({"model": ["a=m"], "system_prompt": ["b=Hi."]}, {}, "there is no --model for b"),
    ],
)
async def test_a_bad_setup_is_refused_at_the_start(host, model, monkeypatch, options, env, cause):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(SetupError, match=cause):
        await host(**{"agent": [], "model": ["m"]} | options)
