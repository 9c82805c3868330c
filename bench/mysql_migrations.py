"""How many rows Alluvia reads from MySQL after each migration that keeps every value, by the server's own count."""

import shutil
from typing import TYPE_CHECKING

import mysql
from measure import Failure
from product import Pipeline
from report import Figures, Target
from source import DATABASE

if TYPE_CHECKING:
    from workloads import Bench

NO_ROW = Target("at most", 0, "{:,.0f} rows")
CHUNK_ROWS = 10_000
OLDER_SHAPE = "modify id int auto_increment, modify total decimal(12,2) unsigned, add weight double"
ALTERATIONS = {
    "`int` to `bigint` on an `AUTO_INCREMENT` key": "modify id bigint auto_increment",
    "A new comment on that key": "modify id bigint auto_increment comment 'the order'",
    "Renaming a `DOUBLE`": "change weight grams double",
    "Widening `DECIMAL UNSIGNED`": "modify total decimal(16,2) unsigned",
    "`NOT NULL`": "modify status varchar(16) not null",
    "A new `double default 0.5`": "add share double default 0.5",
    "New time literals": "add opens time default '09:30:00', add due timestamp default '2030-01-01 12:00:00'",
}


def in_chunks(statement: str, rows: int) -> str:
    return ";".join(f"{statement} where id > {at} and id <= {at + CHUNK_ROWS}" for at in range(0, rows, CHUNK_ROWS))


def columns(source: mysql.Server) -> str:
    return ", ".join(line.split()[0] for line in source.sql(f"show columns from {DATABASE}.orders").splitlines())


def gh_ost(source: mysql.Server, rows: int) -> str:
    """The statements that it sends for the table and its shadow."""
    names = columns(source)
    return f"""
        create /* gh-ost */ table _orders_gho like orders;
        alter /* gh-ost */ table _orders_gho modify customer_id bigint, add channel varchar(9);
        {in_chunks(f"insert /* gh-ost */ ignore into _orders_gho ({names}) select {names} from orders", rows)};
        rename /* gh-ost */ table orders to _orders_del, _orders_gho to orders;
        drop /* gh-ost */ table if exists _orders_del"""


def online_schema_change(source: mysql.Server, rows: int) -> str:
    """The same for pt-online-schema-change, without the triggers that would follow other writers."""
    names = columns(source).replace(", channel", "")
    definition = source.sql(f"show create table {DATABASE}.orders").split("\t")[1].replace("\\n", "\n")
    return f"""
        {definition.replace("`orders`", "`_orders_new`", 1)};
        alter table _orders_new add index (customer_id), drop channel;
        {in_chunks(f"insert low_priority ignore into _orders_new ({names}) select {names} from orders", rows)};
        rename table orders to _orders_old, _orders_new to orders;
        drop table if exists _orders_old"""


def table_checksum(source: mysql.Server, rows: int) -> str:
    """The same for pt-table-checksum."""
    crc = f"coalesce(lower(conv(bit_xor(cast(crc32(concat_ws('#', {columns(source)})) as unsigned)), 10, 16)), 0)"
    return f"""
        create database if not exists percona;
        create table if not exists percona.checksums (chunk int primary key, this_cnt int, this_crc char(40));
        set binlog_format = 'STATEMENT';
        {in_chunks(f"replace into percona.checksums select coalesce(min(id), 0), count(*), {crc} from orders", rows)}"""


TOOLS = {"gh-ost": gh_ost, "pt-online-schema-change": online_schema_change, "pt-table-checksum": table_checksum}


def rows_read(source: mysql.Server) -> int:
    counts = "performance_schema.table_io_waits_summary_by_table"
    return int(source.sql(f"select coalesce(sum(count_fetch), 0) from {counts} where object_schema = '{DATABASE}'"))


def measure_all(bench: "Bench") -> Figures:
    rows = bench.scaled(1_000_000)
    figures = Figures(f"{rows:,} orders")
    with mysql.server() as source:
        source.fill(rows)
        source.sql(f"use {DATABASE}; alter table orders {OLDER_SHAPE}; update orders set weight = id / 7")
        pipeline = Pipeline(bench.binary, source, source.settings({}))
        before = rows_read(source)
        pipeline.load()
        if rows_read(source) - before < rows:
            raise Failure("the server did not count the rows of the first copy")

        def measure(what: str, statements: str) -> None:
            source.sql(f"use {DATABASE}; {statements}; set binlog_format = 'ROW'; delete from orders limit 1")
            before = rows_read(source)
            cost = pipeline.once()
            figures.judge(what, rows_read(source) - before, NO_ROW, f"caught up in {cost.seconds:.1f} s")
            source.check(pipeline, columns(source))

        for what, clauses in ALTERATIONS.items():
            measure(what, f"alter table orders {clauses}")
        for tool, statements in TOOLS.items():
            measure(f"The statements of {tool}", statements(source, rows))
        shutil.rmtree(pipeline.scratch)
    return figures
