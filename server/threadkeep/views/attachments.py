"""Gives viewers attachments: as URLs, as the bytes behind a URL, or inline."""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import NamedTuple
from weakref import WeakValueDictionary

from msgspec.structs import replace

from threadkeep import limits
from threadkeep.agui import codec
from threadkeep.agui.attachments import (
    has_references,
    inline_length,
    references_in,
    split,
    with_url_sources,
)
from threadkeep.agui.events import Json
from threadkeep.auth.urls import Signer
from threadkeep.errors import Error, Reason
from threadkeep.model.keys import ThreadKey
from threadkeep.runs.request import RunRequest
from threadkeep.store.attachments import Attachments
from threadkeep.store.blobs import BlobStore
from threadkeep.views.view import Frame, View

# Each holds a part in memory for as long as its reader takes. A user's others wait their turn.
_DOWNLOADS_AT_ONCE = 32
# An event counts against a budget only once it is built, so a user's are built few at a time.
_INLINED_AT_ONCE = 2


class Download(NamedTuple):
    held: Attachments
    hash: str
    size: int
    turns: asyncio.Semaphore

    async def read(self, wanted: range) -> AsyncGenerator[bytes]:
        async with self.turns, aclosing(self.held.read(self.hash, self.size, wanted)) as parts:
            async for part in parts:
                yield part


class AttachmentReader:
    def __init__(self, store: BlobStore, signer: Signer) -> None:
        self._store, self._signer = store, signer
        self._turns: WeakValueDictionary[bytes, asyncio.Semaphore] = WeakValueDictionary()
        self._inlining: WeakValueDictionary[bytes, asyncio.Semaphore] = WeakValueDictionary()

    async def open(self, thread: str, name: str, query: Mapping[str, str]) -> Download:
        """The attachment at a URL, of which these are the last two segments and the query."""
        key, life = self._signer.check(thread, name, query)
        held = Attachments(self._store, key, life)
        if not (size := (await held.sizes([name])).get(name)) or not await held.is_alive():
            raise Error(Reason.FILE_NOT_FOUND, "The attachment's thread has been deleted.")
        turns = self._turns.setdefault(key.user_key, asyncio.Semaphore(_DOWNLOADS_AT_ONCE))
        return Download(held, name, size, turns)

    def with_urls(self, key: ThreadKey, base_url: str, value: Json) -> Json:
        encoded = codec.encode(value)
        if not has_references(encoded):
            return value
        return codec.decode(self.signed(key, base_url, encoded))

    async def shown(self, key: ThreadKey, view: View, value: Json) -> Json:
        """A value as a view asks for it, but with URLs if it would not fit a response inline."""
        if view.options.inline:
            encoded = codec.encode(value)
            if inline_length(encoded) <= view.transport.event_bytes:
                return codec.decode(await self._inline(key, encoded))
        return self.with_urls(key, view.transport.base_url, value)

    async def frames[T](
        self, key: ThreadKey, view: View, frames: AsyncGenerator[T]
    ) -> AsyncGenerator[Frame | T]:
        """A stream as its view asks for it. The view must have come from `guarded`."""
        async with aclosing(frames):
            async for frame in frames:
                if not (isinstance(frame, Frame) and any(map(has_references, frame.events))):
                    yield frame
                elif view.options.inline:
                    # One at a time, since all of them together may not fit in memory.
                    start = 0
                    for end, event in enumerate(frame.events, 1):
                        if (is_end := end == len(frame.events)) or has_references(event):
                            yield Frame(
                                [*frame.events[start : end - 1], await self._inline(key, event)],
                                frame.cursor if is_end else None,
                                frame.is_fresh and not start,
                                is_last=frame.is_last and is_end,
                            )
                            start = end
                else:
                    base_url = view.transport.base_url
                    frame = replace(
                        frame, events=[self.signed(key, base_url, each) for each in frame.events]
                    )
                    yield frame

    def signed(self, key: ThreadKey, base_url: str, encoded: bytes) -> bytes:
        if any(each.form == "base64" for each in references_in(encoded)):
            encoded = codec.encode(with_url_sources(codec.decode(encoded)))
        return b"".join(
            each if isinstance(each, bytes) else codec.encode(self._signer.url(base_url, key, each))
            for each in split(encoded)
        )

    async def _inline(self, key: ThreadKey, encoded: bytes) -> bytes:
        if not (references := references_in(encoded)):
            return encoded
        held = Attachments(self._store, key, references[0].life)
        inlined = await held.inlined(encoded)
        if inlined.size > limits.INLINE_EVENT_BYTES:
            raise limits.exceeded("An event with attachments inline", limits.INLINE_EVENT_BYTES)
        async with self._inlining.setdefault(key.user_key, asyncio.Semaphore(_INLINED_AT_ONCE)):
            return await inlined.whole()


def for_sender(view: View, request: RunRequest) -> View:
    """The view of a caller who, if it sent attachments inline, has yet to learn their URLs."""
    if request.attached is None:
        return view
    has_inline = bool(request.attached.contents) and not view.options.inline
    client = replace(view.client, state=request.rest.get("state"), has_inline=has_inline)
    return replace(view, client=client)


def guarded(view: View) -> View:
    """The view, whose shortcut past the stream takes no frame that has a reference."""
    if not (send := view.transport.send_now):
        return view

    def send_now(frame: Frame) -> bool:
        return not any(map(has_references, frame.events)) and send(frame)

    return replace(view, transport=replace(view.transport, send_now=send_now))
