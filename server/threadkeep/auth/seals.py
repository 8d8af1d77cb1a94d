"""Encrypts what has to be stored for a while, but must not be read from the database."""

import hmac
import secrets
from collections.abc import Sequence
from contextlib import suppress

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_NONCE_BYTES = 12


class Seals:
    """Seals with the first key, and opens with any. What is sealed opens only for its `place`."""

    def __init__(self, keys: Sequence[bytes]) -> None:
        self._ciphers = [AESGCM(hmac.digest(key, b"seals", "sha256")) for key in keys]

    def __bool__(self) -> bool:
        return bool(self._ciphers)

    def seal(self, data: bytes, place: bytes) -> bytes:
        nonce = secrets.token_bytes(_NONCE_BYTES)
        return nonce + self._ciphers[0].encrypt(nonce, data, place)

    def open(self, sealed: bytes, place: bytes) -> bytes | None:
        for cipher in self._ciphers:
            with suppress(InvalidTag, ValueError):
                return cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], place)
        return None
