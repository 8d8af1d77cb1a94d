import base64
import json
import random

import pytest

from tests.support import events as ev
from tests.support.agent import echo, mid_text
from tests.support.client import refused
from tests.support.tokens import AUTH, SERVICE_KEY, bearer, signed
from tests.support.waiting import until
from threadkeep.model.keys import digest
from threadkeep.store.stored_bytes import stored_bytes


def noise(size):
    return base64.b64encode(random.Random(size).randbytes(size)).decode()


async def as_text(keep, agent):
    for n in range(8):
        await keep.say(ev.user(f"U{n}", ". ".join(noise(1000 + i) for i in range(50))))


async def as_an_attachment(keep, agent):
    await keep.Upload(data=random.Random(0).randbytes(1_100_000), mime_type="image/png")


async def as_a_file(keep, agent):
    files = [{"path": "zeros", "content": "0 " * 550_000}]
    agent.plays(*ev.run(ev.result("c", json.dumps({"files": files}))))
    await keep.say("U")
    agent.script = echo


@pytest.mark.parametrize("fill", [as_text, as_an_attachment, as_a_file])
async def test_a_user_at_the_limit_stores_no_more_until_they_delete(host, agent, fill):
    keep, other = await host(**AUTH), await host(**AUTH, max_user_stored_mib=1)
    keep.headers = other.headers = signed("ann")
    stream, call = await mid_text(other, agent, threadId="live", runId="r")
    await other.enqueue("Q", thread_id="live")
    await fill(keep, agent)

    for more in (
        lambda: other.say("U", threadId="new"),
        lambda: other.enqueue("Q2", thread_id="live"),
        lambda: other.EditItem(thread_id="live", item_id="Q", text="x"),
        lambda: other.Upload(data=b"x", mime_type="text/plain"),
        lambda: other.post("/attachments", {}, {"threadId": "t"}),
    ):
        with refused("TOO_MANY", naming="limit of 1 MiB stored"):
            await more()
    await (await other.start("U1", threadId="live", runId="r")).until_said("partial")
    await other.RemoveItem(thread_id="live", item_id="Q")
    await call.finish(ev.end("a"))
    assert (await stream.rest())[-1]["type"] == "RUN_FINISHED"
    for other.headers in (signed("bob"), bearer(SERVICE_KEY) | {"X-Threadkeep-User": "ann"}):
        assert ev.said(await other.say("U", threadId="other")) == "re: U"

    other.headers = signed("ann")
    await other.DeleteThread()

    async def is_freed():
        return await stored_bytes(keep.core.database, digest("default", "ann")) < 10_000

    await until(is_freed)
    assert ev.said(await other.say("U", threadId="new")) == "re: U"
