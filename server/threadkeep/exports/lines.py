"""The lines of an export. Users keep these files, so a field may be added but never changed.

Each thread is a `Header`, its other lines, and an `End`. They hold what is stored, with no
checksums and no compression, so that people can read it.
"""

from typing import Annotated, Any

import msgspec

from threadkeep.agui.events import Json
from threadkeep.agui.log import Entry
from threadkeep.agui.transcript import Piece
from threadkeep.limits import ATTACHMENT_BYTES
from threadkeep.model.feedback import Vote
from threadkeep.model.summary import Ids, Summary
from threadkeep.model.thread import Thread
from threadkeep.store.records import Edits

FORMAT = 1
# A line must fit a request, in base64. Only a file can be larger, and then takes several.
CONTENT_BYTES = ATTACHMENT_BYTES

Number = Annotated[int, msgspec.Meta(gt=0, lt=2**31)]
Hash = Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{64}$")]


class _Line(msgspec.Struct, omit_defaults=True):
    pass


class Opening(_Line, tag="threadkeep-export"):
    """The file's first line."""

    format: int
    threads: int


class Closing(_Line, tag="end-of-export"):
    """The file's last line, without which it has been cut short."""

    threads: int


class Damaged(_Line, tag="damaged"):
    """Stands for a thread that cannot be read."""

    thread_id: str


class Header(_Line, tag="thread"):
    format: int
    app: str
    user_id: str
    thread_id: str
    record: Thread


class State(_Line, tag="state"):
    state: Json


class Run(_Line, tag="run"):
    """A run that has ended. With only its number, the rest is to be worked out from its events."""

    number: Number
    messages: list[dict[str, Any]] | None = None
    # All of it but its messages.
    piece: Piece | None = None
    ids: Ids | None = None
    summary: Summary | None = None
    state_patch: list[Any] | None = None


class Events(_Line, tag="events"):
    run: Number
    entries: Annotated[list[Entry], msgspec.Meta(min_length=1)]


class Item(_Line, tag="item"):
    number: Number
    request: dict[str, Any]


class FileEdits(_Line, tag="file-edits"):
    """Of a run, or by a negative number of a move of the head."""

    number: Annotated[int, msgspec.Meta(gt=-(2**31), lt=2**31)]
    edits: Edits


class Content(_Line, tag="content"):
    """The bytes of a file or an attachment, from a multiple of `CONTENT_BYTES` on."""

    hash: Hash
    size: int
    data: bytes
    start: int = 0
    is_attachment: bool = False


class Feedback(_Line, tag="feedback"):
    vote: Vote


class End(_Line, tag="end"):
    """How many lines there are between the thread's header and this."""

    lines: int


Body = State | Run | Events | Item | FileEdits | Content | Feedback | End
