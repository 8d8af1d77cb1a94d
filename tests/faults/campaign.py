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
from functools import partial
from itertools import cycle
from pathlib import Path

from tests.faults.checkers import MOST_MIB, violations
from tests.faults.record import Fault, Record
from tests.faults.workload import RecordingUser, User, agent_for
from tests.support import events as ev
from tests.support import greed
from tests.support.agent import ScriptedAgent, serving
from tests.support.caps import capped
from tests.support.mysql import own_mysql
from tests.support.process import Process
from tests.support.programs import free_port
from tests.support.proxy import database_proxy, proxy_to
from tests.support.sidecar import sidecar_for
from tests.support.tokens import SECRET, SERVICE_KEY, bearer, signed
from threadkeep.client import AsyncClient

# The app of each user, which says where its runs come from.
APPS, TABS = ["sidecar"] * 3 + ["plain"] * 2 + ["recorded"], 4
KINDS = ["kill", "terminate", "freeze", "cut", "mysql", "greed", "blackout", "kill_in_outage"]
# The greedy user has an app and an agent of its own, so that the record holds only the others.
GREEDY_APP = "greedy"


class Cluster:
    def __init__(self, record, mysql, links, ports, agents, folder, chance, module):
        self.ports, self.command = ports, (sys.executable, "-m", module)
        self.blackouts = cycle([0, 20, 1, 0])
        self.record, self.mysql, self.links, self.chance = record, mysql, links, chance
        self.flags = ["--shutdown-grace", "500ms", "--log-level", "error"]
        self.flags += ["--jwt-secret", SECRET, "--service-key", SERVICE_KEY]
        self.flags += [word for agent in agents for word in ("--agent", agent)]
        self.folder = Path(folder)
        self.instances = [None] * len(links)
        self.logs = []

    async def start(self, n):
        own = ["--database", self.links[n].url, "--data-dir", self.folder / str(n)]
        own += ["--grpc", f"127.0.0.1:{self.ports[n]}"]
        started = await Process.launch(*self.flags, *own, command=self.command)
        before, self.instances[n] = self.instances[n], started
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

    async def blackout(self, _):
        await asyncio.gather(*(each.kill() for each in self.instances))
        await asyncio.sleep(next(self.blackouts))
        await asyncio.gather(*map(self.start, range(len(self.instances))))

    async def kill_in_outage(self, n):
        await asyncio.to_thread(self.mysql.kill)
        await asyncio.sleep(self.chance.choice([0, 0.5]))
        await self.instances[n].kill()
        await asyncio.to_thread(self.mysql.start)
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


async def campaign(seed, faults, runs, kinds=KINDS, module="threadkeep"):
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
        ports = [free_port() for _ in links]
        servers = [f"127.0.0.1:{port}" for port in ports]
        sidecar = await stack.enter_async_context(
            sidecar_for(agent_url, servers, "--log-level", "error")
        )
        agents = [f"plain={agent_url}", f"sidecar={sidecar.url}", "recorded=none"]
        agents += [f"{GREEDY_APP}={silent_url}"]
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        cluster = Cluster(record, mysql, links, ports, agents, folder, chance, module)
        stack.push_async_callback(cluster.close)
        await asyncio.gather(*map(cluster.start, range(3)))
        if "greed" in kinds:
            async with cluster.greedy_client(0) as greedy:
                await greed.store_images(greedy)
        balancer = await stack.enter_async_context(proxy_to(*(("127.0.0.1", p) for p in ports)))
        backend = await stack.enter_async_context(
            AsyncClient(
                f"127.0.0.1:{balancer.port}", token=SERVICE_KEY, app="recorded", timeout=120
            )
        )
        users = [
            (partial(RecordingUser, backend) if app == "recorded" else User)(
                record, cluster.instances, app, f"u{n}", tab, seed
            )
            for n, app in enumerate(APPS)
            for tab in range(TABS)
        ]
        record.outliving = {each.user for each in users if each.app != "plain"}
        is_over = asyncio.Event()

        async def work(user):
            while not is_over.is_set():
                await user.act()

        async with asyncio.TaskGroup() as group:
            for user in users:
                group.create_task(work(user))
            while len(record.faults) < faults or len(record.calls) < runs:
                for kind in chance.sample(kinds, len(kinds)):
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
        cluster.logs.append(sidecar.log)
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
    outliving = [run for name, run in record.runs.items() if name.split("-")[0] in record.outliving]
    endings = Counter(run.code or run.status for run in outliving)
    print(f"{len(outliving)} of them through the sidecar or RecordRun: {dict(endings)}")
    print(f"{len(record.acks)} acknowledgements, {len(record.sightings)} sightings")
    print(f"{record.peak_mib:.0f} MiB at most beside the greedy caller")
    print(f"{len(found)} violations")
    sys.exit(bool(found or logs))


if __name__ == "__main__":
    main()
