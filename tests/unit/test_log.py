"""However deltas are merged, flushed or resumed, the result is the same."""

from hypothesis import given
from hypothesis import strategies as st

from tests.support import events as ev
from tests.support.pure import held, play
from tests.support.strategies import run_bodies
from threadkeep.agui import reopen
from threadkeep.agui.events import DELTAS, NOTE
from threadkeep.agui.fold import Fold
from threadkeep.agui.log import Log, merged
from threadkeep.model.keys import ThreadKey
from threadkeep.model.run import Run
from threadkeep.store import formats
from threadkeep.store.buffer import Buffer
from threadkeep.threads.replay import Replay

KEY = ThreadKey.of("app", "user", "t")


def fold_of(events):
    fold = Fold()
    for event in events:
        fold.apply(event)
    return fold


def replayed(rows):
    replay = Replay(KEY, Run(2, {}), best_effort=False)
    replay.take(rows)
    assert replay.run.damage is None
    return replay.run


@given(run_bodies(), st.randoms(use_true_random=False))
def test_merging_in_any_way_changes_nothing(body, random):
    run, events = play(body)
    log = Log()
    for event in events:
        log.append(event, 0)
        if random.random() < 0.3:
            log.since(log.end)  # Reading ends a merge.
    assert log.end == run.log.end
    assert held(fold_of(entry.event for entry in log.since(0))) == held(run.fold)
    assert held(fold_of(entry.event for entry in merged(log.since(0)))) == held(run.fold)


@given(run_bodies(), st.randoms(use_true_random=False))
def test_flushing_at_any_point_changes_nothing(body, random):
    buffer = Buffer(KEY, 2, Log())

    def maybe_flush(run):
        buffer.log = run.log
        if random.random() < 0.4:
            buffer.cut()
            assert held(replayed(buffer.rows).fold) == held(run.fold)

    run, _ = play(body, after_each=maybe_flush)
    buffer.log = run.log
    buffer.cut()
    compacted = [
        row._replace(events=formats._compress(row.events))
        for row in formats.dump_log(2, merged(run.log.since(0)))
    ]
    for rows in (buffer.rows, compacted):
        assert held(replayed(rows).fold) == held(run.fold)
        assert replayed(rows).log.end == run.log.end


@given(run_bodies())
def test_resuming_from_any_cursor_changes_nothing(body):
    run, events = play(body)
    stored = replayed(formats.dump_log(2, merged(run.log.since(0)))).log
    # One event for each position, so that a cursor can fall anywhere within a delta.
    atoms = [
        atom
        for event in events
        for atom in (
            [event | {"delta": c} for c in event["delta"]] if _has_text(event) else [event]
        )
    ]
    assert len(atoms) == stored.end
    for position in range(stored.end + 1):
        rest = [entry.event for entry in stored.since(position)]
        assert held(fold_of(atoms[:position] + rest)) == held(run.fold)


@given(run_bodies())
def test_joining_after_any_event_changes_nothing(body):
    run, events = play(body)
    for seen in range(1, len(events)):
        then = fold_of(events[:seen])
        restated = ev.snapshot(*reopen.messages_to_join(then)) | {NOTE: {"late": [], "edits": []}}
        joiner = Fold(then.state)
        joiner.apply(restated)
        joiner.view = then.view  # The agent's view is no part of what a viewer is sent.
        for event in [*reopen.openers(then), *events[seen:]]:
            joiner.apply(event)
        assert held(joiner) == held(run.fold)


@given(run_bodies())
def test_a_run_can_be_closed_after_any_event(body):
    _, events = play(body)
    for seen in range(1, len(events)):
        fold = fold_of(events[:seen])
        before = held(fold)
        for event in [*reopen.closers(fold), ev.FINISHED]:
            fold.apply(event)
        assert held(fold) == before


def test_only_adjacent_deltas_of_one_kind_and_id_merge():
    events = [ev.start("a"), ev.start("b"), ev.delta("a", "1"), ev.delta("a", "2", timestamp=9)]
    events += [ev.delta("b", "3"), ev.result("c"), ev.result("d"), ev.delta("b", "4")]
    events += [ev.delta("b", "5", metadata={"n": 1}), ev.delta("b", "6", metadata={"n": True})]
    entries = play(events)[0].log.since(3)
    assert [entry.event.get("delta") for entry in entries] == ["12", "3", None, None, "4", "5", "6"]
    assert [entry.position for entry in entries] == [3, 5, 6, 7, 8, 9, 10]


def _has_text(event):
    return event["type"] in DELTAS and event["delta"]
