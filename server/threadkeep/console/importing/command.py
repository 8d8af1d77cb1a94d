"""Reads each record as what it is: part of an export, a conversation, or one message."""

import json
import sys
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from tempfile import SpooledTemporaryFile

import click

from threadkeep.agui.events import Json
from threadkeep.console.connecting import Session, connected
from threadkeep.console.importing import chatgpt, messages
from threadkeep.console.importing.loader import Loader, Name, Place
from threadkeep.console.importing.messages import Said, name_in
from threadkeep.console.importing.records import BadRecord, Record, records_in
from threadkeep.console.importing.sources import Source, sources_in
from threadkeep.console.output import counted, print_json, printable, progress
from threadkeep.limits import MIB, TITLE_BYTES
from threadkeep.model.keys import digest

_UNREADABLE = (OSError, EOFError, UnicodeError, RuntimeError, zipfile.BadZipFile, zlib.error)


@click.command("import")
@click.argument(
    "paths",
    metavar="FILE...",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, allow_dash=True, path_type=Path),
)
@click.option("--thread", "thread_id", default="", help="The thread for messages that name none.")
@connected
def import_(session: Session, paths: tuple[Path, ...], thread_id: str) -> None:
    """Import conversations, with no call of the agent. It is safe to run again.

    It reads Threadkeep's own export, JSON or JSON Lines of AG-UI or OpenAI-style messages, and
    ChatGPT's export. Each FILE may be zipped or gzipped, or be a folder.
    """
    reader = _Reader(session, thread_id)
    with progress() as bar:
        task = bar.add_task("Importing", total=1)
        for path in paths:
            try:
                for source in sources_in(path):
                    for _ in reader.read(source):
                        bar.update(task, completed=source.share_read())
            except _UNREADABLE as error:
                reader.report(Place(str(path), 0), f"cannot be read ({error})")
        counts = reader.loader.finish()
    changed = sum(map(bool, counts.values()))
    if not (counts or reader.errors or reader.has_read):
        reader.report(Place(str(paths[0]), 0), "has no conversations in it")
    if session.as_json:
        unchanged = len(counts) - changed
        print_json({"imported": changed, "unchanged": unchanged, "errors": reader.errors})
    else:
        known = f" {len(counts) - changed:,} had nothing new." * (changed < len(counts))
        click.echo(f"Imported {counted(changed, 'thread')}.{known}")
    if reader.branched:
        which = counted(reader.branched, "conversation")
        click.echo(f"Of {which} with several branches, only the last one shown was read.", err=True)
    if reader.errors:
        sys.exit(1)


class _Reader:
    def __init__(self, session: Session, thread_id: str) -> None:
        self._user, self._thread_id = session.user, thread_id
        self.loader = Loader(session.client, self.report)
        self.errors: list[dict[str, Json]] = []
        self.branched, self.has_read = 0, False
        self._unnamed: list[tuple[Name, Said, Place]] = []
        self._array = 0

    def report(self, place: Place, problem: str) -> None:
        problem = f"{place.path}: {problem}" if place.path else problem
        self.errors.append({"file": place.file, "line": place.line or None, "message": problem})
        where = f"{place.file}, line {place.line}" if place.line else place.file
        click.echo(printable(f"{where}: {problem}"), file=sys.stderr)

    def read(self, source: Source) -> Iterator[None]:
        """Yields after each record."""
        records, has_loose, is_open_export = records_in(source.text), False, False
        for record in records:
            place, value = Place(source.name, record.line), record.value
            try:
                match value:
                    case BadRecord():
                        raise value
                    case {"type": "threadkeep-export" | "end-of-export" as kind}:
                        is_open_export, self.has_read = kind == "threadkeep-export", True
                    case {"type": "thread", "record": _}:
                        self._exported(source, record, records)
                    case {"type": "damaged", "thread_id": name}:
                        raise BadRecord(f"the thread {name!r} was damaged, and so not exported")
                    case {"mapping": dict()}:
                        said = chatgpt.said_in_chatgpt(value, source.neighbours)
                        self.branched += chatgpt.has_other_branches(value)
                        self._conversation(value, place, [(each, "") for each in said])
                    case {"messages": list(listed)}:
                        self._conversation(value, place, _listed(listed, messages.time_in(value)))
                    case dict() if messages.is_message(value) or "message" in value or has_loose:
                        has_loose = True
                        self._loose(record, place)
                    case _:
                        raise BadRecord("expected a message with a `role`, or `messages`")
            except BadRecord as bad:
                self.report(place, str(bad))
                if has_loose:  # A second try would put it after those that follow it.
                    click.echo("The rest of that file was not read.", file=sys.stderr)
                    self._unnamed = self._unnamed if _through_answer(self._unnamed) else []
                    break
            yield
        self._send_unnamed()
        if is_open_export:
            self.report(Place(source.name, 0), "the export has been cut short")

    def _loose(self, record: Record, place: Place) -> None:
        """Those that name no thread are one conversation for each file, or each array in it."""
        name = self._name(record.value, messages.THREAD_KEYS, self._thread_id)
        if record.array != self._array:
            self._send_unnamed()
            self._array = record.array
        for said in messages.said_in(record.value):
            if name.thread_id:
                self.loader.add(name, said, place)
            else:
                self._unnamed.append((name, said, place))

    def _send_unnamed(self) -> None:
        """Its id comes from how it begins, so that a log which has grown is still the same."""
        unnamed, self._unnamed = self._unnamed, []
        opening = [said.message for _, said, _ in unnamed[: _through_answer(unnamed) or None]]
        thread_id = _id_for(opening)
        for name, said, place in unnamed:
            self.loader.add(name._replace(thread_id=thread_id), said, place)

    def _name(self, value: dict[str, Json], keys: tuple[str, ...], default: str) -> Name:
        return Name(
            self._user or name_in(value, messages.USER_KEYS), name_in(value, keys) or default
        )

    def _conversation(self, value: Json, place: Place, said: list[tuple[Said, str]]) -> None:
        self.has_read = True
        default = self._thread_id or _id_for([each.message for each, _ in said])
        name = self._name(value, (*messages.THREAD_KEYS, "id"), default)
        title = " ".join(name_in(value, ["title"]).split()).encode(errors="replace")[:TITLE_BYTES]
        is_archived = (value.get("is_archived") or value.get("archived")) is True
        for each, path in said:
            where = place._replace(path=path)
            self.loader.add(
                name, each, where, title.decode(errors="ignore"), is_archived=is_archived
            )
        self.loader.send(name)

    def _exported(self, source: Source, header: Record, records: Iterator[Record]) -> None:
        """Its lines wait in a file, as a thread may be of any size."""
        places, bad = [Place(source.name, header.line)], None
        file = SpooledTemporaryFile(MIB, "w+", encoding="utf-8")  # noqa: SIM115  `lines` closes it.

        def lines() -> Iterator[str]:
            with file:
                file.seek(0)
                yield from file

        for record in records:
            places.append(Place(source.name, record.line))
            if isinstance(record.value, BadRecord):
                bad = bad or (places[-1], str(record.value))
            file.write(record.text.replace("\n", " ") + "\n")
            if isinstance(record.value, dict) and record.value.get("type") == "end":
                break
        else:
            bad = bad or (places[0], "the file ends before this thread does")
        if bad:
            file.close()
            self.report(*bad)
        else:
            name = Name(str(header.value.get("user_id")), str(header.value.get("thread_id")))
            self.loader.load_export(name, header.text, lines(), places, self._user)


def _listed(values: list[Json], time: int | None) -> list[tuple[Said, str]]:
    """A message with no time has that of the one before it."""
    found = []
    for at, value in enumerate(values):
        try:
            said = messages.said_in(value)
        except BadRecord as bad:
            raise BadRecord(f"messages[{at}]: {bad}") from None
        time = said[0].time or time
        found += [(each._replace(time=time), f"messages[{at}]") for each in said]
    return found


def _through_answer(unnamed: list[tuple[Name, Said, Place]]) -> int:
    """How many messages there are up to the first answer, or 0."""
    roles = (said.message["role"] for _, said, _ in unnamed)
    return next((count for count, role in enumerate(roles, 1) if role == "assistant"), 0)


def _id_for(content: Json) -> str:
    """The same whenever this is imported, however its file has been saved."""
    return f"import-{digest(json.dumps(content, sort_keys=True)).hex()[:12]}"
