"""The backlog on a private MySQL server, with its binlog settings as they come."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from baselines import discard
from measure import Cost, Failure, Watched, whole_run, without_start_up
from product import Pipeline
from readers import duckdb_with, literal
from source import DATABASE

COLUMNS = "id, customer_id, status, total, note, created_at, updated_at"


class Server:
    """Its user has the password that bench/run chose for Postgres."""

    def __init__(self, folder: Path, port: int) -> None:
        self.folder, self.port = folder, port

    def client(self, program: str) -> list[str]:
        return [f"{os.environ['MYSQL_FOLDER']}/bin/{program}", "--no-defaults", "-uroot", f"-S{self.folder}/socket"]

    def sql(self, statements: str) -> str:
        """The rows of all the statements, separated by tabs."""
        command = [*self.client("mysql"), "--batch", "--skip-column-names", "--init-command=set time_zone = '+00:00'"]
        return subprocess.run(command, input=statements, text=True, stdout=subprocess.PIPE, check=True).stdout

    def fill(self, orders: int) -> None:
        self.sql(
            f"create user bench identified by '{os.environ['PGPASSWORD']}'; grant all on *.* to bench;"
            f"create database {DATABASE} character set utf8mb4; use {DATABASE}; set @orders = {orders};\n"
            + Path(__file__).with_name("mysql-orders.sql").read_text()
        )

    def trade(self, transactions: int, orders: int) -> int:
        return int(self.sql(f"call {DATABASE}.trade({transactions}, {orders})"))

    def settings(self, layout: dict[str, Any]) -> dict[str, Any]:
        url = f"mysql://bench:${{PGPASSWORD}}@127.0.0.1:{self.port}/{DATABASE}?ssl-mode=disabled"
        return {"source": {"type": "mysql", "url": url}, "tables": {f"{DATABASE}.orders": layout}}

    def settle(self) -> None:
        """Leaves the server and the disk with nothing to do, so that the next run pays only for itself."""
        self.sql("set global innodb_max_dirty_pages_pct_lwm = 0, global innodb_max_dirty_pages_pct = 0")
        while self.sql("show global status like 'Innodb_buffer_pool_pages_dirty'").split()[1] != "0":
            time.sleep(0.2)
        self.sql("set global innodb_max_dirty_pages_pct = default")
        os.sync()

    def copy_slot(self, _original: str, _copy: str) -> None:
        """The binlog stays whoever reads it."""

    def debezium(self, changes: int) -> Cost:
        self.settle()
        settings = {
            "connector.class": "io.debezium.connector.mysql.MySqlConnector",
            "database.hostname": "127.0.0.1",
            "database.port": self.port,
            "database.user": "bench",
            "database.server.id": 2,
            "database.ssl.mode": "disabled",
            "driver.connectionTimeZone": "UTC",
            "table.include.list": f"{DATABASE}.orders",
            "include.schema.changes": "false",
            "schema.history.internal": "io.debezium.relational.history.MemorySchemaHistory",
            "snapshot.mode": "configuration_based",
            "snapshot.mode.configuration.based.start.stream": "true",
        }
        return without_start_up(*discard(changes, settings, "-classpath", os.environ["MYSQL_CLASSPATH"]))

    def mysqlbinlog(self) -> Cost:
        self.settle()
        first = self.sql("show binary logs").split()[0]
        with tempfile.TemporaryDirectory() as folder:
            options = ["--read-from-remote-server", "--raw", "--to-last-log", f"--result-file={folder}/"]
            return whole_run(*self.client("mysqlbinlog"), *options, first)

    def check(self, pipeline: Pipeline, columns: str = COLUMNS) -> None:
        """Fails unless DuckDB finds the replica equal to the server's own text of the table."""
        file = pipeline.scratch / "orders.tsv"
        file.write_text(self.sql(f"select {columns} from {DATABASE}.orders"))
        with pipeline.warehouse() as warehouse, duckdb_with("avro", "iceberg").cursor() as db:
            stored = db.sql(f"select {columns} from {warehouse.duckdb_scan('orders')}")
            types = dict(zip(stored.columns, map(str, stored.types), strict=True))
            expected = db.sql(
                f"from read_csv({literal(os.fspath(file))}, delim = '\t', columns = {types}, nullstr = 'NULL')"
            )
            digests = [
                rows.query("t", "select count(*), sum(md5_number_lower(t::varchar)) from t").fetchall()
                for rows in (stored, expected)
            ]
        if digests[0] != digests[1]:
            raise Failure(f"orders has the count and checksum {digests[0]}, but the source has {digests[1]}")


@contextmanager
def server() -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    folder = Path(tempfile.mkdtemp())
    mysqld = [f"{os.environ['MYSQL_FOLDER']}/bin/mysqld", "--no-defaults", f"--datadir={folder}/data"]
    mysqld += ["--user=root"] if os.geteuid() == 0 else []
    whole_run(*mysqld, "--initialize-insecure")
    network = ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={folder}/socket", "--mysqlx=OFF"]
    speed = ["--innodb-buffer-pool-size=1G", "--innodb-flush-log-at-trx-commit=0", "--sync-binlog=0"]
    with Watched(*mysqld, *network, *speed, "--innodb-redo-log-capacity=2G") as process:
        while "ready for connections" not in process.text():
            process.cpu_seconds()
            time.sleep(0.2)
        yield Server(folder, port)
    shutil.rmtree(folder)
