"""Pages of a thread's messages, runs and events, on all of its branches."""

from collections.abc import Iterable
from dataclasses import dataclass

from threadkeep.agui import codec, transcript
from threadkeep.agui.events import Message
from threadkeep.agui.log import Entry
from threadkeep.agui.transcript import Piece
from threadkeep.auth.policy import Policy, Screen
from threadkeep.errors import Error, Reason, unknown_run
from threadkeep.limits import MIB
from threadkeep.model.cursor import Cursor
from threadkeep.model.keys import ThreadKey
from threadkeep.model.run import Run
from threadkeep.model.summary import Summary
from threadkeep.runs.feeds import Feeds
from threadkeep.store.queries import RunColumn
from threadkeep.threads.reading import Reading
from threadkeep.threads.threads import Threads
from threadkeep.threads.turns import newest_turns
from threadkeep.views.view import View

# A page fits the 4 MiB that a gRPC client takes by default.
PAGE_BYTES = 3 * MIB


@dataclass(frozen=True)
class ListedRun:
    summary: Summary
    parent_id: str
    # The runs that share its parent, itself included, oldest first.
    sibling_ids: list[str]
    is_on_branch: bool


@dataclass(frozen=True)
class ListedMessage:
    message: Message
    run: ListedRun


class Listing:
    """Pages go from newest to oldest. A token names the last run of the next one."""

    def __init__(self, threads: Threads, feeds: Feeds) -> None:
        self._threads, self._feeds = threads, feeds

    async def messages(
        self, key: ThreadKey, size: int, token: str, view: View, *, branch_only: bool
    ) -> tuple[list[ListedMessage], list[ListedRun], str]:
        """The newest whole turns within `size` messages, and their runs, oldest first."""
        best_effort = view.options.best_effort
        columns: tuple[RunColumn, ...] = () if token else ("piece", "summary")
        reading = await self._threads.read(key, columns, size // 2 + 2, best_effort=best_effort)
        thread, run = reading.thread, await self._feeds.peek(reading)
        start = _start(reading, token)
        live = Piece.of(run.fold) if run else None
        shown = live if start.number == thread.live else None

        def older(number: int) -> Iterable[int]:
            numbers = range(number, thread.tree.first - 1, -1)
            return (
                n for n in numbers if n != thread.live and (n in reading.branch or not branch_only)
            )

        numbers = await newest_turns(
            reading, older(start.number), size, lambda p: p.count, live=shown
        )
        bodies = await _bodies(reading, numbers, live, is_older=bool(token))
        if shown:
            bodies[start.number] = shown.body
        if (
            damage := None
            if best_effort
            else next(iter(reading.damage.values()), run and run.damage)
        ):
            raise Error(Reason.HISTORY_DAMAGED, f"The stored history is damaged: {damage}.")

        runs = await _describe(reading, list(bodies), run, view.policy)
        listed: list[ListedMessage] = []
        covered: list[ListedRun] = []
        room = PAGE_BYTES
        for number in reversed(bodies):
            messages = view.policy.messages(transcript.messages_in([bodies[number]]))
            if number == start.number and start.position:
                del messages[start.position :]
            room -= len(codec.encode(runs[number].summary.ending))
            if not (messages or runs[number].summary.imported):
                covered.append(runs[number])  # It said nothing, but may have failed or forked.
            while messages:
                # One turn can outgrow a page. The token then says how much of it is left.
                room -= view.options.length(codec.encode(messages[-1])) + 200
                if room < 0 and listed:
                    token = str(Cursor(thread.epoch, number, len(messages)))
                    return listed[::-1], covered[::-1], token
                if not covered or covered[-1] is not runs[number]:
                    covered.append(runs[number])
                listed.append(ListedMessage(messages.pop(), runs[number]))
        following = next(iter(older(min(bodies, default=0) - 1)), None)
        token = str(Cursor(thread.epoch, following, 0)) if following else ""
        return listed[::-1], covered[::-1], token

    async def runs(
        self, key: ThreadKey, size: int, token: str, policy: Policy
    ) -> tuple[list[ListedRun], str]:
        """Runs, newest first, less those that only hold instructions or tool results."""
        reading = await self._threads.read(key, () if token else ("summary",), size)
        thread, start = reading.thread, _start(reading, token).number
        numbers = list(range(start, max(start - size, thread.tree.first - 1), -1))
        runs = await _describe(reading, numbers, await self._feeds.peek(reading), policy)
        imported = [number for number in numbers if runs[number].summary.imported]
        pieces = dict(zip(imported, await reading.pieces(imported), strict=True))
        listed: list[ListedRun] = []
        room = PAGE_BYTES
        for number in numbers:
            summary = runs[number].summary
            if (room := room - len(codec.encode([summary.ending, summary.resume]))) < 0 and listed:
                return listed, str(Cursor(thread.epoch, number, 0))
            if number not in pieces or pieces[number].opens_turn:
                listed.append(runs[number])
        following = start - size
        return listed, str(Cursor(thread.epoch, following, 0)) if following in thread.tree else ""

    async def events(
        self, key: ThreadKey, run_id: str, size: int, token: str, policy: Policy
    ) -> tuple[list[Entry], str]:
        """A run's stored log from its start, less any events that are damaged."""
        reading = await self._threads.read(key)
        if not (number := await reading.find_run(run_id)):
            raise unknown_run(run_id)
        cursor = Cursor.parse(token, "page_token")
        # A patch is screened by what it does, so that takes the state before the run.
        state = {} if policy.is_trusted else await reading.state(reading.thread.tree.parent(number))
        run = await reading.replay(number, state)
        listed: list[Entry] = []
        room, end = PAGE_BYTES, cursor.position if cursor else 0
        screen = Screen(policy, run, end)
        for entry in run.log.since(end, size):
            if (room := room - len(codec.encode(entry))) < 0 and listed:
                break
            if event := screen.show(entry.event, entry.end):
                listed.append(Entry(entry.position, entry.time, event))
            end = entry.end
        return listed, str(Cursor(reading.thread.epoch, number, end)) if end < run.log.end else ""


def _start(reading: Reading, token: str) -> Cursor:
    thread, cursor = reading.thread, Cursor.parse(token, "page_token")
    if cursor is None:
        return Cursor(thread.epoch, thread.tree.size, 0)
    is_ours = cursor.epoch == thread.epoch and cursor.number in thread.tree
    return cursor if is_ours else Cursor(thread.epoch, 0, 0)


async def _bodies(
    reading: Reading, numbers: list[int], live: Piece | None, *, is_older: bool
) -> dict[int, bytes]:
    """Each run's messages: as the current branch has them, or else as the run left them."""
    current = [number for number in numbers if number in reading.branch]
    later = [live] if live else []
    if is_older:
        ended = reading.thread.tree.branch(reading.thread.tip)
        later[:0] = await reading.pieces((await reading.index()).changers(current, ended))
    joined = dict(zip(current, transcript.join(await reading.pieces(current), later), strict=True))
    bodies = {}
    for number, piece in zip(numbers, await reading.pieces(numbers), strict=True):
        late = transcript.body_of([result for _, result in piece.late])
        bodies[number] = joined.get(number, b",".join(filter(None, (late, piece.body))))
    return bodies


async def _describe(
    reading: Reading, numbers: list[int], live: Run | None, policy: Policy
) -> dict[int, ListedRun]:
    tree = reading.thread.tree
    siblings = {n: sorted({n, *tree.children(tree.parent(n))}) for n in numbers}
    related = {*numbers, *map(tree.parent, numbers)}.union(*siblings.values()) - {0}
    ended = sorted(related - {reading.thread.live})
    summaries = dict(zip(ended, await reading.summaries(ended), strict=True))
    if live:
        summaries[live.number] = reading.summary_of(live)
    names = {0: ""} | {number: summary.standing.run_id for number, summary in summaries.items()}
    return {
        number: ListedRun(
            policy.summary(summaries[number]),
            names[tree.parent(number)],
            [names[sibling] for sibling in siblings[number]],
            number in reading.branch,
        )
        for number in numbers
    }
