"""Checks an answer against what a run waits for."""

from contextlib import suppress
from datetime import UTC, datetime

from threadkeep.agui.events import Json, Message
from threadkeep.commands import payloads
from threadkeep.errors import Error, Reason, invalid
from threadkeep.model.thread import Standing
from threadkeep.runs.request import RunRequest
from threadkeep.threads.reading import Reading


def check_answer(
    standing: Standing | None, request: RunRequest, results: list[Message], *, has_message: bool
) -> bool:
    """Whether the request answers the wait, in full. With a new message, it may abandon it."""
    entries = request.rest.get("resume", [])
    # The stock client sends no message until it has cancelled every interrupt that it knows of.
    if has_message and all(entry["status"] == "cancelled" for entry in entries):
        entries = []
    has_command = request.command_answer is not None
    if not (entries or has_command or results):
        return False

    outcome = (standing and standing.outcome) or {}
    interrupts = {each["id"]: each for each in outcome.get("interrupts", [])}
    if (entries or has_command) and not (interrupts or (standing and standing.questions)):
        message = "The thread is not waiting for an answer. It may have been given already."
        raise Error(Reason.NOT_WAITING, message)
    if interrupts:
        _check_entries(entries, interrupts)
    if standing and has_command and not entries:
        payloads.check_command(request.command_answer, _command_schema(standing, interrupts))

    supplied = {result["toolCallId"] for result in results}
    missing = [name for name in outcome.get("pendingToolCallIds", []) if name not in supplied]
    if not has_command:
        answered = {entry["interruptId"] for entry in entries}
        missing += [
            name
            for name, interrupt in interrupts.items()
            if name not in answered and interrupt.get("toolCallId") not in supplied
        ]
    if missing and (entries or not has_message):
        raise _still_open(missing)
    return not missing


async def check_asker(reading: Reading, request: RunRequest) -> None:
    """Agents reuse the ids of interrupts, so a stale answer could fit a later question.

    A `parentRunId` that is no run of the thread has another meaning, which is for the agent.
    """
    thread, asker = reading.thread, request.rest.get("parentRunId")
    number = await reading.find_run(asker) if asker else None
    if number and number in thread.tree.undelivered:
        number = thread.tree.parent(number)
    if number and number != thread.head:
        message = f"The run {asker!r} is not the one that waits. Load the history."
        raise Error(Reason.NOT_WAITING, message)


def check_none_open(standing: Standing | None) -> None:
    if standing and standing.status == "waiting":
        outcome = standing.outcome or {}
        names = [each["id"] for each in outcome.get("interrupts", [])]
        raise _still_open(names or outcome.get("pendingToolCallIds") or ["on_interrupt"])


def _check_entries(entries: list[Json], interrupts: dict[str, Json]) -> None:
    seen = set()
    for index, entry in enumerate(entries):
        name = entry["interruptId"]
        if name in seen:
            raise invalid(f"resume[{index}].interruptId", f"{name!r} is answered twice")
        seen.add(name)
        if name not in interrupts:
            raise Error(Reason.NOT_WAITING, f"The interrupt {name!r} is not open.")
        if entry["status"] == "resolved" and _has_expired(interrupts[name]):
            raise Error(Reason.NOT_WAITING, f"The interrupt {name!r} has expired. Cancel it.")
    for index, entry in enumerate(entries):
        if entry["status"] == "resolved":
            schema = payloads.schema_of(interrupts[entry["interruptId"]])
            payloads.check(entry.get("payload"), schema, f"resume[{index}].payload")


def _command_schema(standing: Standing, interrupts: dict[str, Json]) -> Json:
    """With several questions open, there is no telling which a command is meant for."""
    schemas = [*map(payloads.schema_of, interrupts.values())] or [
        payloads.decisions_schema(question.get("value")) for question in standing.questions
    ]
    return schemas[0] if len(schemas) == 1 else None


def _has_expired(interrupt: Json) -> bool:
    with suppress(ValueError, TypeError):  # A time that cannot be read or placed never comes.
        return datetime.fromisoformat(interrupt.get("expiresAt", "")) < datetime.now(UTC)
    return False


def _still_open(names: list[str]) -> Error:
    message = f"The thread waits for an answer to {', '.join(map(repr, names))}."
    return Error(Reason.ANSWER_REQUIRED, f"{message} Answer all at once, or send a new message.")
