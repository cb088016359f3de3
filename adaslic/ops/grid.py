"""SLIC's seeds: one per cell of a regular grid, moved to the lowest gradient nearby."""

import itertools
import math
from typing import Any

import numpy as np

from adaslic.ops.jit import formula, kernel
from adaslic.ops.space import Space, Triple


def grid_cuts(space: Space, side: float) -> list[np.ndarray]:
    """Along each axis, where cells of about this side begin, and then the end.

    Whole numbers of cells are chosen together, so that their product is as close as can be to the ideal.
    """
    ideal = (np.array(space.shape) / space.extent(side)).tolist()

    def misfit(counts: tuple[int, ...]) -> float:
        errors = [math.log(count / wanted) for count, wanted in zip(counts, ideal, strict=True)]
        return abs(sum(errors)) + 0.25 * (max(errors) - min(errors))

    counts = min(itertools.product(*((math.floor(n), math.ceil(n)) for n in ideal)), key=misfit)
    return [np.arange(count + 1) * length // count for count, length in zip(counts, space.shape, strict=True)]


@kernel
def fill_cells(image: np.ndarray, cells: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Count each cell's valid voxels, and move its position to the nearest of them. Cells are boxes."""
    counts = np.zeros(len(cells), np.int64)
    for k in range(len(cells)):
        start, stop = cells[k, 0], cells[k, 1]
        count = 0
        for z in range(start[0], stop[0]):
            for y in range(start[1], stop[1]):
                for x in range(np.uint64(start[2]), np.uint64(stop[2])):
                    count += image[z, y, x] != 0
        counts[k] = count
        at_z, at_y, at_x = positions[k, 0], positions[k, 1], positions[k, 2]
        if count == 0 or image[at_z, at_y, at_x]:
            continue
        nearest = 2**62
        for z in range(start[0], stop[0]):
            for y in range(start[1], stop[1]):
                for x in range(start[2], stop[2]):
                    distance = (z - at_z) * (z - at_z) + (y - at_y) * (y - at_y) + (x - at_x) * (x - at_x)
                    if distance < nearest and image[z, y, x]:
                        nearest, positions[k, 0], positions[k, 1], positions[k, 2] = distance, z, y, x
    return counts


@formula
def _steepness(image: np.ndarray, z: int, y: int, x: int, spacing: tuple[float, ...], linked: Triple) -> Any:
    total = 0.0
    for channel in range(len(image)):
        for axis in range(3):
            dz, dy, dx = linked[0] * (axis == 0), linked[1] * (axis == 1), linked[2] * (axis == 2)
            before = image[channel, max(z - dz, 0), max(y - dy, 0), max(x - dx, 0)]
            after = image[
                channel,
                min(z + dz, image.shape[1] - 1),
                min(y + dy, image.shape[2] - 1),
                min(x + dx, image.shape[3] - 1),
            ]
            here = image[channel, z, y, x]
            slope = (np.float64(after if after else here) - (before if before else here)) / spacing[axis]
            total += slope * slope
    return total


@kernel
def avoid_edges(
    image: np.ndarray, positions: np.ndarray, reach: Triple, spacing: tuple[float, ...], linked: Triple
) -> None:
    """Move each position to the valid voxel of lowest gradient within `reach`. On a tie it stays."""
    for k in range(len(positions)):
        at_z, at_y, at_x = positions[k, 0], positions[k, 1], positions[k, 2]
        lowest = _steepness(image, at_z, at_y, at_x, spacing, linked)
        if lowest == 0:
            continue
        for z in range(max(at_z - reach[0], 0), min(at_z + reach[0] + 1, image.shape[1])):
            for y in range(max(at_y - reach[1], 0), min(at_y + reach[1] + 1, image.shape[2])):
                for x in range(max(at_x - reach[2], 0), min(at_x + reach[2] + 1, image.shape[3])):
                    steepness = _steepness(image, z, y, x, spacing, linked)
                    if steepness < lowest and image[0, z, y, x]:
                        lowest, positions[k, 0], positions[k, 1], positions[k, 2] = steepness, z, y, x
