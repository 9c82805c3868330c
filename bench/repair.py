"""What `verify --repair` writes, against the size of the table. docs/performance.md describes it."""

from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
from pyiceberg.expressions import In

from measure import Failure
from product import Pipeline
from report import FINE_SHARE, MEBIBYTE, Figures, Target
from source import Source
from storage import table_status

if TYPE_CHECKING:
    from workloads import Bench

WRONG_ROWS = 10


def file_sizes(pipeline: Pipeline) -> dict[Path, int]:
    files = (pipeline.folder / "warehouse").rglob("*")
    return {file: file.stat().st_size for file in files if file.is_file()}


def spoil(pipeline: Pipeline, keys: list[int]) -> None:
    """Has another engine add a wrong row under each key."""
    with pipeline.warehouse() as warehouse:
        table = warehouse.table("orders")
        rows = table.scan(row_filter=In("id", keys)).to_arrow()
        at = rows.schema.get_field_index("note")
        table.append(rows.set_column(at, rows.field(at), pa.array(["wrong"] * len(keys), rows.field(at).type)))
        if table.scan(row_filter=In("id", keys)).to_arrow()["note"].to_pylist().count("wrong") != len(keys):
            raise Failure("the table has no wrong row to repair")


def repair(bench: "Bench") -> Figures:
    rows = bench.scaled(10_000_000)
    figures = Figures(f"Repairing {WRONG_ROWS} of {rows:,} rows")
    with bench.pipeline(Source(Path(__file__).with_name("orders.sql"), orders=rows), {}) as pipeline:
        pipeline.load()
        pipeline.run("optimize")
        table_bytes = table_status(pipeline)["bytes"]
        spoil(pipeline, [1 + at * rows // WRONG_ROWS for at in range(WRONG_ROWS)])
        before = file_sizes(pipeline)
        cost = pipeline.run("verify", "--repair")
        # A data file outlives the command even if no snapshot has it any more.
        written = sum(size for file, size in file_sizes(pipeline).items() if file not in before)
        pipeline.check({})
    figures.note("`verify --repair`", f"{cost.seconds:.1f} s")
    basis = f"{written / 1024:,.0f} KiB against {table_bytes / MEBIBYTE:,.0f} MiB"
    figures.judge("Bytes written, to the table's", written / table_bytes, Target("under", 0.01, FINE_SHARE), basis)
    return figures
