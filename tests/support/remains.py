"""Searches every table and every file for what should be gone."""

from contextlib import suppress

from sqlalchemy import select

from threadkeep.store import formats, tables


async def tables_with(marker, database):
    return {
        f"{table.name}.{column.name}"
        for table in tables.metadata.sorted_tables
        for row in await database.execute(select(table))
        for column, value in zip(table.c, row, strict=True)
        if isinstance(value, bytes) and marker in value + formats.load_blob(value)
    }


def files_with(marker, *folders):
    found = set()
    for path in (path for folder in folders for path in folder.rglob("*")):
        with suppress(FileNotFoundError, IsADirectoryError):
            if marker in bytes(path) or marker in path.read_bytes():
                found.add(str(path))
    return found
