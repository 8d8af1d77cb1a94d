"""Random conversations give the agent the same input with Threadkeep as without it."""

import copy
import os
from itertools import pairwise

import pytest

from tests.faults import checkers
from tests.faults.differential.conversation import hold_conversations
from tests.faults.differential.snapshots import REWRITES
from tests.support import events as ev

SEEDS = range(int(os.environ.get("THREADKEEP_TEST_CONVERSATIONS", "40")))
LENGTH = 8

pytestmark = pytest.mark.timeout(180 + 3 * len(SEEDS))


@pytest.fixture(scope="module")
async def turns(oracle, tmp_path_factory):
    return await hold_conversations(SEEDS, LENGTH, oracle, tmp_path_factory.mktemp("no-harm"))


def test_no_harm(turns):
    assert list(checkers.no_harm(turns)) == []
    assert len(turns) == len(SEEDS) * LENGTH
    assert {move for turn in turns for move in turn.moves} >= {
        *(rewrite.__name__ for rewrite in REWRITES),
        *("send only what is new", "instruct under one id", "instruct under new ids"),
        *("bring_a_conversation", "change_state", "reload", "regenerate", "edit"),
        *("give_results", "give_a_late_result", "run_a_tool", "resume", "pause", "fail"),
    }


def a_long_turn(turns):
    """One that follows another under the same `threadId`, and has a result of an earlier turn."""
    return next(
        turn
        for before, turn in pairwise(turns)
        if before.given[0]["threadId"] == turn.given[0]["threadId"]
        and before.given[0]["messages"][0] == turn.given[0]["messages"][0]
        and any("result of" in str(m.get("content")) for m in turn.given[0]["messages"])
    )


def lose_the_oldest_message(turn, given):
    del given["messages"][0]


def bring_back_a_removed_message(turn, given):
    given["messages"].insert(0, ev.user("removed"))


def reverse_the_order(turn, given):
    given["messages"].reverse()


def call_a_result_interrupted(turn, given):
    result = next(m for m in given["messages"] if "result of" in str(m.get("content")))
    result["content"] = "The tool call was interrupted."


def change_an_id_between_turns(turn, given):
    given["messages"][0]["id"] = "another"


def use_an_id_twice(turn, given):
    given["messages"][-1]["id"] = given["messages"][0]["id"]


def keep_an_old_state(turn, given):
    given["state"] = {"old": True}


def lose_the_context(turn, given):
    given["context"] = []


def call_the_agent_twice(turn, given):
    turn.given.append(given)


def refuse_the_request(turn, given):
    turn.error = "HTTP 409"


@pytest.mark.parametrize(
    "plant",
    [
        lose_the_oldest_message,
        bring_back_a_removed_message,
        reverse_the_order,
        call_a_result_interrupted,
        change_an_id_between_turns,
        use_an_id_twice,
        keep_an_old_state,
        lose_the_context,
        call_the_agent_twice,
        refuse_the_request,
    ],
    ids=lambda function: function.__name__,
)
def test_the_checker_catches_a_planted_fault(turns, plant):
    turns = copy.deepcopy(turns)
    turn = a_long_turn(turns)
    assert list(checkers.no_harm(turns)) == []
    plant(turn, turn.given[0])
    assert next(checkers.no_harm(turns)).startswith(turn.name)
