"""A relay in front of an agent that prints what passes, for the report of a failed test."""

import io
import json
import re
from contextlib import asynccontextmanager, suppress

import aiohttp
from aiohttp import web

from tests.support.agent import serving

_PADDING = re.compile(r"[\w+/=~ ]{400,}")
_NOISE = {"RAW", "STEP_STARTED", "STEP_FINISHED"}


def _show(label, value):
    print(label, _PADDING.sub(lambda long: f"{long[0][:20]}...", json.dumps(value)))


async def _lines(answer):
    # LlamaIndex drops the connection after a RUN_ERROR.
    with suppress(aiohttp.ClientPayloadError):
        async for line in answer.content:
            yield line


@asynccontextmanager
async def tapping(url):
    async def relay(request):
        _show("request", await request.json())
        headers = {name: request.headers[name] for name in ("Accept", "Content-Type")}
        async with session.post(
            url, data=io.BytesIO(await request.read()), headers=headers
        ) as answer:
            response = web.StreamResponse(status=answer.status)
            response.content_type = answer.content_type
            await response.prepare(request)
            async for line in _lines(answer):
                if (
                    line.startswith(b"data:")
                    and (event := json.loads(line[5:]))["type"] not in _NOISE
                ):
                    _show("  event", {key: event[key] for key in event if key != "rawEvent"})
                await response.write(line)
        return response

    # The buffer must hold the longest event.
    async with aiohttp.ClientSession(read_bufsize=2**26) as session, serving(relay) as tap_url:
        yield tap_url
