"""An agent behind an AG-UI URL."""

import io
import os
from collections.abc import Mapping

import aiohttp
from yarl import URL

from threadkeep.agents import Hear, RunInput
from threadkeep.agents.pacing import Pacer
from threadkeep.agents.pump import Pump
from threadkeep.agents.refusals import log_refusal
from threadkeep.agents.retries import NotBegun, seconds_in
from threadkeep.errors import Error, Reason
from threadkeep.proxies import proxy_for

_SSE = "text/event-stream"
# Compression would make servers and proxies hold tokens back.
_HEADERS = {"Accept": _SSE, "Accept-Encoding": "identity", "Content-Type": "application/json"}
# Below the 2 s after which gunicorn closes an idle connection. A POST that races with the close
# cannot be retried, as the agent may have begun.
_KEEP_ALIVE = 1.5
_SLICE_BYTES = 2**16
_NO_CONNECTION = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ClientHttpProxyError,
)


class HttpAgent:
    def __init__(self, url: URL, headers: Mapping[str, str], pacer: Pacer) -> None:
        self._url = url
        self._pacer = pacer
        self._headers = headers
        self._proxy = proxy_for(url)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=10),
            cookie_jar=aiohttp.DummyCookieJar(),  # One user's cookie must not reach the next run.
            headers=_HEADERS,
            proxy=self._proxy,
        )

    async def run(self, run_input: RunInput, headers: Mapping[str, str], hear: Hear) -> None:
        try:
            async with await self._post(run_input, {**headers, **self._headers}) as response:
                if refusal := _refusal(response):
                    await log_refusal(response, self._passwords())
                    raise refusal
                await Pump(response, hear, self._pacer).run()
        except _NO_CONNECTION as error:
            cause = f"{' through its proxy' if self._proxy else ''}: {_cause(error)}"
            raise NotBegun(
                Reason.AGENT_UNREACHABLE,
                f"The agent is unreachable{cause}.",
                f"cannot reach the agent at {self._url.origin()}{cause}",
            ) from None
        except aiohttp.ClientResponseError:
            raise Error(Reason.AGENT_NOT_SSE, "The agent's answer is not HTTP.") from None
        except aiohttp.ClientError:
            raise Error(Reason.AGENT_BROKE_OFF, "The connection to the agent broke off.") from None

    async def close(self) -> None:
        await self._session.close()

    def _passwords(self) -> list[str]:
        urls = self._url, self._proxy or URL()
        return [*(url.password or "" for url in urls), *self._url.query.values()]

    async def _post(self, body: RunInput, headers: Mapping[str, str]) -> aiohttp.ClientResponse:
        if not isinstance(body, bytes):  # Not every server takes a body in chunks.
            headers = {**headers, "Content-Length": str(body.size)}

        async def post(url: URL) -> aiohttp.ClientResponse:
            data = _payload(body)
            return await self._session.post(url, data=data, headers=headers, allow_redirects=False)

        response = await post(self._url)
        if response.status in (307, 308):
            # Frameworks redirect to add or drop a slash. No other origin may get the headers.
            target = self._url.join(URL(response.headers.get("Location", "")))
            if target.origin() == self._url.origin():
                response.release()
                return await post(self._url.with_path(target.path, keep_query=True))
        return response


def _payload(body: RunInput) -> object:
    if not isinstance(body, bytes):
        return body.chunks()
    # A file is written in slices, where plain bytes would hold the loop.
    return io.BytesIO(body) if len(body) > _SLICE_BYTES else body


def _refusal(response: aiohttp.ClientResponse) -> Error | None:
    if response.status >= 300:
        status = f"HTTP {response.status} {response.reason or ''}".strip()
        # The body is not passed on, as it may quote prompts and credentials.
        message, retry_after = f"The agent answered {status}.", response.headers.get("Retry-After")
        # A bare 503 may come from a gateway that lost the agent in the middle of its work.
        if response.status == 429 or (response.status == 503 and retry_after is not None):
            for_log = f"the agent is busy, and answered {status}"
            return NotBegun(
                Reason.AGENT_HTTP_ERROR, message, for_log, seconds_in(retry_after or "")
            )
        return Error(Reason.AGENT_HTTP_ERROR, message)
    if response.content_type != _SSE:
        message = f"The agent answered with {response.content_type}, not {_SSE}."
        return Error(Reason.AGENT_NOT_SSE, message)
    return None


def _cause(error: Exception) -> str:
    """What went wrong, without the agent's address."""
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered HTTP {error.status}"
    if isinstance(error, aiohttp.ClientSSLError):
        return "the TLS handshake failed"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "the host name was not found"
    if isinstance(error, aiohttp.ClientConnectorError):
        return os.strerror(error.errno).lower() if error.errno else "no address answered"
    return "connecting timed out"
