"""Measures Threadkeep on MySQL, beside a bare relay and any peers, as ratios within one run."""

import argparse
import gc
import resource
from pathlib import Path

import uvloop

from tests.bench import (
    ai_sdk,
    assistant_ui,
    attachments,
    backends,
    change,
    commands,
    comparison,
    files,
    growth,
    handover,
    instances,
    neighbours,
    rows,
    sdks,
    web,
    wide,
)
from tests.bench.lab import open_lab

PARTS = {
    "comparison": comparison.measure,
    "instances": instances.measure,
    "handover": handover.measure,
    "files": files.measure,
    "attachments": attachments.measure,
    "neighbours": neighbours.measure,
    "webhooks": backends.webhooks,
    "search": backends.search,
    "sdks": sdks.measure,
    "web": web.measure,
    "ai-sdk": ai_sdk.measure,
    "assistant-ui": assistant_ui.measure,
    "commands": commands.measure,
    "calls": wide.calls,
    "shapes": wide.shapes,
    "growth": growth.measure,
    "soak": growth.soak,
}


async def main(options):
    async with open_lab() as lab:
        if options.before:
            await change.measure(lab, options)
            return
        for name in options.parts:
            print(f"## {name}\n", flush=True)
            async with lab.apart() as own:
                await PARTS[name](own, options)


parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
parser.add_argument("--rows", nargs="+", choices=rows.MEASUREMENTS, default=list(rows.MEASUREMENTS))
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--chart", type=Path, help="an SVG file for the comparison with the first peer")
parser.add_argument(
    "--before",
    type=Path,
    metavar="CHECKOUT",
    help="instead of the parts, compare the rows with those of another checkout, which has a .venv",
)
parser.add_argument(
    "--peer",
    nargs=2,
    action="append",
    default=[],
    metavar=("NAME", "COMMAND"),
    help="a command that serves POST / and /history on {port}, relays the AG-UI agent at {agent}, "
    "and stores in the MySQL at {database}. It is started twice",
)
resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
gc.freeze()  # A full collection here would pass for a stall of whatever is being measured.
gc.set_threshold(1_000_000)
uvloop.run(main(parser.parse_args()))
