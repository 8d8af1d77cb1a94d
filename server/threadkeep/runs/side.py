"""A *side run* asks the agent about a conversation, as for suggestions, and stores nothing."""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import groupby
from typing import NoReturn
from uuid import uuid4

from threadkeep import clock
from threadkeep.agents import Hear
from threadkeep.agents.registry import Agents
from threadkeep.agents.retries import Attempts
from threadkeep.agui import codec, context, recap
from threadkeep.agui.events import (
    NO_TOOLS,
    PROTOCOL_VERSION,
    Event,
    Json,
    Message,
    run_started,
)
from threadkeep.agui.names import Past
from threadkeep.agui.quoting import quote
from threadkeep.auth.policy import Screen
from threadkeep.errors import Reason, invalid
from threadkeep.model.run import Run
from threadkeep.runs.attachments import run_agent
from threadkeep.runs.feed import Feed, Tap
from threadkeep.runs.listener import Listener
from threadkeep.runs.opening import forwarded_props
from threadkeep.runs.request import RunRequest
from threadkeep.settings import Settings
from threadkeep.store.attachments import Attachments
from threadkeep.tasks import Tasks

_QUOTED = "The user's app shows these earlier messages:"


class SideRun:
    """It belongs to its one viewer, and ends if that leaves."""

    def __init__(
        self,
        request: RunRequest,
        attachments: Attachments,
        agents: Agents,
        tasks: Tasks,
        settings: Settings,
    ) -> None:
        """Raises `Error` if the request is refused."""
        props = request.rest.get("forwardedProps")
        if request.rest.get("resume"):
            raise invalid("resume", "a side run has no wait to answer")
        if isinstance(props, dict) and props.get("command") is not None:
            raise invalid("forwardedProps.command", "a side run takes no command")
        self._request, self._tasks, self._settings = request, tasks, settings
        self._agent, self._attachments = agents.get(request.key.app), attachments
        self._held = [request.checked(at) for at in range(len(request.messages))]
        self._state = request.caller.policy.accept_state({}, request.rest.get("state") or {})
        policy = request.caller.policy
        messages = self._held if policy.is_trusted else _quoted(policy.messages(self._held))
        # New ids, so that it cannot touch what an agent remembers of any thread.
        self._sent = [each | {"id": str(uuid4())} for each in context.shown(messages)]

    async def events(self) -> AsyncGenerator[list[bytes]]:
        policy = self._request.caller.policy
        with self._listening() as (feed, _), closing(Tap(feed, 0, policy)) as tap:
            screen = Screen(policy, feed.run, 0)
            while (deliveries := await tap.take()) is not None:
                shown = (self._shown(screen, event, end) for event, end in deliveries)
                yield [event for event in shown if event]

    async def result(self) -> tuple[list[Message], Event]:
        """Its messages and its ending, for a viewer who does not need them as they come."""
        with self._listening() as (feed, listener):
            ending = await asyncio.shield(listener.ending)
            return feed.run.fold.messages, ending

    @contextmanager
    def _listening(self) -> Iterator[tuple[Feed, Listener]]:
        request, feed = self._request, Feed(Run(1, self._state))
        feed.add(run_started(request.key.thread_id, request.run_id), clock.now())
        listener = Listener(feed, Past(), self._settings, has_private_input=False)
        listener.ending.add_done_callback(lambda done: feed.add(done.result(), clock.now()))
        listen = listener.listen(self._connect, _no_past, lambda _: None)
        listening = self._tasks.spawn(listen, f"side run {request.run_id}")
        try:
            yield feed, listener
        finally:
            listener.fail(Reason.AGENT_BROKE_OFF, "The caller left.")
            listening.cancel()

    def _shown(self, screen: Screen, event: bytes | Event, end: int) -> bytes | None:
        if isinstance(event, bytes):
            return event
        shown = screen.show(event, end)
        if shown and event["type"] == "MESSAGES_SNAPSHOT":
            # The client keeps its own messages, in place of the agent's echo of them.
            sent = {message["id"] for message in self._sent}
            added = [message for message in shown["messages"] if message["id"] not in sent]
            shown = shown | {"messages": [*self._held, *added]}
        return codec.encode(shown) if shown else None

    async def _connect(self, hear: Hear) -> None:
        request, run_input = self._request, codec.encode(self._input())
        how = self._agent, self._attachments, run_input, request.caller.headers, hear
        attempt = partial(run_agent, *how, may_store=False)
        await Attempts(self._settings.agent_retry).make(attempt)

    def _input(self) -> dict[str, Json]:
        request = self._request
        props = forwarded_props(request.key, request.rest.get("forwardedProps", {}))
        if isinstance(props, dict):
            props["threadkeep"]["workspace"] = None
        return {
            **NO_TOOLS,
            **request.rest,
            "threadId": str(uuid4()),
            "runId": request.run_id,
            "protocolVersion": PROTOCOL_VERSION,
            "messages": self._sent,
            "context": recap.in_context(request.rest.get("context", []), None),
            "state": self._state,
            "forwardedProps": props,
        }


def _quoted(messages: list[Message]) -> list[Message]:
    """An agent might carry out a call that an end user made up, or believe its result."""
    spoken = (message for message in messages if message["role"] in ("user", "assistant", "tool"))
    quoted: list[Message] = []
    for is_users, group in groupby(spoken, lambda message: message["role"] == "user"):
        in_a_row = list(group)
        quoted += in_a_row if is_users else [quote("", _QUOTED, in_a_row)]
    return quoted


async def _no_past() -> NoReturn:
    raise AssertionError("a side run's past is empty, and so is never out of reach")
