"""The processes of one benchmark run: MySQL, the scripted agent, and the servers to measure."""

import asyncio
import shlex
import sys
import tempfile
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass

import psutil

from tests.bench.connections import Door, Grpc, Http
from tests.support.mysql import own_mysql
from tests.support.process import Process
from tests.support.programs import free_port, is_listening
from tests.support.waiting import until


@dataclass
class System:
    """An AG-UI server with `/history`."""

    name: str
    door: Door
    processes: list[psutil.Process]
    # A second instance on the same database, which has seen none of the threads.
    other_door: Door | None = None
    statements: object = None

    def cpu(self):
        return sum(sum(process.cpu_times()[:2]) for process in self.processes)


class Lab:
    def __init__(self, stack, mysql):
        self.stack, self.mysql = stack, mysql
        self.agent = ""

    @asynccontextmanager
    async def apart(self):
        """A lab whose servers and databases end with the block, and so disturb no later part."""
        async with AsyncExitStack() as stack:
            lab = Lab(stack, self.mysql)
            lab.agent = self.agent
            yield lab

    def database(self):
        return self.stack.enter_context(self.mysql.database())

    def folder(self):
        return self.stack.enter_context(tempfile.TemporaryDirectory())

    async def launch(self, database, *flags, python=sys.executable):
        """An instance on its defaults. With no database, it uses SQLite."""
        where = ["--data-dir", self.folder(), *(["--database", database] if database else [])]
        command = python, "-m", "threadkeep"
        keep = await Process.launch("--agent", self.agent, *where, *flags, command=command)
        self.stack.push_async_callback(keep.close)
        return keep

    def system(self, keep, other=None, *, over_grpc=False):
        def door(each):
            address = each.grpc_address if over_grpc else each.url
            return Door(Grpc if over_grpc else Http, int(address.rpartition(":")[2]))

        processes = [psutil.Process(keep.child.pid), psutil.Process(self.mysql.process.pid)]
        name = "Over gRPC" if over_grpc else "Threadkeep"
        return System(name, door(keep), processes, other and door(other), self.mysql.questions)

    async def relay(self):
        port, processes = await self.start(f"{_PYTHON} -m tests.bench.relay {{port}} {{agent}}")
        return System("Bare relay", Door(Http, port), processes)

    async def peer(self, name, command):
        database = self.database()
        port, processes = await self.start(command, database)
        other_port, _ = await self.start(command, database)
        processes.append(psutil.Process(self.mysql.process.pid))
        return System(
            name, Door(Http, port), processes, Door(Http, other_port), self.mysql.questions
        )

    async def start(self, command, database=""):
        """Gives the port that the command listens on, and its processes."""
        names = {"port": free_port(), "agent": self.agent, "database": database}
        words = [word.format(**names) for word in shlex.split(command)]
        child = await asyncio.create_subprocess_exec(*words)
        processes = [psutil.Process(child.pid)]
        self.stack.push_async_callback(child.wait)
        self.stack.callback(_kill, processes)
        await until(lambda: child.returncode is not None or is_listening(names["port"]))
        if child.returncode is not None:
            sys.exit(f"{command} ended with status {child.returncode}")
        processes += processes[0].children(recursive=True)
        return names["port"], list(processes)


_PYTHON = shlex.quote(sys.executable)


def _kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


@asynccontextmanager
async def open_lab():
    async with AsyncExitStack() as stack:
        lab = Lab(stack, stack.enter_context(own_mysql()))
        port, _ = await lab.start(f"{_PYTHON} -m tests.bench.agent {{port}}")
        lab.agent = f"http://127.0.0.1:{port}/"
        yield lab
