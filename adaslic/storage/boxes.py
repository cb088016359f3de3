"""Picklable readers of boxes of voxels, which tasks use in place of a Dask graph."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from adaslic.storage.location import reading

Box = tuple[slice, ...]


class BoxReader:
    """Anything with a shape, a dtype and chunks that can `read` a box. This adds NumPy's basic indexing."""

    shape: tuple[int, ...]
    dtype: np.dtype
    chunks: tuple[int, ...]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def read(self, box: Box) -> np.ndarray:
        """`box` has a non-empty slice per axis, within bounds and with a positive step."""
        raise NotImplementedError

    def __getitem__(self, key: Any) -> np.ndarray:
        picks = self._picks(key)
        spans = [range(pick, pick + 1) if isinstance(pick, int) else pick for pick in picks]
        if all(spans):
            data = self.read(tuple(slice(min(s[0], s[-1]), max(s[0], s[-1]) + 1, abs(s.step)) for s in spans))
        else:
            data = np.empty([len(span) for span in spans], self.dtype)
        return data[tuple(0 if isinstance(p, int) else slice(None, None, np.sign(p.step)) for p in picks)]

    def _picks(self, key: Any) -> list[Any]:
        key = () if key is ... else np.index_exp[key]
        key = (*key, *[slice(None)] * (self.ndim - len(key)))
        return [range(n)[index] for n, index in zip(self.shape, key, strict=True)]

    def to_dask(self) -> Any:
        import dask.array as da

        chunks = da.core.normalize_chunks("auto", self.shape, 1 << 26, self.dtype, self.chunks)
        meta = np.empty((0,) * self.ndim, self.dtype)
        return da.from_array(self, chunks, name=False, fancy=False, meta=meta)


class ZarrView(BoxReader):
    """A Zarr array with its axes in our order, and its other axes held at one index.

    `axes` gives the array's axis for each of ours, and `fixed` an index for every axis of the array.
    """

    def __init__(self, array: Any, name: str, axes: Sequence[int] = (), fixed: Sequence[int] = ()) -> None:
        self.array, self.name = array, name
        self.axes = tuple(axes or range(array.ndim))
        self.fixed = tuple(fixed or [0] * array.ndim)
        self.shape = tuple(array.shape[axis] for axis in self.axes)
        self.chunks = tuple(array.chunks[axis] for axis in self.axes)
        self.dtype = np.dtype(array.dtype).newbyteorder("=")

    def __str__(self) -> str:
        return self.name

    def exists(self) -> bool:
        """Whether this process finds the array, by the route and credentials that reading it takes."""
        import zarr

        try:
            zarr.open_array(self.array.store_path, mode="r", zarr_format=self.array.metadata.zarr_format)
        except FileNotFoundError:
            return False
        return True

    def _index(self, box: Box) -> tuple[Any, ...]:
        chosen = dict(zip(self.axes, box, strict=True))
        return tuple(chosen.get(axis, index) for axis, index in enumerate(self.fixed))

    def read(self, box: Box) -> np.ndarray:
        with reading(f"a chunk of {self.name}"):
            data = self.array[self._index(box)]
        return np.ascontiguousarray(data.transpose(np.argsort(np.argsort(self.axes))), self.dtype)

    def __setitem__(self, key: Any, values: Any) -> None:
        spans = self._picks(key)
        values = np.broadcast_to(np.asarray(values, self.dtype), [len(span) for span in spans])
        box = tuple(slice(span.start, span.stop, span.step) for span in spans)
        try:
            self.array[self._index(box)] = values.transpose(np.argsort(self.axes))
        except BaseException:
            _finish_writes()
            raise


_FINISHING = threading.Lock()


def _finish_writes() -> None:
    """When one chunk fails, Zarr goes on writing the rest. They must not land after the caller has tidied."""
    import asyncio

    from zarr.core.sync import sync

    async def others() -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(10):
                while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
                    await asyncio.wait(tasks)

    with _FINISHING:
        sync(others())


@dataclass(eq=False)
class Stacked(BoxReader):
    """Readers on one grid, each with or without channels, as the channels of one."""

    parts: Sequence[Any]
    spatial: int

    def __post_init__(self) -> None:
        self.channels = [
            (part, lead) for part in self.parts for lead in np.ndindex(part.shape[: -self.spatial])
        ]
        self.shape = (len(self.channels), *self.parts[0].shape[-self.spatial :])
        self.chunks = (1, *self.parts[0].chunks[-self.spatial :])
        self.dtype = np.result_type(*(part.dtype for part in self.parts))

    def read(self, box: Box) -> np.ndarray:
        return np.stack([part[lead + box[1:]] for part, lead in self.channels[box[0]]], dtype=self.dtype)


def tiles(shape: Sequence[int], tile: Sequence[int]) -> Iterator[Box]:
    """Cut a shape into boxes, in C order."""
    return itertools.product(
        *([slice(i, min(i + t, n)) for i in range(0, n, t)] for n, t in zip(shape, tile, strict=True))
    )
