"""Guarantee 8 for the AI SDK: random conversations go the same with Threadkeep as without it."""

import json
import os
import re

import pytest

from tests.stacks.ai_sdk.building import bundled
from tests.support.hosted import Hosted
from tests.support.programs import free_port, output
from tests.support.tokens import AUTH, signed

SEEDS, LENGTH = int(os.environ.get("THREADKEEP_TEST_CONVERSATIONS", "16")), 8

pytestmark = pytest.mark.timeout(120 + 3 * SEEDS)


@pytest.fixture(scope="module")
async def moves(tmp_path_factory):
    """Pairs of the same move, made straight and through Threadkeep."""
    folder, port = tmp_path_factory.mktemp("ai-sdk"), free_port()
    program = await bundled("differential", folder / "program")
    agent = f"ai-sdk:http://127.0.0.1:{port}/"
    settings = {"data_dir": folder, "agent": [agent], "forward_header": ["x-plan"]}
    keep = await Hosted.launch(settings | AUTH | {"max_user_starts": SEEDS * LENGTH})
    # An end user may do the least.
    token = signed("ann")["Authorization"].removeprefix("Bearer ")
    try:
        arguments = map(str, (keep.url, token, port, SEEDS, LENGTH))
        printed = json.loads(await output(*program, *arguments))
    finally:
        await keep.close()
    return list(zip(printed["straight"], printed["through"], strict=True))


def differences(ours, theirs, path=""):
    if isinstance(ours, list) and isinstance(theirs, list):
        ours, theirs = dict(enumerate(ours)), dict(enumerate(theirs))
    if not (isinstance(ours, dict) and isinstance(theirs, dict)):
        return [] if ours == theirs else [f"{path} is {ours!r}, not {theirs!r}"]
    return [
        found
        for key in ours | theirs
        for found in differences(ours.get(key, ...), theirs.get(key, ...), f"{path}/{key}")
    ]


def comparable(value, messages):
    """Where the route names no answer, the SDK makes up an id, and so does Threadkeep."""
    # The SDK shows the marker of an empty last step only sometimes.
    text = re.sub(r'(, )?\{"type": "step-start"\}\]', "]", json.dumps(value))
    for at, message in enumerate(messages):
        if message["role"] == "assistant" and not message["id"].startswith("answer-"):
            text = text.replace(json.dumps(message["id"]), f'"made up {at}"')
    return json.loads(text)


def less_partial_inputs(requests):
    """The route gets the text of an input that a stop cut short, and not the tab's guess at it."""
    for request in requests:
        for message in request["body"]["messages"]:
            for part in message["parts"]:
                if part.get("state") == "input-streaming":
                    part.pop("input", None)
    return requests


def harm(moves, view):
    return [
        f"{through['seed']} ({through['name']}, {through['midway']}): {found}"
        for straight, through in moves
        for found in differences(view(through), view(straight))
    ]


def test_the_route_and_the_model_are_sent_the_same(moves):
    def sent(move):
        requests = less_partial_inputs(move["requests"])
        return [comparable(requests, move["before"]), move["prompts"]]

    assert harm(moves, sent) == []
    assert all(len(move["requests"]) == 1 for _, move in moves)


def test_the_tab_shows_and_hears_the_same(moves):
    def seen(move):
        keys = "messages", "error", "heard", "finishReason"
        return comparable({key: move.get(key) for key in keys}, move["messages"])

    assert harm(moves, seen) == []


def test_a_reload_shows_what_a_tab_that_watched_does(moves):
    found = []
    for _, move in moves:
        found += differences(move["loaded"], move["messages"], f"{move['seed']} loaded")
        if move["midway"] == "reload":
            found += differences(*move["loadedMidway"], f"{move['seed']} midway")
            found += differences(move["resumed"], move["messages"], f"{move['seed']} resumed")
    assert found == []


def test_the_conversations_have_every_move_and_part(moves):
    made = [move for _, move in moves]
    assert {move["name"] for move in made} >= {
        *("say", "attach", "send parts", "edit", "regenerate", "regenerate any", "drop turns"),
        *("approve", "decline", "give an output", "give an output and say more"),
        "approve and give an output",
    }
    assert {move["midway"] for move in made} == {"stop", "reload", None}
    assert "The model is overloaded." in {move.get("error") for move in made}
    parts = [part for move in made for message in move["messages"] for part in message["parts"]]
    assert {part["type"] for part in parts} >= {
        *("text", "reasoning", "file", "source-url", "source-document", "custom"),
        *("reasoning-file", "data-progress", "data-note", "dynamic-tool", "tool-slow"),
    }
    assert {part.get("state") for part in parts} >= {
        *("streaming", "input-streaming", "input-available", "approval-requested"),
        *("output-available", "output-error", "output-denied"),
    }
