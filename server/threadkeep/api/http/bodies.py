"""The bodies of requests and responses, within their deadline and the caller's budget."""

import asyncio

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import Message, Receive, Send

from threadkeep import limits
from threadkeep.errors import invalid, too_slow
from threadkeep.service import Visit

VISIT = "threadkeep.visit"


def visit_of(request: Request) -> Visit:
    visit: Visit = request.scope[VISIT]
    return visit


async def read_body(
    headers: Headers,
    receive: Receive,
    visit: Visit,
    seconds: float,
    what: str = "The request",
    most: int = limits.REQUEST_BYTES,
    framing: int = 0,
) -> bytes:
    """Each byte puts the deadline off a little, but never to more than `seconds` from now.

    The body may pass `most` by the bytes of its `framing`.
    """

    def hold(size: int) -> None:
        if size > most + framing:
            raise limits.exceeded(what, most)
        visit.hold_request(size)

    hold(declared := int(headers.get("content-length", 0)))
    now, data = asyncio.get_running_loop().time, bytearray()
    deadline = now() + seconds
    try:
        async with asyncio.timeout_at(deadline) as timeout:
            while (message := await receive())["type"] == "http.request":
                data += (chunk := message.get("body", b""))
                if len(data) > declared:
                    hold(len(data))
                if not message.get("more_body"):
                    return bytes(data)
                deadline = min(deadline + len(chunk) / limits.SLOWEST_BODY, now() + seconds)
                timeout.reschedule(deadline)
    except TimeoutError:
        rate = limits.SLOWEST_BODY // 1024
        raise too_slow(f"The body fell {seconds:g} s behind {rate} KiB a second.") from None
    finally:
        data.clear()  # An error's traceback would keep it.
    raise invalid("body", "the connection closed before its end")


async def send_through(send: Send, message: Message) -> None:
    """Return only once the connection has taken a large body.

    A server buffers all that it is given, and waits for room before the next part.
    """
    if len(message.get("body", b"")) > limits.SMALL_BYTES:
        await send({**message, "more_body": True})
        message = {**message, "body": b""}
    await send(message)
