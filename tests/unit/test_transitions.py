"""Any sequence of transitions leaves a sound thread, and keeps the queue's rules."""

import ast
from contextlib import suppress

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from tests.support.programs import ROOT
from threadkeep.model import transitions
from threadkeep.model.facts import ItemDue, chores_of
from threadkeep.model.thread import Item, Standing, StateTrail, Thread
from threadkeep.model.transitions import IllegalTransition
from threadkeep.store import thread_record

TRAIL = StateTrail()
picks = st.integers(0, 50)
has_items = precondition(lambda self: self.thread.queue.items)


def in_phase(*phases):
    return precondition(lambda self: self.thread.phase in phases)


class Threads(RuleBasedStateMachine):
    """Beside the thread it keeps what a user would expect: the order, and what may run next."""

    def __init__(self):
        super().__init__()
        self.thread, self.time = Thread(), 0
        self.order, self.hurried, self.is_stopped, self.is_due = [], None, False, False
        self.start(0)

    def commit(self, thread):
        self.time += 1
        self.thread = transitions.next_version(thread, "me", self.time)

    def item(self, pick):
        return self.thread.queue.items[pick % len(self.order)]

    def some_run(self, pick):
        runs = [0, *range(self.thread.tree.first, self.thread.tree.size + 1)]
        return runs[pick % len(runs)]

    @in_phase("idle", "held")
    @rule(pick=picks)
    def start(self, pick):
        parent = self.some_run(pick)
        self.commit(transitions.start(self.thread, f"r{self.time}", parent, TRAIL, self.time + 1))
        assert self.thread.tip == parent

    @in_phase("due")
    @rule()
    def send_due_item(self):
        item, head = self.thread.queue.next_item, self.thread.head
        assert item.id == (self.hurried or self.order[0])
        taken = transitions.take_item(self.thread, item)
        self.commit(transitions.start(taken, item.id, head, TRAIL, self.time))
        self.order.remove(item.id)
        self.hurried, self.is_due = None, False

    @in_phase("live", "stopping")
    @rule(status=st.sampled_from(["succeeded", "waiting", "stopped", "failed"]), here=st.booleans())
    def end(self, status, here):
        standing = Standing(self.thread.standing.run_id, status)
        self.commit(
            transitions.end(
                self.thread, standing, TRAIL, self.time, was_stopped=here, queue_delay=5
            )
        )
        goes_on = status == "succeeded" and not (here or self.is_stopped)
        self.is_due, self.is_stopped = bool(self.hurried or (goes_on and self.order)), False

    @in_phase("due", "live", "stopping")
    @rule()
    def stop(self):
        self.commit(transitions.stop(self.thread))
        self.hurried, self.is_due, self.is_stopped = None, False, bool(self.thread.live)

    @rule()
    def enqueue(self):
        self.order.append(name := f"i{self.time}")
        self.commit(transitions.enqueue(self.thread, Item(name, self.time, [name], self.time)))

    @has_items
    @rule(pick=picks)
    def hurry(self, pick):
        item = self.item(pick)
        self.commit(transitions.hurry(self.thread, item, self.time))
        self.order.sort(key=lambda name: name != item.id)
        self.hurried = item.id
        self.is_stopped, self.is_due = bool(self.thread.live), not self.thread.live

    @has_items
    @rule(pick=picks, index=picks)
    def move(self, pick, index):
        item = self.item(pick)
        self.commit(transitions.move_item(self.thread, item, index))
        self.order.remove(item.id)
        self.order.insert(index, item.id)

    @has_items
    @rule(pick=picks)
    def edit(self, pick):
        item = self.item(pick)
        edited = Item(item.id, self.time, [f"m{self.time}"], item.created_at)
        self.commit(transitions.edit_item(self.thread, item, edited))
        assert self.thread.queue.find(item.id) == edited
        assert self.thread.queue.dropped[-1].message_ids == item.message_ids

    @has_items
    @rule(pick=picks)
    def remove(self, pick):
        item = self.item(pick)
        self.commit(transitions.remove_item(self.thread, item))
        self.order.remove(item.id)
        if self.hurried == item.id or not self.order:
            self.hurried, self.is_due = None, False

    @in_phase("idle", "held", "due")
    @rule(pick=picks)
    def move_head(self, pick):
        head = self.some_run(pick)
        standing = Standing("r", "waiting", open_calls=["c"]) if head else None
        self.commit(transitions.move_head(self.thread, head, standing, TRAIL, []))
        self.hurried, self.is_due = None, False
        if head:
            was_answered = bool(self.thread.tree.children(head))
            assert (self.thread.standing.status == "waiting") != was_answered

    @in_phase("idle", "held", "due")
    @rule()
    def delete(self):
        size = self.thread.tree.size
        self.commit(transitions.delete(self.thread, "epoch", []))
        self.order, self.hurried, self.is_due = [], None, False
        assert self.thread.was_deleted
        assert self.thread.tree.grow(0).size == size + 1

    @rule()
    def a_second_run_or_ending_is_refused(self):
        with suppress(IllegalTransition):
            transitions.start(self.thread, "again", 0, TRAIL, 1)
            assert not self.thread.is_busy
        with suppress(IllegalTransition):
            ended = Standing("r", "failed")
            transitions.end(self.thread, ended, TRAIL, 1, was_stopped=False, queue_delay=0)
            assert self.thread.live

    @invariant()
    def is_as_expected(self):
        thread = self.thread
        assert [item.id for item in thread.queue.items] == self.order
        assert (thread.phase == "due") == self.is_due
        assert (thread.phase == "stopping") == self.is_stopped
        assert any(isinstance(chore, ItemDue) for chore in chores_of(thread)) == self.is_due
        assert (thread.owner == "me") == bool(thread.live or chores_of(thread))

    @invariant()
    def is_stored_and_read_back(self):
        data = thread_record.dump(self.thread)
        loaded = thread_record.load(data)
        assert (thread_record.dump(loaded), loaded.as_read) == (data, None)


TestThreads = Threads.TestCase
TestThreads.settings = settings(max_examples=60, stateful_step_count=40)


def test_a_thread_that_never_existed_is_not_one_that_was_deleted():
    assert not Thread().was_deleted


@pytest.mark.parametrize("field", ["due_at", "urgent", "stopping", "head", "standing", "tree"])
def test_only_transitions_change_a_threads_phase_or_head(field):
    writers = {
        path.name
        for path in (ROOT / "server").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Call)
        and getattr(node.func, "id", "") in ("replace", "_with_queue")
        and any(keyword.arg == field for keyword in node.keywords)
    }
    assert writers == {"transitions.py"}
