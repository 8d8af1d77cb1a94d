"""Pages of a thread's messages, runs and events, on all of its branches."""

from collections.abc import Iterable
from dataclasses import dataclass

from threadkeep.agui import codec, transcript
from threadkeep.agui.events import Message
from threadkeep.agui.log import Entry
from threadkeep.agui.transcript import Piece
from threadkeep.auth.policy import Policy, Screen
from threadkeep.errors import Error, Reason, unknown_run
from threadkeep.limits import PAGE_BYTES
from threadkeep.model.cursor import Cursor
from threadkeep.model.feedback import Vote
from threadkeep.model.keys import ThreadKey
from threadkeep.runs.feeds import Feeds
from threadkeep.store.feedback import Votes
from threadkeep.store.queries import RunColumn
from threadkeep.threads.messages import find_message
from threadkeep.threads.reading import Reading
from threadkeep.threads.threads import Threads
from threadkeep.threads.turns import newest_turns
from threadkeep.views.listed_runs import ListedRun, describe
from threadkeep.views.view import View

# The database goes over all that is asked for, even if the page is full after one large message.
_RUNS_AT_FIRST = 128
_BESIDES_A_MESSAGE = 200


@dataclass(frozen=True)
class ListedMessage:
    message: Message
    run: ListedRun
    vote: Vote | None = None


class Listing:
    """Pages go from newest to oldest. A token names the last run of the next one."""

    def __init__(self, threads: Threads, feeds: Feeds, votes: Votes) -> None:
        self._threads, self._feeds, self._votes = threads, feeds, votes

    async def message(self, key: ThreadKey, message_id: str, policy: Policy) -> ListedMessage:
        reading = await self._threads.read(key)
        live = await self._feeds.peek(reading)
        number, message = await find_message(reading, live, message_id, policy)
        run = (await describe(reading, [number], live, policy))[number]
        votes = await self._votes.on(key, [message_id] if reading.thread.has_feedback else [])
        return ListedMessage(message, run, votes.get(message_id))

    async def messages(
        self, key: ThreadKey, size: int, token: str, view: View, *, branch_only: bool
    ) -> tuple[list[ListedMessage], list[ListedRun], str]:
        """The newest whole turns within `size` messages, and their runs, oldest first."""
        best_effort = view.options.best_effort
        columns: tuple[RunColumn, ...] = () if token else ("piece", "summary")
        most = min(size // 2 + 2, _RUNS_AT_FIRST)
        reading = await self._threads.read(key, columns, most, best_effort=best_effort)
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
            reading, older(start.number), size, lambda p: p.count, live=shown, most_bytes=PAGE_BYTES
        )
        bodies = await _bodies(reading, numbers, live, is_older=bool(token))
        if shown:
            bodies[start.number] = shown.body
        damage = next(filter(None, map(reading.damage.get, numbers)), run and run.damage)
        if damage and not best_effort:
            raise Error(Reason.HISTORY_DAMAGED, f"The stored history is damaged: {damage}.")

        runs = await describe(reading, list(reversed(bodies)), run, view.policy)
        votes = await self._votes_on(reading, bodies.values())
        listed: list[ListedMessage] = []
        covered: list[ListedRun] = []
        room = PAGE_BYTES
        for number in reversed(bodies):
            if number not in runs or ((room := room - runs[number].size) < 0 and covered):
                return listed[::-1], covered[::-1], str(Cursor(thread.epoch, number, 0))
            messages = view.policy.messages(transcript.messages_in([bodies[number]]))
            if number == start.number and start.position:
                del messages[start.position :]
            if not (messages or runs[number].summary.imported):
                covered.append(runs[number])  # It said nothing, but may have failed or forked.
            while messages:
                # One turn can outgrow a page. The token then says how much of it is left.
                vote = votes.get(messages[-1]["id"])
                room -= view.options.length(codec.encode(messages[-1])) + _BESIDES_A_MESSAGE
                room -= len(vote.comment.encode()) if vote else 0
                if room < 0 and listed:
                    token = str(Cursor(thread.epoch, number, len(messages)))
                    return listed[::-1], covered[::-1], token
                if not covered or covered[-1] is not runs[number]:
                    covered.append(runs[number])
                listed.append(ListedMessage(messages.pop(), runs[number], vote))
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
        runs = await describe(reading, numbers, await self._feeds.peek(reading), policy)
        imported = [number for number, run in runs.items() if run.summary.imported]
        unlisted = {n async for n, piece in reading.walk(imported) if not piece.opens_turn}
        listed: list[ListedRun] = []
        room = PAGE_BYTES
        for number in numbers:
            if number not in runs or ((room := room - runs[number].size) < 0 and listed):
                return listed, str(Cursor(thread.epoch, number, 0))
            if number not in unlisted:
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

    async def _votes_on(self, reading: Reading, bodies: Iterable[bytes]) -> dict[str, Vote]:
        messages = transcript.messages_in(bodies) if reading.thread.has_feedback else []
        return await self._votes.on(reading.key, [message["id"] for message in messages])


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
        later[:0] = await reading.changes_to(current, reading.thread.tip)
    pieces = dict(zip(numbers, await reading.pieces(numbers), strict=True))
    joined = dict(zip(current, transcript.join([pieces[n] for n in current], later), strict=True))
    bodies = {}
    for number, piece in pieces.items():
        late = transcript.body_of([result for _, result in piece.late])
        bodies[number] = joined.get(number, b",".join(filter(None, (late, piece.body))))
    return bodies
