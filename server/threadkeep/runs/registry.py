"""The live runs that this instance owns, and whether there is room for one more."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from threadkeep.auth.policy import Policy
from threadkeep.errors import shutting_down, too_many
from threadkeep.model.facts import Commit
from threadkeep.model.keys import ThreadKey
from threadkeep.model.thread import Thread
from threadkeep.runs.live import LiveRun
from threadkeep.settings import Settings
from threadkeep.tasks import Tasks


class Registry:
    def __init__(self, instance: str, settings: Settings, doubt: Callable[[], None]) -> None:
        self.live: dict[ThreadKey, LiveRun] = {}
        # One for each run, until its ending is stored.
        self.tasks = Tasks()
        self.is_draining = False
        self._instance, self._settings, self._doubt = instance, settings, doubt
        self._by_user: Counter[bytes] = Counter()
        self._side_runs = 0

    def check_room(self, key: ThreadKey, policy: Policy) -> None:
        """A thread's last run does not count: if it is still listed, it is about to go."""
        self._check_room(key, policy, leaving=key in self.live)

    def _check_room(self, key: ThreadKey, policy: Policy, *, leaving: bool) -> None:
        settings = self._settings
        if len(self.live) + self._side_runs - leaving >= settings.max_runs:
            raise too_many("This instance", settings.max_runs, "live runs")
        if (
            not policy.is_trusted
            and self._by_user[key.user_key] - leaving >= settings.max_user_runs
        ):
            raise too_many("The user", settings.max_user_runs, "live runs")

    def add(self, live: LiveRun, policy: Policy) -> None:
        """Take a place. Nothing is awaited between the check and that, or others would pass too."""
        if self.is_draining:
            raise shutting_down()
        self.check_room(live.key, policy)
        self.put(live)

    def put(self, live: LiveRun) -> None:
        """List a run whether or not there is room, as it is this instance's already."""
        if replaced := self.live.get(live.key):
            replaced.give_up()
            self.remove(replaced)
        self.live[live.key] = live
        self._by_user[live.key.user_key] += 1

    def see_out(self, live: LiveRun, listening: asyncio.Task[None]) -> None:
        """Keep a run listed until its ending is stored."""

        async def finish() -> None:
            try:
                await live.finish(listening)
            except Exception:
                self._doubt()  # So that the run is found and ended as an orphan.
                raise
            finally:
                self.remove(live)

        live.is_running = True
        self.tasks.spawn(finish(), f"run {live.run.id}")

    def remove(self, live: LiveRun) -> None:
        if self.live.get(live.key) is live:
            del self.live[live.key]
            self._release(live.key)

    @contextmanager
    def side_run(self, key: ThreadKey, policy: Policy) -> Iterator[None]:
        """Hold a place for a run that belongs to no thread."""
        if self.is_draining:
            raise shutting_down()
        self._check_room(key, policy, leaving=False)
        self._side_runs += 1
        self._by_user[key.user_key] += 1
        try:
            yield
        finally:
            self._side_runs -= 1
            self._release(key)

    def _release(self, key: ThreadKey) -> None:
        self._by_user[key.user_key] -= 1
        if not self._by_user[key.user_key]:
            del self._by_user[key.user_key]

    def find(self, key: ThreadKey, thread: Thread) -> LiveRun | None:
        """The live run of this version of a thread, if it is here."""
        live, is_ours = self.live.get(key), thread.owner == self._instance
        is_same = live and live.run.number == thread.live and live.handovers >= thread.handovers
        return live if is_ours and is_same else None

    def hear(self, commit: Commit) -> None:
        if live := self.live.get(commit.key):
            live.thread = commit.thread
