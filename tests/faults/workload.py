"""The campaign's agent and users, who write down all that they do and are told."""

import asyncio
import random
import time
from contextlib import aclosing, suppress
from itertools import count

import grpc
from aiohttp import web

from tests.faults.record import Ack, AgentCall, Sighting, StoredRun, StoredThread
from tests.support import events as ev
from tests.support.agent import sse
from tests.support.client import reason_of
from tests.support.waiting import until
from threadkeep.agui.events import NOTE, Violation
from threadkeep.agui.fold import Fold
from threadkeep.api.handlers import mapping
from threadkeep.client import Conflict, RunFailed
from threadkeep.v1.messages_pb2 import RunAgentInput
from threadkeep.v1.threads_pb2 import RunStatus

PATIENCE = 3
RETRYABLE = ("UNAVAILABLE", "STORAGE_UNAVAILABLE", "SHUTTING_DOWN", "THREAD_CHANGED", "CANCELLED")
EXPECTED = (
    "THREAD_BUSY",
    "NO_LIVE_RUN",
    "ITEM_SENT",
    "ITEM_HELD",
    "ITEM_REMOVED",
    "ITEM_NOT_FOUND",
)
EXPECTED += ("MESSAGE_NOT_FOUND", "THREAD_NOT_FOUND", "QUEUE_FULL", "NO_AGENT")
POISON = [ev.delta("never opened", "x"), ev.start("a"), {"type": "STATE_DELTA", "delta": 1}]


async def answer(record, run_input):
    """Yields the events of a run, some at a time."""
    name, who = run_input["runId"], run_input["forwardedProps"]["threadkeep"]
    shown = [message["content"] for message in run_input["messages"]]
    call = AgentCall(who["userId"], who["threadId"], run_input["threadId"], shown)
    record.calls.setdefault(name, []).append(call)
    chance, message = random.Random(name), f"answer {name}"
    await asyncio.sleep(chance.choice([0, 0, 0, 0.3]))
    yield ev.STARTED, ev.start(message)
    for number in range(chance.choice([1, 3, 10, 10, 30, 150])):
        call.tokens.append((f"{name}/{number} ", time.time()))
        yield (ev.delta(message, call.tokens[-1][0]),)
        await asyncio.sleep(0.02)
    call.breaks_the_protocol = is_bad = chance.random() < 0.05 and "last" not in name
    yield *[chance.choice(POISON)] * is_bad, ev.end(message), ev.FINISHED


def agent_for(record):
    async def agent(request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        with suppress(ConnectionError):
            async with aclosing(answer(record, await request.json())) as batches:
                async for events in batches:
                    await response.prepare(request)
                    await response.write(sse(*events))
        return response

    return agent


class User:
    """One tab of a user. Several share each thread, and all users have the same thread ids."""

    def __init__(self, record, instances, app, user, tab, seed):
        self.app = app
        self.record, self.instances, self.user = record, instances, user
        self.chance = random.Random(f"{seed} {user} {tab}")
        self.names = (f"{user}-{tab}-{number}" for number in count())
        self.thread = f"t{tab % 2}"
        self.sent = []
        record.threads[user, self.thread] = None

    def call(self, method, **fields):
        instance = self.chance.choice(self.instances)
        return getattr(instance, method)(
            app=self.app, user_id=self.user, thread_id=self.thread, **fields
        )

    def ack(self, kind, name):
        self.record.acks.append(Ack(kind, self.user, self.thread, name))

    async def retrying(self, attempt):
        """Repeat on any instance until there is an answer. False for a refusal that is in order."""
        while True:
            try:
                return await attempt()
            except TimeoutError:
                pass
            except (grpc.RpcError, grpc.aio.UsageError) as error:
                reason = reason_of(error) if isinstance(error, grpc.RpcError) else "CANCELLED"
                if reason in EXPECTED:
                    return False
                if reason not in RETRYABLE:
                    raise
            await asyncio.sleep(0.1)

    async def command(self, method, **fields):
        return await self.retrying(lambda: asyncio.wait_for(self.call(method, **fields), PATIENCE))

    async def follow(self, method, **fields):
        """Read a stream to its end, resuming by its cursor, and note the last run in it."""
        events, cursor = [], ""

        async def attempt():
            nonlocal cursor
            stream = self.call(method, cursor=cursor, **fields)
            try:
                while True:
                    async with asyncio.timeout(PATIENCE):
                        if not await stream.read():
                            return True
                    is_queued = getattr(stream.responses[-1], "item_id", "")
                    if stream.responses[-1].fresh or not (cursor or is_queued):
                        self.note(events)
                        events.clear()
                    events.extend(stream.events)
                    stream.events.clear()
                    if stream.responses[-1].HasField("cursor"):
                        cursor = stream.cursor
                    if self.chance.random() < 0.02:
                        raise TimeoutError
            finally:
                stream.drop()

        await self.retrying(attempt)
        self.note(events)
        return events

    def note(self, events):
        fold, is_valid, is_live = None, True, False
        for event in events:
            if event["type"] == "RUN_STARTED":
                self.note_run(fold, is_valid, is_live)
                fold, is_live = Fold(), "input" in event
            is_live |= event["type"] == "TEXT_MESSAGE_START"
            try:
                fold.apply(
                    event | {NOTE: {"late": [], "edits": []}} if "messages" in event else event
                )
            except Violation, AttributeError:
                is_valid = False
        self.note_run(fold, is_valid, is_live)

    def note_run(self, fold, is_valid, is_live):
        if fold is None or not (is_live or not is_valid):
            return
        name, ending = fold.opening["runId"], fold.ending
        text = next((m["content"] for m in fold.messages if m["id"] == f"answer {name}"), "")
        status = ending and (
            "failed" if "message" in ending else "stopped" if "outcome" in ending else "succeeded"
        )
        self.record.sightings.append(Sighting(self.user, self.thread, name, text, status, is_valid))

    async def send(self, name, if_busy):
        run_input = {"runId": name, "messages": [ev.user(name)]}
        events = await self.follow("Run", input=run_input, if_busy=f"IF_BUSY_{if_busy}")
        if events:
            self.ack("message", name)
            self.sent.append(name)
        return events

    async def act(self):
        name, roll = next(self.names), self.chance.random()
        if roll < 0.5:
            await self.send(name, self.chance.choice(["REJECT", "ENQUEUE", "ENQUEUE", "INTERRUPT"]))
        elif roll < 0.7:
            await self.follow("Snapshot", limit=4)
        elif roll < 0.88:
            if await self.command("Enqueue", input={"runId": name, "messages": [ev.user(name)]}):
                self.ack("message", name)
                if roll < 0.74:
                    self.record.removals.add(name)
                    if await self.command("RemoveItem", item_id=name, request_id=name) is not False:
                        self.ack("removal", name)
                elif roll < 0.78:
                    await self.command("SendNow", item_id=name, request_id=name)
        elif roll < 0.96:
            await self.command("CancelRun", request_id=name)
        elif self.sent and await self.command(
            "Rollback", message_id=self.sent[-1], request_id=name
        ):
            self.ack("rollback", self.sent.pop())
        await asyncio.sleep(self.chance.random() / 10)

    async def inspect(self):
        """The thread as it is stored once all is quiet, and whether it still works."""
        await until(self.is_quiet, 60, pause=0.2)
        last = await self.send(f"{self.user}-last-{self.thread}", "REJECT")
        await until(self.is_quiet, 60, pause=0.2)
        loads = (await self.follow("Snapshot"))[-1]["type"] == "RUN_FINISHED"

        runs, token = [], None
        while token != "":
            page = await self.command("ListMessages", page_size=500, page_token=token)
            texts = {each.message.id: each.message.content for each in page.messages}
            runs[:0] = [_stored(run, texts.get(f"answer {run.run_id}", "")) for run in page.runs]
            token = page.next_page_token
        queue = [item.id for item in (await self.command("ListQueue")).items]
        works = bool(last) and last[-1]["type"] == "RUN_FINISHED"
        self.record.threads[self.user, self.thread] = StoredThread(runs, queue, loads, works)

    async def is_quiet(self):
        if not (response := await self.command("GetThread")):
            return True
        thread = response.thread
        is_live = thread.status == RunStatus.RUN_STATUS_LIVE
        return not is_live and (thread.queue_held or not thread.queue_length)


class RecordingUser(User):
    """One whose answers a backend writes, with the Python SDK."""

    def __init__(self, client, *arguments):
        super().__init__(*arguments)
        self._thread = client.thread(self.thread, user_id=self.user)

    async def send(self, name, if_busy):
        run_input = RunAgentInput(run_id=name, messages=[ev.user(name)])
        if_busy = "interrupt" if if_busy == "INTERRUPT" else "reject"
        with suppress(Conflict, RunFailed):
            async with self._thread.record(input=run_input, if_busy=if_busy) as run:
                self.ack("message", name)
                self.sent.append(name)
                async with aclosing(answer(self.record, mapping.to_json(run.input))) as batches:
                    async for events in batches:
                        for event in events:
                            run.emit(event)
            return [ev.FINISHED]
        return []


def _stored(run, text):
    status = RunStatus.Name(run.status).removeprefix("RUN_STATUS_").lower()
    times = (time.ToMilliseconds() / 1000 for time in (run.start_time, run.end_time))
    return StoredRun(run.run_id, status, run.error_code, *times, text, run.rolled_back)
