"""Each SDK, packed and installed in a folder outside the checkout, as its README says."""

import asyncio
import re
import shutil
import sys
import tomllib

from tests.support.programs import ROOT, lacking, output, require

CLIENTS = ROOT / "clients"


def samples(path, language):
    return re.findall(rf"```{language}\n(.*?)```", path.read_text(), re.DOTALL)


def aimed_at(keep, text):
    """A sample, with an instance's addresses for the default ones."""
    text = text.replace("127.0.0.1:8080", keep.url.removeprefix("http://"))
    return text.replace("127.0.0.1:50051", keep.grpc_address)


class Installed:
    """Runs programs that use an SDK."""

    def __init__(self, path, *runner):
        self._path, self._command = path, [*runner, path.name]

    async def __call__(self, source, *arguments):
        self._path.write_text(source)
        return await output(*self._command, *arguments, cwd=self._path.parent)

    async def start(self, source, *arguments):
        self._path.write_text(source)
        options = {"cwd": self._path.parent, "stdin": -1, "stdout": -1, "limit": 2**27}
        return await asyncio.create_subprocess_exec(*self._command, *arguments, **options)


async def install_python(folder):
    """With the oldest libraries that it supports."""
    needs = tomllib.loads((CLIENTS / "python/pyproject.toml").read_text())["project"][
        "dependencies"
    ]
    oldest = [need.replace(">=", "==") for need in needs]
    python = folder / "bin/python"
    await output(sys.executable, "-m", "venv", "--without-pip", folder)
    await output(
        sys.executable, "-m", "pip", "--python", python, "install", CLIENTS / "python", *oldest
    )
    return Installed(folder / "main.py", python)


async def install_typescript(folder):
    npm = require("npm")
    if not (CLIENTS / "typescript/node_modules").exists():
        lacking("the TypeScript SDK's tools, which `make test` installs,")
    await output(npm, "pack", "--pack-destination", folder, cwd=CLIENTS / "typescript")
    await output(
        npm, "install", "--prefix", folder, "--no-audit", *folder.glob("*.tgz"), cwd=folder
    )
    return Installed(folder / "main.mjs", require("node"))


async def install_go(folder):
    go = require("go")
    shutil.copytree(CLIENTS / "go", folder / "sdk")
    (app := folder / "app").mkdir()
    await output(go, "mod", "init", "app", cwd=app)
    await output(
        go, "mod", "edit", "-require", "threadkeep@v0.0.0", "-replace", "threadkeep=../sdk", cwd=app
    )
    return Installed(app / "main.go", go, "run", "-mod=mod")
