"""Tickets. Each lets its holder go on with one run, for as long as that is live."""

import hmac
from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import NamedTuple

import msgspec

from threadkeep.errors import Error, Reason
from threadkeep.model.keys import ThreadKey


class Ticket(NamedTuple):
    key: ThreadKey
    epoch: str
    number: int


class Tickets:
    def __init__(self, secret: bytes) -> None:
        self._secret = hmac.digest(secret, b"tickets", "sha256")

    def issue(self, ticket: Ticket) -> str:
        named = urlsafe_b64encode(msgspec.json.encode([*ticket.key[:3], *ticket[1:]]))
        return f"{named.decode()}.{self._signature(named)}"

    def check(self, text: str) -> Ticket:
        named, _, signature = text.encode().rpartition(b".")
        if not hmac.compare_digest(signature, self._signature(named).encode()):
            raise Error(Reason.UNAUTHENTICATED, "The ticket is not one of this database's.")
        *names, epoch, number = msgspec.json.decode(urlsafe_b64decode(named))
        return Ticket(ThreadKey.of(*names), epoch, number)

    def _signature(self, named: bytes) -> str:
        return hmac.digest(self._secret, named, "sha256")[:16].hex()
