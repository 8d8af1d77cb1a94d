"""Sends threads to the server: several at a time, but each one's messages in order."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import NamedTuple

from threadkeep.client import Client, Denied, ThreadkeepError, Unavailable
from threadkeep.console.importing.messages import Said
from threadkeep.limits import MIB
from threadkeep.model.keys import derived_id
from threadkeep.v1.history_service_pb2 import AddedMessage

_AT_ONCE = 16
# For one request, and for all that waits to be sent.
_BATCH_MESSAGES, _BATCH_BYTES = 1000, MIB
_WAITING_MESSAGES, _WAITING_BYTES = 20_000, 64 * MIB


class Place(NamedTuple):
    file: str
    line: int
    # For one of several messages on a line.
    path: str = ""


class Name(NamedTuple):
    user_id: str
    thread_id: str


@dataclass
class _Thread:
    title: str
    is_archived: bool
    # How many of its messages have been read.
    count: int = 0
    waiting: list[AddedMessage] = field(default_factory=list)
    places: list[Place] = field(default_factory=list)
    size: int = 0
    sending: Future[None] | None = None
    # Messages after a bad one are left out, so that a second try can still put them in order.
    is_broken: bool = False


class Loader:
    """Only its own thread may call it."""

    def __init__(self, client: Client, report: Callable[[Place, str], None]) -> None:
        self._client, self._report = client, report
        self._pool, self._under_way = ThreadPoolExecutor(_AT_ONCE), set[Future[None]]()
        self._threads: dict[Name, _Thread] = {}
        self._unsent: set[Name] = set()
        self._waiting = self._waiting_bytes = 0
        self._added: list[tuple[Name, int]] = []

    def add(
        self, name: Name, said: Said, place: Place, title: str = "", *, is_archived: bool = False
    ) -> None:
        thread = self._threads.get(name) or self._threads.setdefault(
            name, _Thread(title, is_archived)
        )
        message = said.message
        if not message["id"]:  # The same in every import, so that a second one skips it.
            content = json.dumps(message, sort_keys=True)
            message = message | {"id": derived_id(name.thread_id, str(thread.count), content)}
        text = json.dumps(message)
        if thread.waiting and thread.size + len(text) > _BATCH_BYTES:
            self.send(name)
        added = AddedMessage(message={"extra_json": text}, author=said.author)  # type: ignore[arg-type]
        if said.time is not None:
            added.create_time.seconds, milliseconds = divmod(min(max(said.time, 0), 2**47), 1000)
            added.create_time.nanos = milliseconds * 1_000_000
        thread.waiting.append(added)
        thread.places.append(place)
        thread.count, thread.size = thread.count + 1, thread.size + len(text)
        self._unsent.add(name)
        self._waiting, self._waiting_bytes = self._waiting + 1, self._waiting_bytes + len(text)
        if len(thread.waiting) >= _BATCH_MESSAGES:
            self.send(name)
        elif self._waiting > _WAITING_MESSAGES or self._waiting_bytes > _WAITING_BYTES:
            self._send_all()

    def send(self, name: Name) -> None:
        if name not in self._unsent:
            return
        self._unsent.remove(name)
        thread = self._threads[name]
        messages, places = thread.waiting, thread.places
        self._waiting, self._waiting_bytes = (
            self._waiting - len(messages),
            self._waiting_bytes - thread.size,
        )
        thread.waiting, thread.places, thread.size = [], [], 0
        if thread.sending:
            thread.sending.result()
        thread.sending = self._submit(lambda: self._add(name, thread, messages, places))

    def load_export(
        self, name: Name, header: str, lines: Iterable[str], places: list[Place], user_id: str
    ) -> None:
        """`places` are those of the header and of each line."""

        def load() -> None:
            try:
                is_new = self._client.admin.import_thread(header, lines, user_id=user_id)
            except ThreadkeepError as error:
                self._refused(error, "lines", places[1:], places[0])
            else:
                self._added.append((name, int(is_new)))

        self._submit(load)

    def finish(self) -> Counter[Name]:
        """For each thread that the server has taken, how many things it did not have yet."""
        self._send_all()
        for each in self._under_way:
            each.result()
        self._pool.shutdown()
        counts = Counter[Name]()
        for name, count in self._added:
            counts[name] += count
        return counts

    def _send_all(self) -> None:
        for name in list(self._unsent):
            self.send(name)

    def _submit(self, work: Callable[[], None]) -> Future[None]:
        if len(self._under_way) >= _AT_ONCE:
            done, self._under_way = wait(self._under_way, return_when=FIRST_COMPLETED)
            for each in done:
                each.result()
        self._under_way.add(future := self._pool.submit(work))
        return future

    def _add(
        self, name: Name, thread: _Thread, messages: list[AddedMessage], places: list[Place]
    ) -> None:
        if thread.is_broken:
            return
        handle = self._client.thread(name.thread_id, user_id=name.user_id)
        try:
            added = handle.add_messages(messages, title=thread.title)
            if added and thread.is_archived:
                handle.update(archived=True)
        except ThreadkeepError as error:
            thread.is_broken = True
            self._refused(error, "messages", places, places[0]._replace(path=""))
        else:
            self._added.append((name, added))

    def _refused(
        self, error: ThreadkeepError, field: str, places: list[Place], first: Place
    ) -> None:
        if isinstance(error, Unavailable | Denied):  # No other record would fare better.
            raise error
        if named := re.match(rf"{field}\[(\d+)\][.:]? ?", str(error)):
            self._report(places[int(named[1])], str(error)[named.end() :])
        else:
            self._report(first, str(error))
