"""Tell air and padding from tissue, on a coarse grid of cells.

A place is air only if it has the value of what surrounds the body, and lies between tissue along no axis.
Lungs, cysts and dark muscle are therefore tissue, and so is whatever is in doubt.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from adaslic.ops import tuning
from adaslic.ops.jit import kernel
from adaslic.ops.scale import ZERO
from adaslic.ops.space import Triple

_MOST_CORNERS = 5 / 8  # one side of the image has four


class Air(NamedTuple):
    """Values are in stored steps above ZERO."""

    cell: Triple  # its sides, in voxels
    body: np.ndarray  # the cells that hold tissue or lie between tissue
    levels: np.ndarray  # (kind, channel): the values of padding and of air
    tolerances: np.ndarray  # likewise
    tissue: float  # about how many voxels are not air

    @classmethod
    def none(cls, shape: Triple, channels: int, voxels: int) -> "Air":
        return cls(shape, np.ones((1, 1, 1), bool), np.empty((0, channels)), np.empty((0, channels)), voxels)

    def holds(self, positions: np.ndarray, means: np.ndarray) -> np.ndarray:
        """Which regions are air, given their (z, y, x) centroids and (region, channel) means."""
        found = np.zeros(len(means), bool)
        for level, tolerance in zip(self.levels, self.tolerances, strict=True):
            found |= (abs(means - level) <= tolerance).all(axis=1)
        if found.any():  # the body's outermost cells are partly air
            found[found] = grown(~self.body)[*(positions[found] // self.cell).astype(int).T]
        return found


def padding_of(corners: np.ndarray) -> np.ndarray:
    """The value that half or more of the (corner, channel) voxels share, the darkest first; or else zeros."""
    values, counts = np.unique(corners, axis=0, return_counts=True)
    return values[counts.argmax()] * (2 * counts.max() >= len(corners))


@kernel
def cell_sums(image: np.ndarray, origin: Triple, cell: Triple, padding: np.ndarray, sums: np.ndarray) -> None:
    """Per cell that the block touches: its valid voxels that are not padding, and each channel's total."""
    channels, depth, height, width = image.shape
    columns, counted = np.zeros((1 + channels, width), np.int64), np.empty(width, np.int64)
    for z in range(depth):
        for y in range(height):
            counted[:] = 0
            for channel in range(channels):
                row, value = image[channel, z, y], padding[channel]
                for x in range(width):
                    counted[x] |= (row[x] != value) & (row[x] != 0)
            for x in range(width):
                columns[0, x] += counted[x]
            for channel in range(channels):
                row, totals = image[channel, z, y], columns[1 + channel]
                for x in range(width):
                    totals[x] += (np.int64(row[x]) - ZERO) * counted[x]
            if y + 1 < height and (origin[1] + y + 1) % cell[1]:
                continue
            at_z, at_y = (origin[0] % cell[0] + z) // cell[0], (origin[1] % cell[1] + y) // cell[1]
            for k in range(1 + channels):
                out, at_x, left = sums[k, at_z, at_y], 0, cell[2] - origin[2] % cell[2]
                for x in range(width):
                    out[at_x] += columns[k, x]
                    columns[k, x], left = 0, left - 1
                    if left == 0:
                        at_x, left = at_x + 1, cell[2]


def find_air(sums: np.ndarray, padding: np.ndarray, cell: Triple) -> Air | None:
    """From the whole image's `cell_sums`. None if it is all tissue."""
    counts, filled = sums[0], sums[0] > 0
    if not filled.any():
        return None
    means = (sums[1:] / np.maximum(counts, 1)).astype(np.float32)
    levels: list[np.ndarray] = []
    tolerances: list[np.ndarray] = []
    tissue = filled
    while surround := _surround(means, filled if not levels else ~grown(~tissue)):
        levels, tolerances = [*levels, surround.level], [*tolerances, surround.tolerance]
        heights = surround.sign * (means.T - surround.level)
        above, far_above = ((heights > n * surround.tolerance).T.any(axis=0) for n in (1, 2))
        tissue = tissue & above & (far_above | (_neighbours(above) > 0))  # a faint, lone cell is noise
        if surround.noisy or not tissue.any():  # without noise it is more padding, and air may lie within
            break
    body = tissue | _between(tissue & (_neighbours(tissue) > 1))  # a speck of noise encloses nothing
    if padding.any():
        level = padding.astype(float) - ZERO
        contrast = abs(np.median(means[:, tissue], axis=1) - level)
        levels, tolerances = [*levels, level], [*tolerances, np.maximum(tuning.FAINT_SHARE * contrast, 1)]
    if not levels:
        return None
    voxels = np.where(filled, counts, math.prod(cell))  # padding that lies between tissue is tissue
    return Air(cell, body, np.array(levels), np.array(tolerances), int(voxels[body].sum()))


class _Surround(NamedTuple):
    level: np.ndarray
    tolerance: np.ndarray
    sign: int  # 1 if the body is brighter
    noisy: bool


def _surround(means: np.ndarray, cells: np.ndarray) -> _Surround | None:
    """An even background in the corners of these cells, well apart from a body.

    It is the darkest thing there or, as glass is in a colour picture, the brightest.
    """
    if not cells.any():
        return None
    places, values = np.array(np.nonzero(cells), np.float32), means[:, cells]
    extent = np.ptp(places, axis=1) + 1
    corners = values[:, _in_corners(places / extent[:, None])]
    level = np.median(corners, axis=1, keepdims=True)
    noise = tuning.AIR_DEVIATIONS * 1.4826 * np.median(abs(corners - level), axis=1, keepdims=True)
    # A field of view is a box or a circle. Any other shape was cut out, and is all subject.
    fill, nearly = values.shape[1] / extent.prod(), 1 - 2 * tuning.FAINT_SHARE
    circle = fill > nearly * math.pi / 4 and extent[1:].min() > nearly * extent[1:].max() and noise.any()
    if fill < nearly and not circle:
        return None
    for sign in (1, -1) if len(means) >= 3 else (1,):
        heights = sign * (values - level)
        bright = np.quantile(heights.max(axis=0), 1 - tuning.RARE_SHARE)
        above = (heights > np.maximum(noise, tuning.FAINT_SHARE * bright)).any(axis=0)
        if above.mean() < tuning.RARE_SHARE:
            continue
        contrast = np.median(heights.max(axis=0)[above])
        tolerance = np.maximum(noise, tuning.FAINT_SHARE * contrast)
        apart = contrast - noise.min() > 2 * noise.min()  # a gap as wide as the band; dark tissue varies more
        all_round = (abs(corners - level) <= tolerance).all(axis=0).mean() > _MOST_CORNERS
        if apart and all_round and (heights < -tolerance).any(axis=0).mean() < tuning.RARE_SHARE:
            return _Surround(level[:, 0], tolerance[:, 0], sign, bool(noise.any()))
    return None


def _in_corners(places: np.ndarray) -> np.ndarray:
    """Which of the (axis, cell) places lie farthest along one of the diagonals."""
    found = np.zeros(places.shape[1], bool)
    rank = int(tuning.RARE_SHARE / 2 * (found.size - 1))
    for y, x in itertools.product((-1, 1), repeat=2):
        along = places[0] + np.float32(y) * places[1] + np.float32(x) * places[2]
        ordered = np.partition(along, (rank, -1 - rank))
        found |= (along <= ordered[rank]) | (along >= ordered[-1 - rank])
    return found


def _neighbours(cells: np.ndarray) -> np.ndarray:
    """How many of each cell's face neighbours are set."""
    counts = np.zeros(cells.shape, np.uint8)
    for axis in range(3):
        total, one = np.moveaxis(counts, axis, 0), np.moveaxis(cells, axis, 0)
        total[1:] += one[:-1]
        total[:-1] += one[1:]
    return counts


def grown(cells: np.ndarray) -> np.ndarray:
    """With each cell that touches one of them, even at a corner."""
    cells = cells.copy()
    for axis in range(3):
        planes = np.moveaxis(cells, axis, 0)
        planes[1:] |= planes[:-1]
        planes[:-1] |= planes[1:]
    return cells


def _between(tissue: np.ndarray) -> np.ndarray:
    found = np.zeros_like(tissue)
    for axis in range(3):
        before = np.logical_or.accumulate(tissue, axis)
        found |= before & np.flip(np.logical_or.accumulate(np.flip(tissue, axis), axis), axis)
    return found
