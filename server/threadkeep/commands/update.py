"""Sets a thread's title and metadata."""

from msgspec.structs import replace

from threadkeep import limits
from threadkeep.agui import codec
from threadkeep.agui.events import Json
from threadkeep.errors import invalid, unknown_thread
from threadkeep.model.keys import ThreadKey, receipt
from threadkeep.model.thread import Thread
from threadkeep.store.records import Change
from threadkeep.threads.reading import Reading
from threadkeep.threads.threads import Threads


async def update_thread(
    threads: Threads, key: ThreadKey, *, title: str | None, metadata: Json, request_id: str
) -> Thread:
    """Set the title and replace the metadata, where each is not None."""
    changes: dict[str, Json] = {}
    if title is not None:
        if len(title.encode()) > limits.TITLE_BYTES:
            raise limits.exceeded("title", limits.TITLE_BYTES)
        if not title.strip():
            raise invalid("title", "expected some text")
        changes["title"] = title
    if metadata is not None:
        if not isinstance(metadata, dict):
            raise invalid("metadata_json", "expected a JSON object")
        if len(codec.encode(metadata)) > limits.METADATA_BYTES:
            raise limits.exceeded("metadata_json", limits.METADATA_BYTES)
        changes["metadata"] = metadata

    async def decide(reading: Reading) -> Change:
        if not reading.thread.exists:
            raise unknown_thread(key.thread_id)
        return Change(key, replace(reading.thread, **changes))

    return await threads.change(key, decide, receipt("update", request_id))
