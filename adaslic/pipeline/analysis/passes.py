"""One pass over volumes that share a grid: a task per block, and their rows added up by key."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from adaslic.pipeline.blocks import Blocking
from adaslic.pipeline.compute import Compute
from adaslic.pipeline.fields import Field, field_of
from adaslic.pipeline.memory import available
from adaslic.pipeline.run import Run, running
from adaslic.storage.boxes import Box, BoxReader, Computed
from adaslic.storage.location import Location
from adaslic.storage.volume import Volume

_LEAST_BLOCK, _MOST_BLOCK = 64**3, 256**3
_VOXEL_BYTES = 24  # that a task holds for each voxel of each channel, at worst


@contextmanager
def running_over(
    volumes: Sequence[Volume], compute: Compute | None, marks: Sequence[Location] = ()
) -> Iterator[Run]:
    """A run that may use a cluster if all the volumes are stores. `marks` are files in its outputs."""
    stored = [volume.stored is not None for volume in volumes]
    with running(compute, stored=all(stored)) as run:
        if any(stored):  # the slabs that suit an array in memory would cut through chunks
            run.scheduler.wait_for_worker()
            run = replace(run, blocking=_blocking(run, sum(volume.n_channels for volume in volumes)))
        run.require(marks, volumes)
        yield run


@contextmanager
def passing(volumes: Sequence[Volume], compute: Compute | None) -> Iterator[tuple[Run, list[Field]]]:
    """A run, and each volume as a field."""
    with running_over(volumes, compute) as run:
        yield run, [as_field(run, volume) for volume in volumes]


def as_field(run: Run, volume: Volume) -> Field:
    """A field with channels. A file that can only be read from its start is read once."""
    array = boxes_of(volume) if volume.planes is None else run.reachable(volume, "image")
    return field_of(array, volume.shape, volume.n_channels)


def _blocking(run: Run, channels: int) -> Blocking:
    """Blocks that take half the memory, which leaves the rest for tables."""
    threads, room = run.scheduler.threads, run.compute.memory_bytes or available()
    voxels = room // (2 * _VOXEL_BYTES * channels * (threads if run.scheduler.local else 1))
    return Blocking(min(max(voxels, _LEAST_BLOCK), _MOST_BLOCK), threads)


def boxes_of(volume: Volume) -> Any:
    """An array whose slices are NumPy arrays, and that reads no more than it is asked for."""
    if isinstance(volume.data, np.ndarray):
        return volume.data
    return volume.stored or volume.planes or Computed(volume.data)


class Mapped(BoxReader):
    """A reader of `function(labels)`, which has a leading axis if there are `channels`."""

    def __init__(
        self, labels: Volume, function: Callable[[np.ndarray], np.ndarray], dtype: Any, channels: int | None
    ) -> None:
        self.source, self.function, self.dtype = boxes_of(labels), function, np.dtype(dtype)
        lead = () if channels is None else (channels,)
        self.shape, self.chunks = (*lead, *labels.shape), (*lead, *self.source.chunks)

    def read(self, box: Box) -> np.ndarray:
        lead = self.ndim - self.source.ndim
        return self.function(self.source[box[lead:]])[box[:lead]]

    def to_dask(self) -> Any:
        """A Dask array's own graph is extended, since a task must not wait for others."""
        if not isinstance(self.source, Computed):
            return super().to_dask()
        lead, labels = self.shape[: -self.source.ndim], self.source.array
        meta, chunks = np.empty((0,) * self.ndim, self.dtype), (*lead, *labels.chunks)
        return labels.map_blocks(self.function, new_axis=range(len(lead)), chunks=chunks, meta=meta)


class Groups:
    """The rows that blocks returned, grouped by their keys."""

    def __init__(self, keys: Sequence[np.ndarray]) -> None:
        joined = np.concatenate(keys)
        self._order = np.argsort(joined, kind="stable")
        self._starts = np.flatnonzero(np.diff(joined[self._order], prepend=joined.dtype.type(0)))
        self.keys = joined[self._order[self._starts]]

    def rows(self, tables: Sequence[np.ndarray]) -> np.ndarray:
        """One table of all blocks' rows, in order of key."""
        return np.concatenate(tables)[self._order]

    def reduce(self, function: np.ufunc, rows: np.ndarray) -> np.ndarray:
        return function.reduceat(rows, self._starts)

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Each group's value, for each of its rows."""
        return np.repeat(values, np.diff(self._starts, append=len(self._order)), axis=0)


def cell_sizes(volume: Volume) -> tuple[float, np.ndarray]:
    """A voxel's volume, and the area of its faces across z, y and x. Sheared voxels are allowed for."""
    ndim = len(volume.shape)
    edges = volume.affine[:3, 3 - ndim : 3]
    edges = edges / np.linalg.norm(edges, axis=0)
    cosines, sides = edges.T @ edges, np.array(volume.spacing)

    def measure(axes: list[int]) -> float:
        return float(sides[axes].prod() * np.sqrt(np.linalg.det(cosines[np.ix_(axes, axes)]).round(12)))

    areas = [measure([other for other in range(ndim) if other != axis]) for axis in range(ndim)]
    return measure([*range(ndim)]), np.array([0.0, *areas][-3:])


def channel_suffixes(volume: Volume) -> list[str]:
    """What ends the names of each channel's columns."""
    return [f"_{channel}" for channel in range(volume.n_channels)] if volume.n_channels > 1 else [""]
