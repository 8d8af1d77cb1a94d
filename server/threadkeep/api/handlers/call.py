"""What every handler starts from: the caller, the thread, and the common fields of requests."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from threadkeep.agui.events import Json
from threadkeep.api.handlers import mapping, to_proto
from threadkeep.errors import invalid
from threadkeep.model.keys import ThreadKey, check_id
from threadkeep.service import (
    PAGE_BYTES,
    Caller,
    Client,
    IfBusy,
    Queued,
    RunRequest,
    Service,
    Transport,
    View,
    Visit,
    wants_inline,
)
from threadkeep.v1.threads_pb2 import RunStatus

_PAGE_SIZE = 50
MOST_THREADS = 200


class Call(msgspec.Struct, frozen=True):
    service: Service
    caller: Caller
    request: Any
    # The request's `input` as JSON, or nothing.
    input: dict[str, Json]
    # Where the caller reaches the HTTP routes.
    base_url: str

    @classmethod
    def of(
        cls, service: Service, visit: Visit, request: Any, headers: Mapping[str, str], base_url: str
    ) -> Call:
        has_input = "input" in request.DESCRIPTOR.fields_by_name and request.HasField("input")
        run_input = mapping.to_json(request.input, "input") if has_input else {}
        props = run_input.get("forwardedProps")
        caller = service.identify(visit.user, headers, request.app, request.user_id, props)
        return cls(service, caller, request, run_input, base_url)

    @property
    def key(self) -> ThreadKey:
        named, inner = self.request.thread_id, self.input.get("threadId")
        if named and inner and named != inner:
            raise invalid("input.thread_id", "differs from thread_id")
        return self.caller.key(named or inner)

    def required(self, field: str) -> str:
        return check_id(getattr(self.request, field), field)

    def optional(self, field: str) -> Any:
        is_set = field in self.request.DESCRIPTOR.fields_by_name and self.request.HasField(field)
        return getattr(self.request, field) if is_set else None

    def count(self, field: str) -> int:
        if (value := int(getattr(self.request, field))) < 0:
            raise invalid(field, "expected 0 or more")
        return value

    def status(self) -> str:
        if (status := self.request.status) not in RunStatus.values():
            raise invalid("status", "not a value of RunStatus")
        return RunStatus.Name(status).removeprefix("RUN_STATUS_").lower() if status else ""

    def json_object(self, field: str) -> dict[str, Json] | None:
        """None if the field is absent."""
        if self.request.DESCRIPTOR.fields_by_name[field].has_presence and not self.request.HasField(
            field
        ):
            return None
        if not isinstance(
            value := mapping.parse_json(getattr(self.request, field) or "{}", field), dict
        ):
            raise invalid(field, "expected a JSON object")
        return value

    def page_size(self, most: int = 1000) -> int:
        return min(self.count("page_size") or _PAGE_SIZE, most)

    def view(self, **asked: Any) -> View:
        names = ("follow", "lifecycle", "metadata", "best_effort")
        asked = {name: self.optional(name) for name in names} | asked
        asked["inline"] = wants_inline(getattr(self.request, "attachments", ""))
        client = Client(state=self.input.get("state"))
        transport = Transport(event_bytes=PAGE_BYTES, has_fragments=True, base_url=self.base_url)
        return View(self.caller.policy, self.service.options(**asked), client, transport)

    def items(self, queue: Sequence[Queued]) -> list[mapping.Fields]:
        shown = [each._replace(request=self.with_urls(each.request)) for each in queue]
        return to_proto.items(self.key, shown)

    def with_urls(self, value: Json) -> Json:
        return self.service.with_urls(self.key, self.base_url, value)

    async def run_request(self, if_busy: IfBusy, run_id: str) -> RunRequest:
        if not (self.request.text or self.input) and self.optional("approve") is None:
            raise invalid("text", "expected text, or an input")
        run_input = {"messages": [], **self.input, "runId": self.input.get("runId") or run_id}
        if self.request.text and isinstance(run_input["messages"], list):
            said = {"role": "user", "content": self.request.text}
            run_input["messages"] = [*run_input["messages"], said]
        return await self.service.request(self.caller, self.key, run_input, if_busy)
