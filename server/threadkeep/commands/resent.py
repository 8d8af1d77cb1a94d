"""Recognises the messages that a client resends without the ids that the thread has for them.

The official .NET client sends user messages with no id at all. It gives each tool result its
call's id, which the call's own message has too if the call had no parent.
"""

from collections import Counter
from collections.abc import AsyncGenerator
from contextlib import aclosing

from msgspec.structs import replace

from threadkeep.agui import transcript
from threadkeep.agui.events import Message, calls_of
from threadkeep.agui.fold import Fold
from threadkeep.model.keys import derived_id
from threadkeep.runs.request import RunRequest
from threadkeep.threads.reading import Reading

_IN_ORDER = ("user", "assistant", "tool")


async def with_thread_ids(reading: Reading, request: RunRequest, live: Fold | None) -> RunRequest:
    resent = _Resent(reading, request, live)
    ids = await resent.results() | await resent.user_messages()
    if not ids:
        return request
    messages = [m | {"id": ids[at]} if at in ids else m for at, m in enumerate(request.messages)]
    return replace(request, messages=messages)


class _Resent:
    """Each method gives new ids, by the messages' places in the request."""

    def __init__(self, reading: Reading, request: RunRequest, live: Fold | None) -> None:
        self._reading, self._request, self._live = reading, request, live
        self._sent = [(at, m) for at, m in enumerate(request.messages) if m["role"] in _IN_ORDER]

    async def results(self) -> dict[int, str]:
        """Those with their call's id get that of the thread's result, or else one of their own."""
        named = {at: m["id"] for at, m in self._sent if m.get("toolCallId") == m["id"]}
        if not named:
            return {}
        index, uses = await self._reading.index(), Counter(m["id"] for _, m in self._sent)
        spoke = max((at for at, m in self._sent if m["role"] == "assistant"), default=-1)
        # Earlier results of the thread's calls are ignored, whatever their ids.
        stored = await self._stored_results(
            {name for at, name in named.items() if at > spoke and name in index.calls}
        )
        ids = {}
        for at, name in named.items():
            is_taken = uses[name] > 1 or name in index.messages
            if name in stored:
                ids[at] = stored[name]
            elif is_taken and (at > spoke or name not in index.calls):
                ids[at] = derived_id(self._request.run_id, "result", name)
        return ids

    async def user_messages(self) -> dict[int, str]:
        """A user may well say the same twice, so the place must fit as well as the content."""
        request, sent = self._request, list(self._sent)
        is_answer = bool(request.rest.get("resume")) or request.command_answer is not None
        while sent and sent[-1][1]["role"] == "tool":
            sent.pop()
            is_answer = True
        said: list[int] = []
        while sent and sent[-1][1]["role"] == "user":
            said.insert(0, sent.pop()[0])
        # A message that comes alone is new.
        said = said if is_answer or sent else said[:-1]
        if request.unnamed.isdisjoint(said):
            return {}
        asked, before = await self._last_said()
        if not is_answer and _name(before) != _name(sent[-1][1] if sent else None):
            return {}
        ids = {}
        for at in said:
            content = request.checked(at)["content"]
            if same := next((each for each in asked if each["content"] == content), None):
                asked = asked[asked.index(same) + 1 :]
                ids[at] = same["id"]
        return {at: name for at, name in ids.items() if at in request.unnamed}

    async def _stored_results(self, calls: set[str]) -> dict[str, str]:
        found: dict[str, str] = {}
        if calls:
            async with aclosing(self._newest_first()) as messages:
                async for message in messages:
                    if message["role"] == "tool" and message["toolCallId"] in calls:
                        found.setdefault(message["toolCallId"], message["id"])
                    if not (calls := calls - {call["id"] for call in calls_of(message)}):
                        break
        return found

    async def _last_said(self) -> tuple[list[Message], Message | None]:
        """The branch's last user messages in a row, and the message before them."""
        said: list[Message] = []
        async with aclosing(self._newest_first()) as messages:
            async for message in messages:
                if message["role"] == "user":
                    said.insert(0, message)
                elif said and message["role"] in _IN_ORDER:
                    return said, message
        return said, None

    async def _newest_first(self) -> AsyncGenerator[Message]:
        thread = self._reading.thread
        for message in reversed(self._live.messages if self._live else []):
            yield message
        async for _, piece in self._reading.walk(reversed(thread.tree.branch(thread.tip))):
            late = [result for _, result in piece.late]
            for message in reversed([*transcript.messages_in([piece.body]), *late]):
                yield message


def _name(message: Message | None) -> str | None:
    """What a message is known by on both sides."""
    return str(message.get("toolCallId", message["id"])) if message else None
