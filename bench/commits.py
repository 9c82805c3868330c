"""What commits cost as the tables grow in number. docs/performance.md describes each workload."""

import asyncio
import re
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from measure import Watched
from object_storage import point, seaweed
from product import NAME, Pipeline
from report import MEBIBYTE, SHARE, TIMES, Figures, Target
from storage import address_when_ready, metric, repeating

# Makes a source of so many small tables, and a pipeline of them all with these settings.
SmallTables = Callable[..., AbstractContextManager[Pipeline]]
CHANGE_PAUSE_SECONDS = 0.2
POLL_SECONDS = 0.05
# These also pay for the start and for the first sweep.
WARM_UP_COMMITS = 4
# At the default commit_interval they take a minute, which holds each periodic look at all the tables.
COMMITS = 12
LIMIT_MIB = 128
ROUND_TRIP_SECONDS = 0.04
TWICE = Target("at most", 2, TIMES)


def changing(pipeline: Pipeline, tables: int) -> AbstractContextManager[None]:
    """Keeps changing one row in each of so many tables."""
    change = "; ".join(f"update t{table + 1} set n = n + 1 where id = 1" for table in range(tables))
    return repeating(lambda: pipeline.source.sql(change), CHANGE_PAUSE_SECONDS)


def await_commits(daemon: Watched, count: Callable[[], float], more: int) -> None:
    wanted = count() + more
    while count() < wanted:
        daemon.cpu_seconds()
        time.sleep(POLL_SECONDS)


def cost_of_a_commit(pipeline: Pipeline) -> tuple[float, float]:
    """All the CPU time that a daemon takes and the bytes that it writes while one row changes, for each commit."""
    hint = pipeline.folder / "warehouse" / NAME / "_checkpoint" / "metadata" / "version-hint.text"
    pipeline.load()
    with pipeline.daemon() as daemon:
        address_when_ready(pipeline, daemon)
        spent = []
        with changing(pipeline, 1):
            for commits in (WARM_UP_COMMITS, COMMITS):
                await_commits(daemon, lambda: int(hint.read_text().split("-")[0]), commits)
                written = re.findall(r"wchar: (\d+)", Path(f"/proc/{daemon.pid}/io").read_text())[0]
                spent.append((daemon.cpu_seconds(), int(written)))
        pipeline.until_published(daemon)
    pipeline.check({})
    seconds, written = ((after - before) / COMMITS for before, after in zip(*spent, strict=True))
    return seconds, written


def one_busy_table(small_tables: SmallTables, few: int, many: int) -> Figures:
    figures, costs = Figures(f"One row changes in one of {many:,} tables, and in one of {few:,}"), []
    for tables in (few, many):
        with small_tables(tables) as pipeline:
            costs.append(cost_of_a_commit(pipeline))
    (seconds, written), (more_seconds, more_written) = costs
    basis = f"{more_seconds * 1000:.0f} against {seconds * 1000:.0f} ms"
    figures.judge("CPU for each commit, to that among few tables", more_seconds / seconds, TWICE, basis)
    basis = f"{more_written / 1024:.0f} against {written / 1024:.0f} KiB"
    figures.judge("Bytes for each commit, to those among few tables", more_written / written, TWICE, basis)
    return figures


def first_run(small_tables: SmallTables, many: int) -> Figures:
    figures, costs = Figures(f"The first run of {many:,} tables and of a tenth, at memory_limit {LIMIT_MIB}MiB"), []
    for tables in (max(1, many // 10), many):
        with small_tables(tables, memory_limit=f"{LIMIT_MIB}MiB") as pipeline:
            costs.append(pipeline.load(is_timed=True))
            pipeline.check({})
    tenth, whole = costs
    basis = f"{whole.cpu_seconds:.1f} against {tenth.cpu_seconds:.2f} s"
    figures.judge("CPU, to that of a tenth", whole.cpu_seconds / tenth.cpu_seconds, Target("at most", 12, TIMES), basis)
    peak = whole.anonymous_bytes / MEBIBYTE
    figures.judge("Peak memory, to `memory_limit`", peak / LIMIT_MIB, Target("at most", 1.25, SHARE), f"{peak:.0f} MiB")
    return figures


async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Passes each piece on half a round trip after it came, and then the end."""
    loop = asyncio.get_running_loop()
    with suppress(ConnectionError):
        while piece := await reader.read(1 << 20):
            loop.call_later(ROUND_TRIP_SECONDS / 2, writer.write, piece)
    loop.call_later(ROUND_TRIP_SECONDS / 2, writer.close)


@contextmanager
def far_away(port: int) -> Iterator[int]:
    """A proxy that only delays. It works on bytes and keeps connections, so it takes little from the two cores."""

    async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        server_reader, server_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(relay(reader, server_writer), relay(server_reader, writer))

    async def serve() -> None:
        proxy = await asyncio.start_server(connect, "127.0.0.1", 0, backlog=1024)
        listening.set_result(proxy.sockets[0].getsockname()[1])
        await asyncio.wrap_future(ended)
        proxy.close()

    listening: Future[int] = Future()
    ended: Future[None] = Future()
    threading.Thread(target=asyncio.run, args=[serve()], daemon=True).start()
    try:
        yield listening.result()
    finally:
        ended.set_result(None)


def seconds_of_a_commit(pipeline: Pipeline, tables: int) -> float:
    """From the end of an epoch that has changed every table until it is durable, by the daemon's own metric."""
    with seaweed() as (s3, catalog), far_away(s3) as far_s3, far_away(catalog) as far_catalog:
        point(pipeline, s3, catalog)
        pipeline.once()
        point(pipeline, far_s3, far_catalog)
        with pipeline.daemon() as daemon:
            address, spent = address_when_ready(pipeline, daemon), []
            with changing(pipeline, tables):
                for commits in (WARM_UP_COMMITS, COMMITS):
                    await_commits(daemon, lambda: metric(address, "alluvia_commit_duration_seconds_count"), commits)
                    spent.append(metric(address, "alluvia_commit_duration_seconds_sum"))
            pipeline.until_published(daemon)
        point(pipeline, s3, catalog)
        pipeline.check({})
    return (spent[1] - spent[0]) / COMMITS


def distant(small_tables: SmallTables) -> Figures:
    figures = Figures(f"Busy tables on SeaweedFS's S3 and REST catalog, {ROUND_TRIP_SECONDS * 1000:.0f} ms away")
    seconds = []
    for tables in (3, 30):
        with small_tables(tables) as pipeline:
            seconds.append(seconds_of_a_commit(pipeline, tables))
    few, many = seconds
    figures.judge("A commit of 30 tables, to one of 3", many / few, TWICE, f"{many:.2f} against {few:.2f} s")
    return figures
