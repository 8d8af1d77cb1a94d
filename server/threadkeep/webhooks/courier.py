"""Sees one receiver's deliveries on one shard through, so that neither holds up another.

A delivery is stored already claimed by the instance that commits it, which tries it at once. If
that instance dies or is too busy, the claim lapses, and whichever instance looks first takes it.
"""

import asyncio
import logging
import random
from collections import defaultdict
from itertools import count
from time import monotonic

from threadkeep import clock
from threadkeep.metrics import Metrics
from threadkeep.store import formats
from threadkeep.store.deliveries import Deliveries
from threadkeep.store.records import Delivery
from threadkeep.store.shards import Shard
from threadkeep.supervisor import Supervisor
from threadkeep.tasks import Tasks
from threadkeep.webhooks.receiver import TIMEOUT_SECONDS, Receiver
from threadkeep.webhooks.webhook import Bodies, Webhook

logger = logging.getLogger(__name__)

# In seconds, after each failure. The last is repeated until the webhook is a day old.
RETRY_DELAYS = (1, 5, 15, 60, 300, 900, 1800, 3600)
CLAIM_SECONDS = TIMEOUT_SECONDS + 5

_AT_ONCE, _MOST_WAITING = 100, 2000
# A dead receiver gets no more retries than this in a round, however many are due.
_RETRIES_AT_ONCE = 50
_ROUND_SECONDS, _SETTLE_SECONDS = 1, 0.25
_ROUNDS_A_COUNT = 5
_SETTLED_AT_ONCE = 500
_QUIET_SECONDS = 60


class Courier:
    def __init__(
        self,
        receiver: Receiver,
        shard: Shard,
        deliveries: Deliveries,
        bodies: Bodies,
        supervisor: Supervisor,
        metrics: Metrics,
    ) -> None:
        self._receiver, self._shard, self._deliveries = receiver, shard, deliveries
        self._bodies, self._supervisor, self._metrics = bodies, supervisor, metrics
        self._tasks, self._room, self._taken = Tasks(), asyncio.Semaphore(_AT_ONCE), 0
        # Those that have been tried, by their count of failures, or under 0 if they are done with.
        self._tried: defaultdict[int, list[Delivery]] = defaultdict(list)
        self._has_tried = asyncio.Event()
        self._pending, self._warned_at = 0, -float("inf")

    def take(self, delivery: Delivery, body: bytes | None) -> None:
        """One that has just been committed here, and its body if that is at hand."""
        if self._taken < _MOST_WAITING:
            # If it has to wait, its thread may be deleted meanwhile.
            body = body if self._taken < _AT_ONCE else None
            self._taken += 1
            self._tasks.spawn(self._try_in_turn(delivery, body), "webhook")

    async def retry_forever(self) -> None:
        shard, receiver = self._shard, self._receiver
        for number in count():
            if number % _ROUNDS_A_COUNT == 0:
                pending = await self._deliveries.count(shard, receiver.key)
                self._metrics.webhooks_pending(receiver.name).inc(pending - self._pending)
                self._pending = pending
            now = clock.now()
            until = now + CLAIM_SECONDS * 1000
            due = await self._deliveries.claim(shard, receiver.key, now, until, _RETRIES_AT_ONCE)
            arrivals = await asyncio.gather(*map(self._try, due))
            if len(due) < _RETRIES_AT_ONCE or not any(arrivals):
                await asyncio.sleep(_ROUND_SECONDS)

    async def settle_forever(self) -> None:
        while True:
            await self._has_tried.wait()
            await asyncio.sleep(_SETTLE_SECONDS)
            await self._settle()

    async def close(self) -> None:
        """Spare the receiver a second copy of what it has just been sent."""
        await self._tasks.finish(patience=1)
        with self._supervisor.containing("webhooks"):
            async with asyncio.timeout(1):
                await self._settle()

    async def _try_in_turn(self, delivery: Delivery, body: bytes | None) -> None:
        try:
            async with self._room:
                if clock.now() + TIMEOUT_SECONDS * 1000 < delivery.due_at:
                    await self._try(delivery, body)
        finally:
            self._taken -= 1

    async def _try(self, delivery: Delivery, body: bytes | None = None) -> bool:
        """Whether it is done with. If its body cannot be read now, its claim is left to lapse."""
        with self._supervisor.containing("webhooks"):
            outcome = await self._outcome(delivery, body)
            self._metrics.webhooks(self._receiver.name, outcome).inc()
            self._tried[delivery.attempts + 1 if outcome == "failed" else 0].append(delivery)
            self._has_tried.set()
            return outcome != "failed"
        return False

    async def _outcome(self, delivery: Delivery, body: bytes | None) -> str:
        try:
            body = body or await self._bodies.read(formats.load(delivery.webhook, Webhook))
        except formats.Damaged:
            body = None
        if body is None:
            return "dropped"
        if not (problem := await self._receiver.post(delivery.id, body)):
            return "delivered"
        if monotonic() - self._warned_at > _QUIET_SECONDS:
            self._warned_at = monotonic()
            logger.warning("a webhook for %s failed: %s", self._receiver.name, problem)
        is_old = clock.now() - formats.load(delivery.webhook, Webhook).time > clock.DAY
        return "expired" if is_old else "failed"

    async def _settle(self) -> None:
        while self._tried:
            failures, tried = next(iter(self._tried.items()))
            some = tried[:_SETTLED_AT_ONCE]
            if failures:
                delay = RETRY_DELAYS[min(failures, len(RETRY_DELAYS)) - 1]
                until = clock.now() + round(delay * random.uniform(900, 1100))
                await self._deliveries.put_off(some, failures, until)
            else:
                await self._deliveries.drop(some)
            del tried[: len(some)]
            if not tried:
                del self._tried[failures]
        self._has_tried.clear()
