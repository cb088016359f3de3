"""Each region's count, and the sums of its positions and intensities and of their products.

They are integers, so blocks' shares add up exactly in any order. Positions are global indices and
intensities are below 2**15, so they fit for any region of up to 10**10 voxels in a volume 30,000 wide.
"""

import numpy as np

from adaslic.ops.jit import kernel
from adaslic.ops.pieces import Runs
from adaslic.ops.regions import stretches
from adaslic.ops.scale import ZERO
from adaslic.ops.space import Triple

# Columns: the count; z, y, x; zz, yy, xx, zy, zx, yx; then for each channel v, vv, vz, vy and vx.
POSITIONS, PRODUCTS, INTENSITIES, PER_CHANNEL = 1, 4, 10, 5


def moments(runs: Runs, count: int, image: np.ndarray, skip: Triple, origin: Triple) -> np.ndarray:
    """A row for each of the runs' `count` regions. The first `skip` voxels of each axis are left out."""
    sums = np.zeros((count, INTENSITIES + PER_CHANNEL * len(image)), np.int64)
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
    along = np.zeros(width + 1, np.int64)
    for plane in range(skip[0], depth):
        for line in range(skip[1], height):
            row, z, y = plane * height + line, origin[0] + plane, origin[1] + line
            first, last = np.uint64(runs.first[row]), np.uint64(runs.first[row + 1])
            for channel in range(channels if first < last else 0):
                values, total = image[channel, plane, line], np.int64(0)
                square, product = total, total
                for x in range(width):
                    value = np.int64(values[x]) - ZERO
                    total, square, product = total + value, square + value * value, product + value * x
                    totals[x + 1], squares[x + 1], along[x + 1] = total, square, product
                column = np.uint64(INTENSITIES + PER_CHANNEL * channel)
                for run in range(first, last):
                    k, start, stop = runs.piece[run], max(runs.start[run], np.uint32(skip[2])), runs.stop[run]
                    total = totals[stop] - totals[start]
                    sums[k, column] += total
                    sums[k, column + np.uint64(1)] += squares[stop] - squares[start]
                    sums[k, column + np.uint64(2)] += total * z
                    sums[k, column + np.uint64(3)] += total * y
                    sums[k, column + np.uint64(4)] += total * origin[2] + along[stop] - along[start]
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


def centroids_of(sums: np.ndarray) -> np.ndarray:
    return sums[:, POSITIONS:PRODUCTS] / sums[:, :1]


def means_of(sums: np.ndarray) -> np.ndarray:
    """A (region, channel) table, in stored steps above ZERO."""
    return sums[:, INTENSITIES::PER_CHANNEL] / sums[:, :1]


def variances_of(sums: np.ndarray) -> np.ndarray:
    """A (region, channel) table, in squared stored steps."""
    return np.maximum(sums[:, INTENSITIES + 1 :: PER_CHANNEL] / sums[:, :1] - means_of(sums) ** 2, 0)
