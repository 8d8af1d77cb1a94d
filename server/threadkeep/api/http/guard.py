"""Keeps foreign web pages away, whether callers are known by a cookie or not at all.

A page can send a simple request to any address, and can make its own host name resolve to
loopback. The first needs a Content-Type other than JSON, and the second shows in the Host header.
"""

from collections.abc import Collection
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from threadkeep.api.http.routes import error_response
from threadkeep.errors import Error, Reason
from threadkeep.settings import is_loopback

_CONTENT_TYPES = frozenset(
    {
        "application/json",
        "application/proto",
        "application/connect+json",
        "application/connect+proto",
    }
)
_FORM_TYPES = frozenset({"", "application/x-www-form-urlencoded", "multipart/form-data"})


class Guard:
    def __init__(
        self, app: ASGIApp, origins: Collection[str], *, uploads: str, is_local: bool
    ) -> None:
        """`uploads` is the one path that takes a body of any type."""
        self._app, self._origins, self._is_local = app, origins, is_local
        self._uploads = uploads

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        error = self._check(scope) if scope["type"] == "http" else None
        await (error_response(error) if error else self._app)(scope, receive, send)

    def _check(self, scope: Scope) -> Error | None:
        headers = Headers(scope=scope)
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        if self._is_local and not _names_loopback(host):
            message = "The Host header must be a loopback address while there is no authentication."
            return Error(Reason.FORBIDDEN, message)
        # Mounted in another application, we do not choose the address that is listened on.
        if self._is_local and scope.get("client") and not is_loopback(scope["client"][0]):
            return Error(Reason.FORBIDDEN, "Without authentication, only this machine may call.")
        if origin and origin not in self._origins and origin.partition("://")[2] != host:
            return Error(
                Reason.FORBIDDEN, f"The origin {origin} is not allowed. See --cors-origin."
            )
        content_type = headers.get("content-type", "").partition(";")[0].strip().lower()
        if scope["method"] != "POST" or content_type in _CONTENT_TYPES:
            return None
        if scope["path"].removeprefix(scope.get("root_path", "")) != self._uploads:
            return Error(Reason.UNSUPPORTED_MEDIA_TYPE, "Content-Type: expected application/json")
        # A page's own upload of text has its Origin, which was checked above.
        if content_type in _FORM_TYPES:
            message = "Content-Type: expected the type of the file, which is the whole body"
            return Error(Reason.UNSUPPORTED_MEDIA_TYPE, message)
        return None


@lru_cache(16)
def _names_loopback(host: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        return False
