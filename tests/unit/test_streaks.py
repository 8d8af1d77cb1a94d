"""Deltas in a streak, whether they arrive together or not, end as if each was checked."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import events as ev
from tests.support.pure import held, past_of
from tests.support.strategies import run_bodies
from threadkeep.agui.events import run_started
from threadkeep.agui.normalise import Normaliser
from threadkeep.auth.policy import Policy
from threadkeep.model.run import Run
from threadkeep.runs.feed import Feed, Tap
from threadkeep.runs.listener import Listener
from threadkeep.settings import Settings


def payloads(events):
    return [json.dumps(event).encode() for event in events]


async def outcome(reads):
    """What a viewer is sent, what is logged and held, and how the run ends."""
    feed = Feed(Run(2, {}))
    feed.add(run_started("t", "r"), 0)
    tap = Tap(feed, feed.run.log.end, Policy.of("backend", ()))
    listener = Listener(
        feed, past_of(ev.assistant("taken", "")), Settings(), has_private_input=False
    )

    async def connect(hear):
        for events in [[ev.STARTED], *reads]:
            hear(payloads(events))

    await listener.listen(connect, None, lambda is_urgent: None)
    feed.add(await listener.ending, 0)
    logged = [(entry.position, entry.event) for entry in feed.run.log.since(0)]
    return await tap.take(), logged, held(feed.run.fold)


async def check(events):
    # An event that is dropped still ends a streak.
    checked = await outcome([[event, ev.event("RAW")] for event in events])
    assert await outcome([events]) == checked
    assert await outcome([[event] for event in events]) == checked


@given(run_bodies())
async def test_any_run(events):
    await check([*events, ev.FINISHED])


ODDITIES = [
    *({"timestamp": time} for time in (1, 2, True, 1.5, -1, None)),
    *({"delta": text} for text in ("", "é", 1, "\ud83d", "\ude00", "\ud83dx\ud83d")),
    *({"metadata": {"n": value}} for value in (1, True)),
    {"rawEvent": {"chunk": 1}},
    {"messageId": "other"},
    {"type": "TEXT_MESSAGE_CHUNK"},
    {"type": "TEXT_MESSAGE_CHUNK", "messageId": "new"},
    {},
]


@given(st.lists(st.tuples(st.sampled_from(ODDITIES), st.integers(1, 3)), max_size=4))
async def test_deltas_that_are_nearly_alike(kinds):
    deltas = [ev.delta("taken", f"{n}") | odd for odd, count in kinds for n in range(count)]
    await check([ev.start("taken"), ev.start("other"), *deltas])


@pytest.mark.parametrize("last", [ev.FINISHED, "not an event"])
async def test_many_chunks(last):
    chunk = ev.event("TEXT_MESSAGE_CHUNK", messageId="a", role="assistant")
    await check([*(chunk | {"delta": f"{n} ", "timestamp": n} for n in range(200)), last])


async def test_only_the_first_of_a_streak_is_checked(monkeypatch):
    checked, normalise = [], Normaliser.normalise
    monkeypatch.setattr(Normaliser, "normalise", lambda *a: checked.append(a[1]) or normalise(*a))
    deltas = [ev.delta(name, f"{n}", timestamp=n) for n, name in enumerate("aaabba")]
    await outcome([[ev.start("a"), ev.start("b")], deltas[:2], deltas[2:]])
    assert ev.said(checked) == "035"


async def test_deltas_that_arrive_together_each_count_against_the_limit(monkeypatch):
    monkeypatch.setattr("threadkeep.limits.RUN_BYTES", 4096)
    _, logged, _ = await outcome([[*ev.text("a", *"x" * 200), ev.FINISHED]])
    assert logged[-1][1].get("code") == "LIMIT_EXCEEDED"
