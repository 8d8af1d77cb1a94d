"""The tutorial's commands after the install, in order, as they stand but for the addresses."""

import asyncio
import json
import os
import re
import shlex
import signal
import sys
from contextlib import AsyncExitStack
from pathlib import Path

from tests.frameworks.model import Model, calls
from tests.support.agent import serving
from tests.support.process import Process
from tests.support.programs import ROOT, free_port, is_listening, output
from tests.support.sdks import aimed_at, samples
from tests.support.waiting import until


class Reader:
    """Takes the page's blocks of commands one by one."""

    def __init__(self, stack, folder):
        _install, *self.blocks = samples(ROOT / "docs/tutorial.md", "sh")
        self._stack, self._folder, self._agent_port = stack, folder, free_port()

    async def serve(self):
        block = self.blocks.pop(0).replace(":8001", f":{self._agent_port}")
        program, command, *flags = shlex.split(block)
        assert (program, command) == ("threadkeep", "serve")
        self.keep = await Process.launch(*flags, cwd=self._folder)
        self._stack.push_async_callback(self.keep.close)

    async def start_agent(self, model_url):
        block = self.blocks.pop(0).replace("http://127.0.0.1:11434/", model_url)
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        agent = await asyncio.create_subprocess_exec(
            *("bash", "-ec", block.replace("\npython ", "\nexec python ")),
            cwd=ROOT,
            env=os.environ | {"PATH": path, "PORT": str(self._agent_port)},
            stdout=asyncio.subprocess.PIPE,
        )
        self._stack.push_async_callback(agent.wait)
        self._stack.callback(agent.kill)
        await until(lambda: is_listening(self._agent_port), 60)
        return agent

    async def curl(self, interrupt_id=""):
        block = aimed_at(self.keep, self.blocks.pop(0)).replace("INTERRUPT_ID", interrupt_id)
        # Hanging up in mid-answer makes curl exit with 28.
        curl = 'curl() { command curl --fail -s "$@" || [ $? = 28 ]; }'
        return await output("bash", "-ec", f"{curl}\n{block}")


def ending(stream):
    return json.loads(re.findall(r"^data: (.*)", stream, re.MULTILINE)[-1])


async def test_from_the_demo_to_a_real_agent(tmp_path):
    model = Model()
    async with AsyncExitStack() as stack:
        reader = Reader(stack, tmp_path)
        await reader.serve()
        await reader.curl()
        history = await reader.curl()
        assert "My name is Ann." in history
        assert ending(history)["type"] == "RUN_FINISHED"

        agent = await reader.start_agent(await stack.enter_async_context(serving(model.handle)))
        reader.keep.signal(signal.SIGINT)
        assert await reader.keep.child.wait() == 0
        await reader.serve()
        model.will("Ann.")
        assert '"delta":"Ann."' in await reader.curl()
        assert "My name is Ann." in model.prompts[-1].text

        model.will(slow := calls("wait", {"seconds": 600}), "Knock knock.")
        await reader.curl()
        await asyncio.wait_for(slow.over.wait(), 20)
        assert "Tell me a joke." in await reader.curl()
        await reader.curl()
        assert not model.is_done
        assert "Knock knock." in await reader.curl()

        model.will(calls("announce", {"text": "Lunch is ready."}), "Done.")
        [interrupt] = ending(await reader.curl())["outcome"]["interrupts"]
        assert '"delta":"Done."' in await reader.curl(interrupt["id"])
        async for line in agent.stdout:
            if line.startswith(b"Announcement"):
                break
        assert b"Lunch is ready." in line

        history = await reader.curl()
        assert "Knock knock." in history
        assert "lunch is ready" not in history
        await reader.curl()
        assert (await reader.keep.contents({"threadId": "tour"}))[-1] == "Done."
        assert not reader.blocks
