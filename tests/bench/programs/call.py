"""Times calls through the SDK. `interfaces.Sdk` describes the lines that it reads and prints."""

import sys
import time
from base64 import b64decode, b64encode

from threadkeep.agui.events import Stream
from threadkeep.api.handlers.call import Call
from threadkeep.client import Client
from threadkeep.v1 import file_service_pb2, history_service_pb2, queue_service_pb2, run_service_pb2

MODULES = file_service_pb2, history_service_pb2, queue_service_pb2, run_service_pb2
MESSAGES = {name: kind for module in MODULES for name, kind in vars(module).items()}


def call(client, name, request):
    if name not in ("Run", "Snapshot", "WatchThread"):
        return client._drive(Call(request, lambda *responses: responses))
    responses = []
    for response in client._drive(Stream(request, lambda response: (response,))):
        responses.append(response)
        if name == "WatchThread" and response.events:
            break
    return responses


with Client(sys.argv[1]) as client:
    for line in sys.stdin:
        path, _, data = line.partition(" ")
        name = path.rpartition("/")[2]
        request, began = MESSAGES[f"{name}Request"].FromString(b64decode(data)), time.perf_counter()
        responses = call(client, name, request)
        elapsed = (time.perf_counter() - began) * 1000
        print(elapsed, *(b64encode(r.SerializeToString()).decode() for r in responses), flush=True)
