"""What one viewer is to be sent, and the frames that carry it."""

from collections.abc import Callable, Sequence

import msgspec

from threadkeep.agui.attachments import inline_length
from threadkeep.agui.events import Json
from threadkeep.auth.policy import Policy
from threadkeep.errors import invalid
from threadkeep.limits import MIB
from threadkeep.model.cursor import Cursor


class Frame(msgspec.Struct, frozen=True, gc=False):
    """Events that leave in one write, as JSON."""

    events: list[bytes]
    # Where to resume after them, or None if only a new snapshot will do.
    cursor: Cursor | None = None
    # Whether the stream starts over here, rather than going on from what came before.
    is_fresh: bool = False
    # Set, with no events, to say that the caller's request waits in the queue.
    item_id: str = ""
    # Whether these are known to end a snapshot's stream, or that of the request for a run.
    is_last: bool = False


# Sends a frame without waiting, if it can. Live events then need not wake the stream's task.
SendFrame = Callable[[Frame], bool]


class Options(msgspec.Struct, frozen=True, kw_only=True):
    """What the caller asked for."""

    follow: bool = True
    lifecycle: bool = False
    metadata: bool = False
    best_effort: bool = False
    limit: int = 0
    before: str = ""
    # Whether attachments come as their bytes, rather than as URLs.
    inline: bool = False

    @property
    def length(self) -> Callable[[bytes], int]:
        """Says about how long encoded JSON is by the time that it is sent."""
        return inline_length if self.inline else len


def wants_inline(attachments: str) -> bool:
    """Reads a request's `attachments`."""
    if attachments not in ("", "url", "inline"):
        raise invalid("attachments", "expected url or inline")
    return attachments == "inline"


class Client(msgspec.Struct, frozen=True, kw_only=True):
    """What the caller's AG-UI client holds already, and its quirks."""

    run_id: str = ""
    held: Sequence[str] = ()
    state: Json = None
    # A client from before AG-UI 1.0 knows no cancelled outcome and no reasoning messages.
    is_legacy: bool = False
    # Whether it mixes up what it holds even if that is in order.
    must_reset: bool = False
    # Whether it holds attachments inline, and so has yet to learn their URLs.
    has_inline: bool = False


class Transport(msgspec.Struct, frozen=True, kw_only=True):
    # The largest event that it carries, and whether it can cut up larger ones.
    event_bytes: int = 9 * MIB
    has_fragments: bool = False
    send_now: SendFrame | None = None
    # What the URLs of attachments begin with.
    base_url: str = ""


class View(msgspec.Struct, frozen=True):
    policy: Policy
    options: Options
    client: Client
    transport: Transport
