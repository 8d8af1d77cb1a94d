"""`RecordRun`, through the generated stub."""

import asyncio

import pytest

from tests.support import events as ev
from tests.support.agent import mid_text, sse
from tests.support.client import refused
from tests.support.remains import tables_with
from tests.support.tokens import AUTH, SERVICE_KEY, bearer, signed
from tests.support.waiting import until
from threadkeep.api.handlers import mapping
from threadkeep.store.queries import Queries
from threadkeep.v1.messages_pb2 import RunAgentInput
from threadkeep.v1.run_service_pb2 import RecordRunRequest
from threadkeep.v1.threads_pb2 import RunStatus


class Recorder:
    def __init__(self, keep, ticket=""):
        headers = {"threadkeep-ticket": ticket} if ticket else keep.headers
        metadata = [(name.lower(), value) for name, value in headers.items()]
        self.call, self.fragments = keep.stubs[0].RecordRun(metadata=metadata), b""

    async def send(self, *events, **fields):
        typed = [mapping.event_to_fields(event) for event in events]
        await self.call.write(RecordRunRequest(events=typed, **fields))
        return self

    async def until(self, name):
        async with asyncio.timeout(20):
            while True:
                response = await self.call.read()
                self.fragments += response.fragment.data
                if name in {field.name for field, _ in response.ListFields()}:
                    return getattr(response, name)

    async def end(self, **how):
        await self.send(end=how)
        return RunStatus.Name((await self.until("ended")).status).removeprefix("RUN_STATUS_")


async def record(keep, text="U1", **fields):
    recorder = await Recorder(keep).send(start={"thread_id": "t", "text": text} | fields)
    recorder.started = await recorder.until("started")
    return recorder


@pytest.fixture
async def keep(host):
    return await host(agent=["none"])


async def test_text_and_events_make_a_run_that_viewers_and_the_next_turn_get(keep):
    recorder = await record(keep)
    await recorder.send(text="Let me ")
    viewer = await (await keep.join()).until("MESSAGES_SNAPSHOT")
    await recorder.send(*ev.call("c", "{}"), text="look.")
    await recorder.send(sse=sse(ev.result("c"))[:20])
    await recorder.send(sse=sse(ev.result("c"))[20:])
    await recorder.send(text="Found.")
    assert await recorder.end() == "SUCCEEDED"
    assert (await viewer.rest())[-1]["type"] == "RUN_FINISHED"

    given = mapping.to_json((await record(keep, "U2")).started.input)["messages"]
    assert [text for text in ev.contents(given) if text] == [
        *("U1", "Let me look.", "done", "Found.", "U2")
    ]


async def test_it_may_frame_its_own_run_and_ask_a_question(keep):
    recorder = await record(keep)
    await recorder.send(ev.STARTED, ev.interrupted({"id": "i", "reason": "approval"}))
    assert await recorder.end() == "WAITING"


async def test_it_hears_of_a_stop(keep):
    recorder = await (await record(keep)).send(text="partial")
    await until(lambda: _has(keep, "partial"))
    await keep.CancelRun()
    assert await recorder.until("stop")
    assert (await recorder.until("ended")).status == RunStatus.RUN_STATUS_STOPPED
    assert await keep.contents() == ["U1", "partial"]


async def _has(keep, text):
    return text in await keep.contents()


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        ({"end": {"error": "No model."}}, "AGENT_CRASHED"),
        ({"sse": sse(ev.delta("never opened", "x"))}, "AGENT_VIOLATION"),
        ({"start": {}}, "INVALID_ARGUMENT"),
        ({"events": [{"state_snapshot": {"snapshot_json": "{"}}]}, "INVALID_ARGUMENT"),
    ],
)
async def test_a_failure_keeps_the_text(keep, fault, code):
    recorder = await (await record(keep)).send(text="partial")
    await recorder.call.write(RecordRunRequest(**fault))
    assert (await recorder.until("ended")).error_code == code
    assert await keep.contents() == ["U1", "partial"]


async def test_it_resumes_on_another_instance_and_its_ticket_ends_with_the_run(host):
    first, second = await host(agent=["none"], **AUTH), await host(agent=["none"], **AUTH)
    first.headers = second.headers = bearer(SERVICE_KEY)
    recorder = await (await record(first)).send(text="one ")
    await until(lambda: _has(second, "one "))
    viewer, ticket = await first.join(), recorder.started.ticket

    resumed = await Recorder(second, ticket).send(text="one ")
    await resumed.send(text="two", caught_up=True)
    await resumed.until("resumed")
    await recorder.send(text="two")  # As if it had been under way on the old connection.
    with refused("SHUTTING_DOWN"):
        await recorder.until("ended")
    assert await resumed.end() == "SUCCEEDED"
    assert ev.texts(await viewer.rest()) == ["U1", "one two"]

    later = await record(first, "U2")
    stale = await Recorder(second, ticket).send(text="into the next run", caught_up=True)
    assert (await stale.until("ended")).status == RunStatus.RUN_STATUS_SUCCEEDED
    assert await later.end() == "SUCCEEDED"
    assert await second.contents() == ["U1", "one two", "U2"]
    with refused("UNAUTHENTICATED"):
        await Recorder(second, ticket[:-1] + "x").until("ended")


async def test_a_reader_who_is_loading_a_run_as_it_is_handed_over_gets_it(host, monkeypatch):
    first, second = await host(agent=["none"]), await host(agent=["none"])
    recorder = await (await record(first)).send(text="one")
    await until(lambda: _has(second, "one"))
    is_loading, may_load, log = asyncio.Event(), asyncio.Event(), Queries.log

    async def hold_the_first(*arguments, **options):
        if not is_loading.is_set():
            is_loading.set()
            await may_load.wait()
        return await log(*arguments, **options)

    monkeypatch.setattr(Queries, "log", hold_the_first)
    reading = asyncio.create_task(second.contents())
    await is_loading.wait()
    resumed = await Recorder(second, recorder.started.ticket).send(text="one", caught_up=True)
    await resumed.until("resumed")
    may_load.set()
    assert await reading == ["U1", "one"]


async def test_a_resumption_that_breaks_off_changes_nothing(keep):
    recorder = await (await record(keep)).send(text="one two")
    await until(lambda: _has(keep, "one two"))
    half = await Recorder(keep, recorder.started.ticket).send(text="one")
    await half.call.done_writing()
    with refused("INVALID_ARGUMENT", naming="caught_up"):
        await half.until("ended")
    assert (await recorder.end(), await keep.contents()) == ("SUCCEEDED", ["U1", "one two"])


async def test_a_recorder_that_never_returns_has_its_run_failed(host):
    keep = await host(agent=["none"], reattach_timeout=0.1)
    recorder = await (await record(keep)).send(text="partial")
    await until(lambda: _has(keep, "partial"))
    recorder.call.cancel()
    await keep.history()
    assert (await keep.ListRuns()).runs[0].error_code == "AGENT_BROKE_OFF"
    assert await keep.contents() == ["U1", "partial"]


async def test_only_the_same_recorder_can_repeat_a_start(keep):
    start = {"request_id": "r", "input": {"forwarded_props_json": '{"secret": "plan-marker"}'}}
    lost = await record(keep, recorder_id="mine", **start)
    assert not await tables_with(b"plan-marker", keep.core.database)
    with refused("RUN_ID_REUSED"):
        await record(keep, recorder_id="another", **start)
    again = await record(keep, recorder_id="mine", **start)
    assert again.started.input == lost.started.input
    await again.send(text="once")
    assert (await again.end(), await keep.contents()) == ("SUCCEEDED", ["U1", "once"])


async def test_a_large_input_comes_in_fragments(keep):
    await (await record(keep, "x" * 2_000_000)).end()
    recorder = await record(keep, "y" * 4_000_000)
    assert not recorder.started.HasField("input")
    assert RunAgentInput.FromString(recorder.fragments).messages[-1].content == "y" * 4_000_000


async def test_an_app_with_no_agent_holds_its_queue_for_a_recorder(keep):
    with refused("NO_AGENT", 409):
        await keep.say("U")
    await keep.enqueue("Q1")
    await keep.enqueue("Q2")
    with refused("NO_AGENT"):
        await keep.SendNow(item_id="Q1")
    assert "RecordRun" in (await keep.ListQueue()).held_reason
    recorder = await (await record(keep, "", item_id="Q1")).send(text="A1")
    assert (recorder.started.run_id, await recorder.end()) == ("Q1", "SUCCEEDED")

    async def is_held():
        return "RecordRun" in (await keep.thread()).queue_held_reason

    await until(is_held)
    assert (await keep.contents(), await keep.queue()) == (["Q1", "A1"], ["Q2"])


async def test_who_may_record_and_when(host, agent):
    keep = await host(agent=[f"default={agent.url}"], **AUTH)
    keep.headers = signed("ann")
    with refused("FORBIDDEN"):
        await record(keep)
    keep.headers = bearer(SERVICE_KEY)
    with refused("APP_NOT_FOUND", naming="--agent other=none"):
        await record(keep, app="other")
    with refused("INVALID_ARGUMENT", naming="start"):
        await (await Recorder(keep).send(text="no start")).until("ended")
    await mid_text(keep, agent)
    with refused("THREAD_BUSY"):
        await record(keep, "U2")
    await (await record(keep, "U2", if_busy="IF_BUSY_INTERRUPT")).end()
    assert await keep.contents() == ["U1", "partial", "U2"]
