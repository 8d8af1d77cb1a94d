"""The runs that the sidecar holds, and those that it has had."""

import asyncio
import logging

from cachetools import TTLCache

from threadkeep.agents.sidecar_protocol import Orders
from threadkeep.agents.tether import name_of
from threadkeep.sidecar.handover import Handover
from threadkeep.sidecar.instances import Instances
from threadkeep.sidecar.run import Run
from threadkeep.sidecar.settings import SidecarSettings
from threadkeep.tasks import Tasks

logger = logging.getLogger(__name__)

_MOST_PAST, _PAST_SECONDS = 100_000, 86_400


class Runs:
    def __init__(self, settings: SidecarSettings) -> None:
        self.is_draining = False
        self._settings, self._instances = settings, Instances(settings)
        self._held: dict[str, tuple[Run, asyncio.Task[None]]] = {}
        # An owner that was frozen may yet send one of these.
        self._past: TTLCache[str, bool] = TTLCache(_MOST_PAST, _PAST_SECONDS)
        self._tasks = Tasks()

    @property
    def has_room(self) -> bool:
        return not self.is_draining and len(self._held) < self._settings.max_runs

    def knows(self, ticket: str) -> bool:
        return (name := name_of(ticket)) in self._held or name in self._past

    def add(self, ticket: str) -> Run:
        run, name = Run(ticket), name_of(ticket)
        task = self._tasks.spawn(self._see_out(run), "run")
        task.add_done_callback(lambda _: self._drop(name))
        self._held[name] = run, task
        return run

    def disown(self, ticket: str) -> None:
        """Hand a run over now, if it is still held."""
        if held := self._held.get(name_of(ticket)):
            held[0].disown()

    def obey(self, orders: Orders) -> list[str]:
        """Returns the names that it does not know."""
        for name, order in orders.items():
            if held := self._held.get(name):
                held[0].obey(order)
        return [name for name in orders if not self.knows(name)]

    async def drain(self) -> None:
        self.is_draining = True
        await self._tasks.wait(None)

    def give_up_all(self) -> None:
        for _, task in self._held.values():
            task.cancel()

    async def _see_out(self, run: Run) -> None:
        await run.await_loss_of_owner()
        if not run.is_stored:
            logger.info("a run has lost its instance, and is handed over")
            if run.cut_relay:
                run.cut_relay()
            handover = Handover(run, self._instances, self._settings.reattach_timeout)
            await handover.see_out(lambda: self.is_draining)

    def _drop(self, name: str) -> None:
        run, _ = self._held.pop(name)
        self._past[name] = True
        run.close()
