"""What a server and a sidecar say to each other over HTTP, at the agent's URL.

POST     Starts a run, as for any agent. With a ticket, the sidecar answers at once, and relays the
         agent's stream. If the agent gives none, a refusal is the only event. A run that the
         sidecar has had before gets 409.
PATCH    `Orders` for any number of runs. The answer lists the names that it does not know.
OPTIONS  Only asks whether this is a sidecar.

Each answer has the header `SIDECAR`: a URL that reaches this very sidecar, or `HERE`.
"""

import math

import msgspec

from threadkeep.agents import Hear, Pause
from threadkeep.agents.retries import NotBegun
from threadkeep.agents.tether import Order
from threadkeep.errors import Error, Reason

SIDECAR, HERE = "Threadkeep-Sidecar", "here"
PING_SECONDS, SILENCE_SECONDS = 1, 5

# By the name of the run's ticket.
Orders = dict[str, Order]

_REFUSAL = "threadkeep.refusal"
_REFUSAL_START = b'{"type":"%b"' % _REFUSAL.encode()


class _Refusal(msgspec.Struct, tag=_REFUSAL):
    reason: str
    message: str
    has_begun: bool


def refusal(error: Error) -> bytes:
    event = _Refusal(error.reason.name, error.message, not isinstance(error, NotBegun))
    return b"data: %b\n\n" % msgspec.json.encode(event)


def minding_refusal(hear: Hear) -> Hear:
    """Raise what the sidecar met in place of a stream, as if we had called the agent ourselves."""
    is_first = True

    def heard(payloads: list[bytes]) -> Pause | None:
        nonlocal is_first
        if is_first and payloads:
            is_first = False
            if payloads[0].startswith(_REFUSAL_START):
                raise _error_of(msgspec.json.decode(payloads[0], type=_Refusal))
        return hear(payloads)

    return heard


def _error_of(refused: _Refusal) -> Error:
    reason = Reason.__members__.get(refused.reason, Reason.AGENT_HTTP_ERROR)
    if refused.has_begun:
        return Error(reason, refused.message)
    # The sidecar has tried for as long as we would have.
    return NotBegun(reason, refused.message, "the sidecar cannot reach its agent", math.inf)
