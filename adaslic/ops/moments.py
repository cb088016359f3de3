"""Each region's count, and the sums of its positions and intensities and of their products.

They are integers, so blocks' shares add up exactly in any order. Positions are global indices and
intensities are below 2**15, so they fit for any region of up to 10**10 voxels in a volume 30,000 wide.
"""

from typing import NamedTuple

import numpy as np

from adaslic.ops.jit import kernel
from adaslic.ops.pieces import Runs
from adaslic.ops.regions import stretches
from adaslic.ops.scale import STEPS, ZERO
from adaslic.ops.space import Triple

# Columns: the count; z, y, x; zz, yy, xx, zy, zx, yx; then for each channel its total and its squares.
POSITIONS, PRODUCTS, INTENSITIES = 1, 4, 10


def moments(runs: Runs, count: int, image: np.ndarray, skip: Triple, origin: Triple) -> np.ndarray:
    """A row for each of the runs' `count` regions. The first `skip` voxels of each axis are left out."""
    sums = np.zeros((count, INTENSITIES + 2 * len(image)), np.int64)
    _moments(runs, image, skip, origin, sums)
    return sums


def region_moments(labels: np.ndarray, image: np.ndarray, origin: Triple) -> tuple[np.ndarray, np.ndarray]:
    """The non-zero labels of a block, and their moments."""
    *runs, found = stretches(labels)
    return found, moments(Runs(*runs), len(found), image, (0, 0, 0), origin)


@kernel
def _moments(runs: Runs, image: np.ndarray, skip: Triple, origin: Triple, sums: np.ndarray) -> None:
    channels, depth, height, width = image.shape
    totals, squares = np.zeros(width + 1, np.int64), np.zeros(width + 1, np.int64)
    for plane in range(skip[0], depth):
        for line in range(skip[1], height):
            row, z, y = plane * height + line, origin[0] + plane, origin[1] + line
            first, last = np.uint64(runs.first[row]), np.uint64(runs.first[row + 1])
            for channel in range(channels if first < last else 0):
                values, total, square = image[channel, plane, line], np.int64(0), np.int64(0)
                for x in range(width):
                    value = np.int64(values[x]) - ZERO
                    total, square = total + value, square + value * value
                    totals[x + 1], squares[x + 1] = total, square
                column = np.uint64(INTENSITIES + 2 * channel)
                for run in range(first, last):
                    k, start, stop = runs.piece[run], max(runs.start[run], np.uint32(skip[2])), runs.stop[run]
                    sums[k, column] += totals[stop] - totals[start]
                    sums[k, column + np.uint64(1)] += squares[stop] - squares[start]
                    if channel == 0:
                        n, left = np.int64(stop) - np.int64(start), origin[2] + np.int64(start)
                        steps = n * (n - 1) >> 1
                        xs = n * left + steps
                        sums[k, 0] += n
                        sums[k, 1] += n * z
                        sums[k, 2] += n * y
                        sums[k, 3] += xs
                        sums[k, 4] += n * z * z
                        sums[k, 5] += n * y * y
                        sums[k, 6] += left * (xs + steps) + np.int64(
                            np.uint64(steps * (2 * n - 1)) // np.uint64(3)
                        )
                        sums[k, 7] += n * z * y
                        sums[k, 8] += z * xs
                        sums[k, 9] += y * xs


class Tones(NamedTuple):
    """(region, channel) tables, on the 0..255 scale."""

    means: np.ndarray
    variances: np.ndarray


def means_of(sums: np.ndarray) -> np.ndarray:
    return sums[:, INTENSITIES::2] / sums[:, :1] / STEPS


def tones(sums: np.ndarray) -> Tones:
    means = means_of(sums)
    return Tones(means, np.maximum(sums[:, INTENSITIES + 1 :: 2] / sums[:, :1] / STEPS**2 - means * means, 0))


def typical_variance(variances: np.ndarray) -> np.ndarray:
    """Each channel's median, or 0 for no regions."""
    return np.median(variances, axis=0) if len(variances) else np.zeros(variances.shape[1])
