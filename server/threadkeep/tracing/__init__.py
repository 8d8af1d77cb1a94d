"""A span for each request and each run. None has any text of a message, or the name of a user.

With no exporter there are no spans, OpenTelemetry is not imported, and a caller's trace headers go
on to the agent as they came.
"""

import logging
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext

from threadkeep.model.facts import RunEnded
from threadkeep.model.keys import ThreadKey

logger = logging.getLogger(__name__)

Headers = Mapping[str, str]

_SWITCHES = ("EXPORTER_OTLP_ENDPOINT", "EXPORTER_OTLP_TRACES_ENDPOINT", "TRACES_EXPORTER")
_TRACE_PARENT = re.compile(r"[0-9a-f]{2}-([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}")


class RunTrace:
    """A run's place in a trace. `headers` are for its agent."""

    def __init__(self, headers: Headers) -> None:
        self.headers = headers
        found = _TRACE_PARENT.match(headers.get("traceparent", ""))
        self.parent, self.id = (found[0], found[1]) if found else ("", "")

    def note(self, ended: RunEnded) -> None:
        """Its ending has been stored."""

    def close(self) -> None:
        """This instance is done with it."""


class Tracer:
    def request(self, method: str, headers: Headers) -> AbstractContextManager[object]:
        return nullcontext()

    def onward(self, headers: dict[str, str]) -> Headers:
        """A request's headers for its agent, with the request's own span for their parent."""
        return headers

    def run(self, key: ThreadKey, run_id: str, headers: Headers) -> RunTrace:
        return RunTrace(headers)


@contextmanager
def open_tracer() -> Iterator[Tracer]:
    """One that exports, if the standard variables ask for that."""
    asked = {name: os.environ.get(f"OTEL_{name}", "").strip().lower() for name in _SWITCHES}
    is_disabled = os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
    if is_disabled or not any(asked.values()) or asked["TRACES_EXPORTER"] == "none":
        yield Tracer()
        return
    try:
        from threadkeep.tracing.otel import exporting
    except ImportError:
        # Platforms set these variables for every program, so that is no reason not to serve.
        logger.warning("there are no traces, as the extra threadkeep[otel] is not installed")
        yield Tracer()
        return
    with exporting() as tracer:
        yield tracer
