"""A thread of 200 images of 3 MB: how fast it loads, and how much it stores."""

from functools import partial

from sqlalchemy import make_url

from tests.bench import load, report
from tests.bench.instances import timed
from tests.support import events as ev
from tests.support.attachments import bytes_at, inline, photo, sources_in
from tests.support.caps import capped
from threadkeep.store import tables

IMAGES, SIZE = 200, 3_000_000


def stored_bytes(lab, database):
    """The length of every value in every table."""
    total = 0
    for table in tables.metadata.sorted_tables:
        lengths = " + ".join(f"COALESCE(LENGTH(`{column.name}`), 0)" for column in table.c)
        query = f"SELECT COALESCE(SUM({lengths}), 0) FROM `{table.name}`"
        total += int(lab.mysql.query(query, make_url(database).database)[0][0])
    return total


async def turn(keep, number):
    image = {"type": "image", "source": inline(photo(number, SIZE))}
    # The agent takes its script from the last message.
    events = await keep.say(ev.user(f"image {number}", [image]), ev.user(f"U{number}", "short 100"))
    assert events[-1]["type"] == "RUN_FINISHED", events[-1]


async def measure(lab, options):
    database = lab.database()
    # The agent is not sent the earlier images again, which would take most of the time.
    keep, other = await lab.launch(database, "--context-messages", 2), await lab.launch(database)
    async with capped(keep, seconds=3600) as usage:
        turns = [await timed(turn(keep, number)) for number in range(IMAGES)]
    connection = await lab.system(other).door.open()
    await load.history(connection, "warms the connection", 0)
    history = [await load.history(connection, "t", 3 * IMAGES) for _ in range(20)]
    connection.close()
    listing = partial(other.ListMessages, page_size=1000)
    assert len((await listing()).messages) == 3 * IMAGES
    urls = [each["value"] for each in sources_in(await other.messages())]
    figures = {
        "A turn that brings an image (ms)": turns,
        "Whole history, on another instance (ms)": history,
        "ListMessages with a page of 1,000 (ms)": [await timed(listing()) for _ in range(20)],
        "Downloading one image (ms)": [await timed(bytes_at(other, url)) for url in urls[:20]],
        "Stored, as a percentage of the images' bytes": (
            100 * stored_bytes(lab, database) / (IMAGES * SIZE)
        ),
        "The server's peak memory while they came (MiB)": usage.peak_mib,
    }
    report.listing(figures)
