"""A receiver of webhooks, which checks each with the Standard Webhooks library."""

import asyncio
import base64
from contextlib import asynccontextmanager

from aiohttp import web
from standardwebhooks import Webhook

from tests.support.agent import serving
from tests.support.waiting import until
from threadkeep.settings import signing_secret, target

SECRET = "whsec_" + base64.b64encode(b"a secret that only tests use....").decode()


class Receiver:
    def __init__(self):
        # The id and body of each attempt, and the bodies that it took, by id.
        self.attempts, self.taken = [], {}
        self.status = 204
        self.may_answer = asyncio.Event()
        self.may_answer.set()

    @property
    def flags(self):
        return "--webhook", self.url, "--webhook-secret", SECRET

    async def handle(self, request):
        self.last = await request.read(), dict(request.headers)
        body = Webhook(SECRET).verify(*self.last)
        self.attempts.append((name := request.headers["webhook-id"], body))
        await self.may_answer.wait()
        if self.status < 300:
            self.taken[name] = body
        return web.Response(status=self.status, headers={"Location": "/elsewhere"})

    def of(self, kind):
        return [body["data"] for body in self.taken.values() if body["type"] == kind]

    async def hears(self, kind, count=1, seconds=20):
        """The data of the webhook of a type that makes up this count."""
        await until(lambda: len(self.of(kind)) >= count, seconds)
        return self.of(kind)[count - 1]


def options(*targets):
    """For `host`. Each is a receiver, or what `--webhook` takes."""
    texts = [each if isinstance(each, str) else each.url for each in targets]
    return {"webhook": [*map(target, texts)], "webhook_secret": [signing_secret(SECRET)]}


@asynccontextmanager
async def receiving(port=0):
    receiver = Receiver()
    async with serving(receiver.handle, port) as receiver.url:
        yield receiver
