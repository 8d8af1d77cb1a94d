import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor

import grpc
import grpc_testing
import pytest

from tests.support.programs import ROOT, output
from threadkeep.client import Stubs
from threadkeep.v1 import queue_service_pb2


@pytest.fixture
def database_url(mysql_url):
    return mysql_url


async def test_the_readme_example_with_the_oldest_supported_libraries(keep, tmp_path):
    package = ROOT / "clients/python"
    needs = tomllib.loads((package / "pyproject.toml").read_text())["project"]["dependencies"]
    oldest = [need.replace(">=", "==") for need in needs]
    example = (package / "README.md").read_text().split("```python")[1].split("```")[0]
    python = tmp_path / "bin/python"
    await output(sys.executable, "-m", "venv", "--without-pip", tmp_path)
    await output(sys.executable, "-m", "pip", "--python", python, "install", package, *oldest)
    example = example.replace("127.0.0.1:50051", keep.grpc_address)
    assert await output(python, "-c", example, cwd=tmp_path) == "re: hi"


def test_the_stubs_work_on_grpcs_test_channel():
    service = queue_service_pb2.DESCRIPTOR.services_by_name["QueueService"]
    channel = grpc_testing.channel([service], grpc_testing.strict_real_time())
    request = queue_service_pb2.EnqueueRequest(thread_id="t", text="hi")
    response = queue_service_pb2.EnqueueResponse(sent=True)
    with ThreadPoolExecutor() as pool:
        call = pool.submit(Stubs(channel).queue.Enqueue, request)
        _, received, rpc = channel.take_unary_unary(service.methods_by_name["Enqueue"])
        rpc.terminate(response, (), grpc.StatusCode.OK, "")
    assert (received, call.result()) == (request, response)
