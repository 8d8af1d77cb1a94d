import asyncio
import base64
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import update
from standardwebhooks import Webhook

from tests.support import events as ev
from tests.support.agent import echo, mid_text
from tests.support.attachments import rows
from tests.support.programs import free_port
from tests.support.remains import tables_with
from tests.support.waiting import until
from tests.support.webhooks import SECRET, options, receiving
from threadkeep import clock
from threadkeep.errors import SetupError
from threadkeep.settings import signing_secret, target
from threadkeep.store.tables import webhook_deliveries
from threadkeep.webhooks import courier, outbox

NAMES = {"app": "default", "userId": "anonymous", "threadId": "t"}


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(courier, "RETRY_DELAYS", (0.02,))
    monkeypatch.setattr(courier, "_ROUND_SECONDS", 0.02)
    monkeypatch.setattr(courier, "_SETTLE_SECONDS", 0.01)


@pytest.fixture
async def receiver():
    async with receiving() as opened:
        yield opened


@pytest.fixture
async def keep(host, receiver):
    return await host(**options(receiver))


async def settled(keep):
    async def is_empty():
        return not await rows(keep, webhook_deliveries)

    await until(is_empty)


def counted(keep, receiver, outcome):
    name = receiver.url.split("/")[2]
    return keep.metric(f'threadkeep_webhooks_total{{outcome="{outcome}",receiver="{name}"}}')


@pytest.mark.parametrize("first_status", [204, 500])
async def test_an_ending_has_its_text_questions_and_usage(keep, agent, receiver, first_status):
    """After a failure the body is read from the database, and must come out the same."""
    receiver.status = first_status
    usage = [{"model": "m", "inputTokens": 3, "outputTokens": 4}]
    question = {"id": "i", "reason": "approval", "toolCallId": "c"}
    agent.plays(
        ev.STARTED,
        *ev.reasoning("r", "Hmm"),
        *ev.text("a", "Let me ", "look."),
        *ev.text("b", "May I?"),
        *ev.call("c", "{}"),
        ev.interrupted(question) | {"usage": usage},
    )
    await keep.say("U1", runId="r1")
    await until(lambda: receiver.attempts)
    receiver.status = 200
    assert await receiver.hears("run.ended") == NAMES | {
        "runId": "r1",
        "status": "waiting",
        "text": "Let me look.\n\nMay I?",
        "truncated": False,
        "messageId": "b",
        "interrupts": [question],
        "pendingToolCalls": [],
        "questions": [],
        "usage": usage,
    }
    await settled(keep)
    assert all(each == receiver.attempts[0] for each in receiver.attempts)
    sent = datetime.fromisoformat(receiver.attempts[0][1]["timestamp"])
    assert timedelta() < datetime.now(UTC) - sent < timedelta(minutes=1)


async def test_a_long_text_is_cut_and_a_failure_has_its_error(keep, agent, receiver):
    failure = ev.event("RUN_ERROR", message="No.", code="E")
    agent.plays(ev.STARTED, *ev.text("a", "漢" * 20_000), failure)
    await keep.say("U1")
    data = await receiver.hears("run.ended")
    assert (data["status"], data["error"]) == ("failed", {"code": "E", "message": "No."})
    assert (data["text"], data["truncated"]) == ("漢" * (32 * 1024 // 3), True)


async def test_a_held_queue_a_vote_and_a_deletion_are_each_told_once(keep, agent, receiver):
    await mid_text(keep, agent, runId="r1")
    await keep.enqueue("Q1")
    await keep.cancel()
    held = {"runId": "r1", "status": "stopped", "itemId": "Q1", "queueLength": 1, "reason": ""}
    assert await receiver.hears("queue.held") == NAMES | held
    assert (await receiver.hears("run.ended"))["text"] == "partial"
    await keep.SetFeedback(message_id="a", rating=-1, comment="Cut off")
    vote = {"runId": "r1", "messageId": "a", "rating": -1, "comment": "Cut off"}
    assert await receiver.hears("feedback.set") == NAMES | vote
    memories = list((await keep.DeleteThread()).agent_thread_ids)
    assert await receiver.hears("thread.deleted") == NAMES | {"agentThreadIds": memories}
    await settled(keep)
    assert len(receiver.attempts) == len(receiver.taken) == 4


async def test_each_receiver_hears_of_its_own_apps_under_every_secret(host, receiver):
    other = "whsec_" + base64.b64encode(bytes(32)).decode()
    async with receiving() as of_shop:
        given = options(receiver, f"shop={of_shop.url}?a=b", f"bar={of_shop.url}?a=b")
        keep = await host(**given | {"webhook_secret": [*map(signing_secret, (other, SECRET))]})
        for app in ("default", "shop"):
            await keep.say("U1", forwardedProps={"appName": app})
        await receiver.hears("run.ended", 2)
        await settled(keep)
        assert [each["app"] for each in of_shop.of("run.ended")] == ["shop"]
    assert Webhook(other).verify(*receiver.last)


@pytest.mark.parametrize("fault", ["hangs", "redirects", "is not there"])
async def test_a_dead_receiver_holds_up_nothing_and_later_gets_all(host, receiver, fault):
    port = free_port()
    keep = await host(**options(f"http://127.0.0.1:{port}/", receiver))

    async def converse():
        await asyncio.gather(*(keep.say("U1", threadId=f"t{n}") for n in range(120)))
        await receiver.hears("run.ended", 120)

        async def is_shown():
            return await keep.metric(f'threadkeep_webhooks_pending{{receiver="127.0.0.1:{port}"}}')

        await until(is_shown)

    if fault == "is not there":
        await converse()
    async with receiving(port) as dead:
        if fault != "is not there":
            dead.status = 307 if fault == "redirects" else 204
            dead.may_answer.clear() if fault == "hangs" else None
            await converse()
            assert not dead.taken
        dead.status = 204
        dead.may_answer.set()
        await dead.hears("run.ended", 120)
        assert dead.taken == receiver.taken
        assert fault == "hangs" or await counted(keep, dead, "failed") >= 100


async def test_a_deletion_drops_what_is_pending_and_erasing_a_user_drops_all(keep, receiver):
    receiver.status = 503
    for thread_id in ("t", "u"):
        await keep.say("Xyzzy", threadId=thread_id, forwardedProps={"userId": "ann@example.com"})
    assert not await tables_with(b"Xyzzy", keep.core.database) & {"webhook_deliveries.webhook"}
    await keep.DeleteThread(user_id="ann@example.com")
    assert len(await rows(keep, webhook_deliveries)) == 2
    await keep.EraseUser(user_id="ann@example.com")
    assert not await rows(keep, webhook_deliveries)


async def test_it_is_given_up_after_a_day(keep, receiver, monkeypatch):
    receiver.status = 500
    await keep.say("U1")
    await until(lambda: len(receiver.attempts) > 2)
    monkeypatch.setattr(clock, "now", lambda now=clock.now: now() + clock.DAY + 1000)
    await settled(keep)
    assert await counted(keep, receiver, "expired") == 1


async def test_those_of_a_receiver_that_is_no_longer_named_are_swept(host, receiver, monkeypatch):
    receiver.status = 500
    first = await host(**options(receiver))
    await first.say("U1")
    await first.stop()
    monkeypatch.setattr(outbox, "_SWEEP_SECONDS", 0.01)
    keep = await host()
    assert await rows(keep, webhook_deliveries)
    await keep.core.database.execute(update(webhook_deliveries).values(due_at=1))
    await settled(keep)


@pytest.mark.slow
async def test_two_instances_share_a_backlog_and_send_each_once(host, agent, receiver):
    receiver.status, agent.script = 500, echo
    first = await host(**options(receiver))
    await asyncio.gather(*(first.say("U1", threadId=f"t{n}") for n in range(150)))
    await first.stop()
    receiver.status = 204
    receiver.attempts.clear()
    keep, _ = await asyncio.gather(host(**options(receiver)), host(**options(receiver)))
    await receiver.hears("run.ended", 150, seconds=40)
    await settled(keep)
    assert len(receiver.attempts) == 150


async def test_bad_options_say_what_to_do(host):
    with pytest.raises(SetupError, match="needs --webhook-secret"):
        await host(webhook=[target("http://127.0.0.1:1/")])
    for parse, text in ((target, "example.com/hook"), (signing_secret, "whsec_c2hvcnQ=")):
        with pytest.raises(ValueError, match="expected"):
            parse(text)
