"""Files that are read a run of planes at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import numpy as np

from adaslic.storage.boxes import Box, BoxReader
from adaslic.storage.location import reading

# Takes a channel and a range of z, and gives those planes as (z, y, x).
ReadPlanes = Callable[[int, range], np.ndarray]
_LARGE = 1 << 27  # bytes; a smaller file is read before Dask could be imported


def is_large(size: int) -> bool:
    """Whether voxels of this many bytes are better left on disk."""
    return size > _LARGE


class Planes(BoxReader):
    """A file shaped ((channel,) (z,) y, x). Opened once and read in order, it is passed over once."""

    def __init__(self, name: str, shape: tuple[int, ...], dtype: np.dtype, channels: bool) -> None:
        self.name, self.shape, self.dtype, self.channels = name, shape, np.dtype(dtype), channels
        self.chunks = (*[1] * (len(shape) - 2), *shape[-2:])

    def opened(self) -> AbstractContextManager[ReadPlanes]:
        raise NotImplementedError

    def read(self, box: Box) -> np.ndarray:
        with reading(self.name), self.opened() as read_planes:
            return self.read_with(read_planes, box)

    def read_with(self, read_planes: ReadPlanes, box: Box) -> np.ndarray:
        spans = [range(n)[part] for n, part in zip(self.shape, box, strict=True)]
        channels = spans[0] if self.channels else range(1)
        depths = spans[-3] if self.ndim - self.channels == 3 else range(1)
        out = np.empty((len(channels), len(depths), len(spans[-2]), len(spans[-1])), self.dtype)
        # Short runs keep the raw planes in cache on their way to `out`.
        run = max(1, (1 << 20) // math.prod(self.shape[-2:])) if depths.step == 1 else 1
        for i, channel in enumerate(channels):
            for j in range(0, len(depths), run):
                out[i, j : j + run] = read_planes(channel, depths[j : j + run])[:, box[-2], box[-1]]
        return out.reshape([len(span) for span in spans])

    def channels_agree(self, count: int, depth: int) -> bool:
        """Whether the first `count` channels are equal, as in a grey image that was saved as RGB."""
        with self.opened() as read_planes:
            planes = ([read_planes(c, range(z, z + 1)) for c in range(count)] for z in range(depth))
            return all(np.array_equal(first, other) for first, *rest in planes for other in rest)

    def contents(self, lazy: bool | None) -> dict[str, Any]:
        """The arguments of a Volume that holds this file."""
        if lazy is None:
            lazy = is_large(math.prod(self.shape) * self.dtype.itemsize)
        return {
            "data": self.to_dask() if lazy else self[...],
            "planes": self if lazy else None,
            "channel_axis": 0 if self.channels else None,
        }


class StackedPlanes(Planes):
    """Files on one grid, as the channels of one."""

    def __init__(self, parts: Sequence[Planes], shape: tuple[int, ...], dtype: np.dtype) -> None:
        super().__init__(", ".join(part.name for part in parts), shape, dtype, True)
        self.parts = parts

    @contextmanager
    def opened(self) -> Iterator[ReadPlanes]:
        with ExitStack() as files:
            readers = [(part, files.enter_context(part.opened())) for part in self.parts]
            channels = [
                (read, c) for part, read in readers for c in range(part.shape[0] if part.channels else 1)
            ]
            yield lambda channel, depths: channels[channel][0](channels[channel][1], depths)
