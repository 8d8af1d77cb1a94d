"""The commands that list, read and stop."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import click

from threadkeep.agui.events import Message, calls_of
from threadkeep.api.handlers import mapping
from threadkeep.client import Status
from threadkeep.client.values import StatusName
from threadkeep.console.connecting import Session, connected
from threadkeep.console.output import local_time, print_json, print_table, printable

_PAGE_SIZE = 200

_limit = click.option(
    "--limit", default=50, type=click.IntRange(0), show_default=True, help="0 is no limit."
)


@click.command()
@click.option("--all", "of_all", is_flag=True, help="Those of all users, archived ones too.")
@click.option("--status", type=click.Choice(["live", "succeeded", "waiting", "stopped", "failed"]))
@click.option("--archived", is_flag=True, help="The archived ones.")
@_limit
@connected
def threads(
    session: Session, of_all: bool, status: StatusName | None, archived: bool, limit: int
) -> None:
    """List a user's threads, newest first."""
    client, size = session.client, min(limit, _PAGE_SIZE) or _PAGE_SIZE
    heads = ["Thread", "Status", "Active", "Title"]
    if of_all:
        every = client.admin.threads(user_id=session.user, status=status, page_size=size)
        found = _first((each for each in every if each.thread.archived or not archived), limit)
        rows = [[each.app, each.user_id, *_thread_row(each.thread)] for each in found]
        _show(session, found, ["App", "User", *heads], rows, "There are no threads.")
    else:
        own = _first(client.threads(status=status, archived=archived, page_size=size), limit)
        empty = "The user has no such threads. Name another with --user, or pass --all."
        _show(session, own, heads, [*map(_thread_row, own)], empty)


@click.command()
@click.argument("words", nargs=-1, required=True)
@_limit
@connected
def search(session: Session, words: tuple[str, ...], limit: int) -> None:
    """Find a user's threads that have all of the WORDS."""
    if not (query := " ".join(words).strip()):
        raise click.UsageError("Give a word to search for.")
    found = _first(session.client.threads(query, page_size=min(limit, _PAGE_SIZE)), limit)
    rows = [[each.thread_id, each.update_time, each.title, each.match.snippet] for each in found]
    _show(session, found, ["Thread", "Active", "Title", "Match"], rows, "Nothing was found.")


@click.command()
@click.argument("thread_id", metavar="THREAD")
@click.option("--all", "of_all", is_flag=True, help="Also what is on other branches.")
@connected
def history(session: Session, thread_id: str, of_all: bool) -> None:
    """Print a thread's messages."""
    thread = session.client.thread(thread_id)
    thread.get()  # To the server, an unknown thread is an empty one.
    listed = [
        thread.message(each.message.id) if each.truncated else each
        for each in thread.messages(page_size=1000)
        if of_all or not each.rolled_back
    ][::-1]
    if session.as_json:
        print_json(listed)
        return
    for each in listed:
        notes = [each.author, local_time(each.create_time), "rolled back" * each.rolled_back]
        head = f"{each.message.role} ({', '.join(filter(None, notes))})"
        click.secho(printable(head), bold=True)
        click.echo(printable(_written_out(mapping.to_json(each.message))) + "\n")


@click.command()
@click.argument("thread_id", metavar="[THREAD]", default="")
@click.option("--live", is_flag=True, help="The live runs of all users.")
@_limit
@connected
def runs(session: Session, thread_id: str, live: bool, limit: int) -> None:
    """List a thread's runs, or all that are --live."""
    if live:
        every = session.client.admin.live_runs(user_id=session.user)
        found = [each for each in every if thread_id in ("", each.thread_id)]
        found = _first(sorted(found, key=lambda each: each.start_time.ToMilliseconds()), limit)
        heads = ["App", "User", "Thread", "Run", "Started", "Queued"]
        rows = [
            [r.app, r.user_id, r.thread_id, r.run_id, r.start_time, r.queue_length] for r in found
        ]
        _show(session, found, heads, rows, "No run is live.")
    elif thread_id:
        own = _first(session.client.thread(thread_id).runs(), limit)
        rows = [[r.run_id, r.status, r.start_time, r.end_time, r.error_code] for r in own]
        _show(session, own, ["Run", "Status", "Started", "Ended", "Error"], rows, "It has no runs.")
    else:
        raise click.UsageError("Name a thread, or pass --live.")


@click.command()
@click.argument("thread_id", metavar="THREAD")
@click.option("--run", "run_id", default="", help="Only if this is the live run.")
@connected
def stop(session: Session, thread_id: str, run_id: str) -> None:
    """Stop a thread's live run, keeping its text."""
    stopped = session.client.thread(thread_id).stop(run_id)
    if session.as_json:
        print_json({"threadId": thread_id, "runId": stopped})
    else:
        click.echo(printable(f"Stopped the run {stopped}."))


def _first[T](items: Iterable[T], limit: int) -> list[T]:
    found = list(islice(items, limit + 1 if limit else None))
    if limit and len(found) > limit:
        click.echo(f"These are the first {limit}. For more, raise --limit.", err=True)
    return found[: limit or None]


def _show(
    session: Session, found: object, heads: list[str], rows: Sequence[Sequence[object]], empty: str
) -> None:
    if session.as_json:
        print_json(found)
    else:
        print_table(heads, rows, empty)


def _thread_row(thread: Any) -> list[object]:
    status = "damaged" if thread.damaged else Status(thread.status) or ""
    return [thread.thread_id, status, thread.update_time, thread.title]


def _written_out(message: Message) -> str:
    content = message.get("content", "")
    if isinstance(content, list):
        content = "\n".join(part.get("text", f"[{part['type']}]") for part in content)
    calls = [f"{c['function']['name']}({c['function']['arguments']})" for c in calls_of(message)]
    return "\n".join(filter(None, [str(content), *calls]))
