"""A conversation in the terminal."""

import re
import secrets
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from uuid import uuid4

import click

from threadkeep.client import NotFound, RunFailed, RunResult, RunStream, Status, Thread
from threadkeep.console.connecting import Session, connected
from threadkeep.console.output import print_json, printable


@click.command()
@click.argument("words", metavar="[MESSAGE]", nargs=-1)
@click.option(
    "--thread", "thread_id", default="", help="The thread to go on with. A new one by default."
)
@connected
def chat(session: Session, words: tuple[str, ...], thread_id: str) -> None:
    """Send one MESSAGE, or else each line that you type. Ctrl-C stops an answer."""
    thread = session.client.thread(thread_id or secrets.token_hex(4))
    if not thread_id:
        click.echo(f"To go on later: --thread {thread.id}", err=True)
    is_typed = sys.stdin.isatty() and not session.as_json
    has_failed = False
    for text in [" ".join(words)] if words else _lines(is_typed=is_typed):
        result = _turn(session, thread, partial(thread.send, text, if_busy="interrupt"))
        while is_typed and (question := _question(result)):
            is_approved = click.confirm(printable(question), err=True)
            result = _turn(
                session, thread, partial(thread.approve, is_approved, run_id=result.run_id)
            )
        has_failed |= result.status is Status.FAILED
    if has_failed:
        sys.exit(1)


def _lines(*, is_typed: bool) -> Iterator[str]:
    if is_typed:
        import readline  # noqa: F401  Importing it gives `input` line editing.
    with suppress(EOFError, KeyboardInterrupt):
        while True:
            if text := input("> " if is_typed else "").strip():
                yield text


def _turn(session: Session, thread: Thread, start: Callable[..., RunStream]) -> RunResult:
    run_id = str(uuid4())
    try:
        with suppress(RunFailed):
            for text in start(request_id=run_id).text():
                if not session.as_json:
                    click.echo(printable(text), nl=False)
    except KeyboardInterrupt:
        with suppress(NotFound):
            thread.stop(run_id)
    result = thread.wait(run_id)
    if session.as_json:
        print_json({"threadId": thread.id} | _as_json(result))
        return result
    click.echo()
    notes = {
        Status.FAILED: f"The run failed ({result.error_code}): {result.error_message}",
        Status.STOPPED: "Stopped.",
        Status.WAITING: "The agent waits for an answer.",
    }
    if result.status in notes:
        click.secho(printable(notes[result.status]), err=True, fg="yellow")
    return result


def _question(result: RunResult) -> str:
    asked = [each.message or each.reason for each in result.interrupts] or result.questions
    return "\n".join(map(str, asked))


def _as_json(result: RunResult) -> dict[str, object]:
    fields = vars(result) | {"status": str(result.status)}
    return {re.sub(r"_(.)", lambda m: m[1].upper(), name): value for name, value in fields.items()}
