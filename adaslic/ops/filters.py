"""Perona-Malik diffusion, and Canny's steps up to thinning.

The kernels run over a block as one flat array, where a neighbour is a fixed offset away. What wraps
around a row or falls off the end spoils only the block's overlap. A value of 0 is not valid: it stays 0,
and its neighbours see their own value in its place.
"""

import math
from typing import Any

import numpy as np

from adaslic.ops.jit import formula, kernel
from adaslic.ops.lanes import WIDTH, load, store, where
from adaslic.ops.pieces import Runs
from adaslic.ops.scale import STEPS
from adaslic.ops.space import Space, Triple, triple

_GRADIENT_STEPS = 16  # per intensity level per unit of length
_RIDGE_STEPS = 4  # a ridge is stored as this times the square root of its gradient


def _offsets(shape: tuple[int, ...], space: Space) -> Triple:
    """The flat offset to the next voxel along each axis. It is 0, the voxel itself, across slices."""
    return triple(np.array([shape[-2] * shape[-1], shape[-1], 1]) * space.linked)


@formula
def _inflow(centre: Any, before: Any, after: Any, sharpness: Any) -> Any:
    """From both neighbours, each step / (1 + sharpness × step²): Perona and Malik's rational conductance.

    Division is what diffusion waits for, so the two fractions share one.
    """
    a = before - centre if before > 0 else np.float32(0)
    b = after - centre if after > 0 else np.float32(0)
    resist_a, resist_b = np.float32(1) + a * a * sharpness, np.float32(1) + b * b * sharpness
    return (a * resist_b + b * resist_a) / (resist_a * resist_b)


@formula
def _around(flat: np.ndarray, edge: int, offset: int) -> Any:
    """Views of the values before and after each of flat[edge:-edge]."""
    return flat[edge - offset :], flat[edge + offset :]


@kernel
def _diffuse(image: np.ndarray, offsets: Triple, rates: np.ndarray, sharpness: np.ndarray, out: Any) -> None:
    edge = max(offsets[0], offsets[1], offsets[2])
    here, result = image[edge:], out[edge:]
    front, back = _around(image, edge, offsets[0])
    up, down = _around(image, edge, offsets[1])
    left, right = _around(image, edge, offsets[2])
    rate_z, rate_y, rate_x = rates[0], rates[1], rates[2]
    sharp_z, sharp_y, sharp_x = sharpness[0], sharpness[1], sharpness[2]
    for i in range(image.size - 2 * edge):
        value = here[i]
        change = rate_z * _inflow(value, front[i], back[i], sharp_z)
        change += rate_y * _inflow(value, up[i], down[i], sharp_y)
        change += rate_x * _inflow(value, left[i], right[i], sharp_x)
        result[i] = value + change if value > 0 else value


def diffuse(image: np.ndarray, space: Space, steps: int, conductance: float) -> np.ndarray:
    """One channel as float32, after `steps` of diffusion. Each step spoils one voxel of overlap."""
    weights = np.array(space.linked) / np.square(space.spacing)
    rates = (weights / (1 + 2 * weights.sum())).astype(np.float32)
    sharpness = (weights / (max(conductance, 0.01) * STEPS) ** 2).astype(np.float32)
    current, spare = image.astype(np.float32).reshape(-1), np.zeros(image.size, np.float32)
    for _ in range(steps):
        _diffuse(current, _offsets(image.shape, space), rates, sharpness, spare)
        current, spare = spare, current
    return current.reshape(image.shape)


def blur_radius(space: Space, sigma: float) -> Triple:
    return triple([int(3 * sigma / step + 0.5) for step in space.spacing])


@kernel
def _blur(image: np.ndarray, offset: int, taps: np.ndarray, out: np.ndarray) -> None:
    edge = offset * taps.size
    for start in range(edge, image.size - edge, WIDTH):
        i = min(start, image.size - edge - WIDTH)
        value = load(image, i)
        total = value
        for k in range(taps.size):
            before, after = load(image, i - offset * (k + 1)), load(image, i + offset * (k + 1))
            total = total + taps[k] * (
                where(before > 0, before - value, 0) + where(after > 0, after - value, 0)
            )
        store(out, i, where(value > 0, total, 0))


def blur(image: np.ndarray, space: Space, sigma: float) -> np.ndarray:
    """A Gaussian on one float32 channel, which it uses as work space."""
    radii, offsets = blur_radius(space, sigma), _offsets(image.shape, space)
    # The kernel writes a whole vector at a time, which is more than a tiny block has room for.
    lacking = 2 * np.multiply(radii, offsets).max() + WIDTH - image.size
    current = np.pad(image.reshape(-1), (0, lacking)) if lacking > 0 else image.reshape(-1)
    spare = np.zeros_like(current)
    for radius, offset, step in zip(radii, offsets, space.spacing, strict=True):
        if radius:
            bell = [math.exp(-0.5 * (k * step / sigma) ** 2) for k in range(1, radius + 1)]
            _blur(current, offset, np.array(bell, np.float32) / np.float32(1 + 2 * sum(bell)), spare)
            current, spare = spare, current
    return current[: image.size].reshape(image.shape)


@formula
def _slope(centre: Any, before: Any, after: Any, weight: Any) -> Any:
    return abs((after if after > 0 else centre) - (before if before > 0 else centre)) * weight


@kernel
def _gradient(image: np.ndarray, offsets: Triple, weights: np.ndarray, out: np.ndarray) -> None:
    edge = max(offsets[0], offsets[1], offsets[2])
    here, result = image[edge:], out[edge:]
    front, back = _around(image, edge, offsets[0])
    up, down = _around(image, edge, offsets[1])
    left, right = _around(image, edge, offsets[2])
    weight_z, weight_y, weight_x = weights[0], weights[1], weights[2]
    for i in range(image.size - 2 * edge):
        z = _slope(here[i], front[i], back[i], weight_z)
        y = _slope(here[i], up[i], down[i], weight_y)
        x = _slope(here[i], left[i], right[i], weight_x)
        axis = np.int32(0 if z > max(y, x) else 1 if y > x else 2)
        code = np.uint16(np.int32(np.sqrt(z * z + y * y + x * x)) * 4 + axis)
        result[i] = max(result[i], code if here[i] > 0 else np.uint16(0))


def add_gradient(image: np.ndarray, space: Space, gradient: np.ndarray) -> None:
    """Keep in `gradient` the steeper of itself and this channel: 14 bits of magnitude, then 2 of axis."""
    weights = (_GRADIENT_STEPS / (2 * STEPS * np.array(space.spacing))).astype(np.float32)
    _gradient(image.reshape(-1), _offsets(image.shape, space), weights, gradient.reshape(-1))


@kernel
def _thin(gradient: np.ndarray, offsets: Triple, out: np.ndarray) -> None:
    edge = max(offsets[0], offsets[1], offsets[2])
    here, result = gradient[edge:], out[edge:]
    front, back = _around(gradient, edge, offsets[0])
    up, down = _around(gradient, edge, offsets[1])
    left, right = _around(gradient, edge, offsets[2])
    for i in range(gradient.size - 2 * edge):
        axis, magnitude = here[i] & 3, here[i] >> 2
        z, y, x = front[i] >> 2, up[i] >> 2, left[i] >> 2
        before = z if axis == 0 else y if axis == 1 else x
        z, y, x = back[i] >> 2, down[i] >> 2, right[i] >> 2
        after = z if axis == 0 else y if axis == 1 else x
        height = min(np.int32(np.sqrt(np.float32(magnitude)) * np.float32(_RIDGE_STEPS)), 255)
        result[i] = height if (magnitude > before) & (magnitude >= after) else 0


def thin(gradient: np.ndarray, space: Space) -> np.ndarray:
    """Ridges: the height, as uint8, of each voxel whose gradient peaks along its steepest axis."""
    ridges = np.zeros(gradient.shape, np.uint8)
    _thin(gradient.reshape(-1), _offsets(gradient.shape, space), ridges.reshape(-1))
    return ridges


def ridge_height(gradient: float) -> int:
    """The stored height of a ridge with this gradient, in intensity levels per unit of length."""
    return min(max(round(_RIDGE_STEPS * math.sqrt(gradient * _GRADIENT_STEPS)), 1), 255)


@kernel
def count_heights(ridges: np.ndarray) -> np.ndarray:
    """A histogram of flat uint8 values. It is spread over four rows, as most voxels hit bin 0."""
    counts = np.zeros((4, 256), np.int64)
    for i in range(ridges.size):
        counts[i & 3, ridges[i]] += 1
    return counts


@kernel
def reaches(heights: np.ndarray, runs: Runs, pieces: int, high: int) -> np.ndarray:
    """1 for each piece of ridge that is at least this high somewhere."""
    rows = heights.reshape(runs.first.size - 1, heights.shape[2])
    out = np.zeros(pieces, np.uint8)
    for row in range(len(rows)):
        for run in range(runs.first[row], runs.first[row + 1]):
            if not out[runs.piece[run]]:
                for x in range(runs.start[run], runs.stop[run]):
                    out[runs.piece[run]] |= rows[row, x] >= high
    return out
