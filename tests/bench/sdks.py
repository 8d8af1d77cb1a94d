"""Each SDK against its bare stub, on a run whose tokens come as fast as they can."""

from tests.bench import interfaces, report

IMPORT = """
import time
began = time.perf_counter()
import threadkeep.client
print(time.perf_counter() - began)
"""


async def measure(lab, options):
    keep, figures = await lab.launch(lab.database()), {}
    installed = await interfaces.installed_sdks(lab)
    for language, run in installed.items():
        printed = await run(*interfaces.program("rate", language, keep), "burst 20000", "8")
        rates = [float(line) for line in printed.split()]
        bare, ours = rates[2::2], rates[3::2]  # The first of each warms up.
        figures[f"{language}: events a second, bare stub"] = bare
        figures[f"{language}: the SDK's rate over that"] = report.ratios(ours, bare)
    imports = [float(await installed["Python"](IMPORT)) * 1000 for _ in range(5)]
    report.listing(figures | {"Python: import (ms)": imports})
