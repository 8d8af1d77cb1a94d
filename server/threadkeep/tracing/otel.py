"""The spans as OpenTelemetry has them."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import entry_points

from opentelemetry import propagate, trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Span, SpanKind, StatusCode

from threadkeep.errors import Error
from threadkeep.model.facts import RunEnded
from threadkeep.model.keys import ThreadKey
from threadkeep.tracing import Headers, RunTrace, Tracer

logger = logging.getLogger(__name__)


class _RunSpan(RunTrace):
    def __init__(self, span: Span, headers: Headers) -> None:
        propagate.inject(onward := dict(headers), trace.set_span_in_context(span, _of(headers)))
        super().__init__(onward)
        self._span = span

    def note(self, ended: RunEnded) -> None:
        span, usage = self._span, ended.usage
        span.set_attribute("threadkeep.run.status", ended.status)
        if ended.first_token_at:
            span.add_event("first token", timestamp=ended.first_token_at * 1_000_000)
        if usage.total_tokens:
            span.set_attribute("threadkeep.run.input_tokens", usage.input_tokens)
            span.set_attribute("threadkeep.run.output_tokens", usage.output_tokens)
        if ended.error_code:
            _fail(span, ended.error_code)

    def close(self) -> None:
        self._span.end()


class _Spans(Tracer):
    def __init__(self, provider: trace.TracerProvider) -> None:
        self._tracer = provider.get_tracer("threadkeep")

    @contextmanager
    def request(self, method: str, headers: Headers) -> Iterator[None]:
        # An error's message may quote the request, so only its reason is noted.
        with self._tracer.start_as_current_span(
            method,
            _of(headers),
            SpanKind.SERVER,
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                yield
            except Error as error:
                span.set_attribute("threadkeep.reason", error.reason.name)
                if error.http_status >= 500:
                    _fail(span, error.reason.name)
                raise

    def onward(self, headers: dict[str, str]) -> Headers:
        span = trace.get_current_span()
        propagate.inject(headers, trace.set_span_in_context(span, _of(headers)))
        return headers

    def run(self, key: ThreadKey, run_id: str, headers: Headers) -> RunTrace:
        ids = {"app": key.app, "thread.id": key.thread_id, "run.id": run_id}
        attributes = {f"threadkeep.{name}": value for name, value in ids.items()}
        span = self._tracer.start_span("run", _of(headers), SpanKind.CLIENT, attributes)
        return _RunSpan(span, headers)


@contextmanager
def exporting() -> Iterator[Tracer]:
    if isinstance(shared := trace.get_tracer_provider(), TracerProvider):
        yield _Spans(shared)  # That of an application in which the server is mounted.
        return
    named = Resource.create({"service.name": "threadkeep"}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=named, shutdown_on_exit=False)
    for name in (os.environ.get("OTEL_TRACES_EXPORTER") or "otlp").lower().split(","):
        if found := entry_points(
            group="opentelemetry_traces_exporter", name=_exporter(name.strip())
        ):
            provider.add_span_processor(BatchSpanProcessor(next(iter(found)).load()()))
        else:
            logger.warning("OTEL_TRACES_EXPORTER: %r is not installed", name)
    try:
        yield _Spans(provider)
    finally:
        provider.shutdown()


def _exporter(name: str) -> str:
    variables = ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
    protocol = next(filter(None, map(os.environ.get, variables)), "http/protobuf")
    otlp = "otlp_proto_grpc" if protocol.strip().lower() == "grpc" else "otlp_proto_http"
    return otlp if name == "otlp" else name


def _of(headers: Headers) -> Context:
    return propagate.extract(headers, Context())


def _fail(span: Span, code: str) -> None:
    span.set_attribute("error.type", code)
    span.set_status(StatusCode.ERROR)
