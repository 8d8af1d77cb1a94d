"""The chat is built where there is Node.js, and the service does without it where there is none."""

import os
import signal
import sys
import zipfile

import pytest

from tests.support.checkout import copy_checkout, has_chat
from tests.support.process import Process
from tests.support.programs import output, require


@pytest.fixture
def without_node(tmp_path):
    """An environment whose path has only what the Makefile needs."""
    (programs := tmp_path / "bin").mkdir()
    for name in ("make", "find", "touch", "sh"):
        (programs / name).symlink_to(require(name))
    return {k: v for k, v in os.environ.items() if "MAKE" not in k} | {"PATH": str(programs)}


@pytest.fixture
async def clone(tmp_path):
    return await copy_checkout(tmp_path / "source")


@pytest.mark.timeout(400)
@pytest.mark.slow
async def test_make_run_serves_without_node_and_adds_the_chat_with_it(clone, without_node):
    async def serves_chat(environment):
        # `Process` adds "serve" and the flags.
        script = 'shift; make --silent run PYTHON="$0" ARGS="$*"'
        command = ["sh", "-c", script, sys.executable]
        keep = await Process.launch(command=command, cwd=clone, env=environment, process_group=0)
        try:
            await (await keep.start("a note")).until_said("demo agent")
            return await has_chat(keep)
        finally:
            os.killpg(keep.child.pid, signal.SIGKILL)
            await keep.close()

    assert not await serves_chat(without_node)
    require("npm")
    assert await serves_chat(without_node | {"PATH": os.environ["PATH"]})


async def test_without_node_an_install_goes_on_but_make_wheel_fails(clone, without_node):
    (clone / ".venv").symlink_to(sys.prefix)
    with pytest.raises(AssertionError, match="The web chat was not built"):
        await output("make", "--old-file=.venv/.dev", "wheel", cwd=clone, env=without_node)
    assert not list(clone.glob("dist/*"))

    pip = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "."]
    await output(*pip, cwd=clone, env=without_node)
    with zipfile.ZipFile(*clone.glob("*.whl")) as wheel:
        assert "threadkeep/api/http/web.py" in wheel.namelist()
