"""Trades some token delay for room, when the process can no longer keep up.

Most of what a token costs is waking, reading and writing, whatever the size. So under overload each
stream rests between reads, and its tokens gather in the socket. That keeps the turns of the event
loop short, and a start or a command, which takes dozens of them, stays quick.
"""

import asyncio
import time

_TICK = 0.02
# A timer that is this late, tick after tick, means overload and not just one large event.
_LATE_SECONDS, _LATE_TICKS = 0.008, 3
_LONGEST_REST, _RISE, _FALL = 0.14, 0.02, 0.002


class Pacer:
    def __init__(self) -> None:
        # In seconds. It is 0 for as long as the process keeps up.
        self.rest = 0.0
        self._late_ticks = 0

    async def adapt_forever(self) -> None:
        while True:
            due = time.monotonic() + _TICK
            await asyncio.sleep(_TICK)
            self.adapt(time.monotonic() - due)

    def adapt(self, lateness: float) -> None:
        self._late_ticks = self._late_ticks + 1 if lateness > _LATE_SECONDS else 0
        if self._late_ticks >= _LATE_TICKS:
            self.rest = min(self.rest + _RISE, _LONGEST_REST)
        elif not self._late_ticks:
            self.rest = max(self.rest - _FALL, 0)

    def hold(self, transport: asyncio.Transport) -> None:
        transport.pause_reading()
        asyncio.get_running_loop().call_later(self.rest, transport.resume_reading)
