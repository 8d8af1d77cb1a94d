"""Verifies end users' JWTs."""

import asyncio
import logging
from contextlib import suppress
from time import monotonic, time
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
# Keys are fetched again after the first, so that a withdrawn one stops working. A token that fits
# none fetches them sooner, but never within the second, or forged ones could flood the issuer.
_KEYS_SECONDS, _REFETCH_SECONDS = 300, 5
# An issuer's clock that is a little ahead must not lock its users out.
_SKEW_SECONDS = 60


class Verifier:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._keys: list[jwt.PyJWK] = []
        self._fetched_at = -float("inf")
        self._fetching = asyncio.Lock()
        if settings.jwt_audience_claim != "aud" and not settings.jwt_audience:
            raise SetupError("--jwt-audience-claim needs --jwt-audience")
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
            if settings.jwt_secret and header.get("alg") in _SHARED:
                return self._decode(token, settings.jwt_secret, header["alg"])
            if settings.jwt_jwks_url and header.get("alg") in _PUBLIC:
                return await self._by_published_key(token, header)
            raise jwt.InvalidAlgorithmError
        except jwt.ExpiredSignatureError:
            raise Error(Reason.UNAUTHENTICATED, "The token has expired.") from None
        except (jwt.PyJWTError, TypeError, ValueError) as error:
            # Only the kind of error, as its text may quote the token.
            message = f"The credential is not valid ({type(error).__name__})."
            raise Error(Reason.UNAUTHENTICATED, message) from None

    def _decode(self, token: str, key: Any, algorithm: str) -> dict[str, Any]:
        settings = self._settings
        is_aud = settings.jwt_audience_claim == "aud"
        claims = jwt.decode(
            token,
            jwt.Key.load(key, algorithm),
            options={
                "require": ["exp"],
                "verify_iat": False,
                "verify_sub": False,
                "verify_aud": is_aud,
            },
            audience=settings.jwt_audience,
            issuer=settings.jwt_issuer,
            leeway=_SKEW_SECONDS,
        )
        if float(claims["exp"]) <= time():  # The leeway is for `nbf` alone.
            raise jwt.ExpiredSignatureError
        named = claims.get(settings.jwt_audience_claim)
        if not (is_aud or settings.jwt_audience in (named if isinstance(named, list) else [named])):
            raise jwt.InvalidAudienceError
        return claims

    async def _by_published_key(self, token: str, header: dict[str, Any]) -> dict[str, Any]:
        if monotonic() - self._fetched_at > _KEYS_SECONDS:
            await self._refresh()
        if (claims := self._try_keys(token, header)) is None:
            await self._refresh()
            claims = self._try_keys(token, header)
        if not self._keys:
            raise Error(Reason.KEYS_UNAVAILABLE, "The keys that verify tokens cannot be fetched.")
        if claims is None:
            raise jwt.InvalidSignatureError
        return claims

    def _try_keys(self, token: str, header: dict[str, Any]) -> dict[str, Any] | None:
        """Where the token or a key has no id, only trying tells whether they go together."""
        key_id = header.get("kid")
        for key in self._keys:
            if key_id in (None, key.key_id) or key.key_id is None:
                # The last two are raised for a key of another kind.
                with suppress(jwt.InvalidSignatureError, jwt.InvalidKeyError, TypeError):
                    return self._decode(token, key.key, header["alg"])
        return None

    async def _refresh(self) -> None:
        async with self._fetching:
            if monotonic() - self._fetched_at > _REFETCH_SECONDS:
                self._fetched_at = monotonic()
                await self._fetch()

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
