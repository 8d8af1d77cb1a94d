"""The short form of the campaign, and proof that its checkers can fail."""

import copy

import pytest

from tests.faults import checkers
from tests.faults.campaign import KINDS, campaign
from tests.faults.record import Fault


@pytest.fixture(scope="module")
async def outcome():
    return await campaign(seed=2, faults=len(KINDS), runs=200)


def test_no_guarantee_is_broken(outcome):
    record, errors = outcome
    assert (checkers.violations(record), errors) == ([], "")
    assert {fault.kind for fault in record.faults} == set(KINDS)
    assert checkers.LOST in {run.code for run in record.runs.values()}


async def test_a_checker_catches_a_fault_in_the_server():
    record, _ = await campaign(1, faults=3, runs=1, kinds=["kill"], module="tests.faults.planted")
    assert any("lost a token" in found for found in checkers.runs_outlive_instances(record))


def a_watched_run(record):
    """A run that succeeded after several tokens, with a viewer who saw it all."""
    runs = record.runs
    seen = next(
        s
        for s in record.sightings
        if s.ending == "succeeded" and len(s.text.split()) > 2 and "last" not in s.run_id
    )
    return runs[seen.run_id], seen, record.threads[seen.user, seen.thread]


def lose_a_message(record):
    run, _, thread = a_watched_run(record)
    thread.runs.remove(run)


def lose_text_with_no_crash(record):
    a_watched_run(record)[0].text = ""


def lose_text_long_before_a_crash(record):
    run, *_ = a_watched_run(record)
    run.text, run.code = "", checkers.LOST
    record.faults = [Fault("kill", run.start + 5, run.start + 6)]


def repeat_a_token(record):
    seen = a_watched_run(record)[1]
    seen.text = f"{seen.text.split()[0]} {seen.text}"


def overlap_two_runs(record):
    run, _, thread = a_watched_run(record)
    thread.runs[thread.runs.index(run) + 1].start = run.start


def call_the_agent_twice(record):
    record.calls[a_watched_run(record)[0].run_id] *= 2


def revise_an_ending(record):
    a_watched_run(record)[0].status = "failed"


def recover_too_late(record):
    run, *_ = a_watched_run(record)
    run.code, run.end = checkers.LOST, record.faults[-1].end + 60


def poison_a_thread(record):
    a_watched_run(record)[2].takes_a_turn = False


def leak_to_the_agent(record):
    record.calls[a_watched_run(record)[0].run_id][0].shown.append("stranger-0-0")


def fail_a_run_beside_greed(record):
    run, *_ = a_watched_run(record)
    run.status, run.code = "failed", checkers.LOST
    record.faults = [Fault("greed", run.start, run.end)]


def fail_a_run_behind_the_sidecar(record):
    run = next(r for n, r in record.runs.items() if n.startswith(tuple(record.outliving)))
    run.status, run.code = "failed", checkers.LOST


def outgrow_the_memory(record):
    record.peak_mib += checkers.MOST_MIB


@pytest.mark.parametrize(
    ("checker", "plant"),
    [
        (checkers.acknowledged_is_durable, lose_a_message),
        (checkers.bounded_loss, lose_text_with_no_crash),
        (checkers.bounded_loss, lose_text_long_before_a_crash),
        (checkers.seamless_join, repeat_a_token),
        (checkers.one_live_run, overlap_two_runs),
        (checkers.one_live_run, call_the_agent_twice),
        (checkers.one_ending, revise_an_ending),
        (checkers.one_ending, recover_too_late),
        (checkers.no_poisoned_thread, poison_a_thread),
        (checkers.isolation, leak_to_the_agent),
        (checkers.no_noisy_neighbour, fail_a_run_beside_greed),
        (checkers.no_noisy_neighbour, outgrow_the_memory),
        (checkers.runs_outlive_instances, fail_a_run_behind_the_sidecar),
    ],
    ids=lambda function: function.__name__,
)
def test_a_checker_catches_a_planted_fault(outcome, checker, plant):
    record = copy.deepcopy(outcome[0])
    assert list(checker(record)) == []
    plant(record)
    assert list(checker(record))
