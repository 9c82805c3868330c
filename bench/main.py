"""Runs the workloads that were asked for, and prints their reports as Markdown. bench/run starts it."""

import os
import signal
import subprocess
import sys
import time
import traceback
from typing import NoReturn

import arguments
import memory
import partitions
import repair
import summary
from measure import WRAPPER, Failure
from product import WAREHOUSE
from workloads import Bench

PATIENCE_SECONDS = 1800
# The workloads that are not methods of `Bench`.
ELSEWHERE = memory.WORKLOADS | partitions.WORKLOADS | {"repair": repair.repair}


def give_up(*_: object) -> NoReturn:
    raise Failure("it did not end in time")


def attempt(bench: Bench, name: str, results: summary.Results) -> None:
    """Adds the workload's result, or says why it has none."""
    WRAPPER.begin(name)
    signal.alarm(round(PATIENCE_SECONDS * bench.repeats * max(1, bench.scale)))
    try:
        if name not in arguments.CONTINUES:
            bench.kept.close()
        elif arguments.CONTINUES[name] not in results:
            raise Failure(f"it goes on from {arguments.CONTINUES[name]}, which failed")
        results[name] = ELSEWHERE[name](bench) if name in ELSEWHERE else getattr(bench, name)()
        print(results[name].markdown())
    except Failure as failure:
        print(f"Failed: {failure}")
    except Exception:
        print(f"Failed:\n{traceback.format_exc()}")
    finally:
        signal.alarm(0)


def main() -> None:
    options = arguments.parse()
    bench, results = Bench(options.binary, options.scale, options.repeats, options.baselines), {}
    sys.stdout.reconfigure(line_buffering=True)
    signal.signal(signal.SIGALRM, give_up)
    server = subprocess.check_output(["postgres", "--version"], text=True).split()[2]
    cores, load = len(os.sched_getaffinity(0)), os.getloadavg()[0]
    print(f"Postgres {server}, {cores} cores, load average {load:.1f}, scale {bench.scale:g}, repeats {bench.repeats}")
    if options.format_version:
        WAREHOUSE["format_version"] = options.format_version
        print(f"The tables have Iceberg's format version {options.format_version}.")
    if WRAPPER.words:
        print(f"Alluvia runs under {WRAPPER.words[0]}, whose time is counted with its own.")
    with bench.kept:
        for name in options.workloads:
            print(f"\n### {name}\n")
            started = time.perf_counter()
            attempt(bench, name, results)
            print(f"\nIt took {time.perf_counter() - started:.0f} s in all.")
        print(f"\n### Targets\n\n{summary.markdown(options.workloads, results)}")
    if failed := [name for name in options.workloads if name not in results]:
        sys.exit(f"error: {', '.join(failed)} failed")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
