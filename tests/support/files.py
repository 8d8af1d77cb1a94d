"""An agent that changes files as a shell would, and a sandbox service for it to work in."""

import asyncio
import hashlib
import json
from pathlib import Path
from uuid import uuid4

from aiohttp import web

from tests.support import events as ev


def change(folder, files):
    """Write each path, or delete it for None."""
    for name, data in files.items():
        path = Path(folder, name)
        if data is None:
            path.unlink(missing_ok=True)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)


def tree(folder):
    paths = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(p.relative_to(folder)): p.read_bytes() for p in paths if p.name != ".threadkeep-id"}


def workspace_of(run_input):
    return run_input["forwardedProps"]["threadkeep"]["workspace"]


async def edit(keep, agent, message, files, **body):
    """A turn in which the agent changes files without a word. Gives the files that it found."""
    found = {}

    def script(run_input):
        found.update(tree(workspace_of(run_input)))
        change(workspace_of(run_input), files)
        return ev.run()

    agent.script = script
    events = await keep.say(message, **{"runId": str(uuid4())} | body)
    assert events[-1]["type"] == "RUN_FINISHED", events[-1]
    return found


def declaring(*files):
    return ev.result("c", json.dumps({"files": files}), str(uuid4()))


class SandboxService:
    """The API of examples/http_sandbox.py, over folders."""

    def __init__(self, root):
        self._root, self._ids = root, {}
        self.is_down = False
        # Writes wait once this many have been made.
        self.writes_left, self.stalled = float("inf"), asyncio.Event()

    def expire(self):
        self._ids.clear()

    def folder(self, app="default", user="anonymous"):
        return self._root / self._ids[json.dumps([app, user])]

    async def handle(self, request):
        if self.is_down:
            raise web.HTTPServiceUnavailable
        if request.path == "/sandboxes":
            name = self._ids.setdefault((await request.json())["owner"], uuid4().hex)
            (self._root / name).mkdir(parents=True, exist_ok=True)
            return web.json_response({"id": name, "root": str(self._root / name)})
        name, what = request.path.split("/")[2:]
        if name not in self._ids.values():
            raise web.HTTPGone
        files = tree(self._root / name)
        if what == "files":
            plain = {"executable": False, "link": False}
            listed = [
                plain | {"path": path, "size": len(data), "etag": hashlib.sha1(data).hexdigest()}
                for path, data in files.items()
            ]
            return web.json_response(listed)
        path = request.query["path"]
        if request.method == "GET":
            return web.Response(body=files.get(path), status=200 if path in files else 404)
        data = await request.read() if request.method == "PUT" else None
        if self.writes_left <= 0:
            self.stalled.set()
            await asyncio.Event().wait()
        self.writes_left -= 1
        change(self._root / name, {path: data})
        return web.Response()
