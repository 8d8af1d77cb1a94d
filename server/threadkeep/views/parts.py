"""The messages of a page and of the run after it, in parts that each fit an event.

A long page is read while it is sent, so only a part and a window of it are in memory at a time.
"""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import NamedTuple

from threadkeep.agui import codec, transcript
from threadkeep.agui.events import Event
from threadkeep.agui.transcript import Piece
from threadkeep.errors import Error, Reason
from threadkeep.model.summary import Summary
from threadkeep.threads.reading import Reading
from threadkeep.views.page import Metadata, Page, with_lifecycle
from threadkeep.views.snapshot import Divider
from threadkeep.views.view import View


class Deleted(Error):
    def __init__(self) -> None:
        super().__init__(Reason.THREAD_CHANGED, "The thread was deleted while it was being read.")


class Live(NamedTuple):
    """The run after a page, as of one moment."""

    piece: Piece
    # Only if the view needs it.
    summary: Summary | None
    # If not, only its changes to the page's messages count.
    is_shown: bool = True


class Parts:
    def __init__(
        self,
        reading: Reading,
        page: Page,
        live: Live | None,
        view: View,
        adapt: Callable[[bytes], bytes] | None,
    ) -> None:
        """`adapt` changes each run's messages for the client."""
        self._reading, self._page, self._live = reading, page, live
        self._numbers = page.numbers
        self._asked, self._policy, self._adapt = view.options, view.policy, adapt
        # If set, the parts stopped short at this damage.
        self.damage: str | None = None
        # What goes with the first part, once that has been given.
        self.extras: Event = {}

    async def each(self, most_bytes: int) -> AsyncGenerator[tuple[bytes, bool]]:
        """Each part, and whether it is the last."""
        divider = None
        async with aclosing(self._bodies()) as windows:
            async for bodies in windows:
                divider = divider or await self._divider(most_bytes)
                shown = bodies if self._policy.is_trusted else [*map(self._policy.body, bodies)]
                for part in divider.add(shown):
                    yield part, False
        yield divider.rest() if divider else b"", True

    async def _divider(self, most: int) -> Divider:
        if self._asked.metadata:
            reading, live = self._reading, self._live
            metadata = Metadata(reading.key)
            async for _, summary in reading.each_summary(self._numbers):
                metadata.add(self._policy.summary(summary))
            if live and live.is_shown and live.summary and not self.damage:
                metadata.add(self._policy.summary(live.summary))
            self.extras = {"rawEvent": metadata.found}
        return Divider(max(most - len(codec.encode(self.extras)), most // 8), self._asked.length)

    async def _bodies(self) -> AsyncGenerator[list[bytes]]:
        reading, live = self._reading, self._live
        async for pieces in reading.windows(self._page.numbers):
            later = await self._later(pieces)
            bodies = self._joined(list(pieces.values()), later)
            if not self._asked.lifecycle:
                yield bodies
            else:
                joined = dict(zip(pieces, bodies, strict=True))
                async for number, summary in reading.each_summary(list(pieces)):
                    yield [self._with_lifecycle(joined[number], pieces[number], summary)]
            if self.damage:
                return
        bodies = self._joined([live.piece], []) if live and live.is_shown else []
        if bodies and live and live.summary and self._asked.lifecycle:
            bodies = [self._with_lifecycle(bodies[0], live.piece, live.summary)]
        yield bodies

    async def _later(self, pieces: dict[int, Piece]) -> list[Piece]:
        """The later runs that change these. In a strict reading, it cuts them off at damage."""
        reading, page = self._reading, self._page
        if damaged := [number for number in reading.damage if number in pieces]:
            if await reading.was_deleted():
                raise Deleted
            if not reading.best_effort:
                self.damage = reading.damage[last := min(damaged)]
                self._numbers = [number for number in page.numbers if number <= last]
                for number in [number for number in pieces if number > last]:
                    del pieces[number]
                return []
        later = [] if page.newest in pieces else await reading.changes_to(pieces, page.newest)
        return [*later, self._live.piece] if self._live else later

    def _joined(self, pieces: list[Piece], later: list[Piece]) -> list[bytes]:
        bodies = transcript.join(pieces, later)
        return [*map(self._adapt, bodies)] if self._adapt else bodies

    def _with_lifecycle(self, body: bytes, piece: Piece, summary: Summary) -> bytes:
        return with_lifecycle(self._reading.key, body, piece, self._policy.summary(summary))
