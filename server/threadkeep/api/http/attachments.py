"""The routes that store an attachment, and serve one at its signed URL."""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from threadkeep import limits
from threadkeep.api.http.bodies import read_body, visit_of
from threadkeep.api.http.origin import base_url
from threadkeep.errors import Error
from threadkeep.service import Service

# Types that no browser runs. Any other, SVG and PDF among them, is a download.
_SHOWN = re.compile(
    r"image/(a?png|jpe?g|gif|webp|avif|bmp|tiff|hei[cf]|jxl)|(audio|video)/[a-z0-9.-]+"
)
_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "sandbox; default-src 'none'",
    # The application's pages are often at another origin.
    "Cross-Origin-Resource-Policy": "cross-origin",
    "Referrer-Policy": "no-referrer",
    # A browser asks each time, so that a deleted thread's attachments are gone for it too.
    "Cache-Control": "private, no-cache",
    "Accept-Ranges": "bytes",
}
_RANGE = re.compile(r"bytes=([0-9]{0,18})-([0-9]{0,18})")


class AttachmentRoutes:
    def __init__(self, service: Service) -> None:
        self._service = service

    async def upload(self, request: Request) -> Response:
        service, query = self._service, request.query_params
        visit, seconds = visit_of(request), service.settings.client_timeout
        caller = service.identify(visit.user, request.headers, props=dict(query))
        key = caller.key(query.get("threadId"), "threadId")
        await service.check_quota(caller, key)
        data = await read_body(
            request.headers,
            request.receive,
            visit,
            seconds,
            "An attachment",
            limits.ATTACHMENT_BYTES,
        )
        await visit.take_turn()
        media_type = request.headers.get("content-type", "")
        base = base_url(request.scope, service.settings)
        return JSONResponse(await service.upload(key, data, media_type, base))

    async def download(self, request: Request) -> Response:
        path, query = request.path_params, request.query_params
        download = await self._service.open_attachment(path["thread"], path["hash"], query)
        size, tag = download.size, f'"{download.hash}"'
        headers = _HEADERS | {"ETag": tag} | _presentation(query.get("type", ""))
        if tag in request.headers.get("if-none-match", ""):
            return Response(None, 304, headers)
        is_same = request.headers.get("if-range", tag) == tag
        wanted = _range(request.headers.get("range", "") if is_same else "", size)
        if wanted is None:
            status, wanted = 200, range(size)
        elif wanted:
            status = 206
            headers["Content-Range"] = f"bytes {wanted.start}-{wanted.stop - 1}/{size}"
        else:
            return Response(None, 416, headers | {"Content-Range": f"bytes */{size}"})
        headers["Content-Length"] = str(len(wanted))
        if request.method == "HEAD":
            return Response(None, status, headers)
        # The first part is awaited here, so that a failure can still be answered with a status.
        parts = download.read(wanted)
        return _Parts(await anext(parts), parts, status, headers)


class _Parts(Response):
    def __init__(
        self, first: bytes, rest: AsyncGenerator[bytes], status: int, headers: dict[str, str]
    ) -> None:
        super().__init__(first, status, headers)
        self._rest = rest

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        status, headers = self.status_code, self.raw_headers
        # After a failure the body stays short of its length, which is how the reader can tell.
        with suppress(Error):
            async with aclosing(self._rest):
                await send({"type": "http.response.start", "status": status, "headers": headers})
                await send({"type": "http.response.body", "body": self.body, "more_body": True})
                self.body = b""
                async for part in self._rest:
                    if await Request(scope, receive).is_disconnected():  # As at a video's seek.
                        return
                    await send({"type": "http.response.body", "body": part, "more_body": True})
                await send({"type": "http.response.body"})


def _presentation(media_type: str) -> dict[str, str]:
    essence = media_type.partition(";")[0].strip().lower()
    if _SHOWN.fullmatch(essence):
        return {"Content-Type": essence}
    return {"Content-Type": "application/octet-stream", "Content-Disposition": "attachment"}


def _range(header: str, size: int) -> range | None:
    """None if it is to be ignored, as one of several ranges is. Empty if it is out of bounds."""
    match = _RANGE.fullmatch(header.strip().lower())
    if not match or not any(match.groups()):
        return None
    first, last = match.groups()
    if not first:
        return range(max(size - int(last), 0), size)
    if last and int(last) < int(first):
        return None
    return range(int(first), min(int(last or size) + 1, size))
