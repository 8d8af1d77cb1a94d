"""HTTP clients work on their own defaults, such as offering HTTP/2 or compressing a request."""

import asyncio
import gzip
import json
import struct

import grpc
import pytest
from connectrpc.client import ConnectClient
from connectrpc.compat import google_protobuf_binary_codec
from connectrpc.method import IdempotencyLevel, MethodInfo, StreamType
from yarl import URL

from tests.support import events as ev
from tests.support.programs import ROOT, output, require
from threadkeep import limits
from threadkeep.api.handlers.methods import METHODS

GET_THREAD = "/threadkeep.v1.HistoryService/GetThread"


@pytest.fixture
def database_url(tmp_path):
    return f"sqlite:///{tmp_path}/threadkeep.db"


def asking(name, text=None):
    return json.dumps({"threadId": "t", "messages": [ev.user(name, text)]})


@pytest.mark.parametrize("flags", [[], ["-H", "Transfer-Encoding: chunked"]])
async def test_curl_offers_http2(keep, tmp_path, flags):
    long = "x" * 2**21  # curl asks before it sends this much.
    (tmp_path / "body").write_text(asking("U2", long))
    curl = [require("curl"), "-sS", "--noproxy", "*", "--http2", *flags, "--json"]
    assert "RUN_FINISHED" in await output(*curl, asking("U1"), keep.url)
    assert "RUN_FINISHED" in await output(*curl, f"@{tmp_path}/body", keep.url)
    assert await keep.contents() == ["U1", "re: U1", long, f"re: {long}"]
    assert '"U1"' in await output(*curl, '{"threadId":"t"}', keep.url + GET_THREAD)


async def test_java_offers_http2(keep):
    program = ROOT / "tests/sdks/programs/Post.java"
    require("javac")  # A runtime alone cannot run a source file.
    said = await output(require("java"), program, keep.url, asking("U1"), asking("U2"))
    assert said.count("RUN_FINISHED") == 2
    assert await keep.contents() == ["U1", "re: U1", "U2", "re: U2"]


@pytest.mark.parametrize("size", [1, 50, 10_000])
async def test_offers_in_a_row_are_declined_however_they_are_cut(keep, size):
    def post(name, connection):
        head = f"POST / HTTP/1.1\r\nHost: localhost\r\nUpgrade: h2c\r\nConnection: {connection}\r\n"
        body = asking(name)
        return f"{head}Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}"

    data = (post("U1", "Upgrade") + post("U2", "Upgrade, close")).encode()
    reader, writer = await asyncio.open_connection("127.0.0.1", URL(keep.url).port)
    for at in range(0, len(data), size):
        writer.write(data[at : at + size])
        await asyncio.sleep(0)
    assert (await reader.read()).count(b"RUN_FINISHED") == 2
    writer.close()
    assert await keep.contents() == ["U1", "re: U1", "U2", "re: U2"]


async def test_connects_python_client_compresses(keep):
    def asked(name, **fields):
        [method] = [each for each in METHODS if each.name == name]
        info = MethodInfo(
            name=name,
            service_name=method.service_name,
            input=method.request_type,
            output=method.response_type,
            idempotency_level=IdempotencyLevel.UNKNOWN,
            stream_type=StreamType.SERVER_STREAM if method.is_stream else StreamType.UNARY,
        )
        return {"method": info, "request": method.request_type(thread_id="t", **fields)}

    async with ConnectClient(keep.url, codec=google_protobuf_binary_codec()) as client:
        run = asked("Run", input={"messages": [ev.user("U1")]})
        responses = [response async for response in client.execute_server_stream(**run)]
        assert responses[-1].events[-1].HasField("run_finished")
        assert (await client.execute_unary(**asked("GetThread"))).thread.title == "U1"


@pytest.mark.parametrize(
    ("data", "named"),
    [
        (gzip.compress(b" " * (limits.REQUEST_BYTES + 1), 1), "larger than the limit of 32 MiB"),
        (gzip.compress(b"{}")[:-3], "one whole gzip stream"),
        (gzip.compress(b"") * 1000, "one whole gzip stream"),
        (b"{}", "decompress"),
    ],
    ids=["too large", "cut short", "many members", "not gzip"],
)
async def test_a_bad_compressed_request_is_refused(keep, data, named):
    headers = {"Content-Type": "application/json", "Content-Encoding": "gzip"}
    async with keep.session.post(keep.url + GET_THREAD, data=data, headers=headers) as response:
        assert response.status == 400
        assert named in (await response.json())["message"]
    headers = {"Content-Type": "application/connect+json", "Connect-Content-Encoding": "gzip"}
    url, data = f"{keep.url}/threadkeep.v1.RunService/Run", struct.pack(">BI", 1, len(data)) + data
    async with keep.session.post(url, data=data, headers=headers) as response:
        assert named in json.loads((await response.read())[5:])["error"]["message"]


async def test_connect_compresses_no_response(keep):
    await keep.say("U1")
    headers = {"Accept-Encoding": "gzip"}
    async with keep.session.post(
        keep.url + GET_THREAD, json={"threadId": "t"}, headers=headers
    ) as response:
        assert response.status == 200
        assert response.headers.get("Content-Encoding", "identity") == "identity"


async def test_grpc_takes_gzip_within_the_limit(keep):
    [method] = [each for each in METHODS if each.name == "Enqueue"]

    def enqueue(text):
        request = method.request_type(thread_id="t", input={"messages": [ev.user("U", text)]})
        return keep.stubs[2].Enqueue(request, compression=grpc.Compression.Gzip)

    await enqueue("x" * 1000)
    with pytest.raises(grpc.RpcError) as caught:
        await enqueue("x" * 2 * limits.REQUEST_BYTES)
    assert caught.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
