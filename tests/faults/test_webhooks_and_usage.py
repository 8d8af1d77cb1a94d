"""What commits leave to be done is done, and counted once, whatever happens to the server."""

import asyncio

import pytest

from tests.support import events as ev
from tests.support.agent import mid_text
from tests.support.proxy import database_proxy
from tests.support.waiting import until
from tests.support.webhooks import receiving

USAGE = {"usage": [{"inputTokens": 3, "outputTokens": 4}]}


@pytest.fixture
def database_url(mysql_url):
    return mysql_url


@pytest.fixture
async def receiver():
    async with receiving() as opened:
        yield opened


async def test_after_kill_9_another_instance_delivers_and_indexes(spawn, agent, receiver):
    first = await spawn(*receiver.flags)
    receiver.may_answer.clear()
    await mid_text(first, agent, threadId="cut")
    agent.plays(ev.STARTED, *ev.text("a", "Xyzzy"), ev.FINISHED | USAGE)
    await first.say("U1")
    await until(lambda: receiver.attempts)
    await first.kill()
    receiver.may_answer.set()
    second = await spawn(*receiver.flags, machine="two")
    await receiver.hears("run.ended", 2, seconds=40)
    ended = {each["threadId"]: (each["status"], each["text"]) for each in receiver.of("run.ended")}
    assert (ended["t"], ended["cut"][0]) == (("succeeded", "Xyzzy"), "failed")
    assert receiver.attempts[0][0] in receiver.taken

    async def is_found():
        return (await second.ListThreads(query="xyzzy")).threads

    await until(is_found, seconds=40, pause=0.1)
    total = (await second.GetUsage()).total
    assert (total.runs, total.failed_runs, total.total_tokens) == (2, 1, 7)


@pytest.mark.parametrize("fault", ["lost reply", "outage"])
async def test_an_ending_that_is_stored_late_counts_once(spawn, agent, receiver, mysql_url, fault):
    async with database_proxy(mysql_url) as proxy:
        keep = await spawn(*receiver.flags, "--database", proxy.url)
        stream, call = await mid_text(keep, agent)
        lost = proxy.lose_reply(b"usage_totals") if fault == "lost reply" else proxy.go_down()
        await call.send(ev.end("a"), ev.FINISHED | USAGE)
        call.close()
        await (lost.wait() if lost else until(lambda: keep.metric("threadkeep_spool_bytes")))
        proxy.come_back()
        await asyncio.gather(stream.rest(), receiver.hears("run.ended", seconds=40))
        total = (await keep.GetUsage()).total
        assert (total.runs, total.total_tokens, len(receiver.taken)) == (1, 7, 1)
