"""Raw values to fixed-point intensities, the only form in which later kernels see an image.

The robust range maps to the papers' 0..255. Values beyond it are compressed into a margin, not clipped,
so that a small hot lesion keeps its outline. An intensity v is stored as the uint16 ZERO + STEPS × v, and
0 marks a voxel that is not valid. Zero padding around a block is thus the same thing as a mask.
"""

from typing import Any

import numpy as np

from adaslic.ops import tuning
from adaslic.ops.jit import formula, kernel

STEPS = 32
MARGIN = 384
ZERO = 1 + STEPS * MARGIN  # so that the largest stored value is below 2**15, and its square below 2**30
_TAIL = 0.005
_COMPILED = tuple(map(np.dtype, ("uint8", "int16", "uint16", "float32", "float64")))


def robust_range(samples: np.ndarray) -> tuple[float, float]:
    """Two of the samples that bracket most of the others. They are equal if the samples do not vary."""
    if not samples.size:
        return 0, 0
    ordered = np.sort(samples)
    # Metal or a hot spot can fill more than a tail. It lies farther out than the bulk is wide.
    low, high = _tails(ordered, tuning.RARE_SHARE)
    if low < high:
        ordered = ordered[(ordered >= 2 * low - high) & (ordered <= 2 * high - low)]
    low, high = _tails(ordered, _TAIL)
    if low == high and (rest := ordered[ordered != low]).size:  # nearly everything is one value
        below, above = _tails(rest, _TAIL)
        return min(low, below), max(high, above)
    return low, high


def _tails(ordered: np.ndarray, share: float) -> tuple[float, float]:
    rank = round(share * (ordered.size - 1))
    return float(ordered[rank]), float(ordered[-1 - rank])


def without_fill(samples: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """The samples less those of any value that fills regions, as padding does; or all, if few would be left.

    `steps` go from each sample to the voxel beside it.
    """
    values, flat = np.unique(samples[steps == 0], return_counts=True)
    ordered = np.sort(samples)
    counts = np.searchsorted(ordered, values, "right") - np.searchsorted(ordered, values)
    rest = samples[~np.isin(samples, values[2 * flat > counts])]
    return rest if rest.size and rest.min() < rest.max() else samples


@formula
def _fixed_point(raw: float, low: float, span: float) -> Any:
    value = np.float32(min(max((raw - low) / span * 255, -1e9), 1e9))
    inside = min(max(value, np.float32(0)), np.float32(255))
    excess = value - inside
    squeezed = inside + excess * np.float32(MARGIN) / (abs(excess) + np.float32(MARGIN))
    return np.int32(squeezed * np.float32(STEPS) + np.float32(ZERO + 0.5))


@kernel
def _scale(raw: np.ndarray, low: float, span: float, out: np.ndarray) -> None:
    for i in range(raw.size):
        out[i] = _fixed_point(np.float64(raw[i]), low, span)


def scale(raw: np.ndarray, ranges: np.ndarray, valid: np.ndarray | None, out: np.ndarray) -> None:
    """Fill `out` from a (channel, z, y, x) block and each channel's (low, high)."""
    dtype = next((d for d in _COMPILED if np.can_cast(raw.dtype, d)), np.float64)
    for channel, (low, high), scaled in zip(raw, ranges, out, strict=True):
        values = np.ascontiguousarray(channel, dtype).reshape(-1)
        values.flags.writeable = False  # one compiled version serves writable and read-only input
        _scale(values, low, high - low or 1.0, scaled.reshape(-1))
    if valid is not None:
        out *= valid


def intensities(stored: np.ndarray, level: float = STEPS) -> np.ndarray:
    """Stored values on the 0..255 scale, with NaN where they are not valid. A level has `level` steps."""
    return np.where(stored > 0, (stored.astype(np.float32) - ZERO) / level, np.float32("nan"))


def unscale(stored: np.ndarray, low: float, high: float) -> np.ndarray:
    """Stored values in the source's units."""
    squeezed = intensities(stored)
    inside = squeezed.clip(0, 255)
    excess = squeezed - inside
    value = inside + excess * MARGIN / np.maximum(MARGIN - abs(excess), 0.5 / STEPS)
    return (low + value * ((high - low) / 255)).astype(np.float32)
