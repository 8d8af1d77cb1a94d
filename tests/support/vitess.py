"""A real Vitess of two shards, with the VSchema that is shipped."""

import json
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pymysql

from tests.support.mysql import MySql
from tests.support.programs import ROOT, free_port, require

IS_VITESS = bool(os.environ.get("THREADKEEP_TEST_VITESS"))
KEYSPACE = "threadkeep"


class Vitess(MySql):
    def __init__(self, port, socket):
        super().__init__(f"mysql://root@127.0.0.1:{port}")
        self._socket = socket

    @contextmanager
    def database(self):
        """There is one keyspace, which is emptied after each use."""
        try:
            yield self.url.set(database=KEYSPACE).render_as_string()
        finally:
            for (table,) in self.query("SHOW TABLES", KEYSPACE):
                self.query(f"DROP TABLE {table}", KEYSPACE)

    @contextmanager
    def hanging(self, shard):
        """Have every statement on a shard's tables wait."""
        name = f"vt_{KEYSPACE}_{shard}"
        tables = [f"{table} WRITE" for (table,) in self.beneath(f"SHOW TABLES FROM `{name}`")]
        with pymysql.connect(unix_socket=self._socket, user="vt_dba", database=name) as connection:
            connection.cursor().execute(f"LOCK TABLES {', '.join(tables)}")
            yield

    def beneath(self, statement):
        """Query the MySQL that holds both shards, each as a database."""
        connection = pymysql.connect(unix_socket=self._socket, user="vt_dba", autocommit=True)
        with connection, connection.cursor() as cursor:
            cursor.execute(statement)
            return cursor.fetchall()


@contextmanager
def vitess():
    server, mysqld = Path(require("vttestserver")), Path(require("mysqld"))
    with tempfile.TemporaryDirectory(prefix="vt") as name:
        folder = Path(name)
        (folder / "schema" / KEYSPACE).mkdir(parents=True)
        shutil.copy(ROOT / "deploy/vschema.json", folder / "schema" / KEYSPACE)
        (folder / "my.cnf").write_text("[mysqld]\nbind-address = 127.0.0.1\nmysqlx = OFF\n")
        command = [
            *(server, "--port", str(free_port()), "--keyspaces", KEYSPACE, "--num-shards", "2"),
            *("--schema-dir", folder / "schema", "--extra-my-cnf", folder / "my.cnf"),
            *("--grpc-bind-address", "127.0.0.1", "--mysql-bind-host", "127.0.0.1"),
        ]
        if os.geteuid() == 0:  # Vitess will not run as root, so give root another number.
            command[:0] = ["unshare", "--user", "--map-user=1000", "--map-group=1000"]
        paths = {
            "VTROOT": server.parents[1],
            "VT_MYSQL_ROOT": mysqld.parents[1],
            "VTDATAROOT": folder,
        }
        environment = paths | {"PATH": f"{server.parent}:{os.defpath}"}
        with (
            (folder / "log").open("w") as log,
            subprocess.Popen(command, env=environment, stdout=-1, stderr=log) as process,
        ):
            try:
                line = next((line for line in process.stdout if line.startswith(b"{")), None)
                assert line, (folder / "log").read_text().split("Usage:")[0][-3000:]
                addresses = json.loads(line)
                yield Vitess(addresses["vtcombo_mysql_port"], addresses["socket"])
            finally:
                # It leaves its MySQL running, under a mysqld_safe.
                servers = [psutil.Process(int(f.read_text())) for f in folder.rglob("mysql.pid")]
                keepers = [p for server in servers for p in server.parents() if _is_keeper(p, name)]
                children = psutil.Process(process.pid).children(recursive=True)
                for each in (process, *children, *keepers, *servers):
                    with suppress(psutil.NoSuchProcess):
                        each.kill()


def _is_keeper(process, folder):
    return any(word.startswith(f"--defaults-file={folder}") for word in process.cmdline())
