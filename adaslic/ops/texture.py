"""Wang et al.'s filters: histogram reconstruction, gamma, and the LTriDP magnitude code.

They are 2D. As in `filters`, a block is one flat array, `steps` holds the flat offsets to the next row and
the next column of a slice, and 0 is not valid. Each filter spoils one voxel of overlap.
"""

from typing import Any

import numpy as np

from adaslic.ops.jit import formula, kernel
from adaslic.ops.scale import STEPS, ZERO


@formula
def _ring_views(flat: np.ndarray, steps: tuple[int, int]) -> Any:
    """Each voxel that has a whole ring, and then its neighbours from the east, clockwise."""
    down, right = steps
    at = down + right
    east = flat[at + right :], flat[at + down + right :], flat[at + down :], flat[at + down - right :]
    west = flat[at - right :], flat[at - down - right :], flat[at - down :], flat[at - down + right :]
    return flat[at:], east, west


@formula
def _either(value: Any, otherwise: Any) -> Any:
    return value if value else otherwise


@formula
def _ring(views: Any, i: int) -> Any:
    """The eight neighbours. One that is not valid repeats the nearest that is, which replicates borders."""
    here, east, west = views
    e, s, w, n = east[0][i], east[2][i], west[0][i], west[2][i]
    south, north = _either(s, here[i]), _either(n, here[i])
    return (
        _either(e, here[i]),
        _either(east[1][i], _either(e, south)),
        south,
        _either(east[3][i], _either(w, south)),
        _either(w, here[i]),
        _either(west[1][i], _either(w, north)),
        north,
        _either(west[3][i], _either(e, north)),
    )


@formula
def _sorted(a: Any, b: Any, c: Any) -> Any:
    low, high = min(a, b), max(a, b)
    return min(low, c), max(low, min(high, c)), max(high, c)


@formula
def _median(centre: Any, ring: Any) -> Any:
    a = _sorted(ring[0], ring[1], ring[2])
    b = _sorted(ring[3], ring[4], ring[5])
    c = _sorted(ring[6], ring[7], centre)
    return _sorted(max(a[0], b[0], c[0]), _sorted(a[1], b[1], c[1])[1], min(a[2], b[2], c[2]))[1]


@formula
def _corrected(f: Any, g: Any, h: Any, tolerance: Any) -> Any:
    """Six times eq. 4, after eqs. 1 to 3. The odd one out is the one beside the strictly closest pair."""
    fg, fh, gh = abs(f - g), abs(f - h), abs(g - h)
    apart = (fg > tolerance) | (fh > tolerance) | (gh > tolerance)
    value = np.float32(2) * (f + g + h)
    value = np.float32(3) * (g + h) if apart & (gh < fg) & (gh < fh) else value
    value = np.float32(3) * (f + h) if apart & (fh < fg) & (fh < gh) else value
    return np.float32(6) * h if apart & (fg < fh) & (fg < gh) else value


@kernel
def _reconstruct(image: np.ndarray, steps: tuple[int, int], tolerance: float, out: np.ndarray) -> None:
    views, result = _ring_views(image, steps), out[steps[0] + steps[1] :]
    nine, within = np.float32(9), np.float32(9 * STEPS * tolerance)  # ninths keep the comparisons exact
    for i in range(image.size - 2 * (steps[0] + steps[1])):
        f, ring = views[0][i], _ring(views, i)
        total = np.int32(f + ring[0] + ring[1] + ring[2] + ring[3] + ring[4] + ring[5] + ring[6] + ring[7])
        value = _corrected(
            nine * np.float32(f), np.float32(total), nine * np.float32(_median(f, ring)), within
        )
        result[i] = np.int32(value / np.float32(54) + np.float32(0.5)) if f else np.int32(0)


def reconstruct(image: np.ndarray, steps: tuple[int, int], tolerance: float) -> np.ndarray:
    """One channel, with each voxel reconciled with its 3×3 mean and median (section 3.1)."""
    out = np.zeros(image.shape, np.uint16)
    _reconstruct(image.reshape(-1), steps, float(tolerance), out.reshape(-1))
    return out


def gamma_table(gamma: float) -> np.ndarray:
    """Eq. 5, as a table of stored intensities. It clips below 0; a hot lesion above 255 stays as it is."""
    table = np.arange(2**15, dtype=np.uint16)
    table[1:ZERO] = ZERO
    table[ZERO : ZERO + 255 * STEPS] = ZERO + np.rint(
        255 * STEPS * (np.arange(255 * STEPS) / (255 * STEPS)) ** gamma
    )
    return table


@kernel
def apply_table(table: np.ndarray, image: np.ndarray) -> None:
    for i in range(image.size):
        image[i] = table[image[i]]


@formula
def _level(stored: Any) -> Any:
    """The nearest whole grey level."""
    return np.float32(np.int32(np.uint16(stored + (STEPS // 2 - ZERO)) // STEPS))


@formula
def _bit(centre: Any, before: Any, own: Any, after: Any, weight: int) -> Any:
    """Eq. 9: M1² − M2² is twice this product."""
    return np.float32(weight) if (own - centre) * (before + after - own - centre) >= 0 else np.float32(0)


@kernel
def _magnitudes(image: np.ndarray, steps: tuple[int, int], out: np.ndarray) -> None:
    views, result = _ring_views(image, steps), out[steps[0] + steps[1] :]
    for i in range(image.size - 2 * (steps[0] + steps[1])):
        ring, c = _ring(views, i), _level(views[0][i])
        g1, g2, g3, g4 = _level(ring[0]), _level(ring[1]), _level(ring[2]), _level(ring[3])
        g5, g6, g7, g8 = _level(ring[4]), _level(ring[5]), _level(ring[6]), _level(ring[7])
        code = _bit(c, g8, g1, g2, 1) + _bit(c, g1, g2, g3, 2) + _bit(c, g2, g3, g4, 4)
        code += _bit(c, g3, g4, g5, 8) + _bit(c, g4, g5, g6, 16) + _bit(c, g5, g6, g7, 32)
        code += _bit(c, g6, g7, g8, 64) + _bit(c, g7, g8, g1, 128)
        result[i] = ZERO + STEPS * np.int32(code) if views[0][i] else 0


def magnitudes(image: np.ndarray, steps: tuple[int, int]) -> np.ndarray:
    """Eq. 11 for one channel. The codes, 0..255, are stored as intensities are."""
    out = np.zeros(image.shape, np.uint16)
    _magnitudes(image.reshape(-1), steps, out.reshape(-1))
    return out


@kernel
def moments(image: np.ndarray) -> Any:
    """The sum of flat stored intensities, and of their squares."""
    total = squares = np.int64(0)
    for i in range(image.size):
        value = np.int64(image[i])
        total += value
        squares += value * value
    return total, squares
