"""Log lines, each with the ids of the thread and run that it is about."""

import json
import logging
from contextvars import ContextVar
from datetime import UTC, datetime

from threadkeep.model.keys import ThreadKey

_subject: ContextVar[dict[str, str] | None] = ContextVar("subject", default=None)


def about(key: ThreadKey, run_id: str = "", **more: str) -> dict[str, dict[str, str]]:
    """The `extra` of one line, for a task that works on many threads."""
    ids = {"app": key.app, "user_id": key.user_id, "thread_id": key.thread_id}
    return {"subject": ids | {name: v for name, v in ({"run_id": run_id} | more).items() if v}}


def bind(key: ThreadKey, run_id: str = "") -> None:
    """Mark all further lines of this task, and of the tasks that it starts."""
    _subject.set(about(key, run_id)["subject"])


def configure(level: str, *, as_json: bool) -> None:
    # No line shows these, and finding them costs as much as writing it.
    logging._srcfile = None
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json=as_json))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("threadkeep").setLevel(level.upper())


class _Formatter(logging.Formatter):
    """Quotes and escapes ids and messages, so that no user's text can forge a line."""

    def __init__(self, *, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        subject = getattr(record, "subject", None) or _subject.get() or {}
        trace = self.formatException(record.exc_info) if record.exc_info else ""
        message = record.getMessage()
        if self._as_json:
            line = {"time": time, "level": record.levelname, "logger": record.name}
            return json.dumps(
                line | {"message": message} | subject | ({"trace": trace} if trace else {})
            )
        ids = "".join(f" {name}={value!r}" for name, value in subject.items())
        text = (
            f"{time} {record.levelname} {message if message.isprintable() else repr(message)}{ids}"
        )
        return f"{text}\n{trace}" if trace else text
