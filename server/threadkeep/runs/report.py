"""Counts and logs the runs that this instance ends."""

import logging

from threadkeep import logs
from threadkeep.metrics import Metrics
from threadkeep.model.facts import Commit, RunEnded

logger = logging.getLogger(__name__)


def report_endings(metrics: Metrics, commit: Commit) -> None:
    for fact in commit.facts:
        if isinstance(fact, RunEnded):
            metrics.endings(fact.status).inc()
            failure = f": {fact.failure}" if fact.failure else ""
            logger.info("run %s%s", fact.status, failure, extra=logs.about(commit.key, fact.run_id))
