"""Finds the threads that the index lags behind.

A commit that needs indexing stores a note for its own instance, which works such notes off in
batches. The notes of an instance that is gone go to another. Threads that were stored with no
notes, by an earlier version or with search off, are found by one sweep over all threads.
"""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from itertools import groupby
from time import monotonic

from threadkeep.model.facts import Retitled
from threadkeep.search.indexer import Indexer
from threadkeep.store.database import Database, Unavailable
from threadkeep.store.instances import Instances
from threadkeep.store.records import Change
from threadkeep.store.search_backlog import SWEPT, SearchBacklog
from threadkeep.store.search_index import Digests
from threadkeep.store.shards import Shard
from threadkeep.supervisor import Supervisor

# Notes gather for this long, so that they share statements.
GATHER_SECONDS = 0.5
ORPHAN_SECONDS = 10
_SWEEP_SECONDS = 60
_AT_ONCE = 200


class Backlog:
    def __init__(
        self, instance: str, database: Database, indexer: Indexer, supervisor: Supervisor
    ) -> None:
        self._instance, self._database = instance, database
        self._indexer, self._supervisor = indexer, supervisor
        self._notes, self._instances = SearchBacklog(database), Instances(database)
        self._has_notes = {shard: asyncio.Event() for shard in database.shards}

    def start(self) -> None:
        for shard in self._has_notes:
            self._supervisor.keep_running(partial(self._work_forever, shard), "indexing")
        self._supervisor.keep_running(self._sweep_forever, "indexing")

    async def forgo(self) -> None:
        """With search off, threads change with no notes. The next to have it on must sweep."""
        with self._supervisor.containing("indexing"):
            await asyncio.wait_for(self._notes.set_sweep_position(b""), 1)

    def prepare(self, change: Change) -> None:
        """A live run is indexed once it has ended, and a deletion by its erasure."""
        thread = change.thread
        if thread.exists and (not thread.live or Retitled() in change.facts):
            change.indexer = self._instance

    def committed(self, change: Change) -> None:
        if change.indexer:
            self._has_notes[self._database.shard_of(change.key.user_key)].set()

    async def _work_forever(self, shard: Shard) -> None:
        has_notes, looked_at = self._has_notes[shard], -float("inf")
        while True:
            if monotonic() - looked_at >= ORPHAN_SECONDS:
                looked_at = monotonic()
                await self._adopt_orphans(shard)
            with suppress(TimeoutError):
                await asyncio.wait_for(has_notes.wait(), ORPHAN_SECONDS)
            if has_notes.is_set():
                await asyncio.sleep(GATHER_SECONDS)
                has_notes.clear()
                while await self._work_off(shard):
                    pass

    async def _work_off(self, shard: Shard) -> bool:
        """One batch. Says whether there is more to do now."""
        notes = await self._notes.newest(shard, self._instance, _AT_ONCE)
        behind, failed = await self._step({note[:2] for note in notes})
        if done := [note for note in notes if note[:2] not in behind | failed]:
            await self._notes.drop(done)
        return bool(behind or (done and len(notes) == _AT_ONCE))

    async def _step(self, keys: Collection[Digests]) -> tuple[set[Digests], set[Digests]]:
        """Those that are still behind, and those that failed, each of which holds up no other."""
        if not keys:
            return set(), set()
        if len(keys) == 1:
            with self._supervisor.containing("indexing"):
                return await self._indexer.step(keys), set()
            return set(), set(keys)
        try:
            return await self._indexer.step(keys), set()
        except Exception as error:
            if type(error) is Unavailable:  # No thread is at fault.
                raise
        listed, half = list(keys), len(keys) // 2
        first, second = await self._step(listed[:half]), await self._step(listed[half:])
        return first[0] | second[0], first[1] | second[1]

    async def _adopt_orphans(self, shard: Shard) -> None:
        """Our own notes count too: one may have failed, or had a commit whose reply was lost."""
        indexers = await self._notes.indexers(shard)
        if others := indexers - {self._instance}:
            for gone in others - (await self._instances.beats()).keys():
                await self._notes.hand_over(shard, gone, self._instance)
        if indexers:
            self._has_notes[shard].set()

    async def _sweep_forever(self) -> None:
        while True:
            await self._sweep()
            await asyncio.sleep(_SWEEP_SECONDS)

    async def _sweep(self) -> None:
        """Instances that sweep at once share a position, and at worst repeat each other's work."""
        while (position := await self._notes.sweep_position()) != SWEPT:
            began = monotonic()
            if await self._notes.has_older_instances():  # They change threads with no notes.
                await asyncio.sleep(ORPHAN_SECONDS)
                continue
            keys = await self._notes.threads_after(position, _AT_ONCE)
            for _, group in groupby(keys, lambda key: self._database.shard_of(key[0])):
                behind = set(group)
                while behind:
                    behind, failed = await self._step(behind)
                    await self._notes.add(failed, self._instance)
            await self._notes.set_sweep_position(b"".join(keys[-1]) if keys else SWEPT)
            await asyncio.sleep(monotonic() - began)  # Half of the time is left to live runs.
