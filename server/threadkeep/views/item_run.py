"""The stream for a request that was queued, or made before: its run, once it has one."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from threadkeep.errors import Error, Reason
from threadkeep.model.cursor import Cursor
from threadkeep.model.keys import ThreadKey
from threadkeep.threads.reading import Reading
from threadkeep.threads.threads import Threads
from threadkeep.views.history import History
from threadkeep.views.view import Frame, View
from threadkeep.views.viewer import Viewer


async def run_of_item(
    threads: Threads,
    history: History,
    key: ThreadKey,
    item_id: str,
    view: View,
    cursor: Cursor | None,
) -> AsyncGenerator[Frame]:
    with threads.signals.watch(key) as signal:
        reading = await threads.reread(key, signal)
        if reading.thread.queue.find(item_id):
            yield Frame([], item_id=item_id)
        while (number := await number_once_sent(reading, item_id)) is None:
            await signal.changed.wait()
            reading = await threads.reread(key, signal)
    viewer = Viewer(view)
    replayed = history.replay(reading, number, viewer, cursor)
    async with aclosing(history.across_moves(key, viewer, replayed, is_one_run=True)) as frames:
        async for frame in frames:
            yield frame


async def number_once_sent(reading: Reading, item_id: str) -> int | None:
    thread = reading.thread
    if thread.queue.find(item_id):
        if thread.is_busy:
            return None
        message = f"The queue is held, and the item {item_id!r} stays in it."
        message = f"{message} {thread.queue.obstacle}".strip()
        raise Error(Reason.ITEM_HELD, message, item_id=item_id)
    if number := await reading.find_run(item_id):
        return number
    message = f"The item {item_id!r} was removed from the queue."
    raise Error(Reason.ITEM_REMOVED, message, item_id=item_id)
