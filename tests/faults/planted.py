"""The server with a fault: in a handover, it passes over the first token that is sent again."""

import re

from msgspec.structs import replace

from threadkeep import cli
from threadkeep.runs.inflow import Inflow

_TOKEN = re.compile(rb'data: \{"type": "TEXT_MESSAGE_CONTENT".*\n\n')
_push = Inflow.push


async def _push_less(inflow, push):
    if not inflow.may_go_on.is_set() and hasattr(push, "sse"):
        push = replace(push, sse=_TOKEN.sub(b"", push.sse, count=1))
    await _push(inflow, push)


if __name__ == "__main__":
    Inflow.push = _push_less
    cli.main()
