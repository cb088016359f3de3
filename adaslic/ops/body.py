"""Tell the body from the air around it, on a coarse sample of the image.

Losing anatomy is far worse than keeping air. So a cell is air only if it is as dark as the image's corners
and lies between tissue along no axis. Lungs, bowel gas and dark muscle are then kept, even in a crop.
"""

import numpy as np
from scipy import ndimage

from adaslic.ops.scale import robust_range

# As shares of the image's range:
_BRIGHTEST_AIR = 0.1
_SURE_TISSUE = 0.25  # however small the speck

_LEAST_DARK = 0.25  # share of the corners, for there to be air
_LEAST_STEP = 0.1  # of the way from air to typical tissue
_FULL_FRAME = 0.9  # of each axis
_SPECK = 0.002  # share of all tissue
_CT_AIR, _CT_SPREAD = -1000, 100


def find_body(samples: np.ndarray) -> np.ndarray:
    """Which cells to keep, of (channel, z, y, x) samples. A cell is two samples wide on each axis."""
    found = [_tissue(_cell_means(_above_floor(channel))) for channel in samples]
    tissue, sure = np.any(found, axis=0)
    if not tissue.any():
        return ~tissue
    pieces, _ = ndimage.label(tissue, np.ones((3, 3, 3)))
    sizes = np.bincount(pieces.reshape(-1))
    sizes[0] = 0
    solid = (sizes >= min(_SPECK * sizes.sum(), sizes.max()))[pieces]
    body = solid | sure
    for axis in range(3):
        before = np.logical_or.accumulate(solid, axis)
        body |= before & np.flip(np.logical_or.accumulate(np.flip(solid, axis), axis), axis)
    return ndimage.maximum_filter(body, 3)  # a margin, so that supervoxels find the skin themselves


def _above_floor(samples: np.ndarray) -> np.ndarray:
    """Values less the lowest. What is not finite joins that floor."""
    values = samples.astype(np.result_type(samples.dtype, np.float32))
    finite = np.isfinite(values)
    floor = values.min(where=finite, initial=np.inf) if finite.any() else 0
    if floor < _CT_AIR - _CT_SPREAD and np.mean(abs(values - _CT_AIR) < _CT_SPREAD) > 0.05:
        floor = _CT_AIR  # scanners pad their round field of view with values far below air
    return np.where(finite, np.maximum(values - floor, 0), 0)


def _cell_means(values: np.ndarray) -> np.ndarray:
    values = np.pad(values, [(0, n % 2) for n in values.shape], "edge")
    values = values[::2] + values[1::2]
    values = values[:, ::2] + values[:, 1::2]
    return (values[..., ::2] + values[..., 1::2]) / 8


def _tissue(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cells that are brighter than air, and those that are much brighter."""
    low, high = robust_range(cells.reshape(-1))
    level = _air_limit(cells, low, high - low) if low < high else 0
    return cells > level, cells > max(level, low + _SURE_TISSUE * (high - low))


def _air_limit(cells: np.ndarray, low: float, span: float) -> float:
    """The brightest that air gets, or 0 if there is none but padding."""
    whole, cells = cells.shape, cells[ndimage.find_objects((cells > 0).view(np.uint8))[0]]
    near = [np.arange(n // 25, n // 6 + 1) for n in cells.shape]  # not at the very edge, where scans fade out
    corners = cells[np.ix_(*(np.r_[places, -1 - places] for places in near))]
    most = low + _BRIGHTEST_AIR * span
    dark = corners[corners <= most]
    if dark.size < _LEAST_DARK * corners.size:
        return 0
    air = np.median(dark)
    limit = air + 5 * 1.4826 * np.median(abs(dark - air))
    fills = (np.divide(cells.shape, whole) > _FULL_FRAME).all()
    # Where a round field of view fills the frame, its corners are padding and its air is a little brighter.
    tissue = cells[cells > (most if air == 0 and fills else min(limit, most))]
    return float(min(max(limit, air + _LEAST_STEP * (np.median(tissue) - air)), most))
