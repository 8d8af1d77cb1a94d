"""What each greedy behaviour costs ten other users, who are in mid-answer on its instance."""

from contextlib import AsyncExitStack, asynccontextmanager

from tests.bench import report
from tests.support import events as ev
from tests.support import greed
from tests.support.agent import ScriptedAgent, serving
from tests.support.caps import capped, neighbour
from tests.support.process import Process
from tests.support.tokens import SECRET, signed

OTHERS = 10


async def measure(lab, options):
    agent, database = ScriptedAgent(), lab.database()
    agent.plays(*ev.run())
    agent_url = await lab.stack.enter_async_context(serving(agent.handle))

    @asynccontextmanager
    async def instance():
        """A new one for each row, as a process seldom gives memory back."""
        where = ["--database", database, "--data-dir", lab.folder()]
        keep = await Process.launch("--agent", agent_url, "--jwt-secret", SECRET, *where)
        keep.headers = signed("greedy")
        try:
            yield keep
        finally:
            await keep.close()

    async with instance() as keep:
        await greed.store_images(keep)
        for behave in greed.BEHAVIOURS.values():  # So that building a request delays no token.
            await behave(keep)
    lines = []
    for name, behave in greed.BEHAVIOURS.items():
        rounds = []
        for _ in range(options.rounds):
            async with instance() as keep:
                rounds.append(await beside_others(keep, agent, behave))
        failures, waits, peaks = zip(*rounds, strict=True)
        lines.append([name, str(sum(failures)), report.spread(waits), report.number(max(peaks))])
    report.table(
        ["", "Other runs failed", "Longest wait of a token (ms)", "Peak memory (MiB)"], lines
    )


async def beside_others(keep, agent, behave):
    runs, failures = [AsyncExitStack() for _ in range(OTHERS)], 0
    tokens = [
        await run.enter_async_context(neighbour(keep, agent, signed(f"user {n}")))
        for n, run in enumerate(runs)
    ]
    async with capped(keep, 4096) as usage:
        for each in tokens:
            each.longest_wait = 0
        await behave(keep)
    for run in runs:
        try:
            await run.aclose()
        except Exception:
            failures += 1
    return failures, 1000 * max(each.longest_wait for each in tokens), usage.peak_mib
