"""Each SDK against its bare stub, on a run whose tokens come as fast as they can."""

import tempfile
from pathlib import Path

from tests.bench import report
from tests.support import sdks
from tests.support.programs import ROOT

PROGRAMS = {"python": "rate.py", "typescript": "rate.mjs", "go": "rate/main.go"}
IMPORT = """
import time
began = time.perf_counter()
import threadkeep.client
print(time.perf_counter() - began)
"""


async def measure(lab, options):
    keep, figures = await lab.launch(lab.database()), {}
    for language, name in PROGRAMS.items():
        with tempfile.TemporaryDirectory() as folder:
            run = await getattr(sdks, f"install_{language}")(Path(folder))
            address = (
                keep.url.removeprefix("http://") if language == "typescript" else keep.grpc_address
            )
            source = (ROOT / "tests/sdks/programs" / name).read_text()
            rates = [
                float(line)
                for line in (await run(source, address, "live 20000 1000000", "6")).split()
            ]
            bare, ours = rates[2::2], rates[3::2]  # The first of each warms up.
            figures[f"{language}: events a second, bare stub"] = bare
            figures[f"{language}: the SDK's rate over that"] = [
                a / b for a, b in zip(ours, bare, strict=True)
            ]
            if language == "python":
                figures["python: import (ms)"] = [float(await run(IMPORT)) * 1000 for _ in range(5)]
    report.listing(figures)
