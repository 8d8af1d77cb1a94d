"""Tables for people, and JSON for scripts. Users' text is never taken for markup or for escapes."""

import json
import re
from collections.abc import Iterable, Sequence
from datetime import UTC
from typing import Any

import click
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn
from rich.table import Column, Table
from rich.text import Text

from threadkeep.api.handlers import mapping
from threadkeep.client import Status
from threadkeep.v1 import messages_pb2

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_UNBOUNDED = 100_000


def printable(text: str) -> str:
    return _CONTROLS.sub("\ufffd", text.replace("\r\n", "\n"))


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2, default=plain))


def print_table(heads: Sequence[str], rows: Iterable[Sequence[object]], empty: str) -> None:
    """Ids are never cut, as they are there to be copied."""
    table = Table(*(Column(head, overflow="fold") for head in heads), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(_cell, row))
        for column, value in zip(table.columns, row, strict=True):
            column.justify = "right" if type(value) is int else "left"
            column.no_wrap = str(column.header) not in ("Title", "Match", "Error")
    if not table.row_count:
        click.echo(empty, err=True)
        return
    console = Console()
    (console if console.is_terminal else Console(width=_UNBOUNDED)).print(table)


def progress() -> Progress:
    """On standard error, and only if that is a terminal."""
    console = Console(stderr=True)
    columns = "{task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    return Progress(
        *columns,
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )


def local_time(time: Timestamp) -> str:
    return f"{time.ToDatetime(UTC).astimezone():%Y-%m-%d %H:%M}" if time.ByteSize() else ""


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def plain(value: Any) -> Any:
    """A response as JSON, with every field, numbers as numbers, and AG-UI's own spelling."""
    value = getattr(value, "proto", value)
    if isinstance(value, Timestamp):
        return value.ToJsonString()
    if not isinstance(value, Message):
        return list(value)
    if value.DESCRIPTOR.file is messages_pb2.DESCRIPTOR:
        return mapping.to_json(value)
    fields = {}
    for field in value.DESCRIPTOR.fields:
        item = getattr(value, field.name)
        if field.has_presence and not value.HasField(field.name):
            item = None
        elif field.name.endswith("_json"):
            item = json.loads(item)
        elif field.name == "status":
            item = str(Status(item))
        fields[str(field.json_name).removesuffix("Json")] = item
    return fields


def _cell(value: object) -> Text:
    if isinstance(value, Timestamp):
        value = local_time(value)
    return Text(f"{value:,}" if type(value) is int else " ".join(printable(str(value)).split()))
