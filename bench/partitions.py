"""What is read from the source when one of a table's 100 partitions is dropped, truncated or attached."""

import time
from pathlib import Path
from typing import TYPE_CHECKING

from measure import Failure
from report import Figures, Target
from source import Source

if TYPE_CHECKING:
    from workloads import Bench

COUNT = "{:,.0f}"
SETTINGS = {"tables": {"public.events": {"partition_by": "day(at)"}}}
ATTACH = "alter table events attach partition loaded for values from ('2026-04-11Z') to ('2026-04-12Z')"


def rows_read(source: Source) -> int:
    """By the server's own count, which a connection adds to by the time that it has ended."""
    source.sql("select pg_stat_force_next_flush()")
    others = "from pg_stat_activity where datname = current_database() and usename is not null"
    while source.sql(f"select count(*) > 1 {others}"):
        time.sleep(0.05)
    return int(source.sql("select sum(seq_tup_read + coalesce(idx_tup_fetch, 0)) from pg_stat_user_tables"))


def partitions(bench: "Bench") -> Figures:
    rows = bench.scaled(10_000_000)
    figures = Figures(f"{rows:,} rows in 100 partitions")
    with bench.pipeline(Source(Path(__file__).with_suffix(".sql"), rows=rows), SETTINGS) as pipeline:
        source = pipeline.source
        source.tables = ["events"]
        attached, before = source.sql("select count(*) from loaded"), rows_read(source)
        pipeline.load()
        if rows_read(source) - before < rows:
            raise Failure("the server does not count the rows that a copy reads")
        for step, statement, allowed in [
            ("dropped", "drop table events_0", 0),
            ("truncated", "truncate events_1", 0),
            ("attached", ATTACH, attached),
        ]:
            source.sql(statement)
            before = rows_read(source)
            cost = pipeline.merge()
            read, basis = rows_read(source) - before, f"in {cost.seconds:.2f} s"
            figures.judge(f"Rows read when a partition is {step}", read, Target("at most", allowed, COUNT), basis)
            pipeline.check({})
    return figures


WORKLOADS = {"partitions": partitions}
