"""A greedy caller is refused by name, the server stays small, and another user's run goes on."""

import asyncio
import gzip
import json
import resource
from contextlib import asynccontextmanager
from itertools import count

import pytest

from tests.support import events as ev
from tests.support import greed
from tests.support.caps import capped, neighbour
from tests.support.client import refused
from tests.support.greed import ENQUEUE, RUN, field
from tests.support.tokens import SECRET, signed
from tests.support.waiting import until
from threadkeep import limits
from threadkeep.v1.queue_service_pb2 import EnqueueRequest

INPUT = EnqueueRequest.INPUT_FIELD_NUMBER
MESSAGES, STATE, TOOLS, EXTRA = 3, 4, 5, 15


@pytest.fixture
def beside_a_run(spawn, agent):
    """A server with JWTs, whose client is the greedy user."""

    @asynccontextmanager
    async def launch(*flags, mib=600, **options):
        keep = await spawn("--jwt-secret", SECRET, *flags, **options)
        keep.headers = signed("greedy")
        async with capped(keep, mib, 150), neighbour(keep, agent, signed("neighbour")):
            yield keep
            await until(lambda: holds_nothing(keep))
        assert "Traceback" not in keep.log

    return launch


async def holds_nothing(keep):
    return not (
        await keep.metric("threadkeep_calls") or await keep.metric("threadkeep_flight_bytes")
    )


async def test_a_stranger_is_refused_before_a_body_is_read(beside_a_run):
    data = greed.empty_messages()
    async with beside_a_run(mib=250) as keep:
        keep.headers = {}
        assert (await greed.post(keep, ENQUEUE, data))[0] == 401
        for path, kind in [
            ("/", "application/json"),
            (ENQUEUE, "application/proto"),
            (RUN, "application/connect+json"),
        ]:
            async with greed.sockets(keep.url, 1) as [each]:
                await each.send(greed.head(keep, path, len(data), kind))
                seen = b""
                while b"unauthenticated" not in seen.lower():
                    seen += (more := await each.read())
                    assert more
        binary = field(INPUT, field(MESSAGES, b"") * 3_000_000)
        answers = await asyncio.gather(*(greed.call(keep, ENQUEUE, binary) for _ in range(40)))
        assert {code for code, _ in answers} == {"UNAUTHENTICATED"}


async def test_what_a_request_holds_is_counted_before_it_is_built(beside_a_run, agent):
    messages, lists = greed.user_messages(120_000), greed.empty_lists()
    tools = greed.repeated(b"[", b"{}", 100_000, b"]")
    of_messages, of_values = "limit of 20000 messages", "limit of 500000 JSON values"
    of_parts = "limit of 20000 content parts"
    async with beside_a_run() as keep:
        for key, data, named in [
            (b"messages", messages, of_messages),
            (b"state", lists, of_values),
            (b"tools", tools, of_parts),
        ]:
            status, text = await greed.post(keep, "/", b'{"threadId":"t","%b":%b}' % (key, data))
            assert (status, named in text) == (413, True), text
            inner = b'"stateJson":"%b"' % data if key == b"state" else b'"%b":%b' % (key, data)
            for path, kind in [(ENQUEUE, "application/json"), (RUN, "application/connect+json")]:
                assert named in (await greed.post(keep, path, b'{"input":{%b}}' % inner, kind))[1]
        packed = gzip.compress(greed.empty_messages(), 1)
        _, text = await greed.post(keep, ENQUEUE, packed, **{"Content-Encoding": "gzip"})
        assert of_values in text

        for data, named in [
            (field(MESSAGES, b"") * 15_000_000, of_messages),
            (field(TOOLS, b"") * 15_000_000, of_parts),
            (field(STATE, lists), of_values),
            (field(EXTRA, b'{"messages":%b}' % messages), of_messages),
        ]:
            data = EnqueueRequest(thread_id="t").SerializeToString() + field(INPUT, data)
            assert named in (await greed.call(keep, ENQUEUE, data))[1]
            assert named in (await greed.post(keep, ENQUEUE, data, "application/proto"))[1]
        assert len(agent.inputs) == 1


async def test_a_request_at_the_limits_runs_and_loads_again(beside_a_run, agent):
    """All but the newest of its messages are ones that an end user cannot add."""
    said = json.loads(greed.user_messages(limits.NEW_USER_MESSAGES + 1))
    said[-1]["content"] = "a,[{" * 1_000_000
    ignored = [ev.assistant(f"A{n}", "x") for n in range(limits.REQUEST_MESSAGES - len(said))]
    state = {"rows": [0] * (limits.REQUEST_VALUES - 4 * limits.REQUEST_MESSAGES - 6)}
    agent.plays(*ev.run())
    async with beside_a_run() as keep:
        await keep.say("first", state={"rows": []})
        with refused("LIMIT_EXCEEDED", 413, "limit of 100 new user messages"):
            await keep.say(*said)
        await keep.say("second")
        request = [*ignored, ev.user("second"), *said[1:]]
        assert (await keep.say(*request, state=state))[-1]["type"] == "RUN_FINISHED"
        assert (await keep.messages())[2:] == said[1:]
        assert await keep.state() == state


@pytest.mark.parametrize("path", ["/", ENQUEUE])
async def test_unfinished_bodies_are_refused_or_time_out(beside_a_run, path):
    async with beside_a_run("--client-timeout", "3s", mib=400) as keep:
        answers = await greed.unfinished_bodies(keep, path)
    late = [text for _, text in answers if "fell 3 s behind 16 KiB a second" in text]
    refused = [text for status, text in answers if status == 429]
    assert 3 <= len(late) == 30 - len(refused) < 30
    for text in refused:
        assert "The user is at the limit of 64 MiB in flight" in text
        assert "retry-after: 1\r\n" in text


async def test_unfinished_grpc_messages_are_refused_or_time_out(beside_a_run):
    async with beside_a_run("--client-timeout", "1s", mib=300) as keep:
        answers = await greed.unfinished_messages(keep)
    assert set(answers) == {
        ("DEADLINE_EXCEEDED", "The message took longer than the limit of 4 s."),
        ("RESOURCE_EXHAUSTED", "The user is at the limit of 2 calls being worked on."),
    }


async def test_silent_sockets_leave_room_for_others_and_are_closed(beside_a_run):
    def few_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))

    greed.allow_many_sockets()
    async with (
        beside_a_run("--client-timeout", "5s", preexec_fn=few_files) as keep,
        greed.sockets(keep.url, 1050) as http,
        greed.sockets(keep.grpc_address, 1050) as rpc,
    ):
        await http[-1].send(b"POST / HTTP/1.1\r\nHost: loc")
        assert ev.said(await keep.say("U")) == "re: U"
        assert "open files" not in keep.log
        await asyncio.gather(*(each.closed() for each in [*http, *rpc]))


async def test_many_reads_of_a_large_thread_take_turns(beside_a_run, agent):
    agent.plays(*ev.run())
    async with beside_a_run() as keep:
        await greed.store_images(keep)
        answers = await greed.list_at_once(keep)
        assert answers.pop(("OK", "")) > 1
        assert {code for code, _ in answers} <= {"RESOURCE_EXHAUSTED"}

        for query in ("", "?attachments=inline"):
            async with greed.unread_histories(keep, query=query) as answers:
                assert {status for status, _ in answers} <= {200, 429}
                assert await keep.metric("threadkeep_flight_bytes") < 2 * 64 * limits.MIB


async def test_no_noisy_neighbour(beside_a_run, agent):
    """All of it at once, while a third user starts runs."""
    agent.plays(*ev.run(*ev.text("a", "answer")))
    async with beside_a_run() as keep, greed.another_client(keep, signed("third")) as third:
        await greed.store_images(keep)
        noise = asyncio.gather(*(behave(keep) for behave in greed.BEHAVIOURS.values()))
        for turn in count():
            assert ev.said(await third.say("U", threadId=f"t{turn}")) == "answer"
            if (await asyncio.wait([noise], timeout=0.25))[0]:
                break
        await noise
