"""Runs the programs under agents/, each in the environment that the Makefile made for it."""

import asyncio
import os
from contextlib import asynccontextmanager

from tests.support.programs import ROOT, free_port, is_listening, lacking
from tests.support.waiting import until

_SOURCES, _ENVIRONMENTS = ROOT / "tests/frameworks/agents", ROOT / ".tools/frameworks"
_NO_TELEMETRY = {
    "AGNO_TELEMETRY": "false",
    "AWS_EC2_METADATA_DISABLED": "true",
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "MASTRA_OFFLINE": "true",
    "MASTRA_TELEMETRY_DISABLED": "1",
    "OTEL_SDK_DISABLED": "true",
}


class Program:
    def __init__(self, port, log):
        self.url, self._log = f"http://127.0.0.1:{port}", log

    @property
    def output(self):
        return self._log.read_text()

    def forget_output(self):
        self._log.write_text("")


def _command(name, port):
    environment = _ENVIRONMENTS / name
    if not (environment / ".done").exists():
        lacking(f"the environment of {name}, which `make test-frameworks` installs,")
    if name == "mastra":
        return ["node", environment / "agent.mjs", port]
    flags = ["--app-dir", _SOURCES / name, "--port", port, "--log-level", "warning"]
    return [environment / "bin/uvicorn", "agent:app", *flags]


@asynccontextmanager
async def _dead_end():
    """A proxy that forwards nothing, and fails the tests if anything asked it to."""
    asked = []

    async def note(reader, writer):
        asked.append(await reader.readline())
        writer.close()

    async with await asyncio.start_server(note, "127.0.0.1") as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        yield {"HTTP_PROXY": url, "HTTPS_PROXY": url, "NO_PROXY": "127.0.0.1"}
    assert not asked, "a framework tried to reach beyond loopback"


@asynccontextmanager
async def running(name, model_url, directory):
    port, log = free_port(), directory / "output"
    command = _command(name, str(port))
    # Nothing is inherited, so that no real key or tracing endpoint is within the agent's reach.
    environment = _NO_TELEMETRY | {
        "PATH": os.defpath,
        "HOME": str(directory),
        "NODE_USE_ENV_PROXY": "1",
        "OPENAI_BASE_URL": f"{model_url}v1",
        "OPENAI_API_KEY": "none",
    }
    async with _dead_end() as proxies:
        with log.open("ab") as output:
            child = await asyncio.create_subprocess_exec(
                *command, cwd=directory, env=environment | proxies, stdout=output, stderr=output
            )
        try:
            await until(lambda: child.returncode is not None or is_listening(port), 120, 0.1)
            assert child.returncode is None, log.read_text()
            yield Program(port, log)
        finally:
            if child.returncode is None:
                child.kill()
            await child.wait()
