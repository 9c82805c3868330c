"""Peak memory on the inputs that strain `memory_limit`, at a small limit and at the default."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import mysql
from measure import Cost, Failure
from product import Pipeline
from report import MEBIBYTE, SHARE, Figures, Target
from source import DATABASE, Source

if TYPE_CHECKING:
    from workloads import Bench

LIMITS = [128 * MEBIBYTE, 1024 * MEBIBYTE]
PLAIN = {"tables": {"public.t": {}}}
HISTORY = {"tables": {"public.t": {"history": True}, "public.customers": {}}}
PAST = {
    "tables": {"public.t": {"history": True, "changes": True, "soft_delete": True}, "public.customers": {}},
    "denormalize": {
        "joined": {"from": "t", "join": {"customer": {"table": "customers", "match": {"customer_id": "id"}}}}
    },
    "materialized_views": {
        "totals": {
            "sql": "select status, count(*) as n, sum(total) as total from t where _deleted_at is null group by 1"
        }
    },
}
COLUMNS = "id, customer_id, status, total, note"
# For each table that is more than a replica, a query of it and the query of the source that it must equal.
HISTORY_CHECKS = {"t_history": (f"select {COLUMNS} from {{}} where _is_current", "from t")}
PAST_CHECKS = HISTORY_CHECKS | {
    "t": (f"select {COLUMNS} from {{}} where _deleted_at is null", "from t"),
    "joined": ("select id, customer.name from {}", "select t.id, name from t join customers c on c.id = customer_id"),
    "totals": (
        "select status, n, total::decimal(38,2) s from {}",
        "select status, count(*) n, sum(total) s from t group by 1",
    ),
}


@dataclass
class Case:
    """One source, and the steps that are measured on it."""

    pipeline: Pipeline
    figures: Figures
    row_bytes: int
    checks: dict[str, tuple[str, str]]
    limit: int = 0

    def at_each_limit(self) -> Iterator[None]:
        for self.limit in LIMITS:
            self.pipeline.configure({}, memory_limit=f"{self.limit // MEBIBYTE}MiB")
            yield

    def judge(self, step: str, cost: Cost) -> None:
        self.pipeline.check({}, self.checks)
        self.judge_memory(step, cost)

    def judge_memory(self, step: str, cost: Cost) -> None:
        allowed = 1.25 * self.limit + 3 * self.row_bytes
        work = f"Peak memory of {step} at {self.limit // MEBIBYTE:,} MiB, to what is allowed"
        basis = f"{cost.anonymous_bytes / MEBIBYTE:,.0f} against {allowed / MEBIBYTE:,.0f} MiB, in {cost.seconds:.1f} s"
        self.figures.judge(work, cost.anonymous_bytes / allowed, Target("at most", 1, SHARE), basis)

    def copies(self) -> Figures:
        for _ in self.at_each_limit():
            self.judge("the copy", self.pipeline.load(is_timed=True))
        return self.figures

    def merges(self, step: str, statement: str) -> Figures:
        self.pipeline.load()
        self.pipeline.save()
        self.pipeline.source.sql(statement)
        for _ in self.at_each_limit():
            self.judge(step, self.pipeline.drain())
        return self.figures


@contextmanager
def case(bench: "Bench", subject: str, settings: dict[str, Any], **variables: Any) -> Iterator[Case]:
    checks = PAST_CHECKS if settings is PAST else HISTORY_CHECKS if settings is HISTORY else {}
    with bench.pipeline(Source(Path(__file__).with_suffix(".sql"), **variables), settings) as pipeline:
        yield Case(pipeline, Figures(subject), variables.get("bytes", 0), checks)


def large(bench: "Bench", rows: int, size: int) -> AbstractContextManager[Case]:
    return case(bench, f"Values of {size / MEBIBYTE:g} MiB", PLAIN, shape="large", rows=rows, bytes=size)


def wide(bench: "Bench") -> AbstractContextManager[Case]:
    rows = bench.scaled(50_000)
    return case(bench, f"{rows:,} rows of 1,500 columns", PLAIN, shape="wide", rows=rows)


def narrow(bench: "Bench", rows: int, settings: dict[str, Any]) -> AbstractContextManager[Case]:
    return case(bench, f"{bench.scaled(rows):,} rows", settings, shape="narrow", rows=bench.scaled(rows))


def large_copy(bench: "Bench") -> Figures:
    with large(bench, bench.scaled(30), 20 * MEBIBYTE) as it:
        return it.copies()


def large_update(bench: "Bench") -> Figures:
    with large(bench, bench.scaled(30), 20 * MEBIBYTE) as it:
        return it.merges("the update", "update t set n = n + 1")


def huge_copy(bench: "Bench") -> Figures:
    with large(bench, 3, bench.scaled(100 * MEBIBYTE)) as it:
        return it.copies()


def huge_insert(bench: "Bench") -> Figures:
    with large(bench, 0, bench.scaled(100 * MEBIBYTE)) as it:
        return it.merges("the insert", "select add_rows(1, 3)")


def wide_copy(bench: "Bench") -> Figures:
    with wide(bench) as it:
        return it.copies()


def wide_optimize(bench: "Bench") -> Figures:
    with wide(bench) as it:
        for _ in it.at_each_limit():
            it.pipeline.load()
            before = data_files(it.pipeline)
            it.judge("`optimize`", it.pipeline.run("optimize"))
            if data_files(it.pipeline) == before:
                raise Failure("`optimize` found nothing to rewrite")
        return it.figures


def data_files(pipeline: Pipeline) -> set[str]:
    with pipeline.warehouse() as warehouse:
        return {task.file.file_path for task in warehouse.table("t").scan().plan_files()}


def past_copy(bench: "Bench") -> Figures:
    with narrow(bench, 600_000, PAST) as it:
        return it.copies()


def past_truncate(bench: "Bench") -> Figures:
    with narrow(bench, 600_000, PAST) as it:
        return it.merges("the `TRUNCATE`", "truncate t")


def history_copy(bench: "Bench") -> Figures:
    with narrow(bench, 200_000, HISTORY) as it:
        return it.copies()


def history_x10(bench: "Bench") -> Figures:
    with narrow(bench, 2_000_000, HISTORY) as it:
        return it.copies()


def mysql_compressed(bench: "Bench") -> Figures:
    rows, limit = bench.scaled(1_000_000), LIMITS[0]
    with mysql.server() as source:
        source.fill(rows)
        pipeline = Pipeline(bench.binary, source, source.settings({}) | {"memory_limit": f"{limit // MEBIBYTE}MiB"})
        pipeline.load()
        # Random digits compress only by half, so the transaction is over the limit even as it is sent.
        update = f"update {DATABASE}.orders set note = hex(random_bytes(1000))"
        source.sql(f"set binlog_transaction_compression = on; {update}")
        it = Case(pipeline, Figures(f"One compressed transaction of {rows:,} rows of 2 KB"), 0, {}, limit)
        cost = pipeline.merge()
        source.check(pipeline)
        it.judge_memory("the update", cost)
        shutil.rmtree(pipeline.scratch)
        return it.figures


WORKLOADS: dict[str, Callable[["Bench"], Figures]] = {
    workload.__name__: workload
    for workload in (
        *(large_copy, large_update, huge_copy, huge_insert, wide_copy, wide_optimize),
        *(past_copy, past_truncate, history_copy, history_x10, mysql_compressed),
    )
}
