"""The commands that are about all of a user's data, or all users'."""

import gzip
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from io import BufferedIOBase
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, Any

import click

from threadkeep.console.connecting import Session, connected
from threadkeep.console.output import counted, print_json, print_table, printable, progress

_DAY = click.DateTime(["%Y-%m-%d"])
_COUNTS = {
    "Runs": "runs",
    "Failed": "failed_runs",
    "Input tokens": "input_tokens",
    "Output tokens": "output_tokens",
    "Total tokens": "total_tokens",
}
_GROUPS = {"day": "day", "app": "app", "user": "user_id"}

_user = click.argument("named", metavar="USER", default="")


@click.command()
@click.option("--by", multiple=True, type=click.Choice(list(_GROUPS)), help="All three by default.")
@click.option("--since", type=_DAY, help="The first day, in UTC.")
@click.option("--until", type=_DAY, help="The last day.")
@connected
def usage(session: Session, by: Any, since: datetime | None, until: datetime | None) -> None:
    """Add up runs and tokens."""
    groups = [name for name in _GROUPS if not by or name in by or (name == "app" and "user" in by)]
    totals = list(
        session.client.admin.usage(
            by=by or tuple(_GROUPS), user_id=session.user, first_day=since, last_day=until
        )
    )
    if session.as_json:
        print_json(totals)
        return
    counts = [[getattr(each, field) for field in _COUNTS.values()] for each in totals]
    names = [[getattr(each, _GROUPS[name]) or "(erased)" for name in groups] for each in totals]
    rows = [[*group, *numbers] for group, numbers in zip(names, counts, strict=True)]
    if len(rows) > 1:
        rows.append(["Total", *[""] * (len(groups) - 1), *map(sum, zip(*counts, strict=True))])
    print_table([*map(str.title, groups), *_COUNTS], rows, "No run has ended in that time.")


@click.command()
@_user
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A file, compressed if it ends in .gz. Standard output by default.",
)
@connected
def export(session: Session, named: str, output: Path | None) -> None:
    """Write all of a USER's threads, with every branch, attachment and file."""
    user, done = _one_user(session, named), 0
    with _writing(output) as file, progress() as bar:
        task = bar.add_task(
            "Exporting", total=None, visible=bool(output) or not sys.stdout.isatty()
        )
        for part in session.client.admin.export_user(user):
            file.write(part.text.encode())
            bar.update(task, completed=(done := part.threads_done), total=part.thread_count)
    if session.as_json and output:
        print_json({"userId": user, "threads": done, "file": str(output)})
    else:
        click.echo(f"Exported {counted(done, 'thread')}.", err=True)


@click.command()
@_user
@click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
@connected
def erase(session: Session, named: str, yes: bool) -> None:
    """Erase a USER's threads, votes and workspace for good."""
    user = _one_user(session, named)
    app = f"the app {session.app!r}" if session.app else "the server's default app"
    if not yes:
        question = f"Erase all that {user!r} has in {app}? This cannot be undone."
        click.confirm(question, abort=True, err=True)
    with progress() as bar:
        bar.add_task("Erasing", total=None)
        memories = session.client.admin.erase_user(user)
    if session.as_json:
        print_json({"userId": user, "agentThreadIds": memories})
        return
    click.echo(f"Nothing is left of {user!r} in {app}.", err=True)
    if memories:
        click.echo("Your agent may still remember these thread ids:", err=True)
        click.echo(printable("\n".join(memories)))


def _one_user(session: Session, named: str) -> str:
    if len(names := {named, session.user} - {""}) != 1:
        raise click.UsageError("Name one user.")
    return names.pop()


@contextmanager
def _writing(path: Path | None) -> Iterator[IO[bytes] | BufferedIOBase]:
    """A file that only its owner may read, and that is there only once it is whole."""
    if path is None or str(path) == "-":
        yield sys.stdout.buffer
        return
    try:
        with NamedTemporaryFile(
            dir=path.parent, prefix=".threadkeep-", delete_on_close=False
        ) as file:
            if path.suffix == ".gz":
                with gzip.GzipFile("", "wb", 6, file) as compressed:
                    yield compressed
            else:
                yield file
            file.close()
            Path(file.name).replace(path)
    except OSError as error:
        raise click.ClickException(f"Cannot write {path}: {error.strerror}.") from None
