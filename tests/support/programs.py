"""Finds the optional programs that tests use."""

import asyncio
import os
import shutil
import socket
import subprocess
from contextlib import suppress
from itertools import cycle
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# Processes that run side by side have ids close together, and so get ranges apart.
_FIRST_PORT = 12_000 + os.getpid() % 100 * 200
_PORTS = cycle(range(_FIRST_PORT, _FIRST_PORT + 200))


def find(name):
    path = os.pathsep.join([*map(str, ROOT.glob(".tools/*/bin")), os.environ["PATH"], "/usr/sbin"])
    return shutil.which(name, path=path)


def lacking(what):
    if os.environ.get("THREADKEEP_TEST_REQUIRE_ALL"):
        pytest.fail(f"{what} is required, but was not found")
    pytest.skip(f"{what} was not found")


def require(name):
    return find(name) or lacking(name)


async def output(*command, **options):
    """What a command prints, which must succeed."""
    done = await asyncio.to_thread(
        subprocess.run, command, capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def free_port():
    """Below those that the system hands out, so that no connection takes it while it is unused."""
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", port := next(_PORTS))):
            return port
