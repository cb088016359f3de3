"""Stages on a `distributed` cluster."""

import logging
import signal
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from typing import Any
from uuid import uuid4

from distributed import Client, KilledWorker, LocalCluster, as_completed
from distributed.client import FutureCancelledError
from distributed.comm import get_address_host

import adaslic
from adaslic.errors import InputError
from adaslic.pipeline.compute import Opaque, Scheduler, Task
from adaslic.storage.location import Location, one_line

log = logging.getLogger("adaslic")

_CONNECT_SECONDS = 10


class Cluster(Scheduler):
    """Tasks reach fields through a store, and return only summaries."""

    local = False

    def __init__(self, client: Client) -> None:
        self.client = client
        self._needed: list[Location] = []
        self._checked: set[str] = set()

    @property
    def threads(self) -> int:
        return max(sum(self.client.nthreads().values()), 1)

    def limits(self) -> list[tuple[int, int]]:
        workers = self.client.sync(self.client.scheduler.identity)["workers"].values()
        return [(worker["memory_limit"], worker["nthreads"]) for worker in workers if worker["memory_limit"]]

    def wait_for_worker(self) -> None:
        if not self.client.nthreads():
            log.warning("The cluster has no workers yet. Waiting for the first.")
            # An adaptive cluster starts workers only when it has a task.
            self.client.submit(int, key=f"wait-for-worker-{uuid4().hex}").result()

    def require(self, locations: Sequence[Location]) -> None:
        """Refuse workers that cannot see these. Those that join later are asked after each stage."""
        self._needed, self._checked = list(locations), set()
        self._check_workers(InputError)

    def _check_workers(self, refusal: type[Exception] = OSError) -> None:
        new = [address for address in self.client.nthreads() if address not in self._checked]
        if not new:
            return
        self._checked.update(new)

        def release() -> str:  # being nested, it reaches even a worker that cannot import this module
            return import_module("adaslic").__version__

        questions = [(release,), (_unseen, self._needed)]
        for question, expected in zip(questions, (adaslic.__version__, ""), strict=True):
            for address, answer in self.client.run(*question, workers=new, on_error="return").items():
                if answer == expected or (
                    isinstance(answer, OSError) and address not in self.client.nthreads()
                ):
                    continue
                if not expected:
                    raise refusal(
                        f"The worker at {address} cannot see {answer}: put the input, output and scratch on "
                        "storage that every worker reaches by the same path."
                    )
                has = f"adaslic {answer}" if isinstance(answer, str) else f"no adaslic ({one_line(answer)})"
                raise refusal(f"The worker at {address} has {has}: install adaslic {expected} there.")

    def run(self, name: str, tasks: Sequence[Task], finished: Callable[[Any], None]) -> list[Any]:
        stage = f"{name}-{uuid4().hex}"
        graph = {(stage, number): (Opaque(task),) for number, task in enumerate(tasks)}
        with self._stage(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # tables, each sent once
            futures = self.client.get(graph, list(graph), sync=False)
            try:
                results: dict[Any, Any] = {}
                for batch in as_completed(futures, loop=self.client.loop).batches():
                    for future, result in zip(batch, self.client.gather(batch), strict=True):
                        results[future.key] = result
                        finished(result)
                return [results[key] for key in graph]
            except BaseException:
                self._stop(stage, futures)
                raise

    def _stop(self, stage: str, futures: list[Any]) -> None:
        """Cancel a stage, and let its running tasks end, so that none writes after the caller has tidied."""
        with suppress(Exception):  # the cluster may be what failed
            self.client.cancel(futures)
            while self.client.status == "running" and any(self.client.run(_is_running, stage).values()):
                time.sleep(0.1)

    def compute(self, *collections: Any) -> tuple[Any, ...]:
        import dask

        with self._stage():
            return dask.compute(*collections, scheduler=self.client)

    @contextmanager
    def _stage(self) -> Iterator[None]:
        try:
            yield
        except KilledWorker as error:
            raise OSError(
                "Workers keep dying, most likely for lack of memory: give them more, or lower --memory."
            ) from error
        except FutureCancelledError as error:
            raise ConnectionError(f"The cluster dropped the job ({error.reason}).") from error
        except Exception:
            self._check_workers()
            raise
        self._check_workers()


def _unseen(locations: list[Location]) -> str:
    for location in locations:
        # A lock or a marker stands for the folder that holds it.
        name = str(location).partition("/.adaslic-lock")[0].removesuffix("/run.json")
        try:
            if not location.exists():
                return name
        except Exception as error:
            return f"{name} ({one_line(error)})"
    return ""


def _is_running(stage: str, dask_worker: Any) -> bool:
    return any(stage in key for key in dask_worker.active_keys if isinstance(key, tuple))


@contextmanager
def connected(address: str) -> Iterator[Cluster]:
    try:
        get_address_host(address)  # a Client would hang on an unknown protocol
        client = Client(address, set_as_default=False, timeout=_CONNECT_SECONDS)
    except ValueError as error:
        raise InputError(f"{address!r} is not a scheduler's address, such as tcp://host:8786.") from error
    except OSError as error:
        raise ConnectionError(
            f"No Dask scheduler answers at {address}: check the address, and that it is running."
        ) from error
    with client:
        yield Cluster(client)


@contextmanager
def started(workers: int, threads: int) -> Iterator[Cluster]:
    """Worker processes on this machine. The plan bounds their memory, so they have no limits of their own."""
    with ExitStack() as stack:
        cluster = LocalCluster(
            n_workers=workers,
            threads_per_worker=threads,
            memory_limit=0,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
            silence_logs=logging.CRITICAL,
        )
        client = stack.enter_context(Client(stack.enter_context(cluster), set_as_default=False))
        client.run(_leave_ctrl_c_to_driver)
        yield Cluster(client)


def _leave_ctrl_c_to_driver() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
