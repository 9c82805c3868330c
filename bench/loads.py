"""Loads into many partitions, and the storage that snapshots keep. docs/performance.md describes each."""

import json
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING

from product import NAME, Pipeline
from report import COUNT, MEBIBYTE, TIMES, Figures, Target
from source import Source

if TYPE_CHECKING:
    from workloads import Bench

EVENTS = Path(__file__).with_suffix(".sql")
UPDATES = 40
# Twice as long as a partition takes to count as quiet, whatever the scale.
UPDATE_PAUSE_SECONDS = 20


@dataclass(frozen=True)
class Copy:
    cpu_seconds: float
    disk_bytes: int
    files: int
    partitions: int


def disk_bytes(pipeline: Pipeline) -> int:
    """The blocks of all that the table's folder has, published or not."""
    return sum(file.stat().st_blocks * 512 for file in (pipeline.folder / "warehouse" / NAME / "events").rglob("*"))


def copy(pipeline: Pipeline, layout: dict[str, str], repeats: int) -> Copy:
    pipeline.file.write_text(json.dumps(json.loads(pipeline.file.read_text()) | {"tables": {"public.events": layout}}))
    cpu_seconds = median(pipeline.load(is_timed=True).cpu_seconds for _ in range(repeats))
    pipeline.check({})
    (table,) = pipeline.status()["tables"]
    return Copy(cpu_seconds, disk_bytes(pipeline), table["files"], table["partitions"])


def unordered(bench: "Bench") -> Figures:
    rows = bench.scaled(7_000_000)
    figures = Figures(f"{rows:,} rows whose days are in no order")
    with bench.pipeline(Source(EVENTS, rows=rows), {}) as pipeline:
        for state in ("never analyzed", "analyzed"):
            whole, daily = (copy(pipeline, layout, bench.repeats) for layout in ({}, {"partition_by": "day(at)"}))
            basis = f"{daily.cpu_seconds:.1f} against {whole.cpu_seconds:.1f} s"
            ratio = daily.cpu_seconds / whole.cpu_seconds
            figures.judge(f"CPU time, to no partitions, {state}", ratio, Target("at most", 4, TIMES), basis)
            basis = f"{daily.disk_bytes / MEBIBYTE:,.0f} against {whole.disk_bytes / MEBIBYTE:,.0f} MiB"
            ratio = daily.disk_bytes / whole.disk_bytes
            figures.judge(f"Disk, to no partitions, {state}", ratio, Target("at most", 2, TIMES), basis)
            ratio, basis = daily.files / daily.partitions, f"{daily.files:,} in {daily.partitions:,}"
            figures.judge(f"Files a partition, {state}", ratio, Target("at most", 3, COUNT), basis)
            pipeline.source.sql("analyze")
    return figures


def snapshot_bytes(pipeline: Pipeline) -> int:
    """Of every data file and delete file that any snapshot has."""
    with pipeline.warehouse() as warehouse:
        table = warehouse.table("events")
        manifests = {it.manifest_path: it for snapshot in table.snapshots() for it in snapshot.manifests(table.io)}
        files = (entry.data_file for it in manifests.values() for entry in it.fetch_manifest_entry(table.io))
        return sum({file.file_path: file.file_size_in_bytes for file in files}.values())


def time_travel(bench: "Bench") -> Figures:
    rows = bench.scaled(1_000_000)
    with bench.pipeline(Source(EVENTS, rows=rows), {"tables": {"public.events": {}}}) as pipeline:
        pipeline.load()
        (loaded,) = pipeline.status()["tables"]
        with pipeline.daemon() as daemon:
            for _ in range(UPDATES):
                time.sleep(UPDATE_PAUSE_SECONDS)
                pipeline.source.sql("update events set n = n + 1 where random() < 0.012")
                pipeline.until_published(daemon)
            time.sleep(UPDATE_PAUSE_SECONDS)
        pipeline.check({})
        (table,), held = pipeline.status()["tables"], snapshot_bytes(pipeline)
    # The table's size at the end counts its deleted rows too.
    size = min(loaded["bytes"], table["bytes"])
    figures = Figures(f"{UPDATES} updates of 1.2% of {rows:,} rows, {UPDATE_PAUSE_SECONDS} s apart")
    basis = f"{held / MEBIBYTE:,.1f} against {size / MEBIBYTE:,.1f} MiB"
    figures.judge("What the snapshots hold, to the table", held / size, Target("at most", 5, TIMES), basis)
    figures.note("Data files, delete files", "{files}, {delete_files}".format(**table))
    return figures
