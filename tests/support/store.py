"""The store by itself."""

import tempfile
from contextlib import asynccontextmanager, closing
from pathlib import Path

from threadkeep.metrics import Metrics
from threadkeep.service.core import open_database
from threadkeep.settings import Settings
from threadkeep.store.spool import Spool
from threadkeep.store.writer import Writer


@asynccontextmanager
async def open_writer(**options):
    settings = Settings(**options)
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Spool(Path(folder), "me", 2**20)) as spool,
    ):
        async with open_database(settings) as database:
            writer = Writer(database, spool, settings, Metrics())
            try:
                yield database, writer
            finally:
                await writer.close()


def overhear(*links, only_commits=False):
    """A list that grows by the queries of each call that these links complete."""
    calls = []
    for link in links:

        async def run(queries, *, commit=False, run=link.run):
            rows = await run(queries, commit=commit)
            if commit or not only_commits:
                calls.append(queries)
            return rows

        link.run = run
    return calls
