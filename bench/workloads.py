"""The workloads. docs/performance.md describes each."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import baselines
import commits
import daemon
import loads
import mysql
import mysql_migrations
import object_storage
import queries
import storage
from kafka import Orders, broker
from measure import Cost, Failure
from product import SLOT, Pipeline
from readers import duckdb_with, literal
from report import ALLUVIA, DEBEZIUM, DUCKDB, FINE_SHARE, FRAMING, MEBIBYTE, PARSING, Figures, Report, Target
from source import SAVED_SLOT, Source

HERE = Path(__file__).parent
MILLION = 1_000_000
EPOCHS = 5
RESTARTS = 3
BUSY_TABLES = 20
BY_MONTH = {"partition_by": "month(created_at)", "cluster_by": ["customer_id"]}
RECVLOGICAL = "pg_recvlogical, thrown away"
Run = Callable[[], Cost]

SHOP = {
    "tables": {
        "public.customers": {},
        "public.products": {},
        "public.order_items": {},
        "public.orders": {"partition_by": "day(created_at)", "cluster_by": ["customer_id", "status"]},
    },
    "denormalize": {
        "orders_wide": {
            "from": "orders",
            "join": {
                "customer": {"table": "customers", "match": {"customer_id": "id"}, "columns": ["name", "country"]}
            },
            "nest": {
                "items": {
                    "table": "order_items",
                    "match": {"id": "order_id"},
                    "order_by": ["line_no"],
                    "join": {"product": {"table": "products", "match": {"product_id": "id"}}},
                }
            },
            "partition_by": "day(created_at)",
            "cluster_by": ["customer.country", "customer_id"],
        }
    },
}
# The same table as a DuckDB query. A list's items have one `order_id`, so they sort by `line_no`.
ORDERS_WIDE = """
    select o.*, if(c.id is null, null, {'name': c.name, 'country': c.country}) as customer, coalesce(items, []) as items
    from orders o
    left join customers c on c.id = o.customer_id
    left join (
        select order_id, list_sort(list(struct_insert(i, product := if(p.id is null, null, p)))) as items
        from order_items i left join products p on p.id = i.product_id
        group by order_id
    ) on order_id = o.id
"""


@dataclass
class Bench:
    binary: Path
    scale: float
    repeats: int
    has_baselines: bool
    # `x10_load` and `x100_load` leave a pipeline to the workloads that go on from them, until `kept` is closed.
    kept: ExitStack = field(default_factory=ExitStack)
    large: Pipeline = field(init=False)

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.scale))

    @contextmanager
    def pipeline(self, source: Source, settings: dict[str, Any]) -> Iterator[Pipeline]:
        with source:
            pipeline = Pipeline(self.binary, source, settings)
            try:
                yield pipeline
            finally:
                shutil.rmtree(pipeline.scratch)

    def orders(self, rows: int, partition: str, **settings: str) -> AbstractContextManager[Pipeline]:
        layout = BY_MONTH | {"partition_by": f"{partition}(created_at)"}
        return self.pipeline(Source(HERE / "orders.sql", orders=rows), {"tables": {"public.orders": layout}} | settings)

    def shop_of(self, customers: int, **settings: str) -> AbstractContextManager[Pipeline]:
        sizes = {"customers": customers, "products": self.scaled(10_000), "orders": self.scaled(MILLION)}
        return self.pipeline(Source(HERE.parent / "scripts" / "shop.sql", span="365 days", **sizes), SHOP | settings)

    def race(self, report: Report, ours: Run, check: Callable[[], None], theirs: dict[str, Run]) -> Report:
        for _ in range(self.repeats):
            report.add(ALLUVIA, ours())
            check()
            for name, run in theirs.items() if self.has_baselines else ():
                report.add(name, run())
        return report

    def drained(self, pipeline: Pipeline, trade_argument: int, readers: list[str], **derived: str) -> Report:
        """Logs a backlog behind a pipeline that has caught up, and has it race these readers of the log."""
        source = pipeline.source
        pipeline.save()
        report = Report(source.trade(self.scaled(10_000), trade_argument), "changes")
        end = source.position()
        theirs = {
            DEBEZIUM: lambda: baselines.debezium(source, report.work),
            FRAMING: lambda: baselines.framing(source, report.work),
            RECVLOGICAL: lambda: baselines.recvlogical(source, end),
        }
        return self.race(report, pipeline.drain, lambda: pipeline.check(derived), {it: theirs[it] for it in readers})

    def backlog(self) -> Report:
        with self.orders(self.scaled(MILLION), "month") as pipeline:
            pipeline.load()
            return self.drained(pipeline, self.scaled(MILLION), [DEBEZIUM, FRAMING, RECVLOGICAL])

    def scatter(self) -> Report:
        with self.orders(self.scaled(MILLION), "day") as pipeline:
            pipeline.load()
            return self.drained(pipeline, self.scaled(MILLION), [])

    def loaded(self, pipeline: Pipeline, rows: int, theirs: dict[str, Run]) -> Report:
        return self.race(Report(rows, "rows"), lambda: pipeline.load(is_timed=True), lambda: pipeline.check({}), theirs)

    def load(self) -> Report:
        with self.orders(self.scaled(MILLION), "month") as pipeline:
            source, file = pipeline.source, pipeline.scratch / "orders.parquet"
            theirs = {
                DUCKDB: lambda: baselines.duckdb_to_parquet(source, baselines.scan_source("orders"), file),
                "Binary COPY, thrown away": lambda: baselines.binary_copy(source, "orders"),
            }
            return self.loaded(pipeline, self.scaled(MILLION), theirs)

    def tables(self) -> Report:
        rows = self.scaled(MILLION // BUSY_TABLES)
        with self.pipeline(Source(HERE / "tables.sql", orders=rows), {"tables": {"public.*": BY_MONTH}}) as pipeline:
            pipeline.load()
            report = self.drained(pipeline, rows, [FRAMING])
            share = daemon.idle_share(pipeline, max(10, self.scaled(30)))
            report.judge("An idle daemon's share of a core", share, Target("under", 0.02, FINE_SHARE))
        return report

    def small_tables(self, count: int, **settings: str) -> AbstractContextManager[Pipeline]:
        return self.pipeline(Source(HERE / "many_tables.sql", tables=count), {"tables": {"public.*": {}}} | settings)

    def one_busy(self) -> Figures:
        return commits.one_busy_table(self.small_tables, 30, self.scaled(3000))

    def many_load(self) -> Figures:
        return commits.first_run(self.small_tables, self.scaled(3000))

    def x10_load(self) -> Report:
        self.large = self.kept.enter_context(self.orders(self.scaled(10 * MILLION), "month"))
        return self.loaded(self.large, self.scaled(10 * MILLION), {})

    def restart(self) -> Report:
        source, report = self.large.source, Report(1, "transaction waits for the process to start")
        for _ in range(RESTARTS * self.repeats):
            source.copy_slot(SLOT, SAVED_SLOT)
            source.trade(1, self.scaled(10 * MILLION))
            report.add(ALLUVIA, daemon.until_first_change(self.large))
            if self.has_baselines:
                report.add(DEBEZIUM, baselines.debezium_first_event(source))
        self.large.check({})
        return report

    def x10(self) -> Report:
        return self.drained(self.large, self.scaled(10 * MILLION), [FRAMING])

    def settle(self) -> Figures:
        return storage.settle(self.large, self.repeats)

    def x100_load(self) -> Report:
        self.large = self.kept.enter_context(self.orders(self.scaled(100 * MILLION), "month"))
        return self.loaded(self.large, self.scaled(100 * MILLION), {})

    def x100(self) -> Report:
        return self.drained(self.large, self.scaled(100 * MILLION), [FRAMING])

    def unordered(self) -> Figures:
        return loads.unordered(self)

    def time_travel(self) -> Figures:
        return loads.time_travel(self)

    def transaction(self) -> Report:
        report = Report(self.scaled(10 * MILLION), "rows updated by one transaction, published at once", 256 * MEBIBYTE)
        with self.orders(report.work, "month", memory_limit="256MiB") as pipeline:
            pipeline.load()
            pipeline.save()
            pipeline.source.sql("update orders set status = 'archived', total = total + 1")
            for _ in range(self.repeats):
                report.add(ALLUVIA, pipeline.drain())
                pipeline.check({})
                check_all_or_none_archived(pipeline, report.work)
        return report

    def shop(self) -> Report:
        with self.shop_of(self.scaled(100_000)) as pipeline:
            pipeline.load()
            return self.drained(pipeline, 5, [DEBEZIUM, FRAMING], orders_wide=ORDERS_WIDE)

    def epoch(self) -> Report:
        report = Report(1000, "changes an epoch")
        with self.shop_of(self.scaled(100_000), commit_interval="50ms") as pipeline:
            source = pipeline.source
            pipeline.load()
            pipeline.run("optimize")
            source.settle()
            with pipeline.daemon() as running:
                # The first epoch would also pay for the start.
                for epoch in range(1 + EPOCHS * self.repeats):
                    source.trade(1, 50)
                    cost = pipeline.until_published(running)
                    if epoch > 0:
                        report.add(ALLUVIA, cost)
            pipeline.check({"orders_wide": ORDERS_WIDE})
            if not self.has_baselines:
                return report
            files = {table: pipeline.scratch / f"{table}.parquet" for table in source.tables}
            for table, file in files.items():
                baselines.duckdb_to_parquet(source, baselines.scan_source(table), file)
            inputs = ", ".join(f"{table} as (from {literal(str(file))})" for table, file in files.items())
            query, file = f"with {inputs} {ORDERS_WIDE}", pipeline.scratch / "orders_wide.parquet"
            for _ in range(self.repeats):
                report.add("DuckDB, recomputing", baselines.duckdb_to_parquet(source, query, file))
        return report

    def fanout(self) -> Report:
        report = Report(self.scaled(MILLION), "nested records rewritten by one update", 512 * MEBIBYTE)
        with self.shop_of(1, memory_limit="512MiB") as pipeline:
            pipeline.load()
            pipeline.save()
            pipeline.source.sql("update customers set name = 'Renamed', country = 'NZ'")
            for _ in range(self.repeats):
                report.add(ALLUVIA, pipeline.drain())
                pipeline.check({"orders_wide": ORDERS_WIDE})
        return report

    def week(self) -> Figures:
        with self.orders(0, "day") as pipeline:
            return storage.week(pipeline, self.scaled(MILLION))

    def fresh(self) -> Figures:
        with self.orders(self.scaled(MILLION), "month") as pipeline:
            return storage.fresh(pipeline, self.scaled(MILLION), max(2, self.scaled(40)))

    def endurance(self) -> Figures:
        with self.orders(self.scaled(100_000), "month") as pipeline:
            return storage.endurance(pipeline, self.scaled(100_000), max(20, self.scaled(20_000)))

    def query(self) -> Figures:
        orders, tables = self.scaled(10 * MILLION), {"public.orders": {"partition_by": "month(created_at)"}}
        race = queries.Race(self.binary, "orders", queries.FLAT, self.repeats)
        return race.run(orders, lambda: Source(HERE / "queries.sql", orders=orders), {"tables": tables})

    def query_nested(self) -> Figures:
        sizes = {"customers": self.scaled(100_000), "products": self.scaled(10_000), "orders": self.scaled(MILLION)}
        shop, race = (
            HERE.parent / "scripts" / "shop.sql",
            queries.Race(self.binary, "orders_wide", queries.NESTED, self.repeats),
        )
        return race.run(sizes["orders"], lambda: Source(shop, span="365 days", **sizes), SHOP)

    def s3(self) -> Report:
        sizes = self.scaled(MILLION), self.scaled(10_000)
        return object_storage.measure(lambda rows: self.orders(rows, "month"), *sizes, self.repeats)

    def distant(self) -> Figures:
        return commits.distant(self.small_tables)

    def mysql(self) -> Report:
        with mysql.server() as source:
            source.fill(self.scaled(MILLION))
            pipeline = Pipeline(self.binary, source, source.settings(BY_MONTH))
            pipeline.load()
            pipeline.save()
            report = Report(source.trade(self.scaled(10_000), self.scaled(MILLION)), "changes")
            theirs = {DEBEZIUM: lambda: source.debezium(report.work), "mysqlbinlog --raw": source.mysqlbinlog}
            self.race(report, pipeline.drain, lambda: source.check(pipeline), theirs)
            shutil.rmtree(pipeline.scratch)
        return report

    def mysql_migrations(self) -> Figures:
        return mysql_migrations.measure_all(self)

    @contextmanager
    def topic(self) -> Iterator[tuple[Pipeline, Orders]]:
        with broker() as address:
            source = Orders(HERE / "orders.sql", address, self.scaled(MILLION))
            with self.pipeline(source, source.settings(BY_MONTH)) as pipeline:
                source.relay(self.scaled(MILLION))
                yield pipeline, source

    def kafka(self) -> Report:
        with self.topic() as (pipeline, source):
            pipeline.load()
            pipeline.save()
            report = Report(source.trade(self.scaled(10_000), self.scaled(MILLION)), "changes")
            source.relay(report.work)
            return self.against_parsing(report, pipeline, source, pipeline.drain)

    def kafka_load(self) -> Report:
        with self.topic() as (pipeline, source):
            source.relay(source.trade(self.scaled(10_000), self.scaled(MILLION)))
            report = Report(source.records, "records")
            return self.against_parsing(report, pipeline, source, lambda: pipeline.load(is_timed=True))

    def against_parsing(self, report: Report, pipeline: Pipeline, source: Orders, run: Run) -> Report:
        return self.race(report, run, lambda: pipeline.check({}), {PARSING: lambda: source.parse_only(report.work)})


def check_all_or_none_archived(pipeline: Pipeline, rows: int) -> None:
    """Fails if any snapshot of the table holds a part of the transaction."""
    with pipeline.warehouse() as warehouse:
        table = warehouse.table("orders")
        for snapshot in table.snapshots():
            scan = f"iceberg_scan({literal(table.metadata_location)}, snapshot_from_id = {snapshot.snapshot_id})"
            counts = f"select count(*), count(*) filter (status = 'archived') from {scan}"
            found = duckdb_with("avro", "iceberg").sql(counts).fetchone()
            if found not in ((rows, 0), (rows, rows)):
                raise Failure(f"snapshot {snapshot.snapshot_id} has {found} rows and updated rows, of {rows}")
