"""Serves the web chat, which clients/web builds into the folder `chat` beside this file."""

import gzip
from functools import cache
from pathlib import Path

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

BUNDLE = Path(__file__).with_name("chat")

# The page runs only its own files, talks only to this server, and cannot turn text into markup.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
}
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}

_NOT_BUILT = """<!doctype html>
<html lang="en">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>Threadkeep</title>
<h1>Threadkeep is running, without its web chat</h1>
<p>The chat is built when Threadkeep is installed. That takes Node.js 26 or later, with npm.
<p>Install those, and then run <code>make run</code> again, or reinstall from Threadkeep's source:
<pre>THREADKEEP_BUILD_CHAT=always pip install --force-reinstall --no-deps .</pre>
<p>The gRPC, SSE and Connect APIs do not need it, and are ready.
"""


def web_routes(base: str) -> list[Route]:
    """Public, as they hold no user's data. The chat's own calls carry its credential."""
    routes = [Route(f"{base}/", _page), Route(f"{base}/assets/{{name}}", _asset)]
    return [*routes, Route(base, _add_slash)] if base else routes


def _page(request: Request) -> Response:
    index = BUNDLE / "index.html"
    page = index.read_bytes() if index.exists() else _NOT_BUILT
    return Response(page, headers=_HEADERS | {"Cache-Control": "no-cache"}, media_type="text/html")


def _add_slash(request: Request) -> Response:
    """The page finds its files and the API by relative addresses."""
    url = request.url
    return RedirectResponse(f"./{url.path.rpartition('/')[2]}/?{url.query}".removesuffix("?"))


def _asset(request: Request) -> Response:
    name = request.path_params["name"]
    file = next((each for each in BUNDLE.glob("assets/*") if each.name == name), None)
    if file is None:
        return Response(status_code=404)
    # A file's name has the hash of its contents.
    headers = _HEADERS | {"Cache-Control": "max-age=31536000, immutable", "Vary": "Accept-Encoding"}
    media_type = _MEDIA_TYPES.get(file.suffix, "text/plain")
    if "gzip" in request.headers.get("accept-encoding", ""):
        return Response(_zipped(file), 200, headers | {"Content-Encoding": "gzip"}, media_type)
    return Response(file.read_bytes(), 200, headers, media_type)


@cache
def _zipped(file: Path) -> bytes:
    return gzip.compress(file.read_bytes(), 6)
