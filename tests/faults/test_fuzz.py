"""Whatever bytes come from outside, the only failure is a clean refusal."""

import json
from contextlib import suppress

from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.support import events as ev
from tests.support.pure import held, past_of, sent, view_of
from tests.support.runs import VARIED
from tests.support.strategies import json_values
from threadkeep.agents.sse import SseReader
from threadkeep.agui import codec, reopen, transcript
from threadkeep.agui.events import Violation, run_started
from threadkeep.agui.intake import Intake
from threadkeep.agui.normalise import Normaliser
from threadkeep.agui.shapes import check_event, check_message, is_plain
from threadkeep.api.handlers import mapping
from threadkeep.errors import Error
from threadkeep.model.cursor import Cursor
from threadkeep.model.keys import ThreadKey
from threadkeep.model.run import Run
from threadkeep.model.summary import summarise
from threadkeep.store import formats
from threadkeep.threads.replay import Replay
from threadkeep.v1.events_pb2 import Event

SAMPLES = [event for events in VARIED.values() for event in events]
KEYS = sorted({key for event in SAMPLES for key in event} | {"timestamp", "role", "metadata"})
NAMES = st.sampled_from(["a1", "a2", "c1", "r1", "plan", "U", "old", "writer", "", "\ud83d"])
PAST = [ev.user("old"), ev.caller("a1", "c1"), ev.assistant("a2", "x")]
PAST += [{"id": "plan", "role": "activity", "activityType": "PLAN", "content": {"steps": []}}]
SEALED = {"type": "REASONING_ENCRYPTED_VALUE", "encryptedValue": "x"}
PLAN_DELTA = {"type": "ACTIVITY_DELTA", "messageId": "plan", "activityType": "PLAN"}

sse_parts = st.sampled_from(
    [b"data:", b" ", b"\r", b"\n", b"\n\n", b":", b"{}", b"\xef\xbb\xbf", b"[DONE]"]
)


@st.composite
def mangled_runs(draw):
    """Stretches of real runs, out of order and with some of their values swapped."""
    events = []
    for _ in range(draw(st.integers(1, 6))):
        start = draw(st.integers(0, len(SAMPLES) - 1))
        events += SAMPLES[start : start + draw(st.integers(1, 12))]
    for _ in range(draw(st.integers(0, 6))):
        at = draw(st.integers(0, len(events) - 1))
        key = draw(st.sampled_from([*events[at], *events[at], *KEYS[::3]]) | st.sampled_from(KEYS))
        events[at] = events[at] | {key: draw(NAMES | NAMES | json_values)}
    return events


@settings(max_examples=500)
@given(st.lists(sse_parts | st.binary(max_size=4)), st.integers(1, 7))
def test_the_sse_reader(parts, size):
    stream, whole, pieced = b"".join(parts), SseReader(), SseReader()
    cut = [
        data for at in range(0, len(stream), size) for data in pieced.feed(stream[at : at + size])
    ]
    assert cut + pieced.close() == whole.feed(stream) + whole.close()


@settings(max_examples=500)
@given(st.binary(max_size=40) | st.text().map(lambda text: f'{{"type":{text}}}'.encode()))
def test_the_normaliser_on_any_bytes(payload):
    with suppress(Violation):
        normaliser = Normaliser("r", lambda _: None)
        assert all(map(codec.encode, normaliser.normalise(normaliser.parse(payload))))


@settings(max_examples=500)
@given(mangled_runs())
def test_an_event_that_is_spared_its_model_would_have_passed_it_unchanged(events):
    for event in events:
        if type(event["type"]) is str and is_plain(event):
            assert check_event(event) == event


@settings(max_examples=1500)
@given(mangled_runs())
@example([SEALED | {"subtype": "tool-call", "entityId": "c1", "subagentRunId": "another"}])
@example([PLAN_DELTA | {"patch": [{"op": "replace", "path": "", "value": 1}]}])
def test_whatever_is_accepted_can_be_stored_loaded_and_shown(events):
    run, normaliser = Run(2, {}), Normaliser("r", lambda _: None)
    run.record(run_started("t", "r", [ev.user("U")]), 0)
    intake = Intake(run.fold, past_of(*PAST, view=view_of(PAST, run.fold)), 2)
    for raw in events:
        with suppress(Violation):
            for event in normaliser.normalise(normaliser.parse(json.dumps(raw).encode())):
                if event["type"][:4] != "RUN_" and (fitted := intake.fit(event)):
                    run.record(fitted, 0)
                    Event(**mapping.event_to_fields(codec.decode(codec.encode(fitted))))

    replay = Replay(ThreadKey.of("a", "u", "t"), Run(2, {}), best_effort=False)
    replay.take(formats.dump_log(2, run.log.since(0)))
    assert (replay.run.damage, held(replay.run.fold)) == (None, held(run.fold))
    reopen.openers(run.fold)
    for closer in [*reopen.closers(run.fold), ev.FINISHED]:
        run.record(closer, 0)
    assert formats.dump(summarise(run.fold, "u", ev.FINISHED, 0, 0))
    pieces = [transcript.Piece(body=transcript.body_of(PAST)), transcript.Piece.of(run.fold)]
    messages = transcript.messages_in(transcript.join(pieces))
    assert len(set(ev.ids(messages))) == len(messages)
    assert messages[0] == PAST[0]
    for message in [*messages, *sent(PAST, run.fold)]:
        check_message(message, "message")


@settings(max_examples=500)
@given(st.text() | st.from_regex(r"[0-9a-f]{0,17}\.\d{0,12}\.\d{0,20}\n?", fullmatch=True))
def test_the_cursor_parser(text):
    with suppress(Error):
        cursor = Cursor.parse(text)
        assert Cursor.parse(str(cursor or "")) == cursor
