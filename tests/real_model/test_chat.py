"""A chat with whichever model OPENAI_BASE_URL and OPENAI_MODEL name. `make test-model` runs it."""

import os

import pytest

from tests.support import events as ev
from tests.support.programs import lacking
from tests.support.waiting import until


@pytest.fixture
def database_url(tmp_path):
    return f"sqlite:///{tmp_path}/threadkeep.db"


@pytest.fixture
def bare():
    if not (os.environ.get("OPENAI_BASE_URL") and os.environ.get("OPENAI_MODEL")):
        lacking("a model in OPENAI_BASE_URL and OPENAI_MODEL")
    return {"agent": [], "model": [os.environ["OPENAI_MODEL"]]}


async def test_it_answers_counts_tokens_and_names_the_thread(host, bare):
    keep = await host(**bare, system_prompt=["Answer in one sentence."], titles="default")
    first = await keep.say(question := "What is the capital of France?")
    assert "Paris" in ev.said(first)
    second = await keep.say("And of Italy?")
    [before], [after] = first[-1]["usage"], second[-1]["usage"]
    assert after["inputTokens"] > before["totalTokens"]
    assert await keep.contents() == [question, ev.said(first), "And of Italy?", ev.said(second)]
    await until(lambda: keep.core.titles.is_idle, 60)
    assert (await keep.thread()).title != question


async def test_stop_keeps_the_text_and_the_chat_goes_on(host, bare):
    keep = await host(**bare)
    stream = await keep.start("Write a very long story about a fox.")
    await stream.until(ev.said)
    await keep.cancel()
    seen = ev.said(await stream.rest())
    assert ev.said(await keep.say("Say hello."))
    assert (await keep.contents())[1] == seen


async def test_a_full_context_says_what_to_do(host, bare):
    events = await (await host(**bare)).say(ev.user("U", "Count these. " * 400_000))
    assert "--context-kib" in events[-1]["message"]


async def test_a_wrong_key_says_what_to_do(host, bare, monkeypatch):
    if not os.environ.get("OPENAI_API_KEY"):
        pytest.skip("the model's server has no key")
    monkeypatch.setenv("OPENAI_API_KEY", "wrong")
    assert "OPENAI_API_KEY" in (await (await host(**bare)).say("U"))[-1]["message"]
