"""Reads a call's one message, within its deadline and the caller's budget.

grpcio gives a message only when it is whole, and tells nothing of its size or progress before.
"""

import asyncio
from typing import Any

import grpc

from threadkeep import limits
from threadkeep.errors import Error, invalid, too_slow
from threadkeep.service import Visit

# A message has this many times `--client-timeout`.
_PATIENCE = 4
# One that takes longer counts as the largest that there can be.
_QUICK_SECONDS = 2


async def read_message(
    context: grpc.aio.ServicerContext[Any, Any], visit: Visit, seconds: float
) -> bytes:
    refusal: Error | None = None

    def assume_the_worst() -> None:
        nonlocal refusal
        try:
            visit.hold_request(limits.REQUEST_BYTES)
        except Error as error:
            refusal = error
            if not timeout.expired():
                timeout.reschedule(0)

    try:
        async with asyncio.timeout(_PATIENCE * seconds) as timeout:
            if not visit.user:
                data = await context.read()
            else:
                async with visit.uploading():
                    timer = asyncio.get_running_loop().call_later(_QUICK_SECONDS, assume_the_worst)
                    try:
                        data = await context.read()
                    finally:
                        timer.cancel()
    except TimeoutError:
        raise refusal or too_slow(
            f"The message took longer than the limit of {_PATIENCE * seconds:g} s."
        ) from None
    if not isinstance(data, bytes):
        raise invalid("body", "the call has no message")
    visit.hold_request(len(data))
    return data
