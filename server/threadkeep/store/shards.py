"""The parts of a database that fail apart. Each has links of its own, so none holds up another."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence

from threadkeep.store.link import Link
from threadkeep.store.sql import Values

_KEY_BYTES = 16


class Shard:
    """The users whose keys lie from `first` to `last`. Links connect when they are first used."""

    def __init__(
        self,
        start: bytes,
        end: bytes,
        pool: Sequence[Link],
        transactions: Link,
        aside: Link | None,
        upkeep: Link,
    ) -> None:
        """`start` and `end` are prefixes, as in the name of a shard of Vitess."""
        self.first = start.ljust(_KEY_BYTES, b"\0")
        beyond = int.from_bytes(end.ljust(_KEY_BYTES, b"\0")) or 256**_KEY_BYTES
        self.last = (beyond - 1).to_bytes(_KEY_BYTES)
        # The second is for transactions that may be slow.
        self.transactions, self.aside = transactions, aside
        # For transactions that change no thread, and who has it.
        self.upkeep, self.upkeep_lock = upkeep, asyncio.Lock()
        # Last in, first out, so that no more links connect than the load needs.
        self.idle: asyncio.LifoQueue[Link] = asyncio.LifoQueue()
        for link in pool:
            self.idle.put_nowait(link)

    def __contains__(self, user_key: bytes) -> bool:
        return self.first <= user_key <= self.last


def key_ranges(names: Iterable[str], database: str) -> list[tuple[bytes, bytes]]:
    """Of names such as `chat/40-80`, the ranges of this database's shards, in order."""
    keyspace = f"{database.partition('@')[0]}/"
    ours = [name.removeprefix(keyspace) for name in names if name.startswith(keyspace)]
    ranges = [name.split("-") for name in ours if "-" in name]
    return sorted((bytes.fromhex(start), bytes.fromhex(end)) for start, end in ranges)


def user_key_in(values: Values) -> bytes | None:
    """The first user whose rows a statement is about, by the names that `queries` binds."""
    if not isinstance(values, Mapping):
        return values[0][0] if values else None
    keys = values.get("keys")
    key: bytes | None = keys[0][0] if keys else values.get("user") or values.get("user0")
    return key
