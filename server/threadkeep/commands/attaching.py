"""Takes in callers' attachments: those in a request, and those that come ahead of one."""

import asyncio

from msgspec.structs import replace

from threadkeep import clock, limits
from threadkeep.agui import attachments, codec
from threadkeep.agui.attachments import Detacher, Reference
from threadkeep.agui.events import Json
from threadkeep.agui.long_strings import has_long_string
from threadkeep.auth import urls
from threadkeep.auth.caller import Caller
from threadkeep.errors import Error, Reason, invalid
from threadkeep.model.keys import ThreadKey
from threadkeep.runs.request import Attached, RunRequest
from threadkeep.store.attachments import Attachments, life_of
from threadkeep.store.blobs import BlobStore, hash_of
from threadkeep.store.records import Change
from threadkeep.threads.reading import Reading
from threadkeep.threads.threads import Threads


class Attaching:
    def __init__(self, threads: Threads, store: BlobStore) -> None:
        self._threads, self._store = threads, store

    async def request(
        self, caller: Caller, key: ThreadKey, run_input: dict[str, Json], *how: str
    ) -> RunRequest:
        """As `RunRequest.of`, whose limits then do not count attachments."""
        run_input, attached = await self._detach(key, run_input)
        request = RunRequest.of(caller, key, run_input, *how)
        return replace(request, attached=attached) if attached else request

    async def keep(self, reading: Reading, attached: Attached | None, taken: Json) -> None:
        """Within a command: store the attachments of what the thread takes from a request."""
        if attached is None:
            return
        if attached.life != reading.thread.tree.first:
            raise _deleted()
        names = {each.hash for each in attachments.references_in(codec.encode(taken))}
        contents = {name: data for name, data in attached.contents.items() if name in names}
        if contents and not await (await self._attachments_of(reading)).keep(contents):
            raise _deleted()

    async def upload(self, key: ThreadKey, data: bytes, media_type: str) -> Reference:
        if not data:
            raise invalid("data", "expected at least one byte")
        if "/" not in media_type or len(media_type) > attachments.TYPE_LENGTH:
            raise invalid("mime_type", "expected a media type, such as image/png")
        _check_size(data)
        name = await asyncio.to_thread(hash_of, data)
        # Only the thread's making takes its lock, so that a live run need not wait for the bytes.
        held = await self._threads.command(key, self._attachments_of)
        if not await held.keep({name: data}):
            raise _deleted()
        return Reference(held.life, name, len(data), "source", media_type)

    async def borrow(
        self, key: ThreadKey, run_input: dict[str, Json]
    ) -> tuple[dict[str, Json], Attachments]:
        """For a side run, which has no thread: its URLs may be of any one thread of its user."""
        holders = _holders(run_input)
        named = await asyncio.to_thread(_urls_in, holders) if _may_have_any(holders) else {}
        own = (each.thread for each in named.values() if each.thread.user_key == key.user_key)
        if (thread := next(own, None)) is None:
            return run_input, Attachments(self._store, key, 0)
        held = Attachments(self._store, thread, await life_of(self._store, thread))
        known = await _references(held, named)
        holders = await asyncio.to_thread(attachments.with_references, holders, known)
        return _with_holders(run_input, holders), held

    async def _detach(
        self, key: ThreadKey, run_input: dict[str, Json]
    ) -> tuple[dict[str, Json], Attached | None]:
        """The input with references for its attachments, inline or by URL. Nothing is stored."""
        if not _may_have_any(holders := _holders(run_input)):
            return run_input, None
        held = Attachments(self._store, key, await life_of(self._store, key))
        known = await _references(held, await asyncio.to_thread(_urls_in, holders))
        detacher = Detacher(held.life)
        detached = await asyncio.to_thread(
            lambda: detacher.detach(attachments.with_references(holders, known))
        )
        for data in detacher.contents.values():
            _check_size(data)
        return _with_holders(run_input, detached), Attached(held.life, detacher.contents)

    async def _attachments_of(self, reading: Reading) -> Attachments:
        """Makes the thread if it is new: what is stored must be where a deletion can find it."""
        thread, time = reading.thread, clock.now()
        if not thread.exists:
            change = Change(reading.key, replace(thread, created_at=time, updated_at=time))
            await self._threads.commit(change)
            reading.advance(change)
        return Attachments(self._store, reading.key, thread.tree.first)


def _holders(run_input: dict[str, Json]) -> dict[str, Json]:
    """What may hold attachments: the state, and the messages in parts, by their places."""
    messages = run_input.get("messages")
    return {"state": run_input.get("state")} | {
        str(at): message
        for at, message in enumerate(messages if isinstance(messages, list) else [])
        if isinstance(message, dict) and isinstance(message.get("content"), list)
    }


def _with_holders(run_input: dict[str, Json], holders: dict[str, Json]) -> dict[str, Json]:
    if isinstance(messages := run_input.get("messages"), list):
        messages = [holders.get(str(at), message) for at, message in enumerate(messages)]
    return run_input | {"state": holders["state"], "messages": messages}


def _urls_in(value: Json) -> dict[str, urls.Named]:
    texts = dict.fromkeys(attachments.strings_in(value))
    return {text: named for text in texts if (named := urls.named_by(text))}


async def _references(held: Attachments, named: dict[str, urls.Named]) -> dict[str, Reference]:
    """For each URL whose bytes are held."""
    sizes = await held.sizes({each.hash for each in named.values()})
    return {
        url: Reference(held.life, each.hash, sizes[each.hash], each.form, each.media_type)
        for url, each in named.items()
        if each.hash in sizes
    }


def _may_have_any(holders: Json) -> bool:
    encoded = codec.encode(holders)
    return f"{urls.ROUTE}/".encode() in encoded or has_long_string(encoded)


def _check_size(data: bytes) -> None:
    if len(data) > limits.ATTACHMENT_BYTES:
        raise limits.exceeded("An attachment", limits.ATTACHMENT_BYTES)


def _deleted() -> Error:
    return Error(Reason.THREAD_CHANGED, "The thread was deleted meanwhile. Try again.")
