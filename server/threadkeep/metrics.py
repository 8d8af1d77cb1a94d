"""Prometheus metrics. Each instance has a registry of its own."""

from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.15, 0.25, 0.5, 1, 2.5, 5, 15, 60)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector("threadkeep", registry=registry)
        self.live_runs = Gauge("threadkeep_live_runs", "Live runs owned here.", registry=registry)
        self.viewers = Gauge("threadkeep_viewers", "Open streams.", registry=registry)
        self.calls = Gauge("threadkeep_calls", "Calls in flight.", registry=registry)
        self.bytes_in_flight = Gauge(
            "threadkeep_flight_bytes", "Large requests and unread responses.", registry=registry
        )
        self.spool_bytes = Gauge(
            "threadkeep_spool_bytes", "Events on disk that await the database.", registry=registry
        )
        endings = Counter(
            "threadkeep_endings", "Runs that were ended here.", ["status"], registry=registry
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
        # Finding a series by its labels costs more than adding to it.
        self.endings, self.latency = cache(endings.labels), cache(latency.labels)
        self.task_failures = failures.labels
