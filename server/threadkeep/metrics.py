"""Prometheus metrics. Each instance has a registry of its own."""

from collections.abc import Callable
from functools import cache

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.15, 0.25, 0.5, 1, 2.5, 5, 15, 60)
_RUN_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120, 300, 900, 3600)
# Callers name apps, so there could be any number.
_MOST_APPS, _OTHER_APPS = 100, "(other)"


class Metrics:
    def __init__(self, app: str = "default") -> None:
        # The labels of the apps that have been seen, and what sets gauges when they are read.
        self.apps = {app}
        self.before_reading: list[Callable[[], None]] = []
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.live_runs = Gauge(
            "threadkeep_live_runs", "Live runs owned here.", ["app"], registry=registry
        ).labels
        self.queue_depth = Gauge(
            "threadkeep_queue_depth", "Messages queued behind those.", ["app"], registry=registry
        ).labels
        self.viewers = Gauge("threadkeep_viewers", "Open streams.", registry=registry)
        self.calls = Gauge("threadkeep_calls", "Calls in flight.", registry=registry)
        self.bytes_in_flight = Gauge(
            "threadkeep_flight_bytes", "Large requests and unread responses.", registry=registry
        )
        self.spool_bytes = Gauge(
            "threadkeep_spool_bytes", "Events on disk that await the database.", registry=registry
        )
        endings = Counter(
            "threadkeep_endings", "Runs that were ended here.", ["app", "status"], registry=registry
        )
        self.handovers = Counter(
            "threadkeep_handovers", "Live runs that were resumed here.", registry=registry
        )
        failures = Counter(
            "threadkeep_task_failures",
            "Background work that failed, and is tried again.",
            ["task"],
            registry=registry,
        )
        self.flush_lag = Histogram(
            "threadkeep_flush_lag_seconds",
            "From the receipt of a batch's oldest event to its commit.",
            buckets=_SECONDS,
            registry=registry,
        )
        latency = Histogram(
            "threadkeep_rpc_latency_seconds",
            "From a request to its response, or to the first one of a stream.",
            ["method", "code"],
            buckets=_SECONDS,
            registry=registry,
        )
        duration, first_token = (
            Histogram(f"threadkeep_{name}", text, ["app"], buckets=_RUN_SECONDS, registry=registry)
            for name, text in (
                ("run_duration_seconds", "From a run's start to its ending."),
                ("first_token_seconds", "From a run's start to its first delta."),
            )
        )
        webhooks = Counter(
            "threadkeep_webhooks",
            "Attempts to deliver a webhook.",
            ["receiver", "outcome"],
            registry=registry,
        )
        self.webhooks_pending = Gauge(
            "threadkeep_webhooks_pending",
            "Webhooks of all instances that have yet to be delivered.",
            ["receiver"],
            registry=registry,
        ).labels
        # Finding a series by its labels costs more than adding to it.
        self.endings, self.latency = cache(endings.labels), cache(latency.labels)
        self.run_duration, self.first_token = cache(duration.labels), cache(first_token.labels)
        self.webhooks, self.task_failures = cache(webhooks.labels), failures.labels

    def label_for(self, app: str) -> str:
        label = app if app in self.apps or len(self.apps) < _MOST_APPS else _OTHER_APPS
        self.apps.add(label)
        return label

    def text(self) -> bytes:
        for update in self.before_reading:
            update()
        return generate_latest(self.registry)
