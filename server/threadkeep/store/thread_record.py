"""A thread's record as bytes.

Fields that a newer version added are written back as they were read, so that two releases can
share a database while one replaces the other.
"""

from typing import Any

import msgspec
from msgspec.structs import replace

from threadkeep.agui.events import omit
from threadkeep.errors import Error, Reason
from threadkeep.model.thread import Item, Queue, Standing, StateTrail, Thread
from threadkeep.model.tree import Tree

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Thread).decode


class DamagedThread(Error):
    def __init__(self) -> None:
        message = "The thread's stored record is damaged. It can only be deleted."
        super().__init__(Reason.HISTORY_DAMAGED, message)


def load(data: bytes) -> Thread:
    try:
        thread = _decode(data)
    except ValueError, TypeError, RecursionError:
        raise DamagedThread from None
    if not thread.is_sound:
        raise DamagedThread
    return thread if _encode(thread) == data else replace(thread, as_read=data)


def dump(thread: Thread) -> bytes:
    if thread.as_read is None:
        return _encode(thread)
    old, new = msgspec.json.decode(thread.as_read), _plain(replace(thread, as_read=None))
    new |= _unknown(old, Thread)
    for name, kind in (("tree", Tree), ("queue", Queue)):
        if unknown := _unknown(old.get(name, {}), kind):
            new[name] = new.get(name, {}) | unknown

    # What a newer version noted about a run, an item or a state goes when that does.
    standing = old.get("standing")
    if standing and thread.standing and standing["run_id"] == thread.standing.run_id:
        new["standing"] |= _unknown(standing, Standing)
    known = len(StateTrail.__struct_fields__)
    if "trail" in new and old.get("trail", [])[:known] == new["trail"]:
        new["trail"] = old["trail"]
    known = len(Item.__struct_fields__)
    for name in ("items", "dropped"):
        tails = {item[0]: item[known:] for item in old.get("queue", {}).get(name, ())}
        for item in new.get("queue", {}).get(name, ()):
            item += tails.get(item[0], ())
    return _encode(new)


def _plain(thread: Thread) -> Any:
    return msgspec.json.decode(_encode(thread))


def _unknown(fields: dict[str, Any], kind: type[msgspec.Struct]) -> dict[str, Any]:
    return omit(fields, *kind.__struct_fields__)
