"""What an agent said when it refused a run. It may quote prompts, so only the debug log gets it."""

import asyncio
import logging
import re
from collections.abc import Iterable
from contextlib import suppress

import aiohttp

logger = logging.getLogger(__name__)

_READ_BYTES, _READ_SECONDS = 2**16, 1
_LOGGED_CHARACTERS = 2000
_HARMLESS = frozenset(
    {"host", "accept", "accept-encoding", "content-type", "content-length", "user-agent"}
)
# The parts of a value that could be a secret, such as one of several cookies, or a part of a JWT.
_WORD = re.compile(r"[\w-]{8,}")


async def read_refusal(
    response: aiohttp.ClientResponse, secrets: Iterable[str], *, is_wanted: bool
) -> str:
    """The start of the body, if it is wanted or logged.

    The log masks `secrets` and the values of the request's headers, which an agent may echo.
    """
    if not (is_wanted or logger.isEnabledFor(logging.DEBUG)):
        return ""
    body = b""
    with suppress(TimeoutError, aiohttp.ClientError):
        async with asyncio.timeout(_READ_SECONDS):
            while chunk := await response.content.read(_READ_BYTES - len(body)):
                body += chunk
    headers = response.request_info.headers.items()
    values = [*secrets, *(value for name, value in headers if name.lower() not in _HARMLESS)]
    said = body.decode(errors="replace")
    text = _masked(said, values)[:_LOGGED_CHARACTERS]
    logger.debug("the agent answered HTTP %d, %s: %s", response.status, response.content_type, text)
    return said


def _masked(text: str, values: list[str]) -> str:
    # The last word of "Bearer abc" is the secret, however short.
    words = {word for value in values for word in (*value.split()[-1:], *_WORD.findall(value))}
    for word in sorted(words, key=len, reverse=True):
        text = text.replace(word, "***")
    return text
