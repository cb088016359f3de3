"""How a job runs: its block size, its scheduler and what it reports."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from adaslic.errors import InputError
from adaslic.ops.space import Triple
from adaslic.pipeline.blocks import whole_strides
from adaslic.pipeline.checks import check_count
from adaslic.pipeline.fields import shape_3d
from adaslic.storage.boxes import holder_of
from adaslic.storage.location import Location

Task = Callable[[], Any]
_LOCAL = ("threads", "synchronous")


@dataclass(frozen=True)
class Compute:
    """How to run. None of it changes the labels.

    Parameters
    ----------
    chunks : "auto", int or tuple of int
        The block that one task works on, in voxels. Each side is rounded up to a multiple of 8.
    memory : str or int, optional
        The most memory to use, such as "4GiB". By default, what is available. On a cluster it holds for the
        driver, and for each task.
    scratch : path or URL, optional
        The folder for work in progress when there is an `out` store. By default, the store itself.
    scheduler : "threads", "synchronous", address or distributed.Client, optional
        By default a job with an `out` store runs on the active `Client`, or else at
        DASK_SCHEDULER_ADDRESS if that is set. Everything else runs on this machine's threads.
    progress : bool or callable, optional
        True draws a bar on a terminal, and logs a line per stage elsewhere. A callable receives the
        stage's name, and its finished and total tasks.
    threads : int, optional
        How many threads to use on this machine. By default, Dask's `num_workers` or all cores.
    workers : int, optional
        Start this many processes on this machine for a job with an `out` store. They share the `threads`.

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
    workers: int | None = None

    def __post_init__(self) -> None:
        if isinstance(self.chunks, str):
            if self.chunks != "auto":
                raise InputError(f'chunks must be "auto" or numbers of voxels; got {self.chunks!r}.')
        else:
            for side in self.chunks if isinstance(self.chunks, Sequence) else [self.chunks]:
                check_count("chunks", side)
        check_count("threads", self.threads, optional=True)
        check_count("workers", self.workers, optional=True)
        if isinstance(self.scheduler, str) and self.scheduler not in _LOCAL and ":" not in self.scheduler:
            raise InputError(
                f'scheduler must be "threads", "synchronous" or an address; got {self.scheduler!r}.'
            )
        if self.workers and self.scheduler is not None:
            raise InputError("workers starts a cluster of its own: give it or scheduler, not both.")
        if self.memory is not None and not self.memory_bytes:
            raise InputError(f'memory must be a size with its unit, such as "4GiB"; got {self.memory!r}.')

    @cached_property
    def memory_bytes(self) -> int | None:
        if self.memory is not None:
            from dask.utils import parse_bytes

            with suppress(ValueError, TypeError, AttributeError, OverflowError):
                return size if (size := parse_bytes(self.memory)) >= 1024 else None
        return None

    def block(self, shape: Triple) -> Triple | None:
        """The `chunks` for a field of this shape, unless they are automatic."""
        if isinstance(self.chunks, str):
            return None
        sides: list[Any] = list(self.chunks) if isinstance(self.chunks, Sequence) else [self.chunks] * 3
        if len(sides) != 3 and (len(sides), shape[0]) != (2, 1):
            raise InputError(f"chunks must be one number, or one per spatial axis; got {self.chunks}.")
        return whole_strides(shape_3d(sides))


class Scheduler:
    local: bool  # tasks share this process's memory
    client: Any = None  # of a cluster

    @property
    def threads(self) -> int:
        raise NotImplementedError

    def run(self, name: str, tasks: Sequence[Task], finished: Callable[[Any], None]) -> list[Any]:
        """Each task's result. If one fails, none is still running when the run is closed."""
        raise NotImplementedError

    def compute(self, *collections: Any) -> tuple[Any, ...]:
        """As `dask.compute`."""
        raise NotImplementedError

    def limits(self) -> list[tuple[int, int]]:
        """The memory and threads of each worker that has a limit."""
        return []

    def limit_threads(self, threads: int) -> None:
        """Run no more tasks at once, where that is ours to choose."""

    def wait_for_worker(self) -> None:
        """Return once a task can run."""

    def require(self, locations: Sequence[Location]) -> None:
        """Refuse to go on if tasks could not see these."""


class Threads(Scheduler):
    """Dask's scheduler for one process. Tasks share memory, so they can fill NumPy fields."""

    local = True

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._pool: ThreadPoolExecutor | None = None

    @property
    def threads(self) -> int:
        return self._threads

    @property
    def pool(self) -> ThreadPoolExecutor:
        self._pool = self._pool or ThreadPoolExecutor(self.threads)
        return self._pool

    def close(self) -> None:
        """Let running tasks end. After an error they could still be writing."""
        if self._pool:
            self._pool.shutdown(cancel_futures=True)
        self._pool = None

    def limit_threads(self, threads: int) -> None:
        if threads < self.threads:
            self.close()
            self._threads = threads

    def run(self, name: str, tasks: Sequence[Task], finished: Callable[[Any], None]) -> list[Any]:
        def work(task: Task) -> Any:
            result = task()
            finished(result)
            return result

        if len(tasks) == 1 or self.threads == 1:
            return [work(task) for task in tasks]
        from dask.threaded import get

        graph = {(name, number): (Opaque(partial(work, task)),) for number, task in enumerate(tasks)}
        return list(get(graph, list(graph), pool=self.pool))

    def compute(self, *collections: Any) -> tuple[Any, ...]:
        import dask

        if self.threads == 1:
            return dask.compute(*collections, scheduler="synchronous")
        return dask.compute(*collections, scheduler="threads", pool=self.pool)


class Opaque:
    """A call whose arguments Dask does not search for keys."""

    def __init__(self, task: Task) -> None:
        self.task = task

    def __call__(self) -> Any:
        return self.task()


@contextmanager
def scheduler_for(compute: Compute, stored: bool) -> Iterator[Scheduler]:
    """Fields in memory stay on local threads: another process would fill a copy, and the work be lost."""
    if not (stored and (cluster := cluster_for(compute))):
        one = compute.scheduler == "synchronous" or _inside_worker()
        with closing(Threads(1 if one else compute.threads or _default_threads())) as threads:
            yield threads
        return
    from adaslic.pipeline import workers

    if compute.workers:
        with workers.started(compute.workers, threads_per_worker(compute)) as started:
            yield started
    elif isinstance(cluster, str):
        with workers.connected(cluster) as connected:
            yield connected
    else:
        yield workers.Cluster(cluster)


def cluster_for(compute: Compute) -> Any:
    """The number of workers to start, an address, a client, or None. A task never starts tasks."""
    if compute.scheduler in _LOCAL or _inside_worker():
        return None
    return compute.workers or compute.scheduler or _active_client() or _configured_address()


def threads_per_worker(compute: Compute) -> int:
    return max((compute.threads or _default_threads()) // (compute.workers or 1), 1)


def compute_input(array: Any, compute: Compute) -> Any:
    """A Dask array's values. Its chunks may be held by a client's workers."""
    active = _active_client() if compute.scheduler not in _LOCAL and not _inside_worker() else None
    if client := holder_of(array) or active:
        return array.compute(scheduler=client)
    with scheduler_for(compute, stored=False) as threads:
        return threads.compute(array)[0]


def _configured_address() -> str | None:
    dask: Any = sys.modules.get("dask")
    return os.environ.get("DASK_SCHEDULER_ADDRESS") or (dask and dask.config.get("scheduler-address", None))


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
