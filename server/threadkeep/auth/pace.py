"""How often an end user may start a run."""

from collections import deque
from math import ceil
from time import monotonic

from cachetools import TTLCache

from threadkeep.auth.caller import Caller
from threadkeep.errors import too_many

_MINUTE = 60
_MOST_USERS = 100_000


class Pace:
    def __init__(self, most: int) -> None:
        self._most = most
        # The times of each user's latest starts.
        self._starts: TTLCache[tuple[str, str], deque[float]] = TTLCache(_MOST_USERS, _MINUTE)

    def check(self, caller: Caller) -> None:
        starts = self._starts.get((caller.app, caller.user_id), ())
        if len(starts) == self._most and not caller.policy.is_trusted:
            wait = min(starts) + _MINUTE - monotonic()
            if wait > 0:
                raise too_many("The user", self._most, "starts a minute", ceil(wait))

    def count(self, caller: Caller) -> None:
        if not caller.policy.is_trusted:
            user = caller.app, caller.user_id
            self._starts[user] = starts = self._starts.get(user) or deque(maxlen=self._most)
            starts.append(monotonic())
