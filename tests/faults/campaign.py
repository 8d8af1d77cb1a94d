"""Three instances under mixed load, and a seeded series of faults. `make campaign` runs it."""

import argparse
import asyncio
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import AsyncExitStack
from pathlib import Path

from tests.faults.checkers import MOST_MIB, violations
from tests.faults.record import Fault, Record
from tests.faults.workload import User, agent_for
from tests.support import events as ev
from tests.support import greed
from tests.support.agent import ScriptedAgent, serving
from tests.support.caps import capped
from tests.support.mysql import own_mysql
from tests.support.process import Process
from tests.support.proxy import database_proxy
from tests.support.tokens import SECRET, SERVICE_KEY, bearer, signed

USERS, TABS = 6, 4
KINDS = ["kill", "terminate", "freeze", "cut", "mysql", "greed"]
# The greedy user has an app and an agent of its own, so that the record holds only the others.
GREEDY_APP = "greedy"


class Cluster:
    def __init__(self, record, mysql, links, agents, folder, chance):
        self.record, self.mysql, self.links, self.chance = record, mysql, links, chance
        self.flags = ["--shutdown-grace", "500ms", "--log-level", "error"]
        self.flags += ["--jwt-secret", SECRET, "--service-key", SERVICE_KEY]
        self.flags += [word for agent in agents for word in ("--agent", agent)]
        self.folder = Path(folder)
        self.instances = [None] * len(links)
        self.logs = []

    async def start(self, n):
        own = ["--database", self.links[n].url, "--data-dir", self.folder / str(n)]
        before, self.instances[n] = self.instances[n], await Process.launch(*self.flags, *own)
        self.instances[n].headers = bearer(SERVICE_KEY)
        if before:
            await self.retire(before)

    async def retire(self, instance):
        self.logs.append(instance.log)
        await instance.close()

    async def close(self):
        for instance in filter(None, self.instances):
            await self.retire(instance)

    async def kill(self, n):
        await self.instances[n].kill()
        await self.start(n)

    async def terminate(self, n):
        assert await self.instances[n].terminate() == 0
        await self.start(n)

    async def freeze(self, n):
        self.instances[n].signal(signal.SIGSTOP)
        await asyncio.sleep(
            self.chance.choice([0.2, 0.5, 0.5, 1, 2, 13])
        )  # The last outlasts its lease.
        self.instances[n].signal(signal.SIGCONT)

    async def cut(self, n):
        self.links[n].go_down()
        await asyncio.sleep(self.chance.choice([0, 0, 0.5, 1.5]))
        self.links[n].come_back()

    def greedy_client(self, n):
        return greed.another_client(self.instances[n], signed("greedy", apps=[GREEDY_APP]))

    async def greed(self, n):
        # Well past what the checker allows, an instance is killed for the machine's sake.
        async with capped(self.instances[n], 4 * MOST_MIB) as usage, self.greedy_client(n) as keep:
            for behave in self.chance.sample(list(greed.BEHAVIOURS.values()), 3):
                await behave(keep)
        self.record.peak_mib = max(self.record.peak_mib, usage.peak_mib)

    async def mysql_restart(self, _):
        await asyncio.to_thread(self.mysql.kill)
        await asyncio.to_thread(self.mysql.start)


async def campaign(seed, faults, runs):
    """Go on until there have been this many faults and agent runs. Gives the record and logs."""
    record, chance = Record(), random.Random(seed)
    async with AsyncExitStack() as stack:
        mysql = stack.enter_context(own_mysql())
        mysql.query("CREATE DATABASE chat")
        links = [
            await stack.enter_async_context(database_proxy(f"{mysql.url}/chat")) for _ in range(3)
        ]
        agent_url = await stack.enter_async_context(serving(agent_for(record)))
        silent = ScriptedAgent()
        silent.plays(*ev.run())
        silent_url = await stack.enter_async_context(serving(silent.handle))
        agents = agent_url, f"{GREEDY_APP}={silent_url}"
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        cluster = Cluster(record, mysql, links, agents, folder, chance)
        stack.push_async_callback(cluster.close)
        await asyncio.gather(*map(cluster.start, range(3)))
        async with cluster.greedy_client(0) as greedy:
            await greed.store_images(greedy)
        users = [
            User(record, cluster.instances, f"u{n}", tab, seed)
            for n in range(USERS)
            for tab in range(TABS)
        ]
        is_over = asyncio.Event()

        async def work(user):
            while not is_over.is_set():
                await user.act()

        async with asyncio.TaskGroup() as group:
            for user in users:
                group.create_task(work(user))
            while len(record.faults) < faults or len(record.calls) < runs:
                for kind in chance.sample(KINDS, len(KINDS)):
                    await asyncio.sleep(chance.uniform(0.2, 1.2))
                    began = time.time()
                    await getattr(cluster, kind.replace("mysql", "mysql_restart"))(
                        chance.randrange(3)
                    )
                    record.faults.append(Fault(kind, began, time.time()))
            is_over.set()
        async with asyncio.timeout(120):
            await asyncio.gather(
                *(u.inspect() for u in {(u.user, u.thread): u for u in users}.values())
            )
    return record, "".join(cluster.logs)


def main():
    parser = argparse.ArgumentParser(prog="make campaign ARGS=", description=__doc__)
    for name, default in (("seed", 1), ("faults", 200), ("runs", 5000)):
        parser.add_argument(f"--{name}", type=int, default=default)
    record, logs = asyncio.run(campaign(**vars(parser.parse_args())))
    found = violations(record)
    print(logs, *found, sep="\n")
    print(f"{len(record.faults)} faults: {dict(Counter(fault.kind for fault in record.faults))}")
    endings = Counter(run.code or run.status for run in record.runs.values())
    print(f"{len(record.calls)} agent runs, {len(record.runs)} stored: {dict(endings)}")
    print(f"{len(record.acks)} acknowledgements, {len(record.sightings)} sightings")
    print(f"{record.peak_mib:.0f} MiB at most beside the greedy caller")
    print(f"{len(found)} violations")
    sys.exit(bool(found or logs))


if __name__ == "__main__":
    main()
