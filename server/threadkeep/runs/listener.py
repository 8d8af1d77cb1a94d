"""Listens to a run's agent, and decides how the run ends."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from threadkeep import clock
from threadkeep.agents import Hear, Pause
from threadkeep.agui import codec, reopen, source_patches
from threadkeep.agui.events import (
    NOTE,
    PROTOCOL_VERSION,
    Event,
    Message,
    Violation,
    omit,
    pick,
    run_error,
)
from threadkeep.agui.intake import Intake
from threadkeep.agui.names import Past
from threadkeep.agui.normalise import Normaliser
from threadkeep.agui.replays import Replays
from threadkeep.agui.shapes import EVENT_TYPES
from threadkeep.agui.streaks import Streak
from threadkeep.auth.policy import withhold_if_error
from threadkeep.errors import Error, Reason
from threadkeep.runs.budget import Budget
from threadkeep.runs.feed import Feed
from threadkeep.settings import Settings
from threadkeep.store.database import Unavailable

logger = logging.getLogger(__name__)

Connect = Callable[[Hear], Awaitable[None]]
Recall = Callable[[], Awaitable[list[Message]]]
# Told after each batch of events whether they are urgent.
OnEvents = Callable[[bool], None]

# After RUN_FINISHED an agent may still send RUN_ERROR, or be saving its checkpoint. The run ends
# when its stream does, or after this many seconds if the agent keeps the stream open.
_LAST_WORD = 1.0
# The same after a run with another id than was asked for. The requested one may yet follow it.
_NEXT_RUN = 10.0
_MOST_WARNINGS = 20


class _Warnings:
    """Logs each of a run's warnings once."""

    def __init__(self) -> None:
        self._logged: set[str] = set()

    def __call__(self, warning: str) -> None:
        if warning not in self._logged and len(self._logged) < _MOST_WARNINGS:
            self._logged.add(warning)
            logger.warning("%s", warning)

    def of_unknown(self, what: str) -> None:
        self(f"left out {what}, which AG-UI {PROTOCOL_VERSION} does not have")


class Listener:
    def __init__(
        self, feed: Feed, past: Past, settings: Settings, *, has_private_input: bool
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._feed = feed
        self._settings = settings
        self._has_private_input = has_private_input
        self._run_id = run_id = feed.run.id
        self._warn = warn = _Warnings()
        self._normaliser = Normaliser(run_id, warn.of_unknown, keep_raw=settings.keep_raw)
        self._replays = Replays(past.run_ids, run_id)
        self._intake = Intake(feed.run.fold, past, feed.run.number)
        self._budget = Budget(feed.run.fold)
        self._streak: Streak | None = None
        self._has_result = False
        # The id of the agent's latest run, and its ending, which holds unless more follows.
        self._agent_run: str | None = None
        self._ended: Event | None = None
        self._began = self._heard = self._ended_at = self._loop.time()
        self._alarm: asyncio.TimerHandle | None = None
        self.ending: asyncio.Future[Event] = self._loop.create_future()

    def end(self, ending: Event) -> None:
        """End the run so, unless it has an ending or its agent has given it one."""
        self._decide(self._ended or ending)

    def count_from(self, started_at: int) -> None:
        """The run began on another instance, and its time limit with it."""
        self._began = self._loop.time() - (clock.now() - started_at) / 1000
        self._check_time()

    def fail(self, reason: Reason, message: str) -> None:
        self.end(run_error(reason.name, message))

    async def listen(self, connect: Connect, recall_all: Recall, on_events: OnEvents) -> None:
        self._check_time()
        try:
            await connect(partial(self._hear, recall_all, on_events))
            if pause := self._hear(recall_all, on_events, self._replays.release()):
                await pause()
        except Violation as violation:
            message = f"The agent broke the AG-UI protocol: {violation}"
            self._decide(self._failure or run_error(Reason.AGENT_VIOLATION.name, message[:1000]))
        except Error as error:
            self.fail(error.reason, error.message)
        except Exception:
            logger.exception("listening to the agent failed")
            self.fail(Reason.INTERNAL, "The server failed while it listened to the agent.")
        finally:
            self._feed.tell()
            self.fail(Reason.AGENT_BROKE_OFF, "The agent's stream ended before its run did.")

    @property
    def _failure(self) -> Event | None:
        return self._ended if self._ended and self._ended["type"] == "RUN_ERROR" else None

    @property
    def _patience(self) -> float:
        return _LAST_WORD if self._agent_run in (None, self._run_id) else _NEXT_RUN

    def _hear(
        self, recall_all: Recall, on_events: OnEvents, payloads: Iterable[bytes]
    ) -> Pause | None:
        rest = iter(payloads)
        if event := self._take_some(rest, on_events):
            return partial(self._take_recalling, event, rest, recall_all, on_events)
        return None

    def _take_some(self, payloads: Iterator[bytes], on_events: OnEvents) -> Event | None:
        """Stops at an event that reaches further back than what was recalled, and returns it."""
        self._heard, time, held = self._loop.time(), clock.now(), None
        try:
            for payload in payloads:
                if self.ending.done():
                    break
                sent = self._normaliser.parse(payload)
                if self._streak and self._streak.add(sent):
                    continue
                if held := self._check(sent, time):
                    break
        finally:  # What came before a violation stays.
            self._record_streak(time)
        self._feed.tell()
        if self._ended is None:  # Otherwise the ending is about to store it all.
            on_events(self._has_result)
            self._has_result = False
        elif self._patience > _LAST_WORD:
            self._loop.call_later(_LAST_WORD, self._store_meanwhile, on_events)
        return held

    def _store_meanwhile(self, on_events: OnEvents) -> None:
        if not self.ending.done():
            on_events(False)

    async def _take_recalling(
        self, event: Event | None, rest: Iterator[bytes], recall_all: Recall, on_events: OnEvents
    ) -> None:
        while event:
            with suppress(Unavailable):  # Tokens do not wait out an outage.
                whole = await recall_all()
                self._intake.past = replace(self._intake.past, messages=whole, whole=True)
            if not self.ending.done():
                self._take(event, clock.now())
            event = self._take_some(rest, on_events)

    def _check(self, sent: Event, time: int) -> Event | None:
        """Take an event that is in no streak, or return it if it needs more of the past."""
        self._record_streak(time)
        self._streak = fitted = None
        for event in self._replays.sift(self._normaliser.normalise(sent)):
            if self._intake.needs_whole_past(event):
                return event  # The last, as only closers come before the event itself.
            fitted = self._take(event, time)
        self._streak = Streak.after(sent, fitted) if fitted else None
        return None

    def _record_streak(self, time: int) -> None:
        """Its deltas are folded and logged as one, which lets a server that is behind catch up."""
        if self._streak and (deltas := self._streak.deltas):
            self._streak.deltas = []
            if len(deltas) == 1:
                self._record(deltas[0], time)
            else:
                whole = deltas[0] | {"delta": "".join([delta["delta"] for delta in deltas])}
                parts = [(codec.encode(delta), len(delta["delta"])) for delta in deltas]
                self._budget.spend(whole, sum([len(encoded) for encoded, _ in parts]))
                self._feed.record(whole, time, parts=parts)

    def _take(self, event: Event, time: int) -> Event | None:
        """Returns what was recorded of it."""
        kind = event["type"]
        if self._has_private_input:
            event = withhold_if_error(event)
        if kind == "RUN_STARTED":
            self._start(event, time)
        elif kind == "RUN_ERROR" and not self._failure:
            self._hold(event)
            if self._agent_run == self._run_id:  # No run follows the requested one.
                self.end(event)
        elif self._agent_run is not None and not self._ended:
            return self._take_within_run(event, time)
        elif kind in EVENT_TYPES:
            when = f"after {self._ended['type']}" if self._ended else "before RUN_STARTED"
            raise Violation(f"{kind} came {when}")
        else:
            self._warn.of_unknown(f"the event {kind[:40]!r} outside a run")
        return None

    def _start(self, event: Event, time: int) -> None:
        """Viewers have had our RUN_STARTED. All of the agent's runs make one run of ours."""
        if self._agent_run is not None and not self._ended:
            raise Violation("RUN_STARTED came while the run was under way")
        if self._failure:  # It ended all that was open.
            for closer in self._intake.calls.closers():
                self._record(closer, time)
            for closer in reopen.closers(self._feed.run.fold):
                self._record(closer, time)
        self._agent_run, self._ended = event["runId"], None
        if (version := event.get("protocolVersion", PROTOCOL_VERSION)) != PROTOCOL_VERSION:
            self._warn(f"the agent speaks AG-UI {version[:40]!r}, and we {PROTOCOL_VERSION}")

    def _take_within_run(self, event: Event, time: int) -> Event | None:
        kind, fold = event["type"], self._feed.run.fold
        for closer in self._intake.calls.closers_before(event):
            self._record(closer, time)
        if kind == "STATE_DELTA":
            event = event | {"delta": source_patches.fitted(fold.state, event["delta"])}
        if (fitted := self._intake.fit(event)) is None:
            return None
        if kind == "RUN_FINISHED":
            fold.check_closed()
            self._hold(fitted | pick(fold.opening, "threadId", "runId"))
            return None
        self._record(fitted, time)
        self._has_result |= kind == "TOOL_CALL_RESULT"
        if fold.skipped:
            logger.warning("skipped the agent's %s: %s", kind, fold.skipped)
            fold.skipped = None
        return fitted

    def _record(self, event: Event, time: int) -> None:
        encoded = codec.encode(event)
        self._budget.spend(event, len(encoded))
        self._feed.record(event, time, None if NOTE in event else encoded)

    def _hold(self, ending: Event) -> None:
        self._budget.spend(ending, len(codec.encode(ending)))
        # The type comes first, where the TypeScript SDK looks for it.
        self._ended = pick(ending, "type") | omit(ending, "subagentRunId")
        self._ended_at = self._loop.time()
        self._check_time()

    def _check_time(self) -> None:
        """One timer for all deadlines, moved when it rings rather than on every token."""
        idle, total = self._settings.idle_timeout, self._settings.run_timeout
        deadlines = [
            (self._ended_at, self._ended and self._patience, Reason.AGENT_BROKE_OFF, ""),
            (self._heard, idle, Reason.AGENT_SILENT, f"The agent sent nothing for {idle:g} s."),
            (self._began, total, Reason.RUN_TIMEOUT, f"The run took longer than {total:g} s."),
        ]
        pending = [(since + span, why, text) for since, span, why, text in deadlines if span]
        if self._alarm:
            self._alarm.cancel()
        if pending and not self.ending.done():
            when, reason, message = min(pending, key=lambda deadline: deadline[0])
            if when <= self._loop.time():
                self.fail(reason, message)
            else:
                self._alarm = self._loop.call_at(when, self._check_time)

    def _decide(self, ending: Event) -> None:
        if not self.ending.done():
            self.ending.set_result(ending)
            if self._alarm:
                self._alarm.cancel()
