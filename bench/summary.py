"""The table that ends a run: each target, and whether it was met."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from report import (
    ALLUVIA,
    DEBEZIUM,
    DUCKDB,
    FRAMING,
    MEBIBYTE,
    PARSING,
    SHARE,
    TIMES,
    Figures,
    Goal,
    Report,
    Target,
    grid,
)

Results = dict[str, Report | Figures]
# The figure, and what it was worked out from. It raises a KeyError if a run that it needs was left out or failed.
Figure = Callable[[Report, Results], tuple[float, str]]


def rates(ours: float, theirs: float) -> tuple[float, str]:
    return ours / theirs, f"{ours:,.0f} against {theirs:,.0f} a second"


def sizes(ours: int, theirs: int) -> tuple[float, str]:
    return ours / theirs, f"{ours / MEBIBYTE:,.0f} against {theirs / MEBIBYTE:,.0f} MiB"


def against(baseline: str) -> Figure:
    return lambda report, _: rates(report.rate(), report.rate(baseline))


def against_workload(name: str) -> Figure:
    return lambda report, results: rates(report.rate(), results[name].rate())


def memory_against_limit(report: Report, _: Results) -> tuple[float, str]:
    return sizes(report.peak_bytes(ALLUVIA), report.memory_limit)


def memory_against_debezium(report: Report, _: Results) -> tuple[float, str]:
    return sizes(report.peak_bytes(ALLUVIA), report.peak_bytes(DEBEZIUM))


def time_against_debezium(report: Report, _: Results) -> tuple[float, str]:
    ours, theirs = report.seconds(ALLUVIA), report.seconds(DEBEZIUM)
    return ours / theirs, f"{ours:.2f} against {theirs:.2f} s"


@dataclass(frozen=True)
class Comparison:
    work: str
    figure: Figure
    target: Target


WITHIN_LIMIT = Comparison("Peak memory, to `memory_limit`", memory_against_limit, Target("at most", 1, SHARE))
# The targets of the races. The other workloads carry their own.
COMPARISONS = {
    "backlog": [
        Comparison("Rate, to Debezium's", against(DEBEZIUM), Target("at least", 5, TIMES)),
        Comparison("Rate, to the paced reader's", against(FRAMING), Target("at least", 0.75, SHARE)),
        Comparison("Peak memory, to Debezium's", memory_against_debezium, Target("at most", 1 / 3, SHARE)),
    ],
    "scatter": [Comparison("Rate, to the backlog's", against_workload("backlog"), Target("at least", 0.7, SHARE))],
    "load": [Comparison("Rate, to DuckDB's", against(DUCKDB), Target("at least", 0.8, SHARE))],
    "tables": [Comparison("Rate, to one table's", against_workload("backlog"), Target("at least", 0.7, SHARE))],
    "x10_load": [
        Comparison("Rate, to that of a million rows", against_workload("load"), Target("at least", 0.75, SHARE)),
        WITHIN_LIMIT,
    ],
    "restart": [Comparison("Time, to Debezium's first event", time_against_debezium, Target("under", 1, TIMES))],
    "x10": [
        Comparison("Rate, to that on a million rows", against_workload("backlog"), Target("at least", 0.75, SHARE)),
        WITHIN_LIMIT,
    ],
    "x100_load": [
        Comparison("Rate, to that of a million rows", against_workload("load"), Target("at least", 0.6, SHARE)),
        WITHIN_LIMIT,
    ],
    "x100": [
        Comparison("Rate, to that on a million rows", against_workload("backlog"), Target("at least", 0.6, SHARE)),
        WITHIN_LIMIT,
    ],
    "transaction": [WITHIN_LIMIT],
    "shop": [Comparison("Rate, to Debezium's", against(DEBEZIUM), Target("at least", 2, TIMES))],
    "fanout": [WITHIN_LIMIT],
    "s3": [
        Comparison("Rate, to the backlog's in a folder", against_workload("backlog"), Target("at least", 0.5, SHARE))
    ],
    "mysql": [Comparison("Rate, to Debezium's", against(DEBEZIUM), Target("at least", 12, TIMES))],
    "kafka": [Comparison("Rate, to serde_json's", against(PARSING), Target("at least", 1, TIMES))],
}


def judged(goal: Goal) -> list[str]:
    return [goal.work, goal.measured(), str(goal.target), "met" if goal.target.is_met(goal.value) else "MISSED"]


def lines(name: str, results: Results) -> Iterator[list[str]]:
    if name not in results:
        yield ["", "", "", "FAILED"]
        return
    for comparison in COMPARISONS.get(name, []):
        try:
            value, basis = comparison.figure(results[name], results)
        except KeyError:
            yield [comparison.work, "", str(comparison.target), "not compared"]
        else:
            yield judged(Goal(comparison.work, value, comparison.target, basis))
    yield from map(judged, results[name].goals)


def markdown(workloads: list[str], results: Results) -> str:
    rows = [[f"`{name}`", *line] for name in workloads for line in lines(name, results)]
    return "\n".join(grid([["Workload", "Work", "Measured", "Target", "Result"], *rows]))
