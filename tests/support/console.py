"""Runs the commands that talk to a server, in the tests' process."""

import asyncio
import json

from click.testing import CliRunner

from threadkeep import cli


async def command(keep, *words, typed=None, fails=False):
    """The result has `stdout` and `stderr`."""
    words, env = [*map(str, words)], {"THREADKEEP_SERVER": keep.grpc_address}
    result = await asyncio.to_thread(
        CliRunner().invoke, cli.main, words, typed, env, catch_exceptions=False
    )
    assert bool(result.exit_code) == fails, result.output
    return result


async def as_json(keep, *words, **options):
    return json.loads((await command(keep, *words, "--json", **options)).stdout)
