"""Short ways to make attachments, and to get them back."""

import base64
import io
import random

from sqlalchemy import select

from tests.support import events as ev
from tests.support.client import Refused
from threadkeep.store import tables

MIB = 2**20


def photo(seed, size=300_000):
    """Bytes that do not compress. By default, just too many to stay inline."""
    return random.Random(seed).randbytes(size)


def encoded(data):
    return base64.b64encode(data).decode()


def inline(data, media_type="image/png"):
    return {"type": "data", "value": encoded(data), "mimeType": media_type}


def data_url(data, media_type="image/png"):
    return f"data:{media_type};base64,{encoded(data)}"


def showing(message_id, *sources):
    """A user message with these sources, or with these bytes inline."""
    sources = [inline(each) if isinstance(each, bytes) else each for each in sources]
    parts = [{"type": "image", "source": source} for source in sources]
    return ev.user(message_id, [{"type": "text", "text": message_id}, *parts])


def sources_in(messages):
    lists = [m["content"] for m in messages if isinstance(m.get("content"), list)]
    return [part["source"] for parts in lists for part in parts if "source" in part]


async def upload(keep, data, media_type="image/png", **query):
    headers = keep.headers | {"Content-Type": media_type}
    params = {"threadId": "t"} | query
    async with keep.session.post(
        f"{keep.url}/attachments", data=io.BytesIO(data), params=params, headers=headers
    ) as response:
        if response.status != 200:
            raise Refused(response.status, await response.json())
        return await response.json()


async def fetch(keep, url, verb="GET", **headers):
    """As a browser would: with no credential. The response has its `data`."""
    assert url.startswith(keep.url + "/"), url
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    async with keep.session.request(verb, url, headers=headers) as response:
        response.data = await response.read()
        return response


async def bytes_at(keep, source):
    response = await fetch(keep, source if isinstance(source, str) else source["value"])
    assert response.status == 200, response.data
    return response.data


async def rows(keep, table):
    """All rows of a table, for an instance in this process."""
    return await keep.core.database.execute(select(table))


async def stored_bytes(keep):
    found = [row for table in tables.metadata.sorted_tables for row in await rows(keep, table)]
    return sum(len(cell) for row in found for cell in row if isinstance(cell, bytes))
