"""Contents in an S3 bucket: one object for each, under its thread's digests and life."""

import logging
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from obstore.exceptions import BaseError
from obstore.store import S3Store

from threadkeep.errors import Error, Reason, SetupError
from threadkeep.model.keys import ThreadKey
from threadkeep.store.database import Unavailable

logger = logging.getLogger(__name__)


class BucketUnavailable(Unavailable):
    def __init__(self) -> None:
        message = "The object store is unavailable. Try again."
        Error.__init__(self, Reason.STORAGE_UNAVAILABLE, message)


class Bucket:
    """The client takes its credentials, region and endpoint from the AWS_ variables."""

    def __init__(self, store: S3Store) -> None:
        self._store = store

    @classmethod
    async def open(cls, url: str) -> Bucket:
        """Raises `SetupError` unless objects can be written, read, listed and deleted there."""
        folder = f"probes/{secrets.token_hex(8)}"
        try:
            # By default it tries for three minutes, where a caller should hear within seconds.
            patience = timedelta(seconds=5)
            store = S3Store.from_url(
                url, retry_config={"max_retries": 3, "retry_timeout": patience}
            )
            await store.put_async(f"{folder}/probe", b"?")
            await store.get_range_async(f"{folder}/probe", start=0, length=1)
            await store.list(folder).collect_async()
            await store.delete_async([f"{folder}/probe"])
        except (BaseError, OSError, ValueError) as error:
            raise SetupError(f"--blobs: cannot use {url}: {_cause(error)}") from None
        return cls(store)

    async def put(self, key: ThreadKey, life: int, name: str, data: bytes) -> None:
        with _reaching():
            # An upload in parts that breaks off would leave some that no listing finds.
            await self._store.put_async(_path(key, life, name), data, use_multipart=False)

    async def get(
        self, key: ThreadKey, life: int, name: str, wanted: range | None = None
    ) -> bytes | None:
        """None if there is no such object."""
        path = _path(key, life, name)
        with _reaching():
            try:
                if wanted is None:
                    return bytes(await (await self._store.get_async(path)).bytes_async())
                return bytes(
                    await self._store.get_range_async(path, start=wanted.start, end=wanted.stop)
                )
            except FileNotFoundError:
                return None

    async def erase_before(self, key: ThreadKey, life: int) -> None:
        with _reaching():
            async for listed in self._store.list(_folder(key), chunk_size=1000):
                paths = [each["path"] for each in listed]
                if old := [path for path in paths if int(path.split("/")[-2]) < life]:
                    await self._store.delete_async(old)


def _folder(key: ThreadKey) -> str:
    return f"{key.user_key.hex()}/{key.thread_key.hex()}"


def _path(key: ThreadKey, life: int, name: str) -> str:
    return f"{_folder(key)}/{life}/{name}"


@contextmanager
def _reaching() -> Iterator[None]:
    try:
        yield
    except (BaseError, OSError) as error:
        logger.warning("the object store failed: %s", _cause(error))
        raise BucketUnavailable from None


def _cause(error: Exception) -> str:
    """The client's message, less the dump of its own structures that follows."""
    return " ".join(str(error).partition("Debug source:")[0].split())[:600]
