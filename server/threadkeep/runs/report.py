"""Counts, times and logs the runs of this instance."""

import logging
from collections import Counter

from threadkeep import logs
from threadkeep.metrics import Metrics
from threadkeep.model.facts import Commit, RunEnded
from threadkeep.runs.registry import Registry

logger = logging.getLogger(__name__)

_MESSAGE_LENGTH = 300


class Report:
    def __init__(self, metrics: Metrics, registry: Registry) -> None:
        self._metrics, self._registry = metrics, registry
        metrics.before_reading.append(self._count_live)

    def hear(self, commit: Commit) -> None:
        for fact in commit.facts:
            if isinstance(fact, RunEnded):
                live = self._registry.live.get(commit.key)
                if live := live if live and live.run.number == fact.number else None:
                    live.trace.note(fact)
                self._measure(self._metrics.label_for(commit.key.app), fact)
                _log(commit, fact, live.trace.id if live else "")

    def _measure(self, app: str, ended: RunEnded) -> None:
        metrics = self._metrics
        metrics.endings(app, ended.status).inc()
        metrics.run_duration(app).observe(max(ended.ended_at - ended.started_at, 0) / 1000)
        if ended.first_token_at:
            metrics.first_token(app).observe(max(ended.first_token_at - ended.started_at, 0) / 1000)

    def _count_live(self) -> None:
        metrics, runs, queued = self._metrics, Counter[str](), Counter[str]()
        for key, live in self._registry.live.items():
            runs[app := metrics.label_for(key.app)] += 1
            queued[app] += len(live.thread.queue.items)
        for app in metrics.apps:
            metrics.live_runs(app).set(runs[app])
            metrics.queue_depth(app).set(queued[app])


def _log(commit: Commit, ended: RunEnded, trace_id: str) -> None:
    about = logs.about(commit.key, ended.run_id, code=ended.error_code, trace_id=trace_id)
    if not ended.error_code:
        logger.info("run %s", ended.status, extra=about)
    elif logger.isEnabledFor(logging.DEBUG):  # It may quote what the agent was sent.
        logger.warning("run failed: %s", ended.ending["message"][:_MESSAGE_LENGTH], extra=about)
    else:
        logger.warning("run failed", extra=about)
