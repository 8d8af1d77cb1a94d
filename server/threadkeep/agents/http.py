"""An agent behind an AG-UI URL."""

import io
import os
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager

import aiohttp
from yarl import URL

from threadkeep.agents import Hear, RunInput, sidecar_protocol
from threadkeep.agents.pacing import Pacer
from threadkeep.agents.pump import Pump
from threadkeep.agents.refusals import read_refusal
from threadkeep.agents.retries import NotBegun, seconds_in
from threadkeep.agents.sidecars import Sidecars
from threadkeep.agents.tether import Detached, Tether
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

# From a refusal's status and body, a better error than the general one, if there is any.
Explain = Callable[[int, str], Error | None]


class HttpAgent:
    def __init__(
        self, url: URL, headers: Mapping[str, str], pacer: Pacer, explain: Explain | None = None
    ) -> None:
        self._url, self._explain = url, explain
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
        self._sidecars = Sidecars(self._session, url, headers)
        self.is_sidecar: bool | None = None

    async def ask_if_sidecar(self) -> bool:
        return await self._sidecars.is_there()

    async def run(
        self, run_input: RunInput, headers: Mapping[str, str], hear: Hear, tether: Tether | None
    ) -> None:
        try:
            async with self.answer(run_input, headers, tether) as response:
                if not (tether and tether.is_held):
                    return await Pump(response, hear, self._pacer).run()
                try:
                    await Pump(response, sidecar_protocol.minding_refusal(hear), self._pacer).run()
                except aiohttp.ClientError:
                    raise Detached from None
                except BaseException:
                    await tether.part()  # Before the drop, which alone would start a handover.
                    raise
        except Error as error:
            if tether and self.is_sidecar and error.reason is Reason.AGENT_BROKE_OFF:
                raise Detached from None
            raise

    @asynccontextmanager
    async def answer(
        self, run_input: RunInput, headers: Mapping[str, str], tether: Tether | None = None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """The agent's stream of events. Raises `Error` if there is none, or if it breaks off."""
        headers = {**headers, **self._headers, **(tether.headers if tether else {})}
        try:
            async with await self._post(run_input, headers) as response:
                self._recognise(response, tether)
                if refusal := _refusal(response):
                    explain = None if response.ok else self._explain
                    said = await read_refusal(response, self._passwords(), is_wanted=bool(explain))
                    raise (explain and explain(response.status, said)) or refusal
                yield response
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
        await self._sidecars.close()
        await self._session.close()

    def _recognise(self, response: aiohttp.ClientResponse, tether: Tether | None) -> None:
        address = response.headers.get(sidecar_protocol.SIDECAR)
        if address is not None or response.ok:  # A refusal may come from a gateway.
            self.is_sidecar = address is not None
        if tether and address is None and response.ok:
            tether.is_plain = True
        elif tether and address is not None and response.status in (200, 409):
            self._sidecars.hold(tether, address)
            if response.status == 409:  # It has the run already, and is about to hand it over.
                raise Detached
            tether.attach()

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
