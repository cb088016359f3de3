"""Boxes of voxels, and the grid of blocks that a stage has one task for."""

import itertools
import math
import operator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from adaslic.ops.space import MAX_STRIDE, Triple, triple

NONE: Triple = (0, 0, 0)
EVERY: Triple = (1, 1, 1)
_SMALLEST_SHARE = 2**18  # voxels; less work than this does not repay a task
_LARGEST_SHARE = (2**20, 2**22)  # of a small array, and of a large one
_OVERLAP = 12  # voxels that a cut adds, over the stages of a typical method
_CHUNK = 64**3  # voxels


class Box(NamedTuple):
    start: Triple
    stop: Triple

    @property
    def shape(self) -> Triple:
        return triple([stop - start for start, stop in zip(*self, strict=True)])

    @property
    def slices(self) -> tuple[slice, ...]:
        return tuple(map(slice, *self))

    def grow(self, before: Triple, after: Triple | None = None) -> "Box":
        return Box(_add(self.start, before, -1), _add(self.stop, before if after is None else after))

    def shift(self, offset: Triple, sign: int = 1) -> "Box":
        return Box(_add(self.start, offset, sign), _add(self.stop, offset, sign))

    def meet(self, other: "Box") -> "Box":
        """The intersection, which may have no voxels."""
        start = triple([*map(max, self.start, other.start)])
        return Box(start, triple([*map(max, start, map(min, self.stop, other.stop))]))

    def clip(self, shape: Triple) -> "Box":
        return self.meet(Box(NONE, shape))

    def within(self, outer: "Box") -> tuple[Any, ...]:
        """The index of this box in an array that holds `outer`."""
        return (..., *self.shift(outer.start, -1).slices)

    def sampled(self, stride: Triple) -> "Box":
        """This box's voxels on the lattice of multiples of `stride`, as a box of that lattice."""
        return Box(*(triple([-(-n // step) for n, step in zip(end, stride, strict=True)]) for end in self))


def _add(a: Triple, b: Triple, sign: int = 1) -> Triple:
    return a[0] + sign * b[0], a[1] + sign * b[1], a[2] + sign * b[2]


@dataclass(frozen=True)
class Grid:
    """A volume cut into blocks, listed in C order."""

    shape: Triple
    block: Triple

    @cached_property
    def counts(self) -> Triple:
        return Box(NONE, self.shape).sampled(self.block).stop

    @cached_property
    def boxes(self) -> list[Box]:
        return [self.box(number) for number in range(math.prod(self.counts))]

    def box(self, number: int) -> Box:
        row, x = divmod(number, self.counts[2])
        z, y = divmod(row, self.counts[1])
        start = z * self.block[0], y * self.block[1], x * self.block[2]
        return Box(start, _add(start, self.block)).clip(self.shape)

    def touching(self, box: Box) -> list[int]:
        """The numbers of the blocks that share voxels with a box."""
        box = box.clip(self.shape)
        if 0 in box.shape:
            return []
        first = np.floor_divide(box.start, self.block)
        spans = itertools.product(*map(range, first, box.sampled(self.block).stop))
        return [(z * self.counts[1] + y) * self.counts[2] + x for z, y, x in spans]

    def holding(self, positions: np.ndarray) -> list[np.ndarray]:
        """For each block, the rows of an (n, 3) table of voxels that lie in it."""
        numbers = np.ravel_multi_index(tuple((positions // self.block).T), self.counts)
        order = np.argsort(numbers, kind="stable")
        return np.split(order, np.searchsorted(numbers[order], np.arange(1, len(self.boxes))))


def whole_strides(block: Triple) -> Triple:
    """Round a block up, so that every block begins on a sample of any subsampled lattice."""
    return triple([-(-side // MAX_STRIDE) * MAX_STRIDE for side in block])


def shares(shape: Triple, threads: int) -> Triple:
    """A block shape for an array in memory: whole rows, and at least two blocks for each thread.

    Tasks hold several times their block, so the running ones cover only a part of a large array.
    """
    voxels = math.prod(shape)
    wanted = min(2 * threads, voxels // _SMALLEST_SHARE) if threads > 1 else 1
    largest = min(max(voxels // (4 * threads), _LARGEST_SHARE[0]), _LARGEST_SHARE[1])
    wanted = max(wanted, -(-voxels // largest))
    wanted = wanted if wanted <= threads else -(-wanted // threads) * threads

    def cost(slabs: int) -> float:
        """Of the overlap, and of copying blocks that are not whole planes."""
        strips = wanted // slabs
        cuts = zip((slabs, strips), shape, strict=False)
        return math.prod(1 + _OVERLAP * (n - 1) / length for n, length in cuts) + 0.1 * (strips > 1)

    slabs = min((n for n in range(1, wanted + 1) if wanted % n == 0), key=cost)
    return whole_strides((-(-shape[0] // slabs), -(-shape[1] // (wanted // slabs)), shape[2]))


class Blocking(NamedTuple):
    """How a run through a store cuts its fields. A run that resumes it must cut them in the same way."""

    voxels: int  # in a block, at most
    threads: int

    def block(self, shape: Triple) -> Triple:
        """A near-cube of whole chunks. A small field, such as a subsample, still has work for each thread."""
        share = math.prod(shape) // min(2 * self.threads, 128) if self.threads > 1 else self.voxels
        largest = multiple_of(EVERY, shape, min(self.voxels, max(share, _CHUNK)))
        chunk = map(min, multiple_of(EVERY, shape, _CHUNK), largest)
        even = map(operator.truediv, shape, Grid(shape, largest).counts)
        return whole_strides(
            triple([math.ceil(side / unit) * unit for side, unit in zip(even, chunk, strict=True)])
        )


def multiple_of(unit: Triple, shape: Triple, voxels: int) -> Triple:
    """Double a box's shortest side, again and again, while it holds at most so many voxels of the shape."""
    sides = list(unit)
    while short := [axis for axis in (2, 1, 0) if sides[axis] < shape[axis]]:
        longer = sides.copy()
        longer[min(short, key=sides.__getitem__)] *= 2
        if math.prod(map(min, longer, shape)) > voxels:
            break
        sides = longer
    return triple(sides)


def dividing(grid: Grid, wanted: Triple | None = None) -> Triple:
    """Chunks near the `wanted` ones, by default 64³ voxels, of which each block holds whole ones."""
    wanted = wanted or multiple_of(EVERY, triple(map(min, grid.block, grid.shape)), _CHUNK)

    def nearest(length: int, side: int, aim: int) -> int:
        if side >= length:
            return min(aim, length)
        return min((n for n in range(1, side + 1) if side % n == 0), key=lambda n: max(n / aim, aim / n))

    return triple(map(nearest, grid.shape, grid.block, wanted))
