"""The generated stubs of all services, on one channel."""

from typing import Any

import grpc

from threadkeep.v1.admin_service_pb2_grpc import AdminServiceStub
from threadkeep.v1.file_service_pb2_grpc import FileServiceStub
from threadkeep.v1.history_service_pb2_grpc import HistoryServiceStub
from threadkeep.v1.queue_service_pb2_grpc import QueueServiceStub
from threadkeep.v1.run_service_pb2_grpc import RunServiceStub


class Stubs:
    def __init__(self, channel: grpc.Channel | grpc.aio.Channel) -> None:
        self.runs = RunServiceStub(channel)
        self.history = HistoryServiceStub(channel)
        self.queue = QueueServiceStub(channel)
        self.files = FileServiceStub(channel)
        self.admin = AdminServiceStub(channel)

    def method_for(self, request: object) -> Any:
        name = type(request).__name__.removesuffix("Request")
        return next(getattr(stub, name) for stub in vars(self).values() if hasattr(stub, name))
