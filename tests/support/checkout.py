"""A fresh copy of the source, and what an install of it serves."""

import re
import shutil

from tests.support.programs import ROOT, output, require


async def copy_checkout(clone):
    """The files that git has or would take, and so nothing that was built."""
    names = await output(require("git"), "ls-files", "-co", "--exclude-standard", cwd=ROOT)
    for name in names.splitlines():
        if (ROOT / name).is_file():
            (clone / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, clone / name)
    return clone


async def has_chat(keep):
    """Whether an instance serves the chat's page and script. If not, it says how to get them."""
    async with keep.session.get(f"{keep.url}/", raise_for_status=True) as response:
        page = await response.text()
    if not (script := re.search(r'<script .*src="\./(.*?)"', page)):
        assert "Node.js" in page
        return False
    async with keep.session.get(f"{keep.url}/{script[1]}") as response:
        return response.content_type == "text/javascript"
