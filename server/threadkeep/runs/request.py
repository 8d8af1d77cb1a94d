"""A caller's request for a run, checked as far as it can be without its thread, and its plan."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args
from uuid import uuid4

import msgspec

from threadkeep import limits
from threadkeep.agui import codec, shapes
from threadkeep.agui.events import INSTRUCTION_ROLES, Json, Message, Violation, omit
from threadkeep.agui.instructions import Statement
from threadkeep.agui.unknown import ROLES, Stripper
from threadkeep.auth.caller import Caller
from threadkeep.counting import Count
from threadkeep.errors import Error, Reason, invalid
from threadkeep.model.keys import ThreadKey, check_id, derived_id
from threadkeep.model.thread import Sender

logger = logging.getLogger(__name__)

IfBusy = Literal["reject", "enqueue", "interrupt"]
_IF_BUSY = get_args(IfBusy)
Behind = Literal["append", "branch"]
_KINDS_LOGGED = 5


class Attached(msgspec.Struct, frozen=True):
    """What was taken out of a request, for the life of its thread that its references name."""

    life: int
    contents: dict[str, bytes]


class RunRequest(msgspec.Struct, frozen=True):
    caller: Caller
    key: ThreadKey
    run_id: str
    # Each has an id and a role. The rest is checked once a message proves to be new.
    messages: list[Message]
    # The run input less its ids and messages.
    rest: dict[str, Json]
    sender: Sender
    if_busy: IfBusy = "reject"
    # The places of the messages that came without an id.
    unnamed: frozenset[int] = frozenset()
    behind: Behind = "append"
    # If not, a request that ends in a message which the thread has is only a repeat.
    may_redo: bool = True
    attached: Attached | None = None
    # A yes or a no to all that the thread has asked.
    approves: bool | None = None

    @classmethod
    def of(
        cls, caller: Caller, key: ThreadKey, run_input: dict[str, Json], if_busy: str = "reject"
    ) -> RunRequest:
        if if_busy not in _IF_BUSY:
            raise invalid("if_busy", "expected reject, enqueue or interrupt")
        Count().run_input(run_input)
        given = {name: value for name, value in run_input.items() if value is not None}
        try:
            rest = shapes.check_input(omit(given, "threadId", "thread_id"))
        except Violation as violation:
            raise refusal(violation) from None
        if len(codec.encode(rest.get("state"))) > limits.STATE_BYTES:
            raise limits.exceeded("state", limits.STATE_BYTES)
        run_id = check_id(rest["runId"] or str(uuid4()), "runId")
        if not isinstance(given.get("messages"), list):
            raise invalid("messages", "expected a list of messages")
        known = _without_unknown(given["messages"])
        messages = [_identify(each, index, run_id) for index, each in enumerate(known)]
        unnamed = frozenset(index for index, each in enumerate(known) if not each.get("id"))
        rest = caller.policy.accept_input(omit(rest, "threadId", "runId"))
        sender = caller.policy.sender
        return cls(caller, key, run_id, messages, rest, sender, if_busy, unnamed)  # type: ignore[arg-type]

    def approving(self, approves: bool | None) -> RunRequest:
        if approves is not None and self.rest.get("resume"):
            raise invalid("approve", "cannot be combined with `input.resume`")
        return self if approves is None else msgspec.structs.replace(self, approves=approves)

    def when_behind(self, behind: str) -> RunRequest:
        if behind not in get_args(Behind):
            raise invalid("behind", "expected append or branch")
        return msgspec.structs.replace(self, behind=behind)

    @property
    def command_answer(self) -> Json:
        """The answer to LangGraph's `on_interrupt`, if it has one."""
        props = self.rest.get("forwardedProps")
        command = props.get("command") if isinstance(props, dict) else None
        return command.get("resume") if isinstance(command, dict) else None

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


@dataclass
class Plan:
    """A run to start."""

    parent: int
    messages: list[Message]
    # The state that the caller brought, if that counts.
    state: Json = None
    # From the parent's state to the one that a repeated turn began with.
    state_patch: Sequence[Json] = ()
    # Whether it answers what its parent waits for, and the calls that it carries on from.
    answers: bool = False
    open_calls: Sequence[str] = ()
    # Whether the caller shows a conversation other than the one that the run follows.
    is_stale: bool = False
    is_redo: bool = False
    # Whether it leaves the head for where the caller's messages end.
    is_fork: bool = False
    # What it says of the instructions, besides those among its messages.
    statement: Statement | None = None

    @property
    def calls_left_open(self) -> list[str]:
        supplied = {message.get("toolCallId") for message in self.messages}
        return [name for name in self.open_calls if name not in supplied]

    @property
    def can_queue(self) -> bool:
        has_message = any(message["role"] == "user" for message in self.messages)
        return has_message and not (self.is_redo or self.is_fork)


def refusal(violation: Violation) -> Error:
    field, _, _ = str(violation).partition(": ")
    return Error(Reason.INVALID_ARGUMENT, str(violation), field=field)


def _without_unknown(messages: list[Json]) -> list[Json]:
    """Leave out the roles and parts that AG-UI 1.0 does not have, whoever the caller is."""
    left_out: list[str] = []
    stripper = Stripper(left_out.append, keeps_typos=True)
    known = stripper.messages(messages)
    if left_out:
        kinds = ", ".join([*dict.fromkeys(left_out)][:_KINDS_LOGGED])
        logger.warning("left out of a request what AG-UI 1.0 does not have: %s", kinds)
        # What remains must still ask something, or a mistyped role would start a run on nothing.
        last = known[-1].get("role") if known and isinstance(known[-1], dict) else None
        if last not in ("user", "tool") and not stripper.knows_role(messages[-1]):
            expected = f"expected one of {', '.join(sorted(ROLES))}"
            raise invalid(f"messages[{len(messages) - 1}].role", expected)
    return known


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
