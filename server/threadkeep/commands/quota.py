"""Keeps an end user from storing more once they are at their limit."""

from time import monotonic

from cachetools import LRUCache

from threadkeep.auth.caller import Caller
from threadkeep.errors import Error, Reason
from threadkeep.limits import MIB
from threadkeep.model.keys import ThreadKey
from threadkeep.store.database import Database
from threadkeep.store.stored_bytes import stored_bytes

# More than one user can store in a second. So long as their room lasts at that, nothing is read.
_FASTEST = 100 * MIB
_MOST_USERS = 100_000


class Quota:
    def __init__(self, database: Database, mib: int) -> None:
        self._database, self._mib = database, mib
        self._has_room_until: LRUCache[bytes, float] = LRUCache(_MOST_USERS)

    async def check(self, caller: Caller, key: ThreadKey) -> None:
        if caller.policy.is_trusted or not self._mib:
            return
        if (now := monotonic()) < self._has_room_until.get(key.user_key, 0):
            return
        room = self._mib * MIB - await stored_bytes(self._database, key.user_key)
        if room <= 0:
            message = f"The user is at the limit of {self._mib} MiB stored. Delete some threads."
            raise Error(Reason.TOO_MANY, message, retry_after="60")
        self._has_room_until[key.user_key] = now + room // _FASTEST
