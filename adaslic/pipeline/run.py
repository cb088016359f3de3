"""The engine. A run makes fields, and runs stages: one small Dask graph each, with a task per block.

A task reads its block and some overlap from fields, calls `ops`, writes only its own block of a new field,
and returns a small summary. It never writes to a field that any task reads, so it can be retried. The
driver reads no field; it sees only the summaries.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from adaslic.errors import InputError
from adaslic.ops.space import Triple, triple
from adaslic.pipeline.blocks import EVERY, NONE, Box, Grid, shares, whole_strides
from adaslic.pipeline.compute import Compute, Scheduler, scheduler_for
from adaslic.pipeline.fields import Field, field_of
from adaslic.pipeline.progress import Report, reporting
from adaslic.storage.volume import Volume

if TYPE_CHECKING:
    from adaslic.storage.scratch import Scratch

Summary = TypeVar("Summary")
_STORED_BLOCK = 256**3


class Run:
    """One job. Its fields are Zarr arrays in `scratch`, or NumPy arrays if there is none."""

    def __init__(self, compute: Compute, scheduler: Scheduler, report: Report, scratch: "Scratch | None"):
        self.compute, self.scheduler, self.report, self.scratch = compute, scheduler, report, scratch

    def grid(self, shape: Triple) -> Grid:
        """The blocks for a field of this shape."""
        chunks = self.compute.chunks
        if not isinstance(chunks, str):
            sides = list(chunks) if isinstance(chunks, Sequence) else [chunks] * 3
            if len(sides) != 3 and (len(sides), shape[0]) != (2, 1):
                raise InputError(f"chunks must be one number, or one per spatial axis; got {chunks}.")
            return Grid(shape, whole_strides(triple([1, *sides][-3:])))
        if self.scratch is None:
            return Grid(shape, shares(shape, self.scheduler.threads))
        return Grid(shape, _cube(shape, _STORED_BLOCK))

    def field(
        self, name: str, shape: Triple, dtype: Any, channels: int | None = None, stride: Triple = EVERY
    ) -> Field:
        """A new field for the blocks of `grid(shape)` to fill, with a value for every `stride` voxels."""
        samples = Box(NONE, shape).sampled(stride).stop
        lead = () if channels is None else (channels,)
        if self.scratch is None:
            return Field(np.empty((*lead, *samples), dtype), samples, channels)
        chunks = self.chunks(shape, stride)
        return Field(self.scratch.create(name, (*lead, *samples), dtype, (*lead, *chunks)), samples, channels)

    def chunks(self, shape: Triple, stride: Triple = EVERY) -> Triple:
        """Zarr chunks that divide the blocks of `grid(shape)`, so that each task owns whole ones."""
        sides = [side // step for side, step in zip(self.grid(shape).block, stride, strict=True)]
        samples = Box(NONE, shape).sampled(stride).stop
        while math.prod(map(min, sides, samples)) > 64**3:
            axis = max(range(3), key=lambda a: min(sides[a], samples[a]) * (sides[a] % 2 == 0))
            if sides[axis] % 2:
                break
            sides[axis] //= 2
        return triple([*map(min, sides, samples)])

    def map(self, name: str, task: Callable[..., Summary], *arguments: Iterable[Any]) -> list[Summary]:
        """Run a stage: task(a, b, ...) for each a, b, ... of the `arguments`, as the built-in `map` does."""
        tasks = [partial(task, *row) for row in zip(*arguments, strict=True)]
        if not tasks:
            return []
        done = itertools.count(1)
        self.report(name, 0, len(tasks))
        return self.scheduler.run(name, [*tasks], lambda: self.report(name, next(done), len(tasks)))

    def reachable(self, volume: Volume, name: str) -> Any:
        """A volume's voxels as an array that tasks can read by the box. A Dask array is computed once."""
        if volume.stored is not None:
            return volume.stored
        if isinstance(volume.data, np.ndarray) and self.scheduler.local:
            return volume.data
        import dask.array as da

        if self.scratch is None:
            return self.scheduler.compute(volume.data)[0]
        chunks = self.chunks(field_of(None, volume.shape).shape)[-len(volume.shape) :]
        lead = volume.data.shape[: volume.channel_axis is not None]
        target = self.scratch.create(name, volume.data.shape, volume.data.dtype, (*lead, *chunks))
        if isinstance(volume.data, np.ndarray):
            target[...] = volume.data
        else:
            data = volume.data.rechunk(target.chunks)
            self.scheduler.compute(da.store(data, target, lock=False, compute=False))
        return target


def _cube(shape: Triple, voxels: int) -> Triple:
    """Sides in powers of two, as equal as the shape allows, for a block of at most this many voxels."""
    sides = [2 ** math.ceil(math.log2(length)) for length in shape]
    while math.prod(map(min, sides, shape)) > voxels:
        sides[sides.index(max(sides))] //= 2
    return whole_strides(triple(sides))


@contextmanager
def running(
    compute: Compute | None = None, scratch: "Scratch | None" = None, stored: bool = False
) -> Iterator[Run]:
    """Open a run. `stored` says that its tasks touch only stores, and so may go to a cluster."""
    compute = compute or Compute()
    with (
        scheduler_for(compute, stored or scratch is not None) as scheduler,
        reporting(compute.progress) as report,
    ):
        yield Run(compute, scheduler, report, scratch)
