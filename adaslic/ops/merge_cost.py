"""What it costs to merge two regions, for 16 pairs at a time.

A region's disorder is n/2 log(1 + variance / least variance), as the mean of the channels. Where a linear
ramp explains a share r of the variance, only 1 - r³ of it counts: a slope is one thing, and a step is not.
"""

from typing import Any, NamedTuple

import numpy as np

from adaslic.ops.dark import Dark, contrast_weight
from adaslic.ops.jit import kernel, lean_formula
from adaslic.ops.lanes import WIDTH, gather, greater, lesser, load, log, store, where
from adaslic.ops.moments import INTENSITIES, PER_CHANNEL, POSITIONS, PRODUCTS

# A region's traits are rows of four float32. Covariances are about its centroid, so float32 is enough.
_PLACE = 0  # the centroid's z, y and x, and the voxels
_SQUARES = 1  # the covariances zz, yy and xx, and twice its disorder for each voxel
_CROSSED = 2  # zy, zx and yx, and the weight of contrast, which is negative in air
_CHANNELS = 3  # then for each channel: its mean and variance; its covariances with z, y and x


class Costs(NamedTuple):
    """Intensities are in stored steps. `tuning` explains the rest."""

    least_variance: float
    contrast_variance: float
    dark: Dark
    large_voxels: float
    distance_weights: tuple[float, ...]  # for each axis, of a squared step between centroids
    air_cost: float
    min_voxels: float
    undersized_cost: float  # the share that a pair pays if one of it has fewer voxels


def traits_for(sums: np.ndarray) -> np.ndarray:
    """A table for `describe` to fill."""
    channels = (sums.shape[1] - INTENSITIES) // PER_CHANNEL
    return np.zeros((len(sums), _CHANNELS + 2 * channels, 4), np.float32)


@lean_formula
def _row(traits: np.ndarray, regions: Any, row: int) -> Any:
    return gather(traits, regions * traits.shape[1] + row)


@lean_formula
def _variation(traits: np.ndarray, costs: Costs, a: Any, b: Any) -> Any:
    """Of two regions together: twice the disorder for each voxel, and their squared contrast. b may be a."""
    first, second = _row(traits, a, _PLACE), _row(traits, b, _PLACE)
    p, q = first[3] / (first[3] + second[3]), second[3] / (first[3] + second[3])
    pq, z, y, x = p * q, first[0] - second[0], first[1] - second[1], first[2] - second[2]
    first, second = _row(traits, a, _SQUARES), _row(traits, b, _SQUARES)
    zz = p * first[0] + q * second[0] + pq * z * z
    yy = p * first[1] + q * second[1] + pq * y * y
    xx = p * first[2] + q * second[2] + pq * x * x
    first, second = _row(traits, a, _CROSSED), _row(traits, b, _CROSSED)
    zy = p * first[0] + q * second[0] + pq * (z * y)
    zx = p * first[1] + q * second[1] + pq * (z * x)
    yx = p * first[2] + q * second[2] + pq * (y * x)
    minor_zz, minor_yy, minor_xx = yy * xx - yx * yx, zz * xx - zx * zx, zz * yy - zy * zy
    minor_zy, minor_zx, minor_yx = zx * yx - zy * xx, zy * yx - zx * yy, zy * zx - zz * yx
    determinant, total = zz * minor_zz + zy * minor_zy + zx * minor_zx, p * 0
    contrast = total
    for row in range(_CHANNELS, traits.shape[1], 2):
        first, second = _row(traits, a, row), _row(traits, b, row)
        step = first[0] - second[0]
        variance = p * first[1] + q * second[1] + pq * step * step
        first, second = _row(traits, a, row + 1), _row(traits, b, row + 1)
        vz = p * first[0] + q * second[0] + pq * (step * z)
        vy = p * first[1] + q * second[1] + pq * (step * y)
        vx = p * first[2] + q * second[2] + pq * (step * x)
        ramp = vz * (minor_zz * vz + 2 * (minor_zy * vy + minor_zx * vx))
        ramp = (ramp + vy * (minor_yy * vy + 2 * minor_yx * vx) + minor_xx * vx * vx) / determinant
        explained = lesser(greater(ramp / variance, 0), 1)  # this also turns 0 / 0 into 0
        counted = 1 - explained * explained * explained
        total = total + log(1 + variance * counted / costs.least_variance)
        contrast = contrast + step * step * counted
    channels = (traits.shape[1] - _CHANNELS) >> 1
    return total / channels, contrast / channels


@kernel
def describe(
    sums: np.ndarray, air: np.ndarray, regions: np.ndarray, costs: Costs, traits: np.ndarray
) -> None:
    """Work out these regions' traits from their moments."""
    lanes, logs = np.zeros(WIDTH, np.uint32), np.empty(WIDTH, np.float32)
    for start in range(0, regions.size, WIDTH):
        count = min(WIDTH, regions.size - start)
        for lane in range(count):
            k = lanes[lane] = regions[start + lane]
            share, brightest = 1 / sums[k, 0], 0.0
            z, y, x = sums[k, POSITIONS], sums[k, POSITIONS + 1], sums[k, POSITIONS + 2]
            centroid = z * share, y * share, x * share
            for axis in range(3):
                crossed = centroid[axis >> 1] * centroid[min(axis + 1, 2)]
                traits[k, _PLACE, axis] = centroid[axis]
                # A voxel is a unit cube, with a variance of 1/12.
                traits[k, _SQUARES, axis] = sums[k, PRODUCTS + axis] * share - centroid[axis] ** 2 + 1 / 12
                traits[k, _CROSSED, axis] = sums[k, PRODUCTS + 3 + axis] * share - crossed
            for channel in range((traits.shape[1] - _CHANNELS) >> 1):
                column, row = INTENSITIES + PER_CHANNEL * channel, _CHANNELS + 2 * channel
                mean = sums[k, column] * share
                traits[k, row, 0], traits[k, row, 1] = mean, max(sums[k, column + 1] * share - mean * mean, 0)
                for axis in range(3):
                    traits[k, row + 1, axis] = sums[k, column + 2 + axis] * share - mean * centroid[axis]
                brightest = max(brightest, abs(mean))
            traits[k, _PLACE, 3] = sums[k, 0]
            traits[k, _CROSSED, 3] = contrast_weight(brightest, costs.dark) * (-1 if air[k] else 1)
        store(logs, 0, _variation(traits, costs, load(lanes, 0), load(lanes, 0))[0])
        for lane in range(count):
            traits[lanes[lane], _SQUARES, 3] = logs[lane]


@lean_formula
def pair_cost(traits: np.ndarray, costs: Costs, a: Any, b: Any, area: Any) -> Any:
    """The rise in disorder and spread, and a price on size; more for large regions, less for wide contact."""
    here, there, weights = _row(traits, a, _PLACE), _row(traits, b, _PLACE), costs.distance_weights
    first, second, z, y, x = here[3], there[3], here[0] - there[0], here[1] - there[1], here[2] - there[2]
    harmonic = first * second / (first + second)
    together, contrast = _variation(traits, costs, a, b)
    rise = first * (together - _row(traits, a, _SQUARES)[3])
    rise = greater(rise + second * (together - _row(traits, b, _SQUARES)[3]), 0) / 2
    apart = z * z * weights[0] + y * y * weights[1] + x * x * weights[2]
    rise = rise + harmonic * (apart + contrast / costs.contrast_variance)
    one, other = _row(traits, a, _CROSSED)[3], _row(traits, b, _CROSSED)[3]
    rise = rise * greater(greater(one, 0 - one), greater(other, 0 - other))
    size = (first + second) / costs.large_voxels
    in_air, square = greater(one, other) < 0, size * size
    rise, square = where(in_air, rise * costs.air_cost, rise), where(in_air, square * costs.air_cost, square)
    cost = (rise + harmonic * square * square) * harmonic / area
    return where(lesser(first, second) < costs.min_voxels, cost * costs.undersized_cost, cost)
