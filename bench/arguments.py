"""The command line of bench/run. As a program, it prints what bench/run has to set up for those arguments."""

import argparse
from pathlib import Path

WORKLOADS = {
    "backlog": "a million changes to a million orders, partitioned by month",
    "scatter": "the same, partitioned by day",
    "load": "the first copy of those orders",
    "tables": "the backlog spread over 20 of 500 tables, and then an idle daemon",
    "one_busy": "the CPU and bytes of a commit to one of 3,000 tables, against one of 30",
    "many_load": "the first run of 3,000 tables against that of 300, at memory_limit 128MiB",
    "x10_load": "the first copy of ten million orders",
    "restart": "the time from a daemon's start on those until a change is visible",
    "x10": "the backlog on those",
    "settle": "a lookup and DuckDB's scans, once the optimizer is done with that backlog",
    "x100_load": "the first copy of a hundred million orders",
    "x100": "the backlog on those",
    "unordered": "the first copy of seven million rows whose days are in no order, by day and with no partitions",
    "time_travel": "the storage that snapshots hold after 40 scattered updates, 20 seconds apart",
    "transaction": "one transaction that updates ten million orders, at memory_limit 256MiB",
    "shop": "a million changes to a shop, with the nested table orders_wide",
    "epoch": "an epoch of 1,000 changes to that shop, against recomputing orders_wide",
    "fanout": "one update that reaches a million records of orders_wide, at memory_limit 512MiB",
    "week": "a query on seven days of five years of orders, partitioned by day",
    "fresh": "5,000 changes a second: freshness with the optimizer off and on, and the bytes that it rewrites",
    "endurance": "commit time, metadata and files after 1,000 commits and after 20,000",
    "query": "a filter, a group-by and an UNNEST on ten million orders with deletes, against DuckDB",
    "query_nested": "the same on the structs of orders_wide, with a million orders",
    "s3": "requests and bytes of a commit on S3 with a REST catalog, and the backlog there",
    "distant": "the time of a commit to 30 tables against 3, on S3 and a REST catalog 40 ms away",
    "mysql": "the backlog in MySQL's binlog",
    "mysql_migrations": "the rows read from MySQL after migrations, online schema changes and pt-table-checksum",
    "kafka": "the backlog as Debezium's JSON with no schemas, against only parsing it",
    "kafka_load": "the first copy of that topic, with the orders and their changes",
    "partitions": "rows read from the source when one of 100 partitions is dropped, truncated or attached",
    "repair": "the bytes that `verify --repair` writes for 10 wrong rows of ten million",
    "large_copy": "peak memory, at 128MiB and 1GiB, of the first copy of 30 values of 20 MiB",
    "large_update": "the same, of an update of an integer beside each of those values",
    "huge_copy": "the same, of the first copy of three values of 100 MiB",
    "huge_insert": "the same, of one transaction that inserts those",
    "wide_copy": "the same, of the first copy of a table of 1,500 columns",
    "wide_optimize": "the same, of `optimize` on that table",
    "past_copy": "the same, of the first copy of 600,000 rows with history, changes, soft deletes, a join and a view",
    "past_truncate": "the same, of a TRUNCATE of those",
    "history_copy": "the same, of the first copy of 200,000 rows with history",
    "history_x10": "the same, with 2,000,000 rows",
    "mysql_compressed": "peak memory, at 128MiB, of one transaction of 2 GB that MySQL has compressed to 1 GB",
}
FROM_KAFKA = {"kafka", "kafka_load"}
AGAINST_DEBEZIUM = {"backlog", "restart", "shop"}
# These go on with the source and the warehouse of another, so they must follow it directly in WORKLOADS.
CONTINUES = {"restart": "x10_load", "x10": "x10_load", "settle": "x10", "x100": "x100_load"}
# The baselines of these are other workloads.
COMPARED_WITH = {
    "scatter": ["backlog"],
    "tables": ["backlog"],
    "x10_load": ["load"],
    "x10": ["backlog", "load"],
    "x100_load": ["load"],
    "x100": ["backlog", "load"],
    "s3": ["backlog"],
}
MIN_SCALE = 0.001


def with_what_they_need(names: list[str], baselines: bool) -> list[str]:
    wanted = set(names).union(*(COMPARED_WITH.get(name, []) for name in names if baselines))
    for name in reversed(WORKLOADS):
        if name in wanted and name in CONTINUES:
            wanted.add(CONTINUES[name])
    return [name for name in WORKLOADS if name in wanted]


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench/run",
        description="Measures Alluvia beside its baselines, and checks the warehouse against the source.",
        epilog="workloads:\n" + "\n".join(f"  {name:12} {what}" for name, what in WORKLOADS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help="default: all of them")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies rows and changes (default: 1)")
    parser.add_argument("--repeats", type=int, default=1, help="runs of each contender (default: 1)")
    parser.add_argument("--format-version", type=int, choices=[2, 3], help="of the Iceberg tables (default: 2)")
    parser.add_argument("--binary", type=Path, help="measure this alluvia instead of building one")
    parser.add_argument("--no-baselines", dest="baselines", action="store_false", help="leave the baselines out")
    options = parser.parse_args()
    options.workloads = options.workloads or list(WORKLOADS)
    if unknown := [name for name in options.workloads if name not in WORKLOADS]:
        parser.error(f"there is no workload {unknown[0]}; use {', '.join(WORKLOADS)}")
    if not options.scale >= MIN_SCALE or options.repeats < 1:
        parser.error(f"--scale must be at least {MIN_SCALE}, and --repeats at least 1")
    if options.binary and not options.binary.is_file():
        parser.error(f"there is no file {options.binary}")
    options.workloads = with_what_they_need(options.workloads, options.baselines)
    return options


if __name__ == "__main__":
    asked = parse()
    print("debezium" if asked.baselines and AGAINST_DEBEZIUM.intersection(asked.workloads) else "")
    print("" if asked.binary else "build")
    print("seaweedfs" if {"s3", "distant"}.intersection(asked.workloads) else "")
    print("mysql" if any(name.startswith("mysql") for name in asked.workloads) else "")
    print("kafka debezium" if FROM_KAFKA.intersection(asked.workloads) else "")
