"""A `Workspace` in remote sandboxes: `--workspace examples.http_sandbox:workspace`.

It drives this API at SANDBOX_URL. Adapt it to your provider's.

    POST   /sandboxes {owner}            the owner's sandbox, a new one if it expired: {id, root}
    GET    /sandboxes/<id>/files         [{path, size, etag, executable, link}]
    GET    /sandboxes/<id>/file?path=    the contents, or 404
    PUT    /sandboxes/<id>/file?path=&executable=
    DELETE /sandboxes/<id>/file?path=
"""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import aiohttp

from threadkeep.workspaces import Folder, Stat


async def _call(method: str, url: str, **options: Any) -> bytes:
    timeout = aiohttp.ClientTimeout(total=60)
    async with aiohttp.request(method, url, timeout=timeout, raise_for_status=True, **options) as r:
        return await r.read()


@dataclass(frozen=True)
class Sandbox:
    url: str
    identity: str
    path: str

    async def scan(self, is_ignored: Callable[[str], bool]) -> dict[str, Stat]:
        files = json.loads(await _call("GET", f"{self.url}/files"))
        return {
            f["path"]: Stat(f["size"], f["etag"], f["executable"], not f["link"]) for f in files
        }

    async def read(self, path: str) -> bytes | None:
        try:
            return await _call("GET", f"{self.url}/file", params={"path": path})
        except aiohttp.ClientResponseError as error:
            if error.status == 404:  # Not 410: the files of an expired sandbox were not deleted.
                return None
            raise

    async def write(self, path: str, data: bytes, is_executable: bool) -> None:
        params = {"path": path, "executable": str(int(is_executable))}
        await _call("PUT", f"{self.url}/file", params=params, data=data)

    async def delete(self, path: str) -> None:
        await _call("DELETE", f"{self.url}/file", params={"path": path})


@dataclass(frozen=True)
class Sandboxes:
    url: str

    async def open(self, app: str, user_id: str) -> Folder:
        owner = json.dumps([app, user_id])  # Joined any other way, two pairs could collide.
        found = json.loads(await _call("POST", f"{self.url}/sandboxes", json={"owner": owner}))
        return Sandbox(f"{self.url}/sandboxes/{found['id']}", found["id"], found["root"])


workspace = Sandboxes(os.environ.get("SANDBOX_URL", "http://127.0.0.1:8003"))
