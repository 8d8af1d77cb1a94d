"""What a workspace adds to a run, and what a rollback of many files takes."""

import asyncio
import os
from pathlib import Path
from statistics import median
from uuid import uuid4

from tests.bench import load, report
from tests.bench.instances import timed
from tests.bench.rows import p99
from tests.support import events as ev
from tests.support.files import change

FILES, CHANGED = 10_000, 1000


def some_files(count):
    return {f"d{n % 100}/f{n}.txt": os.urandom(1000).hex().encode() for n in range(count)}


async def turn(keep):
    await keep.say(
        ev.user("U", "short 100"), threadId=str(uuid4()), forwardedProps={"userId": "big"}
    )


async def beside_tokens(door, work):
    """Repeat some work while another user's run streams. Gives its times and the token delays."""
    run, times = asyncio.create_task(load.live_run(door, str(uuid4()), 300)), []
    while not run.done():
        times.append(await timed(work()))
    return times, load.delays((await run)[0], 300)


async def measure(lab, options):
    root, database = lab.folder(), lab.database()
    folder = Path(root, "default/big")
    change(folder, some_files(FILES))
    await asyncio.sleep(2)  # Newer files than that are read at every scan.
    plain, keep = await lab.launch(database), await lab.launch(database, "--workspace", root)
    first = await timed(turn(keep))
    base, quiet = await beside_tokens(lab.system(plain).door, lambda: turn(plain))
    times, delays = await beside_tokens(lab.system(keep).door, lambda: turn(keep))

    user = {"user_id": "big"}
    run = keep.Run(input={"messages": [ev.user("U", "live 500 50")]}, **user)
    await run.until("TEXT_MESSAGE_CONTENT")
    change(folder, edits := some_files(CHANGED))
    storing = await timed(keep.CancelRun(**user))
    await run.rest()
    rollback = await timed(keep.Rollback(message_id="U", **user))
    assert all((folder / path).read_bytes() != data for path, data in edits.items())
    figures = {
        "Added to a run by 10,000 unchanged files, median (ms)": median(times) - median(base),
        "Added to the first run that sees them (ms)": first,
        "Another run's token delay meanwhile, p99 (ms)": p99(delays),
        "The same with no workspace (ms)": p99(quiet),
        "Storing 1,000 changed files (ms)": storing,
        "Rolling them back (ms)": rollback,
    }
    report.listing(figures)
