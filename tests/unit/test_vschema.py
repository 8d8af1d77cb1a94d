import json

from tests.support.programs import ROOT
from threadkeep.store import tables


def test_vitess_is_told_of_every_table_and_of_the_columns_that_migrations_add():
    """Left to find those by itself, it refuses writes for a while after a migration."""
    listed = json.loads((ROOT / "deploy/vschema.json").read_text())["tables"]
    assert tables.metadata.tables.keys() <= listed.keys()
    for table in (tables.threads, tables.instances):
        assert [column["name"] for column in listed[table.name]["columns"]] == table.c.keys()
