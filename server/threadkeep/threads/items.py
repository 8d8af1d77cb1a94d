"""A queue's items with their requests, as a caller may see them."""

from typing import NamedTuple

from threadkeep.agui.events import Json
from threadkeep.auth.policy import Policy
from threadkeep.model.thread import Item
from threadkeep.threads.reading import Reading


class Queued(NamedTuple):
    item: Item
    # None if it is damaged.
    request: dict[str, Json] | None

    @classmethod
    def shown(cls, item: Item, request: dict[str, Json] | None, policy: Policy) -> "Queued":
        return cls(item, request and policy.queued(request))


async def read_items(reading: Reading, policy: Policy, only: str = "") -> list[Queued]:
    """Raises `Stale` if one of them has left the queue, or been edited, since the reading."""
    items = [item for item in reading.thread.queue.items if only in ("", item.id)]
    requests = await reading.requests(items)
    return [Queued.shown(*each, policy) for each in zip(items, requests, strict=True)]
