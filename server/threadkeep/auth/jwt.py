"""Verifies end users' JWTs."""

import asyncio
import logging
from time import monotonic
from typing import Any

import aiohttp
import jwt
from yarl import URL

from threadkeep.errors import Error, Reason, SetupError
from threadkeep.proxies import proxy_for
from threadkeep.settings import Settings, is_loopback

logger = logging.getLogger(__name__)

_SHARED = ("HS256", "HS384", "HS512")
_PUBLIC = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
# Keys are fetched again after the first, so that a withdrawn one stops working. An unknown key id
# fetches them sooner, but never within the second, or forged tokens could flood the issuer.
_KEYS_SECONDS, _REFETCH_SECONDS = 300, 5


class Verifier:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._keys: list[jwt.PyJWK] = []
        self._fetched_at = -float("inf")
        self._fetching = asyncio.Lock()
        if settings.jwt_jwks_url:
            url = URL(settings.jwt_jwks_url)
            if url.scheme != "https" and not is_loopback(url.host or ""):
                raise SetupError("--jwt-jwks-url: expected an https address")
            # A provider signs tokens for other services with the same keys.
            if not (settings.jwt_issuer and settings.jwt_audience):
                raise SetupError("--jwt-jwks-url needs --jwt-issuer and --jwt-audience")
            self._proxy = proxy_for(url)

    async def claims(self, token: str) -> dict[str, Any]:
        settings = self._settings
        try:
            header = jwt.get_unverified_header(token)
            key: Any
            if settings.jwt_secret and header.get("alg") in _SHARED:
                key, algorithms = settings.jwt_secret, list(_SHARED)
            elif settings.jwt_jwks_url and header.get("alg") in _PUBLIC:
                key, algorithms = (await self._key(header.get("kid"))).key, [header["alg"]]
            else:
                raise jwt.InvalidAlgorithmError
            return jwt.decode(
                token,
                key,
                algorithms,
                # An issuer's clock that is a little ahead must not lock its users out.
                options={"require": ["exp"], "verify_iat": False, "verify_sub": False},
                audience=settings.jwt_audience,
                issuer=settings.jwt_issuer,
            )
        except jwt.ExpiredSignatureError:
            raise Error(Reason.UNAUTHENTICATED, "The token has expired.") from None
        except (jwt.PyJWTError, TypeError, ValueError) as error:
            # Only the kind of error, as its text may quote the token.
            message = f"The credential is not valid ({type(error).__name__})."
            raise Error(Reason.UNAUTHENTICATED, message) from None

    async def _key(self, key_id: str | None) -> jwt.PyJWK:
        def find() -> jwt.PyJWK | None:
            return next((key for key in self._keys if key_id in (None, key.key_id)), None)

        if not find() or monotonic() - self._fetched_at > _KEYS_SECONDS:
            async with self._fetching:
                if monotonic() - self._fetched_at > _REFETCH_SECONDS:
                    self._fetched_at = monotonic()
                    await self._fetch()
        if not self._keys:
            raise Error(Reason.KEYS_UNAVAILABLE, "The keys that verify tokens cannot be fetched.")
        if not (key := find()):
            raise jwt.InvalidKeyError
        return key

    async def _fetch(self) -> None:
        """If the issuer is down, the keys that we have stay good."""
        url, timeout = self._settings.jwt_jwks_url or "", aiohttp.ClientTimeout(total=5)
        try:
            async with aiohttp.request(
                "GET", url, proxy=self._proxy, timeout=timeout, raise_for_status=True
            ) as answer:
                keys = jwt.PyJWKSet.from_json(await answer.text()).keys
            self._keys = [key for key in keys if key.public_key_use in (None, "sig")]
        except (aiohttp.ClientError, OSError, ValueError, AttributeError, jwt.PyJWTError) as error:
            logger.warning("cannot fetch the JWKS: %s", type(error).__name__)
