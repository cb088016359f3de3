"""Fields: volume-sized arrays that tasks read and write by the box, in NumPy or in Zarr alike."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from adaslic.ops.space import Triple, triple
from adaslic.pipeline.blocks import NONE, Box
from adaslic.storage.volume import Volume


class Readable(Protocol):
    """A field, or a view that computes its values from one as they are read."""

    @property
    def shape(self) -> Triple: ...

    def read(self, box: Box) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class Field:
    """The region of `array` that begins at `origin`, seen as (z, y, x) or (channel, z, y, x).

    The array itself may lack the z axis (`planar`), or the channel axis when there is one channel.
    """

    array: Any
    shape: Triple
    channels: int | None = None
    origin: Triple = NONE
    planar: bool = False

    def crop(self, box: Box) -> "Field":
        return replace(self, shape=box.shape, origin=box.shift(self.origin).start)

    def _index(self, box: Box) -> tuple[slice, ...]:
        spatial = box.shift(self.origin).slices[self.planar :]
        return (slice(None),) * (len(self.array.shape) - len(spatial)) + spatial

    def _shape(self, box: Box) -> tuple[int, ...]:
        return box.shape if self.channels is None else (self.channels, *box.shape)

    def read(self, box: Box) -> np.ndarray:
        """A C-contiguous array, with zeros beyond the field. It may be the field's own memory."""
        inside = box.clip(self.shape)
        if inside == box and 0 not in box.shape:
            return np.ascontiguousarray(self.array[self._index(box)]).reshape(self._shape(box))
        out = np.zeros(self._shape(box), self.array.dtype)
        if 0 not in inside.shape:
            out[inside.within(box)] = np.reshape(self.array[self._index(inside)], self._shape(inside))
        return out

    def write(self, box: Box, values: np.ndarray) -> None:
        index = self._index(box)
        lead = self.array.shape[: len(index) - 3 + self.planar]
        self.array[index] = values.reshape(*lead, *box.shape[self.planar :])

    @contextmanager
    def writing(self, box: Box) -> Iterator[np.ndarray]:
        """A C-contiguous array to fill. Where it can be, it is the field's own memory."""
        if isinstance(self.array, np.ndarray) and (view := self.array[self._index(box)]).flags.c_contiguous:
            yield view.reshape(self._shape(box))
        else:
            yield (out := np.empty(self._shape(box), self.array.dtype))
            self.write(box, out)


@dataclass(frozen=True, eq=False)
class Converted:
    """A view that applies a function to each voxel as it is read."""

    source: Readable
    function: Callable[[np.ndarray], np.ndarray]

    @property
    def shape(self) -> Triple:
        return self.source.shape

    def read(self, box: Box) -> np.ndarray:
        return self.function(self.source.read(box))


def field_of(array: Any, shape: tuple[int, ...], channels: int | None = None) -> Field:
    """A whole array, given its spatial shape in 2D or 3D."""
    return Field(array, shape_3d(shape), channels, planar=len(shape) == 2)


def shape_3d(shape: Sequence[int]) -> Triple:
    """A 2D shape gets a depth of 1."""
    return triple((1, *shape)[-3:])


def spacing_3d(volume: Volume) -> tuple[float, ...]:
    """Any spacing serves for the depth of a 2D image, since nothing crosses it."""
    return (volume.spacing[0], *volume.spacing)[-3:]
