"""Real processes, exporting to a collector over OTLP."""

import json
import os

import grpc
import pytest
from aiohttp import web
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest, ServerReflectionResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support import events as ev
from tests.support.agent import mid_text, serving
from tests.support.client import refused
from tests.support.waiting import until

TRACE, CALLER = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
TRACED = {"traceparent": f"00-{TRACE}-{CALLER}-01", "baggage": "k=v"}


@pytest.fixture
def database_url(tmp_path):
    return f"sqlite:///{tmp_path}/threadkeep.db"


async def test_spans_join_the_callers_trace_and_the_agents_and_have_no_text(spawn, agent):
    exported = []

    async def collect(request):
        exported.extend(ExportTraceServiceRequest.FromString(await request.read()).resource_spans)
        return web.Response(content_type="application/x-protobuf")

    async with serving(collect) as url:
        keep = await spawn(env=os.environ | {"OTEL_EXPORTER_OTLP_ENDPOINT": url})
        keep.headers = TRACED | {"X-Threadkeep-User": "Xyzzy"}
        _, call = await mid_text(keep, agent, "Xyzzy", ev.user("U1", "Xyzzy"), runId="r1")
        await keep.Enqueue(text="Xyzzy", request_id="r2")
        agent.plays(ev.STARTED, ev.event("RUN_ERROR", message="Xyzzy", code="E"))
        await call.finish(ev.end("a"))
        await keep.GetRun(run_id="r2", wait=True)
        with refused("MESSAGE_NOT_FOUND"):
            await keep.GetMessage(message_id="Xyzzy")
        await keep.Snapshot().rest()
        assert await keep.terminate() == 0

    spans = [span for each in exported for scope in each.scope_spans for span in scope.spans]
    names = {span.span_id: span.name for span in spans} | {bytes.fromhex(CALLER): "caller"}
    assert sorted((names[span.parent_span_id], span.name) for span in spans) == [
        ("Enqueue", "run"),
        *(("caller", name) for name in ("Enqueue", "GetMessage", "GetRun", "Snapshot", "http_run")),
        ("http_run", "run"),
    ]
    runs = [span for span in spans if span.name == "run"]
    assert [headers["traceparent"][:52] for headers in agent.headers] == [
        f"00-{TRACE}-{span.span_id.hex()}" for span in runs
    ]
    assert [headers["baggage"] for headers in agent.headers] == ["k=v"] * 2
    assert [span.status.code for span in runs] == [0, runs[1].status.STATUS_CODE_ERROR]
    assert "threadkeep" in str(exported[0].resource)
    assert "Xyzzy" not in str(exported)
    assert "Traceback" not in keep.log


async def test_a_failed_run_is_a_warning_with_its_code_and_trace_but_no_text(spawn, agent):
    keep = await spawn("--log-format", "json")
    keep.headers = TRACED
    agent.plays(ev.STARTED, ev.event("RUN_ERROR", message="Xyzzy", code="E"))
    await keep.say("U1")
    [line] = map(json.loads, keep.log.splitlines())
    assert (line["level"], line["code"], line["trace_id"]) == ("WARNING", "E", TRACE)
    assert "Xyzzy" not in keep.log


async def test_metrics_by_app(keep, agent):
    shop = {"forwardedProps": {"appName": "shop"}}
    stream, call = await mid_text(keep, agent, **shop)
    await keep.Enqueue(app="shop", text="Q1")

    async def metrics(*names):
        return [await keep.metric(f'threadkeep_{name}{{app="shop"}}') for name in names]

    assert await metrics("live_runs", "queue_depth") == [1, 1]
    await call.finish(ev.end("a"))
    await stream.rest()
    await until(lambda: len(agent.inputs) == 2)
    await keep.GetRun(app="shop", wait=True)
    assert await metrics(
        "queue_depth", "run_duration_seconds_count", "first_token_seconds_count"
    ) == [0, 2, 2]
    duration, first_token = await metrics("run_duration_seconds_sum", "first_token_seconds_sum")
    assert duration > first_token >= 0
    assert await keep.metric("process_cpu_seconds_total") > 0


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
async def test_reflection_describes_all_that_it_lists(keep, version):
    ask = keep.channel.stream_stream(
        f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo",
        ServerReflectionRequest.SerializeToString,
        ServerReflectionResponse.FromString,
    )
    [listed] = [each async for each in ask(iter([ServerReflectionRequest(list_services="")]))]
    names = [each.name for each in listed.list_services_response.service]
    assert {"threadkeep.v1.AdminService", "grpc.reflection.v1.ServerReflection"} <= set(names)
    call = ask(ServerReflectionRequest(file_containing_symbol=name) for name in names)
    assert [each.HasField("file_descriptor_response") async for each in call] == [True] * len(names)
    assert await call.code() is grpc.StatusCode.OK
