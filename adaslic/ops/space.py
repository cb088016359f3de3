"""The voxel lattice in physical space, in units of its finest spacing."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

Triple = tuple[int, int, int]

#: The spacing of an axis that nothing may cross: the depth of a 2D image, or the `per_slice` axis.
APART = 2.0**20
MAX_STRIDE = 8


def triple(values: Iterable[Any]) -> Triple:
    z, y, x = values
    return int(z), int(y), int(x)


def round_length(length: float) -> float:
    """To 12 significant bits, so that the last digits of a spacing, or its unit, cannot move a boundary."""
    fraction, exponent = math.frexp(length)
    return math.ldexp(round(fraction * 4096), exponent - 12)


class Space(NamedTuple):
    shape: Triple
    spacing: tuple[float, ...]
    unit: float  # the finest spacing, in the caller's units

    @classmethod
    def of(cls, shape: Triple, spacing: Sequence[float], slice_axis: int | None = None) -> "Space":
        linked = [axis for axis in range(3) if shape[axis] > 1 and axis != slice_axis]
        unit = min((spacing[axis] for axis in linked), default=min(spacing))
        steps = (min(round_length(spacing[a] / unit), APART / 2) if a in linked else APART for a in range(3))
        return cls(shape, tuple(steps), unit)

    @property
    def linked(self) -> Triple:
        """1 for each axis along which voxels are neighbours, else 0."""
        return triple([step < APART for step in self.spacing])

    @property
    def ndim(self) -> int:
        return sum(self.linked)

    def length(self, given: float) -> float:
        """A length in the caller's units, in ours."""
        return round_length(given / self.unit)

    def extent(self, side: float) -> np.ndarray:
        """The voxels that a cube spans along each axis: at least one, and at most all."""
        return np.clip(side / np.array(self.spacing), 1, self.shape)

    def voxels(self, side: float) -> float:
        """The voxels in a cube."""
        return float(self.extent(side).prod())

    def side(self, voxels: float) -> float:
        """The side of the cube that holds this many voxels."""
        low, high = 1.0, max((n * h for n, h in zip(*self[:2], strict=True) if h < APART), default=1.0)
        for _ in range(24):
            middle = math.sqrt(low * high)
            held = math.prod(min(max(middle / h, 1), n) for n, h in zip(*self[:2], strict=True))
            low, high = (middle, high) if held < voxels else (low, middle)
        return round_length(high)

    def stride(self, side: float, samples: float) -> Triple:
        """The coarsest powers of two that leave about this many samples in a cube."""
        extent, stride = self.extent(side).tolist(), [1, 1, 1]
        while math.prod(extent) >= 2 * samples:
            axis = max(range(3), key=lambda a: extent[a] * (stride[a] < MAX_STRIDE))
            if stride[axis] == MAX_STRIDE or extent[axis] < 6:
                break
            extent[axis] /= 2
            stride[axis] *= 2
        return triple(stride)
