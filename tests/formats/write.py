"""Writes a database with today's code, for every later version to open.

Run `python -m tests.formats.write` once for each new schema or stored format, and keep the old
files as they are.
"""

import asyncio
import base64
import json
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from google.protobuf.json_format import MessageToDict

from tests.support import events as ev
from tests.support.agent import ScriptedAgent, mid_text, serving
from tests.support.client import shows
from tests.support.hosted import Hosted
from tests.support.runs import VARIED
from tests.support.waiting import until

FOLDER = Path(__file__).parent
THREADS = ["varied", "branched", "waiting", "deleted"]
ADDED = {"message": ev.assistant("added", "By hand"), "author": "sam"}


async def everything(keep):
    """All that a caller can read of the threads."""
    found = {}
    for name in THREADS:
        runs = await keep.ListRuns(thread_id=name)
        pages = [await keep.ListMessages(thread_id=name, page_size=1000), runs]
        pages += [await keep.ListQueue(thread_id=name)]
        pages += [await keep.ListRunEvents(thread_id=name, run_id=run.run_id) for run in runs.runs]
        history = await keep.history(
            {"threadId": name, "runId": "r"}, lifecycle=True, metadata=True
        )
        found[name] = [history, *map(MessageToDict, pages)]
    found["files"] = {
        path: data.decode() for path, data in (await keep.files(thread_id="files")).items()
    }
    return found | {"threads": MessageToDict(await keep.ListThreads())}


async def converse(keep, agent):
    for name, events in VARIED.items():
        agent.plays(*ev.run(*events))
        await keep.say(name, threadId="varied", state={"given": name}, forwardedProps={"p": 1})

    imported = [
        {"id": "rules", "role": "system", "content": "Be brief."},
        ev.user("U0"),
        ev.assistant("A0", "x"),
    ]
    for number in (1, 2):
        agent.plays(*ev.run(ev.set_state(f"/k{number}", number), *ev.text("a", f"answer {number}")))
        await keep.say(*imported, f"U{number}", threadId="branched")
    await keep.Rollback(thread_id="branched", message_id="U2")
    await mid_text(keep, agent, message="U2b", threadId="branched")
    await keep.cancel({"threadId": "branched"})
    await keep.UpdateThread(thread_id="branched", title="Named", metadata_json='{"pinned":true}')

    agent.plays(ev.STARTED, *ev.call("c", "{}"), ev.interrupted({"id": "i", "reason": "approval"}))
    await keep.say("U1", threadId="waiting")
    await keep.enqueue("Q1", thread_id="waiting")
    agent.plays(*ev.run(ev.result("c", '{"files": [{"path": "a/b.txt", "content": "kept"}]}')))
    await keep.say("U1", threadId="deleted")
    await keep.say("U1", threadId="files")
    await keep.DeleteThread(thread_id="deleted")


def dump(path):
    def plain(value):
        return {"base64": base64.b64encode(value).decode()} if isinstance(value, bytes) else value

    with closing(sqlite3.connect(path)) as connection:
        connection.row_factory = sqlite3.Row
        names = [
            row[0]
            for row in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        ]
        return {
            name: [
                {k: plain(v) for k, v in dict(row).items()}
                for row in connection.execute(f"SELECT * FROM {name}")
            ]
            for name in names
        }


async def main():
    agent = ScriptedAgent()
    with tempfile.TemporaryDirectory() as folder:
        async with serving(agent.handle) as url:
            keep = await Hosted.launch(
                {"data_dir": Path(folder), "agent": [url], "history_metadata": True}
            )
            await converse(keep, agent)
            await keep.SetFeedback(thread_id="branched", message_id="U1", rating=1, comment="Good")
            await keep.AddMessages(thread_id="varied", messages=[ADDED])
            await until(lambda: len(dump(Path(folder, "threadkeep.db"))["edits"]) == 1)
            expected = await everything(keep)
            memory = agent.inputs[-3]["threadId"]
            await mid_text(keep, agent)
            other = await Hosted.launch({"data_dir": Path(folder)})
            await shows(other, "U1", "partial")
            export = keep.ExportUser(user_id="anonymous")
            await export.rest()
            tables = dump(Path(folder, "threadkeep.db")) | {"instances": []}
            await asyncio.gather(keep.close(), other.close())
    schema = tables.pop("threadkeep_version")[0]["version_num"]
    fixture = {"schema": schema, "tables": tables, "expected": expected, "memory": memory}
    fixture["export"] = "".join(each.text for each in export.responses)
    with (FOLDER / f"{schema}.json").open("x") as file:
        json.dump(fixture, file, separators=(",", ":"))


if __name__ == "__main__":
    asyncio.run(main())
