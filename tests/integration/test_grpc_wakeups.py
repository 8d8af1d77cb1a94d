"""In a process of its own, since grpcio registers its socket with a loop only once."""

import sys

from tests.support.programs import output

# Counts the turns of the loop that pass before a crowd of calls has been answered.
PROGRAM = """
import asyncio, sys, time
import grpc
from pathlib import Path
from tests.support.hosted import Hosted

async def main():
    # It is the first to use grpc.aio here, so the channel's operations complete as its own do.
    beside = await Hosted.launch({"data_dir": Path(sys.argv[2])})
    channel = grpc.aio.insecure_channel(sys.argv[1])
    check = channel.unary_unary("/grpc.health.v1.Health/Check")
    await check(b"")
    calls, turns = asyncio.gather(*(check(b"") for _ in range(800))), 0
    while not calls.done():
        time.sleep(0.01)  # The turn of a loop that has much else to do.
        await asyncio.sleep(0)
        turns += 1
    print(turns)
    await channel.close()
    await beside.close()

asyncio.run(main())
"""


async def test_many_operations_complete_in_each_turn(spawn, tmp_path):
    keep = await spawn()
    # Left alone, grpcio takes over 600.
    assert (
        int(await output(sys.executable, "-c", PROGRAM, keep.grpc_address, tmp_path / "beside"))
        < 200
    )
