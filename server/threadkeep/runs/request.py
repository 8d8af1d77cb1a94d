"""A caller's request for a run, checked as far as it can be without its thread."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, get_args
from uuid import UUID, uuid4

import msgspec

from threadkeep import limits
from threadkeep.agui import codec, shapes
from threadkeep.agui.events import INSTRUCTION_ROLES, Json, Message, Violation, omit
from threadkeep.errors import Error, Reason, invalid
from threadkeep.store.records import ThreadKey, digest

IfBusy = Literal["reject", "enqueue", "interrupt"]
_IF_BUSY = get_args(IfBusy)


@dataclass(frozen=True)
class Caller:
    """Who is asking, and the headers that go on to the agent."""

    app: str
    user_id: str
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    # An end user may only say things as the user, and is not shown the agent's instructions.
    is_trusted: bool = True
    # When the credential lapses, in seconds since the Unix epoch.
    expires_at: float | None = None

    def key(self, thread_id: Json, field: str = "thread_id") -> ThreadKey:
        return ThreadKey.of(self.app, self.user_id, check_id(thread_id, field))


class RunRequest(msgspec.Struct, frozen=True):
    caller: Caller
    key: ThreadKey
    run_id: str
    # Each has an id and a role. The rest is checked once a message proves to be new.
    messages: list[Message]
    # The run input less its ids and messages.
    rest: dict[str, Json]
    if_busy: IfBusy = "reject"

    @classmethod
    def of(
        cls, caller: Caller, key: ThreadKey, run_input: dict[str, Json], if_busy: str = "reject"
    ) -> "RunRequest":
        if if_busy not in _IF_BUSY:
            raise invalid("if_busy", "expected reject, enqueue or interrupt")
        given = {name: value for name, value in run_input.items() if value is not None}
        try:
            rest = shapes.check_input(omit(given, "threadId", "thread_id"))
        except Violation as violation:
            raise refusal(violation) from None
        if not isinstance(rest.get("forwardedProps", {}), dict):
            raise invalid("forwardedProps", "expected an object")
        if len(codec.encode(rest.get("state"))) > limits.STATE_BYTES:
            raise limits.exceeded("state", limits.STATE_BYTES)
        run_id = check_id(rest["runId"] or str(uuid4()), "runId")
        if not isinstance(given.get("messages"), list):
            raise invalid("messages", "expected a list of messages")
        messages = [_identify(each, index, run_id) for index, each in enumerate(given["messages"])]
        rest = omit(rest, "threadId", "runId")
        return cls(caller, key, run_id, messages, rest, if_busy)  # type: ignore[arg-type]

    def checked(self, index: int) -> Message:
        path = f"messages[{index}]"
        try:
            message = shapes.check_message(self.messages[index], path)
        except Violation as violation:
            raise refusal(violation) from None
        check_id(message["id"], f"{path}.id")
        if len(codec.encode(message)) > limits.MESSAGE_BYTES:
            raise limits.exceeded(path, limits.MESSAGE_BYTES)
        return message


def check_id(value: Json, field: str) -> str:
    if not isinstance(value, str) or not value:
        raise invalid(field, "expected a string that is not empty")
    if len(value.encode()) > limits.ID_BYTES:
        raise limits.exceeded(field, limits.ID_BYTES)
    return value


def refusal(violation: Violation) -> Error:
    field, _, _ = str(violation).partition(": ")
    return Error(Reason.INVALID_ARGUMENT, str(violation), field=field)


def derived_id(*names: str) -> str:
    """An id that looks like any other, but is the same whenever the names are."""
    return str(UUID(bytes=digest(*names), version=4))


def _identify(message: Json, index: int, run_id: str) -> Message:
    if not isinstance(message, dict):
        raise invalid(f"messages[{index}]", "expected an object")
    if not isinstance(message.get("role"), str):
        raise invalid(f"messages[{index}].role", "expected a string")
    if message.get("id") in (None, ""):
        # A retry must come out the same, and so must an instruction that is sent every turn.
        where = () if message["role"] in INSTRUCTION_ROLES else (run_id, str(index))
        return message | {"id": derived_id(*where, codec.encode(message).decode())}
    if not isinstance(message["id"], str):
        raise invalid(f"messages[{index}].id", "expected a string")
    return message
