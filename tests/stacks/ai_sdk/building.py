"""Builds the AI SDK example, and the programs that use its libraries."""

import asyncio
import os
from contextlib import asynccontextmanager
from pathlib import Path

from aiohttp import web

from tests.support.programs import ROOT, lacking, output, require

EXAMPLE, HERE = ROOT / "examples/ai-sdk", Path(__file__).parent


async def vite(folder, *arguments, **variables):
    node = require("node")
    for package in (EXAMPLE, ROOT / "clients/typescript"):
        if not (package / "node_modules").exists():
            lacking(f"{package.relative_to(ROOT)}/node_modules, which `make test` installs,")
    command = node, "node_modules/vite/bin/vite.js", "build", "--outDir", folder, *arguments
    await output(*command, cwd=EXAMPLE, env=os.environ | variables)


async def bundled(name, folder):
    """The command that runs a program of this folder."""
    await vite(folder, "--config", HERE / "vite.config.js", "--ssr", HERE / f"{name}.js")
    return require("node"), folder / f"{name}.mjs"


@asynccontextmanager
async def running(*command, **variables):
    """A server, once it has printed a line."""
    child = await asyncio.create_subprocess_exec(*command, stdout=-1, env=os.environ | variables)
    try:
        assert await child.stdout.readline()
        yield child
    finally:
        if child.returncode is None:
            child.kill()
        await child.wait()


@asynccontextmanager
async def serving_files(folder, port):
    app = web.Application()
    app.router.add_static("/", folder)
    runner = web.AppRunner(app, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", port).start()
        yield
    finally:
        await runner.cleanup()
