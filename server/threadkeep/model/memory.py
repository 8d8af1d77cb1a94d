"""The `threadId` under which an agent remembers a branch. Each such id names one *memory*."""

from msgspec.structs import replace

from threadkeep.model.keys import derived_id
from threadkeep.model.thread import Thread


def with_memory_for(thread: Thread, parent: int, *, answers: bool) -> Thread:
    """Begin a new memory with the next run, unless the agent's last one leads up to `parent`."""
    standing = thread.standing
    # A checkpointer that is still parked at a question would ask it again instead of listening.
    is_parked = standing is not None and (
        standing.spoils_memory or (standing.status == "waiting" and not answers)
    )
    if parent and not is_parked and not thread.tree.children(parent):
        return thread
    return replace(thread, memories=[*thread.memories, thread.tree.size + 1])


def agent_thread_id(thread: Thread) -> str:
    """The id of the current branch's memory."""
    branch = thread.tree.branch(thread.head)
    return _memory_id(thread, next(run for run in reversed(thread.memories) if run in branch))


def agent_thread_ids(thread: Thread) -> list[str]:
    return [_memory_id(thread, run) for run in thread.memories]


def _memory_id(thread: Thread, run: int) -> str:
    return derived_id(thread.epoch, "memory", str(run))
