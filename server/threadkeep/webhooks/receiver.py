"""One URL that webhooks are posted to, signed as Standard Webhooks are."""

import hmac
import time
from base64 import b64encode
from collections.abc import Sequence

import aiohttp
from yarl import URL

from threadkeep.model.keys import digest
from threadkeep.proxies import proxy_for

TIMEOUT_SECONDS = 10


class Receiver:
    def __init__(self, url: URL, secrets: Sequence[bytes]) -> None:
        # Its deliveries are stored under this, as the rest of a URL may be a secret.
        self.key, self.name = digest(str(url)), f"{url.host}:{url.port}"
        self._url, self._secrets = url, secrets
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),
            timeout=aiohttp.ClientTimeout(total=TIMEOUT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"Content-Type": "application/json", "User-Agent": "threadkeep"},
            proxy=proxy_for(url),
        )

    async def post(self, name: bytes, body: bytes) -> str:
        """Says what went wrong, if anything did."""
        webhook_id, timestamp = f"msg_{name.hex()}", str(int(time.time()))
        signed = f"{webhook_id}.{timestamp}.".encode() + body
        signatures = (b64encode(hmac.digest(each, signed, "sha256")) for each in self._secrets)
        headers = {
            "webhook-id": webhook_id,
            "webhook-timestamp": timestamp,
            "webhook-signature": " ".join(f"v1,{each.decode()}" for each in signatures),
        }
        try:
            # A redirect would let someone other than the operator name a URL.
            async with self._session.post(
                self._url, data=body, headers=headers, allow_redirects=False
            ) as response:
                if 200 <= response.status < 300:
                    return ""
                return f"it answered {response.status}"
        except TimeoutError:
            return f"it did not answer within {TIMEOUT_SECONDS} s"
        except (aiohttp.ClientError, OSError) as error:
            return f"it cannot be reached ({type(error).__name__})"

    async def close(self) -> None:
        await self._session.close()
