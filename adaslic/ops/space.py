"""The voxel lattice in physical space, in units of its finest spacing."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

Triple = tuple[int, int, int]

#: The spacing of an axis that nothing may cross: the depth of a 2D image, or the `per_slice` axis.
APART = 2.0**20
MAX_STRIDE = 8
_ROOM = (
    6,
    11,
)  # samples that an axis must have to be halved once, and again: coarse lattices miss thin layers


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
        """The side of the cube that holds this many voxels, or of the smallest that holds them all."""
        axes = [(n, step) for n, step in zip(self.shape, self.spacing, strict=True) if step < APART]

        def held(side: float) -> float:
            return math.prod([min(max(side / step, 1), n) for n, step in axes])

        # Between the sides at which an axis starts or stops growing, the count is a power of the side.
        knots = sorted({1.0, *(step for _, step in axes), *(n * step for n, step in axes)})
        for low, high in itertools.pairwise(knots):
            if held(low) <= voxels < held(high):
                power = sum(step <= low < n * step for n, step in axes)
                return round_length(low * (voxels / held(low)) ** (1 / power))
        return knots[-1]

    def stride(self, side: float, samples: float) -> Triple:
        """Powers of two that leave a cube at least so many samples, and three or more along each axis."""
        extent, stride = self.extent(side).tolist(), [1, 1, 1]
        while math.prod(extent) >= 2 * samples:
            room = [
                n * (step < MAX_STRIDE and n >= _ROOM[step > 1])
                for n, step in zip(extent, stride, strict=True)
            ]
            if not any(room):
                break
            axis = room.index(max(room))
            extent[axis] /= 2
            stride[axis] *= 2
        return triple(stride)
