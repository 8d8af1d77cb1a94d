"""The blocking client's retrying and resuming, on gRPC's test channel."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from copy import copy

import grpc_testing
import pytest
from google.rpc.error_details_pb2 import ErrorInfo
from google.rpc.status_pb2 import Status
from grpc import StatusCode

from tests.support.programs import free_port
from threadkeep.client import Client, Conflict, ThreadkeepError, Unavailable
from threadkeep.v1 import queue_service_pb2, run_service_pb2
from threadkeep.v1.events_pb2 import Event

QUEUE = queue_service_pb2.DESCRIPTOR.services_by_name["QueueService"]
RUNS = run_service_pb2.DESCRIPTOR.services_by_name["RunService"]


@pytest.fixture
def channel():
    return grpc_testing.channel([QUEUE, RUNS], grpc_testing.strict_real_time())


@pytest.fixture
def pool():
    with ThreadPoolExecutor() as executor:
        yield executor


def because(reason):
    status = Status()
    status.details.add().Pack(ErrorInfo(reason=reason))
    return (("grpc-status-details-bin", status.SerializeToString()),)


def delta(text):
    return Event(text_message_content={"delta": text})


def test_a_command_is_retried_under_one_request_id_until_it_is_refused(channel, pool):
    call = pool.submit(Client(channel, token="key").thread("t").enqueue, "hi")
    requests = []
    for code, trailers in [
        (StatusCode.UNAVAILABLE, ()),
        (StatusCode.ABORTED, because("THREAD_CHANGED")),
        (StatusCode.ALREADY_EXISTS, because("RUN_ID_REUSED")),
    ]:
        metadata, request, rpc = channel.take_unary_unary(QUEUE.methods_by_name["Enqueue"])
        requests.append(request.request_id)
        rpc.terminate(None, trailers, code, "No.")
    assert (type(call.exception()), call.exception().reason) == (Conflict, "RUN_ID_REUSED")
    assert requests == [requests[0]] * 3 != [""] * 3
    assert ("authorization", "Bearer key") in metadata


def test_a_stream_resumes_from_its_cursor_and_drops_half_an_event(channel, pool):
    def answer(*responses):
        _, request, rpc = channel.take_unary_stream(RUNS.methods_by_name["Run"])
        for response in responses:
            rpc.send_response(run_service_pb2.RunResponse(**response))
        return copy(request), rpc

    data = delta("two").SerializeToString()
    half = {"fragment": {"data": data[:3]}}
    events = pool.submit(lambda: list(Client(channel).thread("t").send("hi")))
    first, rpc = answer({"events": [delta("one")], "cursor": "first"}, half)
    # The test channel drops what is unread when a call fails.
    while rpc._rpc_state._responses:
        time.sleep(0.001)
    rpc.terminate((), StatusCode.UNAVAILABLE, "")
    second, rpc = answer(half, {"fragment": {"data": data[3:], "last": True}, "cursor": "second"})
    rpc.terminate((), StatusCode.OK, "")
    assert events.result() == [delta("one"), delta("two")]
    assert (first.cursor, second.cursor, second.request_id) == ("", "first", first.request_id)


def test_a_server_that_is_not_there_ends_in_an_error():
    with Client(f"127.0.0.1:{free_port()}", timeout=0.3) as client:
        for call in (client.thread("t").get, lambda: list(client.thread("t").follow())):
            with pytest.raises(Unavailable):
                call()


def test_a_call_that_a_stopping_server_cancels_is_retried(channel, pool):
    call = pool.submit(Client(channel).thread("t").enqueue, "hi")
    for code in (StatusCode.CANCELLED, StatusCode.OK):
        _, _, rpc = channel.take_unary_unary(QUEUE.methods_by_name["Enqueue"])
        rpc.terminate(queue_service_pb2.EnqueueResponse(item={"id": "i"}), (), code, "")
    assert call.result().id == "i"


async def test_closing_the_client_ends_its_stream_at_once(keep, pool):
    client = Client(keep.grpc_address)
    updates = client.thread("t").watch()
    await asyncio.wrap_future(pool.submit(next, updates))
    client.close()
    with pytest.raises(ThreadkeepError) as caught:
        await asyncio.wrap_future(pool.submit(list, updates))
    assert caught.value.code is StatusCode.CANCELLED
