"""Picklable readers of boxes of voxels, which tasks use in place of a Dask graph."""

from __future__ import annotations

import copy
import itertools
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from adaslic.storage.location import Location, reading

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
    A chunk that is damaged, or that the array recorded and has lost, raises InputError when it is read.
    """

    def __init__(self, array: Any, name: str, axes: Sequence[int] = (), fixed: Sequence[int] = ()) -> None:
        self.array, self.name = array, name
        self.axes = tuple(axes or range(array.ndim))
        self.fixed = tuple(fixed or [0] * array.ndim)
        self.shape = tuple(array.shape[axis] for axis in self.axes)
        self.chunks = tuple(array.chunks[axis] for axis in self.axes)
        self.dtype = np.dtype(array.dtype).newbyteorder("=")
        self._process = os.getpid()

    def __str__(self) -> str:
        return self.name

    @property
    def url(self) -> str | None:
        """The array's own path or URL, unless it is held in memory or in an archive."""
        from zarr.storage import FsspecStore, LocalStore

        store = self.array.store
        if isinstance(store, FsspecStore):
            return Location.of(store.fs.unstrip_protocol(f"{store.path}/{self.array.path}")).url
        return Location.of(store.root / self.array.path).url if isinstance(store, LocalStore) else None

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
        from adaslic.storage.chunkcheck import checked

        store = self.array.store
        if self._process != os.getpid() and hasattr(store, "fs"):
            store = copy.deepcopy(store)  # a connection does not survive a fork, and a copy makes a new one
        with reading(f"a chunk of {self.name}"), _finishing_on_error():
            data = checked(self.array, store)[self._index(box)]
        return np.ascontiguousarray(data.transpose(np.argsort(np.argsort(self.axes))), self.dtype)

    def __setitem__(self, key: Any, values: Any) -> None:
        spans = self._picks(key)
        values = np.broadcast_to(np.asarray(values, self.dtype), [len(span) for span in spans])
        box = tuple(slice(span.start, span.stop, span.step) for span in spans)
        with _finishing_on_error():
            self.array[self._index(box)] = values.transpose(np.argsort(self.axes))


_FINISHING = threading.Lock()


@contextmanager
def _finishing_on_error() -> Iterator[None]:
    """When one chunk fails, Zarr goes on with the rest.

    Writes must not land after the caller has tidied, and reads that are pending at exit each print an error.
    """
    import asyncio

    from zarr.core.sync import sync

    async def others() -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(10):
                while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
                    await asyncio.wait(tasks)

    try:
        yield
    except BaseException:
        with _FINISHING:
            sync(others())
        raise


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


class Computed(BoxReader):
    """A Dask array, read by the box. One that is persisted on a cluster is fetched from there."""

    def __init__(self, array: Any) -> None:
        self.array, self.shape, self.dtype, self.chunks = array, array.shape, array.dtype, array.chunksize

    def read(self, box: Box) -> np.ndarray:
        return self.array[box].compute(scheduler=holder_of(self.array) or "synchronous")


def holder_of(array: Any) -> Any:
    """The client whose workers hold a persisted Dask array's chunks, or None."""
    distributed = sys.modules.get("distributed")
    futures = distributed.futures_of(array) if distributed else []
    return futures[0].client if futures else None


def stores_behind(value: Any) -> list[ZarrView]:
    """The Zarr arrays that a reader, or a list of readers, draws on."""
    if isinstance(value, ZarrView):
        return [value]
    parts = list(vars(value).values()) if isinstance(value, BoxReader) else value
    found = (
        (view for part in parts for view in stores_behind(part)) if isinstance(parts, list | tuple) else ()
    )
    return list(dict.fromkeys(found))


def sources_of(array: Any) -> tuple[str, ...]:
    """The paths or URLs of the Zarr arrays that a reader or a Dask array draws on."""
    layers = getattr(getattr(array, "dask", None), "layers", {})
    # `from_array` and `from_zarr` keep what they read under this name.
    originals = [
        part for name, layer in layers.items() if name.startswith("original-") for part in layer.values()
    ]
    zarr_array = getattr(sys.modules.get("zarr"), "Array", ())
    readers = [ZarrView(part, "") if isinstance(part, zarr_array) else part for part in originals]
    return tuple(view.url for view in stores_behind([array, *readers]) if view.url)


def tiles(shape: Sequence[int], tile: Sequence[int]) -> Iterator[Box]:
    """Cut a shape into boxes, in C order."""
    return itertools.product(
        *([slice(i, min(i + t, n)) for i in range(0, n, t)] for n, t in zip(shape, tile, strict=True))
    )
