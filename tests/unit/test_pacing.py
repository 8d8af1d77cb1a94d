"""Streams wait in line only while the loop stays behind."""

import asyncio
import math

import pytest

from threadkeep.agents import pacing
from threadkeep.agents.pacing import CROWD, Pacer


class Transport:
    is_paused = False

    def pause_reading(self):
        self.is_paused = True

    def resume_reading(self):
        self.is_paused = False

    def is_closing(self):
        return False


@pytest.mark.parametrize(("rush", "waiting"), [(math.inf, 0), (-1, CROWD)])
async def test_a_crowd_waits_once_its_rush_has_lasted(monkeypatch, rush, waiting):
    monkeypatch.setattr(pacing, "RUSH", rush)
    pacer, transports = Pacer(), [Transport() for _ in range(2 * CROWD)]
    for transport in transports:
        pacer.was_read(transport)
    assert sum(transport.is_paused for transport in transports) == waiting
    for _ in range(CROWD):
        await asyncio.sleep(0)
    assert not any(transport.is_paused for transport in transports)
