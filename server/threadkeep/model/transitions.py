"""Every transition of a thread. Each takes a thread and returns the next one.

A thread is in one of five phases:

    idle       no run is live, and the queue is empty
    held       no run is live, and the queue's items wait for a run that succeeds
    due        no run is live, and the first item is about to be sent
    live       a run is live
    stopping   a run is live, and its owner has been asked to stop it

`_PHASES` says where each transition may be taken, and where it can lead. Nothing outside this
module moves the head, or changes a run's status or the queue.
"""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Concatenate

from msgspec.structs import replace

from threadkeep.limits import QUEUE_ID_BYTES
from threadkeep.model.thread import (
    NOBODY,
    Item,
    Phase,
    Queue,
    Standing,
    StateTrail,
    Thread,
    id_bytes,
)
from threadkeep.model.tree import Tree

_AT_REST: set[Phase] = {"idle", "held"}
_RUNNING: set[Phase] = {"live", "stopping"}
_WITH_ITEMS: set[Phase] = {"held", "due", *_RUNNING}
_NOT_RUNNING: set[Phase] = {*_AT_REST, "due"}
_ANY = _NOT_RUNNING | _RUNNING

# Transition: the phases that it is taken from, and those that it leads to.
_PHASES: dict[str, tuple[set[Phase], set[Phase]]] = {
    "start": (_AT_REST, {"live"}),
    "end": (_RUNNING, _NOT_RUNNING),
    "hand_over": (_RUNNING, _RUNNING),
    "end_import": ({"live"}, _AT_REST),
    "take_back": (_NOT_RUNNING, _NOT_RUNNING),
    "stop": ({"due", *_RUNNING}, {"held", "stopping"}),
    "hold": (_WITH_ITEMS, {"held", *_RUNNING}),
    "release": ({"held", "due"}, {"due"}),
    "enqueue": (_ANY, _WITH_ITEMS),
    "hurry": (_WITH_ITEMS, {"due", "stopping"}),
    "take_item": ({"held", "due"}, _AT_REST),
    "edit_item": (_WITH_ITEMS, _WITH_ITEMS),
    "move_item": (_WITH_ITEMS, _WITH_ITEMS),
    "remove_item": (_WITH_ITEMS, _ANY),
    "move_head": (_NOT_RUNNING, _AT_REST),
    "end_loading": ({"idle"}, {*_AT_REST, "live"}),
    "delete": (_NOT_RUNNING, {"idle"}),
}

_DROPPED_ITEMS = 200
_LAST_IDS = 16
_RECEIPTS = 64


class IllegalTransition(Exception):
    """A bug: commands check a thread's phase, and refuse their callers, before they come here."""


def _transition[**P](
    change: Callable[Concatenate[Thread, P], Thread],
) -> Callable[Concatenate[Thread, P], Thread]:
    sources, targets = _PHASES[change.__name__]

    @wraps(change)
    def checked(thread: Thread, /, *args: P.args, **kwargs: P.kwargs) -> Thread:
        if thread.phase not in sources:
            raise IllegalTransition(f"{change.__name__} on a thread that is {thread.phase}")
        if (after := change(thread, *args, **kwargs)).phase not in targets:
            raise IllegalTransition(f"{change.__name__} left a thread {after.phase}")
        return after

    return checked


# Runs


@_transition
def start(thread: Thread, run_id: str, parent: int, trail: StateTrail, time: int) -> Thread:
    """Open a run after `parent`, whose state has this trail. Whoever commits it is its owner."""
    tree = thread.tree.grow(parent)
    return replace(
        thread,
        tree=tree,
        head=tree.size,
        standing=Standing(run_id, "live"),
        trail=trail,
        owner=None,
        created_at=thread.created_at or time,
        updated_at=time,
    )


@_transition
def hand_over(thread: Thread) -> Thread:
    """Whoever commits this owns the live run, and its last owner can store no more of it."""
    return replace(thread, owner=None, handovers=thread.handovers + 1)


@_transition
def end(
    thread: Thread,
    standing: Standing,
    trail: StateTrail,
    time: int,
    *,
    was_stopped: bool,
    queue_delay: int,
) -> Thread:
    """End the live run. Only a success that nobody tried to stop lets the queue go on."""
    ended = _closed(thread, standing, trail, time)
    if thread.queue.urgent:
        return release(ended, time)
    goes_on = standing.status == "succeeded" and not (was_stopped or thread.stopping)
    return release(ended, time + queue_delay) if goes_on and thread.queue.items else ended


@_transition
def end_import(thread: Thread, standing: Standing, trail: StateTrail, time: int) -> Thread:
    """End a run that only holds what a caller brought. The queue takes no notice of it."""
    return _closed(thread, standing, trail, time)


@_transition
def take_back(thread: Thread, standing: Standing, trail: StateTrail) -> Thread:
    """Go back from a run whose answer never reached the agent, to the wait that it answered."""
    tree = replace(thread.tree, undelivered=[*thread.tree.undelivered, thread.head])
    head, moves = tree.parent(thread.head), thread.moves + 1
    return replace(thread, tree=tree, head=head, standing=standing, trail=trail, moves=moves)


@_transition
def stop(thread: Thread) -> Thread:
    """Ask the live run's owner to stop it, and hold the queue, even an item that was hurried."""
    held = hold(thread) if thread.queue.items else thread
    return replace(held, stopping=bool(thread.live))


def _closed(thread: Thread, standing: Standing, trail: StateTrail, time: int) -> Thread:
    return replace(
        thread, standing=standing, trail=trail, stopping=False, resumable=None, updated_at=time
    )


# The queue


@_transition
def hold(thread: Thread, obstacle: str = "") -> Thread:
    return _with_queue(thread, due_at=None, urgent=None, obstacle=obstacle)


@_transition
def release(thread: Thread, due_at: int) -> Thread:
    return _with_queue(thread, due_at=due_at, obstacle="")


@_transition
def enqueue(thread: Thread, item: Item) -> Thread:
    return _with_queue(thread, items=[*thread.queue.items, item])


@_transition
def hurry(thread: Thread, item: Item, time: int) -> Thread:
    """Put an item first, and have it sent now, or as soon as the live run has been stopped."""
    first = _with_queue(thread, items=[item, *_others(thread.queue, item)], urgent=item.id)
    return replace(first, stopping=True) if thread.live else release(first, time)


@_transition
def take_item(thread: Thread, item: Item) -> Thread:
    """Take out the item whose run is started in the same change."""
    return _with_queue(hold(thread), items=_others(thread.queue, item))


@_transition
def edit_item(thread: Thread, item: Item, edited: Item) -> Thread:
    if gone := [name for name in item.message_ids if name not in edited.message_ids]:
        thread = _noting_dropped(thread, replace(item, message_ids=gone))
    items = [edited if each.id == item.id else each for each in thread.queue.items]
    return _with_queue(thread, items=items)


@_transition
def move_item(thread: Thread, item: Item, index: int) -> Thread:
    others = _others(thread.queue, item)
    return _with_queue(thread, items=[*others[:index], item, *others[index:]])


@_transition
def remove_item(thread: Thread, item: Item) -> Thread:
    """If the item was hurried, no other takes its place: the queue is held."""
    others = _others(thread.queue, item)
    if thread.queue.urgent == item.id or not others:
        thread = hold(thread)
    if thread.queue.items[0].id == item.id:
        thread = _with_queue(thread, obstacle="")
    return _with_queue(_noting_dropped(thread, item), items=others)


def _others(queue: Queue, item: Item) -> list[Item]:
    return [each for each in queue.items if each.id != item.id]


def _noting_dropped(thread: Thread, item: Item) -> Thread:
    return _with_queue(thread, dropped=[*thread.queue.dropped, item][-_DROPPED_ITEMS:])


def _with_queue(thread: Thread, **changes: object) -> Thread:
    return replace(thread, queue=replace(thread.queue, **changes))


# The head, and the whole thread


@_transition
def move_head(
    thread: Thread, head: int, standing: Standing | None, trail: StateTrail, undo: Sequence[int]
) -> Thread:
    """Go to another run, which ended with this standing. That holds the queue."""
    if standing and thread.tree.children(head):
        standing = standing.passed()
    held = hold(thread) if thread.queue.items else thread
    return replace(
        held, head=head, standing=standing, trail=trail, undo=undo, moves=thread.moves + 1
    )


@_transition
def end_loading(thread: Thread, record: Thread) -> Thread:
    """Become an exported thread, whose rows are all stored. Nothing of it is to call an agent.

    A run that was live in the export is left to be ended as one whose instance was lost.
    """
    standing = record.standing
    if standing and thread.epoch != record.epoch:  # The agent's thread ids derive from that.
        standing = replace(standing, spoils_memory=True)
    return replace(
        record,
        version=thread.version,
        epoch=thread.epoch,
        moves=thread.moves + 1,
        origin=thread.origin,
        standing=standing,
        queue=replace(record.queue, due_at=None, urgent=None, was_held=True),
        former_memories=[*dict.fromkeys([*thread.former_memories, *record.former_memories])],
        owner=NOBODY,
        stopping=False,
        resumable=None,
        handovers=thread.handovers,
        restoring=None,
        unerased=None,
    )


@_transition
def delete(thread: Thread, epoch: str, former_memories: Sequence[str]) -> Thread:
    """Keep only what stops a tab that was left open from bringing the conversation back."""
    # One with no runs may hold attachments, so it too moves on to a new first number.
    size = max(thread.tree.size, thread.tree.first if thread.exists else 0)
    return Thread(
        version=thread.version,
        epoch=epoch,
        tree=Tree(size, first=size + 1),
        moves=thread.moves + 1,
        former_memories=former_memories,
        unerased=((thread.unerased or (thread.tree.first,))[0], size),
    )


# What goes with any transition


def with_receipts(thread: Thread, *receipts: str) -> Thread:
    return replace(thread, receipts=[*thread.receipts, *filter(None, receipts)][-_RECEIPTS:])


def disown(thread: Thread) -> Thread:
    """Whoever commits this takes over what its owner left undone."""
    return replace(thread, owner=None)


def abandon(thread: Thread) -> Thread:
    """Leave what is undone to the other instances."""
    return replace(thread, owner=NOBODY)


def next_version(thread: Thread, instance: str, time: int) -> Thread:
    """The thread as an instance commits it. While it has work pending, it has an owner."""
    owner = (thread.owner or instance) if thread.needs_owner else None
    queue = _bounded(thread.queue)
    if queue.was_held != (thread.phase == "held"):
        queue = replace(queue, was_held=not queue.was_held)
    return replace(thread, version=thread.version + 1, owner=owner, changed_at=time, queue=queue)


def _bounded(queue: Queue) -> Queue:
    """Forget ids that serve only to notice a resending, before they make a record too large."""
    while queue.dropped and id_bytes(queue.dropped) > QUEUE_ID_BYTES:
        queue = replace(queue, dropped=queue.dropped[(len(queue.dropped) + 1) // 2 :])
    if queue.items and id_bytes(queue.items) > QUEUE_ID_BYTES:  # Release 0.1.0 had no limit.
        items = [replace(each, message_ids=each.message_ids[-_LAST_IDS:]) for each in queue.items]
        queue = replace(queue, items=items)
    return queue
