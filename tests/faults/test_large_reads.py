"""What a read costs a real server follows its response's window, not the thread."""

from tests.support import events as ev
from tests.support.agent import mid_text
from tests.support.caps import capped, neighbour

MB = 10**6
# An idle server takes over 100 MiB, and each of these threads holds more than 200.
CAP_MIB = 300


async def test_a_thread_of_large_messages_is_read_by_the_window(spawn, agent):
    writer, turns = await spawn("--context-messages", 1), 80
    for number in range(turns):
        result = ev.result(f"c{number}", "x" * (3 * MB - 100_000))
        agent.plays(*ev.run(*ev.call(f"c{number}", "{}"), result))
        await writer.say(f"U{number}")
    await writer.kill()

    keep = await spawn()
    async with capped(keep, CAP_MIB), neighbour(keep, agent):
        page = await keep.ListMessages(page_size=1000)
        assert page.messages[-1].message.id == f"c{turns - 1}-result"
        older = await keep.ListMessages(page_size=1000, page_token=page.next_page_token)
        assert f"c{turns - 2}-result" in [each.message.id for each in older.messages]

        unread = await keep.join(limit=1000)
        for stream in (keep.Snapshot(lifecycle=True), unread):
            results = 0
            while await stream.read():
                results += sum(len(text or "") > MB for text in ev.texts(stream.events))
                stream.events.clear()
                getattr(stream, "responses", []).clear()
            assert results == turns


async def test_a_queue_of_large_items_is_read_an_item_at_a_time(spawn, agent):
    writer, count = await spawn(), 100
    await mid_text(writer, agent)
    for number in range(count):
        await writer.Enqueue(text=f"{number:03}" + "x" * 5 * MB)

    keep = await spawn(machine="two")
    async with capped(keep, CAP_MIB), neighbour(keep, agent):
        watcher = keep.WatchThread()
        await watcher.read()
        for items in ((await keep.ListQueue()).items, watcher.responses[0].queue.items):
            assert [item.text for item in items] == [f"{n:03}" + "x" * 997 for n in range(count)]
            assert all(item.truncated for item in items)
