"""Prints the events a second of a bare stub and of the SDK, in turn."""

import sys
import time
from uuid import uuid4

from threadkeep.client import Client
from threadkeep.v1.run_service_pb2 import RunRequest

address, text, rounds = sys.argv[1:]
with Client(address) as client:

    def bare():
        responses = client.stubs.runs.Run(RunRequest(thread_id=str(uuid4()), text=text))
        return (event for response in responses for event in response.events)

    for events in [bare, lambda: client.thread(str(uuid4())).send(text)] * int(rounds):
        began = time.perf_counter()
        print(sum(1 for _ in events()) / (time.perf_counter() - began))
