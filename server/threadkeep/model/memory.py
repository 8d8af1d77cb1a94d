"""The `threadId` under which an agent remembers a branch. Each such id names one *memory*."""

from collections.abc import Sequence

from msgspec.structs import replace

from threadkeep.agui.tags import TAG_DIGITS
from threadkeep.model.keys import derived_id
from threadkeep.model.thread import Heard, Standing, Thread


def go_on(
    thread: Thread,
    parent: int,
    before: Standing | None,
    number: int,
    missed: Sequence[int],
    added: Sequence[int],
    *,
    answers: bool,
    reads_last: bool,
    holds_messages: bool,
) -> tuple[Thread, Heard]:
    """The memory for a run: the one that leads up to `parent` if it can go on, or else a new one.

    `before` is the parent's standing, and `missed` are runs that the agent has not had since then.
    If `AddMessages` has made runs since, they are `added`.
    """
    anew = replace(thread, memories=[*thread.memories, thread.tree.size + 1]), Heard(number)
    children = thread.tree.children_of([parent, *added])
    if before is None or before.spoils_memory or sum(map(len, children.values())) > len(added):
        return anew
    missed = [*added, *missed]
    start = _start_of(thread, parent)
    if not answers and (
        # A checkpointer that is still parked at a question would ask it again, and not listen.
        before.status == "waiting"
        # Only the first message of a memory can tell such an agent what it has missed.
        or (reads_last and missed)
        # Release 0.1.0 began one with only the newest turns. LangGraph would append the rest.
        or (before.heard is None and holds_messages and thread.tree.parent(start))
    ):
        return anew
    heard = before.heard or Heard(start, is_untagged=True)
    withheld = heard.withheld or (parent if before.hides_removals else 0)
    is_cut_short = before.status in ("stopped", "failed")
    missed = [*heard.missed, *missed]
    return thread, replace(heard, missed=missed, withheld=withheld if is_cut_short else 0)


def agent_thread_id(thread: Thread, heard: Heard) -> str:
    return _memory_id(thread, max(run for run in thread.memories if run <= heard.since))


def agent_thread_ids(thread: Thread) -> list[str]:
    return [_memory_id(thread, run) for run in thread.memories]


def tag_of(thread_id: str, heard: Heard) -> str:
    """What makes message ids peculiar to a memory."""
    return "" if heard.is_untagged else thread_id[-TAG_DIGITS:]


def _start_of(thread: Thread, number: int) -> int:
    branch = thread.tree.branch(number)
    return next(run for run in reversed(thread.memories) if run in branch)


def _memory_id(thread: Thread, run: int) -> str:
    return derived_id(thread.epoch, "memory", str(run))
