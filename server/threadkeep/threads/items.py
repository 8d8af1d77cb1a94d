"""A queue's items with their requests, as a caller may see them."""

from typing import NamedTuple

from cachetools import LRUCache

from threadkeep.agui import codec
from threadkeep.agui.events import Json, omit, text_of
from threadkeep.auth.forwarding import SEALED
from threadkeep.auth.policy import Policy
from threadkeep.limits import PAGE_BYTES
from threadkeep.model.thread import Item
from threadkeep.store.run_reads import WINDOW_BYTES
from threadkeep.tasks import Stint
from threadkeep.threads.reading import Reading

_PREVIEW_LENGTH = 1000
_MOST_PREVIEWS = 10_000
# Reading an item that is smaller again costs less than keeping its preview would.
_WORTH_KEEPING = 2**15


class Queued(NamedTuple):
    item: Item
    # None if it is damaged, or too large for the response. The text is then only its start.
    request: dict[str, Json] | None
    text: str = ""
    # The bytes that it takes when it is whole. 0 if it is damaged.
    size: int = 0

    @classmethod
    def shown(
        cls, item: Item, request: dict[str, Json] | None, policy: Policy, room: int = PAGE_BYTES
    ) -> Queued:
        if request is None:
            return cls(item, None)
        request = policy.queued(omit(request, SEALED))
        text = text_of(request["messages"][-1])
        whole = cls(item, request, text, len(codec.encode(request)) + len(codec.encode(text)))
        return whole if whole.size <= room else whole.preview()

    def preview(self) -> Queued:
        return self._replace(request=None, text=self.text[:_PREVIEW_LENGTH])


class Items:
    """Rows of items never change, so a large one is not read again only to be cut short."""

    def __init__(self) -> None:
        self._previews: LRUCache[object, Queued] = LRUCache(_MOST_PREVIEWS)

    async def read(self, reading: Reading, policy: Policy, only: str = "") -> list[Queued]:
        """What fits one response. Raises `Stale` if an item has left, or been edited, meanwhile."""
        thread, room, stint = reading.thread, PAGE_BYTES, Stint()
        items = [item for item in thread.queue.items if only in ("", item.id)]

        def name(item: Item) -> object:
            return reading.key.thread_key, thread.epoch, item.number, policy.is_trusted

        unseen = [item for item in items if name(item) not in self._previews]
        small = await reading.small_items(unseen, WINDOW_BYTES)
        listed = []
        for item in items:
            queued = self._previews.get(name(item))
            if queued is None or queued.size <= room:
                request = await reading.request(item, small.pop(item.number, None))
                queued = Queued.shown(item, request, policy, room)
                if queued.size > _WORTH_KEEPING:
                    self._previews[name(item)] = queued.preview()
                room -= queued.size if queued.request else 0
                await stint.pause_if_long()
            listed.append(queued)
        return listed
