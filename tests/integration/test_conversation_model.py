"""Any mix of commands, endings and restarts, held against a small model of a thread."""

import asyncio
import tempfile
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.support import events as ev
from tests.support.client import refused
from tests.support.hosted import Hosted
from tests.support.waiting import until
from threadkeep.v1.threads_pb2 import RunStatus

QUESTION = {"id": "i", "reason": "approval"}
picks = st.integers(0, 5)


@dataclass
class Run:
    """A run of the model: the user messages of the branch up to it, and how it stands."""

    said: list[str]
    status: str = "LIVE"
    parent: Run | None = None
    has_children: bool = False


@dataclass
class Agent:
    """Does nothing until it is told how to end."""

    shown: list[list[str]] = field(default_factory=list)
    live: list[asyncio.Future] = field(default_factory=list)
    overlapped: bool = False

    async def __call__(self, run_input):
        self.shown.append([m["content"] for m in run_input["messages"] if m["role"] == "user"])
        self.overlapped |= bool(self.live)
        self.live.append(ending := asyncio.get_running_loop().create_future())
        try:
            yield ev.STARTED
            last = await ending
        finally:
            self.live.remove(ending)
        yield last


class Conversation(RuleBasedStateMachine):
    def __init__(self, loop, database_url, thread_id):
        super().__init__()
        self.do = lambda work: asyncio.run_coroutine_threadsafe(work, loop).result()
        self.directory = tempfile.TemporaryDirectory()
        self.agent, self.names = Agent(), (f"M{n}" for n in count())
        self.options = {"database": database_url, "data_dir": Path(self.directory.name)}
        self.options |= {"agent": [self.agent], "queue_delay": 0.001, "context_messages": 0}
        self.thread_id = thread_id
        self.keep = self.do(Hosted.launch(self.options))
        self.head = Run([], "UNSPECIFIED")
        self.queue, self.undo, self.expected = {}, [], []

    def teardown(self):
        self.do(self.keep.close())
        self.directory.cleanup()

    def call(self, method, **fields):
        async def call():
            started = getattr(self.keep, method)(thread_id=self.thread_id, **fields)
            return await (started.read() if method == "Run" else started)

        return self.do(call())

    def start(self, *said):
        self.head.has_children = True
        self.head = Run([*self.head.said, *said], parent=self.head)
        self.expected.append(self.head.said)

    def halt(self, status="STOPPED"):
        if self.is_live:
            self.head.status = status

    def move_to(self, run):
        self.halt()
        self.head = run
        if run.status == "WAITING" and run.has_children:
            run.status = "SUCCEEDED"

    def item(self, pick):
        return list(self.queue)[pick % len(self.queue)]

    @property
    def is_live(self):
        return self.head.status == "LIVE"

    @rule(if_busy=st.sampled_from(["REJECT", "INTERRUPT"]))
    def send(self, if_busy):
        name = next(self.names)
        fields = {"input": {"messages": [ev.user(name)]}, "if_busy": f"IF_BUSY_{if_busy}"}
        if self.is_live and if_busy == "REJECT":
            with refused("THREAD_BUSY"):
                self.call("Run", **fields)
        else:
            self.call("Run", **fields)
            self.halt()
            self.start(name)

    @rule(times=st.integers(1, 3))
    def enqueue(self, times):
        for name in [next(self.names) for _ in range(times)]:
            sent = self.call("Enqueue", input={"runId": name, "messages": [ev.user(name)]}).sent
            assert sent == (self.head.status not in ("LIVE", "WAITING"))
            self.start(name) if sent else self.queue.update({name: name})
            self.matches_the_model()

    @precondition(lambda self: self.queue)
    @rule(pick=picks)
    def edit(self, pick):
        item = self.item(pick)
        self.queue[item] += "'"
        self.call("EditItem", item_id=item, text=self.queue[item])

    @precondition(lambda self: self.queue)
    @rule(pick=picks, index=picks)
    def move(self, pick, index):
        item = self.item(pick)
        self.call("MoveItem", item_id=item, index=index)
        order = [each for each in self.queue if each != item]
        order.insert(index, item)
        self.queue = {each: self.queue[each] for each in order}

    @precondition(lambda self: self.queue)
    @rule(pick=picks)
    def remove(self, pick):
        self.call("RemoveItem", item_id=self.item(pick))
        del self.queue[self.item(pick)]

    @precondition(lambda self: self.queue)
    @rule(pick=picks)
    def send_now(self, pick):
        self.call("SendNow", item_id=self.item(pick))
        self.halt()
        self.start(self.queue.pop(self.item(pick)))

    @precondition(lambda self: self.is_live)
    @rule()
    def stop(self):
        self.call("CancelRun")
        self.halt()

    @precondition(lambda self: self.is_live)
    @rule(status=st.sampled_from(["SUCCEEDED", "SUCCEEDED", "WAITING", "WAITING", "FAILED"]))
    def agent_ends(self, status):
        async def end(event):
            self.agent.live[0].set_result(event)

        failure = ev.event("RUN_ERROR", message="Failed.")
        self.do(
            end(
                {"SUCCEEDED": ev.FINISHED, "WAITING": ev.interrupted(QUESTION)}.get(status, failure)
            )
        )
        self.halt(status)
        if status == "SUCCEEDED" and self.queue:
            self.start(self.queue.pop(self.item(0)))

    @rule()
    def approve(self):
        answer = {"messages": [], "resume": [{"interruptId": "i", "status": "resolved"}]}
        if self.head.status == "WAITING":
            self.call("Run", input=answer)
            self.start()
        else:
            with refused("NOT_WAITING"):
                self.call("Run", input=answer)

    @precondition(lambda self: self.head.said)
    @rule(pick=picks)
    def roll_back(self, pick):
        kept = pick % len(self.head.said)
        self.call("Rollback", message_id=self.head.said[kept].rstrip("'"))
        self.undo.append(target := self.head)
        while len(target.said) > kept:
            target = target.parent
        self.move_to(target)

    @precondition(lambda self: self.undo)
    @rule()
    def cancel_rollback(self):
        self.call("CancelRollback")
        self.move_to(self.undo.pop())

    @precondition(lambda self: len(self.expected) % 4 == 3)
    @rule()
    def restart(self):
        self.do(self.keep.close())
        self.keep = self.do(Hosted.launch(self.options))
        self.halt("FAILED")

    @invariant()
    def matches_the_model(self):
        async def has_settled():
            thread = await self.keep.thread(thread_id=self.thread_id)
            status = RunStatus.Name(thread.status).removeprefix("RUN_STATUS_")
            return status == self.head.status and len(self.agent.shown) >= len(self.expected)

        if not self.expected:
            return
        self.do(until(has_settled, 5))
        assert self.agent.shown == self.expected
        assert not self.agent.overlapped
        assert self.do(self.keep.contents({"threadId": self.thread_id})) == self.head.said
        queue = self.call("ListQueue")
        assert {item.id: item.text for item in queue.items} == self.queue
        assert [item.id for item in queue.items] == list(self.queue)
        assert queue.held == bool(self.queue and not self.is_live)


async def test_no_message_is_lost_repeated_or_reordered(database_url):
    loop, threads = asyncio.get_running_loop(), count()
    await asyncio.to_thread(
        run_state_machine_as_test,
        lambda: Conversation(loop, database_url, f"t{next(threads)}"),
        settings=settings(max_examples=12, stateful_step_count=40, phases=[Phase.generate]),
    )
