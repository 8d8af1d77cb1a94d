"""What a live run's owner stores for the next one, and how that reads it back."""

from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from threadkeep.agui.events import Json
from threadkeep.auth.forwarding import Forwarding, Headers
from threadkeep.auth.seals import Seals
from threadkeep.files.baseline import Baseline
from threadkeep.limits import MIB
from threadkeep.model.keys import ThreadKey
from threadkeep.model.thread import Resumable
from threadkeep.store.records import Change
from threadkeep.threads.reading import Reading

# A larger request is not worth storing for the moment that it takes to reach the sidecar.
_UNSENT_BYTES = MIB


class Unsent(NamedTuple):
    """What the agent is sent besides the conversation."""

    rest: dict[str, Json]
    headers: Headers


class _Stored(msgspec.Struct, array_like=True):
    rest: dict[str, Json]
    required_headers: list[str]
    sealed_headers: str


class Succession:
    """Its rows are sealed, which is their checksum too."""

    def __init__(self, secret: bytes, forwarding: Forwarding) -> None:
        self._seals, self._forwarding = Seals([secret]), forwarding

    def add_request(self, change: Change, run_id: str, unsent: Unsent) -> None:
        (rest, headers), forwarding = unsent, self._forwarding
        sealed = forwarding.seal(change.key, run_id, headers)
        data = msgspec.json.encode(_Stored(rest, forwarding.required(headers), sealed))
        if len(data) <= _UNSENT_BYTES:
            _note(change, unsent=self._add(change, data))

    def add_baseline(self, change: Change, baseline: Baseline) -> None:
        _note(change, baseline=self._add(change, baseline.dump()))

    async def request(self, reading: Reading, run_id: str) -> Unsent | None:
        """None if the run cannot be sent as its owner would have."""
        if not (data := await self._read(reading, _resumable(reading).unsent)):
            return None
        stored = msgspec.json.decode(data, type=_Stored)
        headers = self._forwarding.unseal(
            reading.key, run_id, stored.sealed_headers, stored.required_headers
        )
        return None if headers is None else Unsent(stored.rest, headers)

    async def baseline(self, reading: Reading) -> Baseline | None:
        data = await self._read(reading, _resumable(reading).baseline)
        return Baseline.load(data) if data else None

    def _add(self, change: Change, data: bytes) -> int:
        number = change.thread.version + 1  # One change stores one row, so this is never reused.
        change.for_successor[number] = self._seals.seal(data, _place(change.key, number))
        return number

    async def _read(self, reading: Reading, number: int | None) -> bytes | None:
        sealed = await reading.row_for_successor(number)
        return self._seals.open(sealed, _place(reading.key, number)) if sealed else None


def mark_sent(change: Change, resumable: Resumable) -> None:
    """The sidecar has the run, so nobody may send it again. `resumable` is the fallback."""
    known = change.thread.resumable or resumable
    change.old_items += [known.unsent] if known.unsent else []
    change.thread = replace(change.thread, resumable=replace(known, source="sidecar", unsent=None))


def _note(change: Change, **rows: int) -> None:
    assert change.thread.resumable
    change.thread = replace(change.thread, resumable=replace(change.thread.resumable, **rows))


def _resumable(reading: Reading) -> Resumable:
    assert reading.thread.resumable
    return reading.thread.resumable


def _place(key: ThreadKey, number: int | None) -> bytes:
    return b"%b%d" % (key.thread_key, number or 0)
