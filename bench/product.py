"""Alluvia under measurement, and the check of what it wrote."""

import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from measure import Cost, Failure, Watched, until_caught_up, whole_run
from readers import Warehouse, duckdb_with, literal
from source import DATABASE, SAVED_SLOT, Source

NAME = "bench"
SLOT = f"alluvia_{NAME}"
POLL_SECONDS = 0.02
# The keys that the command line gives the `warehouse` of every pipeline.
WAREHOUSE: dict[str, Any] = {}


class Pipeline:
    def __init__(self, binary: Path, source: Source, settings: dict[str, Any]) -> None:
        self.binary, self.source = binary.resolve(), source
        self.scratch = Path(tempfile.mkdtemp())
        self.folder, self.saved = self.scratch / "pipeline", self.scratch / "saved"
        self.file = self.scratch / "pipeline.yaml"
        url = "postgres://${PGUSER}:${PGPASSWORD}@${PGHOST}:${PGPORT}/" + DATABASE
        common = {
            "name": NAME,
            "source": {"type": "postgres", "url": url},
            "warehouse": {"location": "pipeline/warehouse"},
            "state_dir": "pipeline/state",
            "listen": "127.0.0.1:0",
        }
        file = common | settings
        self.file.write_text(json.dumps(file | {"warehouse": file["warehouse"] | WAREHOUSE}, indent=2))

    def configure(self, warehouse: dict[str, Any], **settings: str) -> None:
        """Changes these keys of the file, and these of its `warehouse`."""
        file = json.loads(self.file.read_text())
        self.file.write_text(json.dumps(file | settings | {"warehouse": file["warehouse"] | warehouse}, indent=2))

    def run(self, command: str, *options: str) -> Cost:
        return whole_run(self.binary, command, self.file, *options)

    def once(self, is_timed: bool = False) -> Cost:
        self.source.settle()
        return until_caught_up(self.binary, "run", self.file, "--once", is_wrapped=is_timed)

    def load(self, is_timed: bool = False) -> Cost:
        """The first copy, from nothing."""
        if self.folder.exists():
            self.run("drop", "--yes")
            shutil.rmtree(self.folder)
        return self.once(is_timed)

    def save(self) -> None:
        """Keeps the warehouse, the caches and the slot as they are, so that every run can drain the same log."""
        self.source.copy_slot(SLOT, SAVED_SLOT)
        shutil.copytree(self.folder, self.saved, copy_function=copy_or_link)

    def drain(self) -> Cost:
        """Merges all that was logged since `save`."""
        self.source.copy_slot(SAVED_SLOT, SLOT)
        shutil.rmtree(self.folder)
        shutil.copytree(self.saved, self.folder, copy_function=copy_or_link)
        return self.merge()

    def merge(self) -> Cost:
        """Merges what waits in the log."""
        generations = self.generations()
        cost = self.once(is_timed=True)
        if self.generations() != generations:
            raise Failure("a table was copied again instead of merged")
        return cost

    def status(self) -> dict[str, Any]:
        return json.loads(subprocess.check_output([self.binary, "status", self.file, "--json"]))

    def generations(self) -> dict[str, int]:
        return {table["table"]: table["generation"] for table in self.status()["tables"]}

    @contextmanager
    def daemon(self) -> Iterator[Watched]:
        with Watched(self.binary, "run", self.file, is_wrapped=True) as process:
            yield process
            process.stop()

    def until_published(self, daemon: Watched) -> Cost:
        """What the daemon spends from now until all that the source has committed can be queried."""
        started, cpu_seconds, wanted = time.perf_counter(), daemon.cpu_seconds(), lsn(self.source.position())
        while lsn(self.status()["position"]) < wanted:
            daemon.cpu_seconds()
            time.sleep(POLL_SECONDS)
        return daemon.cost(time.perf_counter() - started, daemon.cpu_seconds() - cpu_seconds)

    @contextmanager
    def warehouse(self) -> Iterator[Warehouse]:
        warehouse = Warehouse(os.fspath(self.folder / "warehouse"), NAME)
        yield warehouse
        warehouse.catalog.close()

    def check(self, derived: dict[str, str], parts: dict[str, tuple[str, str]] | None = None) -> None:
        """Fails unless DuckDB finds each replica equal to its source table, and each derived table to its query.

        For a table that is compared only in part, `parts` has a query of it, as `{}`, and one of the source.
        """
        parts = parts or {}
        derived = derived | {table: query for table, (_, query) in parts.items()}
        queries = {table: f"from {table}" for table in self.source.tables} | derived
        with self.warehouse() as warehouse, duckdb_with("avro", "iceberg", "postgres_scanner").cursor() as db:
            warehouse.admit(db)
            db.execute(f"set temp_directory = {literal(os.fspath(self.scratch))}")
            # A check that failed left it attached.
            db.execute("detach database if exists source")
            db.execute(f"attach 'dbname={DATABASE}' as source (type postgres, read_only); use source.public")
            for table, query in queries.items():
                # Text is slow to make, but tells an empty list from none.
                row = "md5_number_lower(t::varchar)" if table in derived else "hash(t)"
                digest = f"select count(*), sum({row}) from ({{}}) t"
                part = parts[table][0] if table in parts else "from {}"
                stored = db.sql(digest.format(part.format(warehouse.duckdb_scan(table)))).fetchall()
                expected = db.sql(digest.format(query)).fetchall()
                if stored != expected:
                    raise Failure(f"{table} has the count and checksum {stored}, but the source has {expected}")
            db.execute("use memory; detach source")


def copy_or_link(source: str, destination: str) -> None:
    """A data file never changes, and a second copy of a large table might not fit on the disk."""
    (os.link if source.endswith(".parquet") else shutil.copy2)(source, destination)


def lsn(text: str) -> list[int]:
    return [int(half, 16) for half in text.split("/")]
