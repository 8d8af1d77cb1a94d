"""Sets what a thread has besides its conversation."""

import msgspec
from msgspec.structs import replace

from threadkeep import clock, limits
from threadkeep.agui import codec
from threadkeep.agui.events import Json
from threadkeep.auth.policy import Policy
from threadkeep.errors import invalid, only_for_backends, unknown_thread
from threadkeep.model.facts import Retitled
from threadkeep.model.keys import ThreadKey, receipt
from threadkeep.model.thread import Thread
from threadkeep.store.records import Change
from threadkeep.threads.reading import Reading
from threadkeep.threads.threads import Threads


class Amendment(msgspec.Struct, frozen=True, kw_only=True):
    """What is None stays as it is."""

    title: str | None = None
    is_archived: bool | None = None
    metadata: dict[str, Json] | None = None
    private_metadata: dict[str, Json] | None = None
    merges: bool = False
    creates: bool = False


async def update_thread(
    threads: Threads, key: ThreadKey, policy: Policy, asked: Amendment, request_id: str
) -> Thread:
    if asked.private_metadata is not None and not policy.is_trusted:
        raise only_for_backends("private_metadata_json")
    if asked.title is not None:
        check_title(asked.title)

    def amended(stored: Json, given: dict[str, Json] | None, field: str) -> Json:
        if given is None:
            return stored
        if asked.merges:
            merged = (stored or {}) | given
            given = {name: v for name, v in merged.items() if v is not None or name not in given}
        if len(codec.encode(given)) > limits.METADATA_BYTES:
            raise limits.exceeded(field, limits.METADATA_BYTES)
        return given

    async def decide(reading: Reading) -> Change:
        thread, time = reading.thread, clock.now()
        if not thread.exists:
            if not asked.creates:
                raise unknown_thread(key.thread_id)
            thread = replace(thread, created_at=time, updated_at=time)
        thread = replace(
            thread,
            title=asked.title or thread.title,
            needs_title=thread.needs_title and not asked.title,
            is_archived=thread.is_archived if asked.is_archived is None else asked.is_archived,
            metadata=amended(thread.metadata, asked.metadata, "metadata_json"),
            private_metadata=amended(
                thread.private_metadata, asked.private_metadata, "private_metadata_json"
            ),
        )
        return Change(key, thread, facts=[Retitled()] if asked.title else [])

    return await threads.change(key, decide, receipt("update", request_id))


def check_title(title: str) -> None:
    if len(title.encode()) > limits.TITLE_BYTES:
        raise limits.exceeded("title", limits.TITLE_BYTES)
    if not title.strip():
        raise invalid("title", "expected some text")
