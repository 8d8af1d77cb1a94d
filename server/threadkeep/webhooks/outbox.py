"""Stores a delivery for each receiver in the very commit that a webhook tells of."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from yarl import URL

from threadkeep import clock
from threadkeep.errors import SetupError
from threadkeep.metrics import Metrics
from threadkeep.model.keys import digest
from threadkeep.model.summary import Summary
from threadkeep.settings import Settings
from threadkeep.store import formats
from threadkeep.store.database import Database
from threadkeep.store.deliveries import Deliveries
from threadkeep.store.feedback import Votes
from threadkeep.store.records import Change, Delivery
from threadkeep.store.shards import Shard
from threadkeep.supervisor import Supervisor
from threadkeep.threads.threads import Threads
from threadkeep.webhooks import courier
from threadkeep.webhooks.courier import Courier
from threadkeep.webhooks.receiver import Receiver
from threadkeep.webhooks.webhook import RUN_ENDED, THREAD_DELETED, Bodies, Webhook, of_run

_SWEEP_SECONDS, _SWEPT_AT_ONCE = 3600, 500


class Outbox:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        threads: Threads,
        supervisor: Supervisor,
        metrics: Metrics,
    ) -> None:
        if settings.webhook and not settings.webhook_secret:
            raise SetupError(
                "--webhook needs --webhook-secret. Try: echo whsec_$(openssl rand -base64 32)"
            )
        self._database, self._supervisor, self._metrics = database, supervisor, metrics
        self._deliveries = Deliveries(database)
        # Each with the apps that it hears of, where None stands for all.
        self._receivers: dict[Receiver, set[str | None]] = {
            Receiver(URL(url), settings.webhook_secret): {
                each.app for each in settings.webhook if each.url == url
            }
            for url in {each.url for each in settings.webhook}
        }
        bodies = Bodies(threads, Votes(database))
        self._couriers = {
            (each.key, shard): Courier(each, shard, self._deliveries, bodies, supervisor, metrics)
            for each in self._receivers
            for shard in database.shards
        }

    def start(self) -> None:
        for each in self._couriers.values():
            self._supervisor.keep_running(each.retry_forever, "webhooks")
            self._supervisor.keep_running(each.settle_forever, "webhooks")
        for shard in self._database.shards:
            self._supervisor.keep_running(partial(self._sweep_forever, shard), "webhooks")

    async def close(self) -> None:
        await asyncio.gather(*(each.close() for each in self._couriers.values()))
        for receiver in self._receivers:
            await receiver.close()

    def prepare(self, change: Change) -> None:
        key, thread = change.key, change.thread
        receivers = [each for each, apps in self._receivers.items() if apps & {None, key.app}]
        due_at = thread.changed_at + courier.CLAIM_SECONDS * 1000
        for fact in change.facts if receivers else ():
            if webhook := Webhook.of(key, thread, fact):
                name = digest(*key[:3], thread.epoch, str(thread.version), webhook.type)
                outlasts, stored = webhook.type == THREAD_DELETED, formats.dump(webhook)
                change.deliveries += [
                    Delivery(*key.digests, name, each.key, due_at, 0, 0, outlasts, stored)
                    for each in receivers
                ]

    def committed(self, change: Change) -> None:
        for delivery in change.deliveries:
            shard = self._database.shard_of(delivery.user_key)
            self._couriers[delivery.receiver, shard].take(delivery, _at_hand(change, delivery))

    async def _sweep_forever(self, shard: Shard) -> None:
        """Drop what no instance has tried for a day, as when a receiver is no longer named."""
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)  # First, so that an outage's backlog has its turn.
            overdue: Sequence[Delivery]
            while overdue := await self._deliveries.overdue(
                shard, clock.now() - clock.DAY, _SWEPT_AT_ONCE
            ):
                await self._deliveries.drop(overdue)
                self._metrics.webhooks("", "expired").inc(len(overdue))


def _at_hand(change: Change, delivery: Delivery) -> bytes | None:
    """The body for a run's ending, whose rows need not be read back."""
    with suppress(formats.Damaged):
        if (webhook := formats.load(delivery.webhook, Webhook)).type == RUN_ENDED:
            row = change.runs[-1]
            piece = formats.load_piece(row.piece, row.number)
            return webhook.body(of_run(piece, formats.load(row.summary, Summary, row.number)))
    return None
