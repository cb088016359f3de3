"""How a job runs: its block size, its scheduler and what it reports."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from adaslic.errors import InputError
from adaslic.pipeline.checks import check_count

Task = Callable[[], Any]


@dataclass(frozen=True)
class Compute:
    """How to run. None of it changes the labels.

    Parameters
    ----------
    chunks : "auto", int or tuple of int
        The block that one task works on, in voxels. Each side is rounded up to a multiple of 8.
    memory : str or int, optional
        The most memory to use, such as "4GiB". By default, what is available.
    scratch : path or URL, optional
        The folder for work in progress when there is an `out` store. By default it lies beside the store.
    scheduler : "threads", "synchronous", address or distributed.Client, optional
        By default a job with an `out` store runs on the active `Client`, if there is one. Everything else
        runs on this machine's threads.
    progress : bool or callable, optional
        True draws a bar on a terminal, and logs a line per stage elsewhere. A callable receives the
        stage's name, and its finished and total tasks.
    threads : int, optional
        How many threads to use on this machine. By default, Dask's `num_workers` or all cores.

    Examples
    --------
    >>> Compute(chunks=128, threads=4).threads
    4
    """

    chunks: str | int | Sequence[int] = "auto"
    memory: str | int | None = None
    scratch: Any = None
    scheduler: Any = None
    progress: bool | Callable[[str, int, int], None] | None = None
    threads: int | None = None

    def __post_init__(self) -> None:
        if isinstance(self.chunks, str):
            if self.chunks != "auto":
                raise InputError(f'chunks must be "auto" or numbers of voxels; got {self.chunks!r}.')
        else:
            for side in self.chunks if isinstance(self.chunks, Sequence) else [self.chunks]:
                check_count("chunks", side)
        check_count("threads", self.threads, optional=True)


class Threads:
    """Dask's scheduler for one process. Tasks share memory, so they can fill NumPy fields."""

    local = True

    def __init__(self, threads: int) -> None:
        self.threads = threads

    def run(self, name: str, tasks: list[Task], finished: Callable[[], None]) -> list[Any]:
        def work(task: Task) -> Any:
            result = task()
            finished()
            return result

        if len(tasks) == 1 or self.threads == 1:
            return [work(task) for task in tasks]
        from dask.threaded import get

        graph = {(name, number): (_Opaque(work, task),) for number, task in enumerate(tasks)}
        return list(get(graph, list(graph), num_workers=self.threads))

    def compute(self, *collections: Any) -> tuple[Any, ...]:
        import dask

        scheduler = "threads" if self.threads > 1 else "synchronous"
        return dask.compute(*collections, scheduler=scheduler, num_workers=self.threads)


class Cluster:
    """A `distributed` cluster. Tasks reach fields through a store, and return only summaries."""

    local = False

    def __init__(self, client: Any) -> None:
        self.client = client
        self.threads = max(sum(client.nthreads().values()), 1)

    def run(self, name: str, tasks: list[Task], finished: Callable[[], None]) -> list[Any]:
        from distributed import as_completed

        token = uuid4().hex
        graph = {(f"{name}-{token}", number): (_Opaque(task),) for number, task in enumerate(tasks)}
        futures = self.client.get(graph, list(graph), sync=False)
        try:
            for future in as_completed(futures, loop=self.client.loop):
                if future.status != "finished":
                    future.result()
                finished()
            return self.client.gather(futures)
        finally:
            self.client.cancel(futures)

    def compute(self, *collections: Any) -> tuple[Any, ...]:
        import dask

        return dask.compute(*collections, scheduler=self.client)


class _Opaque:
    """A call whose arguments Dask does not search for keys."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.function, self.arguments = function, arguments

    def __call__(self) -> Any:
        return self.function(*self.arguments)


Scheduler = Threads | Cluster


@contextmanager
def scheduler_for(compute: Compute, stored: bool) -> Iterator[Scheduler]:
    """Fields in memory stay on local threads: another process would fill a copy, and the work be lost."""
    chosen = compute.scheduler
    if chosen == "synchronous" or _inside_worker():
        yield Threads(1)
    elif not stored or chosen == "threads" or (chosen := chosen or _active_client()) is None:
        yield Threads(compute.threads or _default_threads())
    else:
        with ExitStack() as stack:
            if isinstance(chosen, str):
                from distributed import Client

                if ":" not in chosen:
                    raise InputError(
                        f'scheduler must be "threads", "synchronous" or an address; got {chosen!r}.'
                    )
                chosen = stack.enter_context(Client(chosen, set_as_default=False))
            yield Cluster(chosen)


def _default_threads() -> int:
    import dask
    from dask.system import CPU_COUNT

    return int(dask.config.get("num_workers", None) or CPU_COUNT)


def _inside_worker() -> bool:
    worker = sys.modules.get("distributed.worker")
    return worker is not None and hasattr(worker.thread_state, "execution_state")


def _active_client() -> Any:
    if "distributed" not in sys.modules:
        return None
    from distributed import default_client

    try:
        return default_client()
    except ValueError:
        return None
