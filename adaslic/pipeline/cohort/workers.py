"""Whole cases as tasks, on this machine's processes or threads, or on a cluster.

Processes are the default: a small case spends much of its time holding Python's lock, and one that
crashes its reader or is killed for its memory then takes no other with it.
"""

import logging
import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from typing import Any
from uuid import uuid4

from adaslic.errors import InputError
from adaslic.pipeline.compute import Compute, scheduler_for
from adaslic.pipeline.memory import available
from adaslic.pipeline.plan import PROCESS, readable
from adaslic.storage.location import Location

# Takes how it may run, and whether it has all the workers to itself.
Task = Callable[[Compute, bool], Any]
# For each task as it ends: its position, and what it returned or raised.
Endings = Iterator[tuple[int, Any]]

_LEAST_SHARE = 2 * PROCESS  # bytes for a lane: the libraries, and a clinical scan
_DRIVER = 200 * 2**20  # bytes that the calling process holds meanwhile
_PAUSE_SHARE = 0.8  # of its limit, above which a Dask worker pauses


class Died(Exception):
    """A task's process ended before the task did."""

    def __str__(self) -> str:
        return "Its worker crashed or was killed, twice: check the file, or allow more memory."


class Local:
    """An executor for each lane, so that a death is known to be one task's."""

    def __init__(self, compute: Compute, cores: int) -> None:
        self.compute, self.cores = compute, cores
        self.in_process = compute.scheduler in ("threads", "synchronous")
        driver = 0 if self.in_process else _DRIVER
        if compute.memory_bytes and compute.memory_bytes <= driver + PROCESS:
            raise InputError(f"A batch needs more than {readable(driver + PROCESS)} of memory: allow more.")
        self.limit = compute.memory_bytes and compute.memory_bytes - driver

    def run(self, tasks: Sequence[Task], alone: bool) -> Endings:
        memory = self.limit or available()
        wanted = 1 if alone else self.compute.workers or self.cores
        lanes = max(min(wanted, len(tasks), memory // _LEAST_SHARE), 1)
        threads = max(self.cores // lanes, 1)
        share = replace(
            self.compute, memory=memory // lanes, threads=threads, scheduler="threads", workers=None
        )
        waiting = enumerate(tasks)
        idle = [self._lane() for _ in range(lanes)]
        busy: dict[Future[Any], tuple[int, Any]] = {}
        try:
            while True:
                for index, task in islice(waiting, len(idle)):
                    try:
                        future = idle[-1].submit(task, share, alone)
                    except BrokenExecutor:
                        idle[-1] = self._lane()
                        future = idle[-1].submit(task, share, alone)
                    busy[future] = index, idle.pop()
                if not busy:
                    return
                for future in wait(busy, return_when=FIRST_COMPLETED).done:
                    index, lane = busy.pop(future)
                    idle.append(lane)
                    error = future.exception()
                    yield index, Died() if isinstance(error, BrokenExecutor) else error or future.result()
        finally:
            for lane in idle:
                lane.shutdown(wait=False)
            for _, lane in busy.values():
                lane.shutdown(**({} if self.in_process else {"kill_workers": True}))

    def _lane(self) -> Any:
        if self.in_process:
            return ThreadPoolExecutor(1)
        # Unlike multiprocessing, loky does not run the user's script again.
        from loky import ProcessPoolExecutor

        return ProcessPoolExecutor(
            1, initializer=_serve, initargs=(os.getpid(),), env={"OMP_NUM_THREADS": "1"}
        )


def _serve(driver: int) -> None:
    """Leave Ctrl-C to the driver, and end with it, however it ends."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    logging.getLogger("adaslic").setLevel(logging.INFO)

    def watch() -> None:
        while os.getppid() == driver:
            time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


class Remote:
    """A `distributed` cluster. A large case is driven from a worker too, so the client reads no voxels."""

    def __init__(self, compute: Compute, client: Any) -> None:
        self.compute, self.client = replace(compute, scheduler=None, workers=None), client

    def run(self, tasks: Sequence[Task], alone: bool) -> Endings:
        if not alone:
            yield from self._together(tasks, _beside_others)
            return
        for index, task in enumerate(tasks):
            for _, ending in self._together([task], _split):
                yield index, ending

    def _together(self, tasks: Sequence[Task], call: Callable[[Task, Compute], Any]) -> Endings:
        from distributed import KilledWorker, as_completed

        name = f"case-{uuid4().hex}"
        futures = [
            self.client.submit(call, task, self.compute, key=(name, n)) for n, task in enumerate(tasks)
        ]
        try:
            for future in as_completed(futures, loop=self.client.loop):
                if future.cancelled():
                    raise ConnectionError("The cluster dropped the job: run the command again.")
                error = future.exception()
                yield future.key[1], Died() if isinstance(error, KilledWorker) else error or future.result()
        finally:
            if self.client.status == "running":
                self.client.cancel(futures)


def _beside_others(task: Task, compute: Compute) -> Any:
    from distributed import get_worker

    worker = get_worker()
    logging.getLogger("adaslic").setLevel(logging.INFO)
    limit = min(filter(None, [worker.memory_manager.memory_limit, compute.memory_bytes]), default=available())
    memory = PROCESS + int(max(_PAUSE_SHARE * limit - PROCESS, 0)) // worker.state.nthreads
    return task(replace(compute, memory=memory, scheduler="synchronous"), False)


def _split(task: Task, compute: Compute) -> Any:
    from distributed import worker_client

    # On a thread of its own, since the engine keeps the work of a worker's thread to that thread.
    with worker_client() as client, ThreadPoolExecutor(1) as thread:
        return thread.submit(task, replace(compute, scheduler=client), True).result()


@contextmanager
def workers_for(compute: Compute, shared: Sequence[Location]) -> Iterator[Local | Remote]:
    compute = replace(compute, progress=None)
    chosen = replace(compute, workers=None, scheduler="threads") if compute.workers else compute
    with scheduler_for(chosen, stored=True) as scheduler:
        if (client := getattr(scheduler, "client", None)) is None:
            with warnings.catch_warnings():
                # loky renews a process that has grown, as one does after a large scan.
                warnings.filterwarnings("ignore", "A worker ", module="loky")
                yield Local(compute, scheduler.threads)
        else:
            scheduler.wait_for_worker()
            scheduler.require(shared)
            yield Remote(compute, client)
