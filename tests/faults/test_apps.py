"""Instances for two apps share a database, and each leaves the other's threads alone."""

import asyncio

import pytest

from tests.support import events as ev
from tests.support.agent import mid_text
from tests.support.client import fails_with, refused, shows
from tests.support.waiting import until


@pytest.fixture
def serving(spawn, agent):
    return lambda app, *flags, **options: spawn(
        "--app", app, "--agent", f"{app}={agent.url}", *flags, **options
    )


async def test_a_dead_instances_threads_and_spool_wait_for_its_own_app(
    serving, agent, link, tmp_path
):
    shop, bank = await asyncio.gather(
        serving("shop", "--queue-delay", "1h", "--database", link.url), serving("bank")
    )
    _, call = await mid_text(shop, agent, threadId="due")
    await shop.enqueue("Q1", thread_id="due")
    await call.finish(ev.end("a"))
    await shop.history({"threadId": "due"})
    _, call = await mid_text(shop, agent)
    await mid_text(bank, agent)
    link.go_down()
    await call.send(ev.delta("a", " spooled"))
    await until(lambda: any(b"spooled" in p.read_bytes() for p in tmp_path.rglob("*.spool")))
    await asyncio.gather(shop.kill(), bank.kill())

    bank = await serving("bank")
    await fails_with(bank, "INSTANCE_LOST")
    assert await bank.queue(app="shop", thread_id="due") == ["Q1"]
    assert not (await bank.ListRuns(app="shop")).runs[0].error_code

    shop = await serving("shop")
    await shows(shop, "U1", "partial spooled")
    await until(lambda: agent.shown[-1] == ev.user("Q1"))


async def test_a_queue_is_sent_only_by_its_own_app(host, agent):
    shop, bank = [await host(app=app, agent=[f"{app}={agent.url}"]) for app in ("shop", "bank")]
    await mid_text(shop, agent)
    await shop.enqueue("Q1")
    await shop.cancel()
    with refused("APP_NOT_FOUND"):
        await bank.SendNow(app="shop", item_id="Q1")
    assert await shop.queue() == ["Q1"]
    await shop.SendNow(item_id="Q1")
    await shows(shop, "U1", "partial", "Q1", "re: Q1")


async def test_retention_is_for_the_instances_own_apps(host, agent):
    shop = await host(app="shop", agent=[f"shop={agent.url}"])
    await shop.say("U")
    bank = await host(app="bank", agent=[f"bank={agent.url}"], retention=0.3)

    async def has_expired():
        return not await bank.messages()

    for message in ("U1", "U2"):  # By the second, a whole round has found the shop's too old.
        await bank.say(message)
        await until(has_expired)
    assert await shop.contents() == ["U", "re: U"]
