"""The engine. A run makes fields, and runs stages: one small Dask graph each, with a task per block.

A task reads its block and some overlap from fields, calls `ops`, writes only its own block of a new field,
and returns a small summary. It never writes to a field that any task reads, so it can be retried. The
driver reads no field; it sees only the summaries. So a run through a store, which keeps them, can be
replayed up to the stage in which it died.
"""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from adaslic.ops.space import Triple
from adaslic.pipeline.blocks import EVERY, NONE, Blocking, Box, Grid, dividing, shares
from adaslic.pipeline.compute import Compute, Scheduler, compute_input, scheduler_for
from adaslic.pipeline.fields import Field
from adaslic.pipeline.progress import Report, reporting
from adaslic.storage.boxes import stores_behind
from adaslic.storage.location import Location
from adaslic.storage.volume import Volume

if TYPE_CHECKING:
    from adaslic.storage.scratch import Scratch

Summary = TypeVar("Summary")


@dataclass(frozen=True)
class Run:
    """One job. Its fields are Zarr arrays in `scratch`, or NumPy arrays if there is none."""

    compute: Compute
    scheduler: Scheduler
    report: Report
    scratch: "Scratch | None" = None
    blocking: Blocking | None = None
    watch: Callable[[int, float], None] | None = None  # learns how large a stage's summaries have grown

    def grid(self, shape: Triple) -> Grid:
        """The blocks for a field of this shape."""
        if block := self.compute.block(shape):
            return Grid(shape, block)
        return Grid(
            shape, self.blocking.block(shape) if self.blocking else shares(shape, self.scheduler.threads)
        )

    def field(
        self, name: str, shape: Triple, dtype: Any, channels: int | None = None, stride: Triple = EVERY
    ) -> Field:
        """A new field for the blocks of `grid(shape)` to fill, with a value for every `stride` voxels."""
        samples = Box(NONE, shape).sampled(stride).stop
        lead = () if channels is None else (channels,)
        if self.scratch is None:
            return Field(np.empty((*lead, *samples), dtype), samples, channels)
        grid = Grid(samples, Box(NONE, self.grid(shape).block).sampled(stride).stop)
        # A file can be read in part, so a block is one file. An object on S3 is fetched whole.
        chunks = dividing(grid, grid.block if self.scratch.folder.local else None)
        array = self.scratch.create(name, (*lead, *samples), dtype, (*lead, *chunks))
        if self.scratch.journal.replaying:
            checks = [partial(array.is_intact, chunk) for chunk in array.written()]
            if checks and not all(self.scheduler.run(f"check-{name}", checks, lambda _: None)):
                logging.getLogger("adaslic").info("%s is damaged, so it is made again.", array.location)
                self.scratch.journal.forget_rest()
        return Field(array, samples, channels)

    def chunks(self, shape: Triple) -> Triple:
        """Chunks for an output. They divide the blocks of `grid(shape)`, so each task owns whole ones."""
        return dividing(self.grid(shape))

    def map(self, name: str, task: Callable[..., Summary], *arguments: Iterable[Any]) -> list[Summary]:
        """Run a stage: task(a, b, ...) for each a, b, ... of the `arguments`, as the built-in `map` does.

        A summary is made of numbers, arrays, tuples, lists and named tuples.
        """
        work = partial(self.execute, name, [partial(task, *row) for row in zip(*arguments, strict=True)])
        return self.scratch.journal.recall(name, work) if self.scratch else work()

    def execute(self, name: str, tasks: Sequence[Callable[[], Summary]]) -> list[Summary]:
        """Run a stage that is never replayed."""
        if not tasks:
            return []
        done, held, lock = 0, 0, threading.Lock()

        def finished(summary: Summary) -> None:
            nonlocal done, held
            with lock:
                done += 1
                self.report(name, done, len(tasks))
                if self.watch:
                    self.watch(held := held + _bytes(summary), done / len(tasks))

        self.report(name, 0, len(tasks))
        return self.scheduler.run(name, tasks, finished)

    def require(self, marks: Sequence[Location], volumes: Sequence[Volume]) -> None:
        """Refuse workers that cannot see the files that mark the outputs, or the volumes' sources.

        Zarr reads a chunk that is not there as zeros, so such a worker would give a wrong result silently.
        """
        if self.scheduler.local:
            return
        lazy = [volume for volume in volumes if volume.sources and (volume.stored or volume.planes)]
        # Only a store's own reader has the options that reach a server.
        stores: list[Any] = stores_behind([volume.stored for volume in lazy])
        files = [Location.of(volume.sources[0]) for volume in lazy]
        self.scheduler.require([*marks, *stores, *(file for file in files if file.local)])

    def reachable(self, volume: Volume, name: str) -> Any:
        """A volume's voxels as an array that can be read by the box. A Dask array is computed once."""
        if isinstance(volume.data, np.ndarray):
            return volume.data
        if volume.stored is not None:
            return volume.stored
        self.report(f"read-{name}", 0, 1)
        return compute_input(volume.data, self.compute) if volume.planes is None else volume.planes[...]


def _bytes(summary: Any) -> int:
    return sum(map(_bytes, summary)) if isinstance(summary, tuple | list) else getattr(summary, "nbytes", 0)


@contextmanager
def running(compute: Compute | None = None, stored: bool = False) -> Iterator[Run]:
    """Open a run. `stored` says that its tasks touch only stores, and so may go to a cluster."""
    compute = compute or Compute()
    with scheduler_for(compute, stored) as scheduler, reporting(compute.progress) as report:
        yield Run(compute, scheduler, report)
