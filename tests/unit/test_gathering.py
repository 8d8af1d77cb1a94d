"""Lookups share a statement, but never one that has been sent."""

import asyncio

import pytest

from tests.support.waiting import until
from threadkeep.store.database import Declined, Unavailable
from threadkeep.store.gathering import Gathering
from threadkeep.tasks import Tasks


class Table:
    def __init__(self, rows):
        self.rows, self.reads, self.may_answer = rows, [], asyncio.Event()
        self.get = Gathering(self._read, Tasks()).get

    async def _read(self, keys):
        self.reads.append(keys)
        found = {key: self.rows[key] for key in keys if key in self.rows}
        await self.may_answer.wait()
        if "down" in keys:
            raise Unavailable
        if "declined" in keys:
            raise Declined
        return found


async def test_those_of_one_turn_share_statements_of_a_bounded_size():
    table = Table({number: -number for number in range(69)})
    table.may_answer.set()
    assert await asyncio.gather(*map(table.get, range(70))) == [*table.rows.values(), None]
    assert [len(keys) for keys in table.reads] == [32, 32, 6]


async def test_a_later_one_sees_what_was_written_meanwhile():
    table = Table({"a": "old"})
    earlier = asyncio.create_task(table.get("a"))
    await until(lambda: table.reads)
    table.rows["a"] = "new"
    later = asyncio.create_task(table.get("a"))
    await until(lambda: len(table.reads) == 2)
    table.may_answer.set()
    assert [await earlier, await later] == ["old", "new"]


async def test_a_caller_who_leaves_takes_nothing_from_the_others():
    table = Table({"a": 1})
    leaving, staying = (asyncio.create_task(table.get("a")) for _ in range(2))
    await until(lambda: table.reads)
    leaving.cancel()
    table.may_answer.set()
    assert await staying == 1


async def test_a_key_that_is_declined_fails_no_other():
    table = Table({"a": 1})
    table.may_answer.set()
    found = await asyncio.gather(*map(table.get, ["a", "declined", "b"]), return_exceptions=True)
    assert [found[0], type(found[1]), found[2]] == [1, Declined, None]


async def test_an_outage_reaches_all_who_shared_it_and_no_later_one():
    table = Table({"a": 1})
    table.may_answer.set()
    for asking in [asyncio.create_task(table.get(key)) for key in ("a", "down")]:
        with pytest.raises(Unavailable):
            await asking
    assert await table.get("a") == 1
