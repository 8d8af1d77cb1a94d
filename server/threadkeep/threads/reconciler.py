"""Does the chores of the threads that this instance owns, and tries each until it is done."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from itertools import chain, repeat
from typing import Any

from threadkeep.model.facts import Chore, Commit
from threadkeep.model.keys import ThreadKey
from threadkeep.supervisor import Supervisor

_RETRY_DELAYS = (0.1, 0.25, 0.5, 1, 2)


@dataclass(eq=False)
class Job:
    chore: Chore
    task: asyncio.Task[None] = field(init=False)
    is_done: bool = False
    # Set when the first attempt is over, however it went.
    tried: asyncio.Event = field(default_factory=asyncio.Event)


class Reconciler:
    """A thread has at most one job for each kind of chore. A newer chore replaces an older one."""

    def __init__(self, instance: str, supervisor: Supervisor) -> None:
        self._instance, self._supervisor = instance, supervisor
        self._workers: dict[type, tuple[str, Callable[[ThreadKey, Any], Awaitable[None]]]] = {}
        self._jobs: dict[tuple[ThreadKey, type], Job] = {}

    def assign[C: Chore](
        self, kind: type[C], name: str, work: Callable[[ThreadKey, C], Awaitable[None]]
    ) -> None:
        """`work` reads the thread again, and does nothing if the chore has been done meanwhile."""
        self._workers[kind] = name, work

    def job(self, key: ThreadKey, kind: type[Chore]) -> Job | None:
        return self._jobs.get((key, kind))

    def hear(self, commit: Commit) -> None:
        if commit.thread.owner == self._instance:
            for fact in commit.facts:
                if isinstance(fact, Chore):
                    self._take_on(commit.key, fact)

    def _take_on(self, key: ThreadKey, chore: Chore) -> None:
        if earlier := self.job(key, type(chore)):
            if earlier.chore == chore:
                return
            earlier.task.cancel()
        job = self._jobs[key, type(chore)] = Job(chore)
        job.task = self._supervisor.spawn(self._work(key, job), self._workers[type(chore)][0])
        job.task.add_done_callback(lambda _: self._forget(key, job))

    async def _work(self, key: ThreadKey, job: Job) -> None:
        name, work = self._workers[type(job.chore)]
        for delay in chain(_RETRY_DELAYS, repeat(_RETRY_DELAYS[-1])):
            with self._supervisor.containing(name, key):
                await work(key, job.chore)
                job.is_done = True
                return
            job.tried.set()
            await asyncio.sleep(delay)

    def _forget(self, key: ThreadKey, job: Job) -> None:
        job.tried.set()
        if self.job(key, type(job.chore)) is job:
            del self._jobs[key, type(job.chore)]
