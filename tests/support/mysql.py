"""A MySQL server of the tests' own, or the one that THREADKEEP_TEST_MYSQL names."""

import os
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path
from uuid import uuid4

import pymysql
from sqlalchemy import make_url

from tests.support.programs import free_port, require


class MySql:
    def __init__(self, url):
        self.url = make_url(url)

    def connect(self, database=None):
        url = self.url
        return pymysql.connect(
            host=url.host,
            port=url.port or 3306,
            user=url.username,
            password=url.password or "",
            database=database,
            autocommit=True,
        )

    def query(self, statement, database=None):
        with closing(self.connect(database)) as connection, connection.cursor() as cursor:
            cursor.execute(statement)
            return cursor.fetchall()

    def questions(self):
        """How many statements clients have sent, this one and its connection's set-up included."""
        return int(self.query("SHOW GLOBAL STATUS LIKE 'Questions'")[0][1])

    @contextmanager
    def database(self):
        name = f"threadkeep_{uuid4().hex[:12]}"
        # The worst defaults that a server may have.
        self.query(f"CREATE DATABASE {name} CHARACTER SET latin1 COLLATE latin1_swedish_ci")
        try:
            yield self.url.set(database=name).render_as_string(hide_password=False)
        finally:
            self.query(f"DROP DATABASE {name}")


class OwnMySql(MySql):
    """Has default settings, and can be stopped and started again."""

    def __init__(self, directory, *options):
        port = free_port()
        super().__init__(f"mysql://root@127.0.0.1:{port}")
        self.directory = Path(directory)
        self._command = [
            require("mysqld"),
            "--no-defaults",
            f"--datadir={directory}/data",
            f"--log-error={directory}/error.log",
            f"--socket={directory}/socket",
            f"--port={port}",
            "--bind-address=127.0.0.1",
            *(["--user=root"] if os.geteuid() == 0 else []),
        ]
        subprocess.run([*self._command, "--initialize-insecure"], check=True)
        self._command += ["--mysqlx=OFF", *options]
        self.start()

    def start(self):
        self.process = subprocess.Popen(self._command)
        while self.process.poll() is None:
            try:
                return self.query("SELECT 1")
            except pymysql.OperationalError:
                time.sleep(0.05)
        raise RuntimeError((self.directory / "error.log").read_text())

    def kill(self):
        self.process.kill()
        self.process.wait()


@contextmanager
def own_mysql(*options):
    with tempfile.TemporaryDirectory(prefix="threadkeep-mysql-") as directory:
        server = OwnMySql(directory, *options)
        try:
            yield server
        finally:
            server.kill()


@contextmanager
def any_mysql():
    if url := os.environ.get("THREADKEEP_TEST_MYSQL"):
        yield MySql(url)
    else:
        with own_mysql() as server:
            yield server
