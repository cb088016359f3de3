"""What the caller asked for, in the units of the scan."""

import math
from typing import NamedTuple

from adaslic.errors import InputError
from adaslic.ops.space import Space

_DEFAULT_SIDE = 10  # voxels
_FEWEST_BY_DEFAULT = 64  # so that a small mask still gets a useful number
SMALLEST_SIDE = 3  # voxels
_ROOM_ABOVE_MIN_SIZE = 1.5  # in volume; supervoxels vary, and few would survive if the mean were the least


class Goal(NamedTuple):
    n_segments: int | None  # None if a size was asked for
    side: float  # of the mean supervoxel as a cube, or r_min if that was given
    min_voxels: int = 0
    seed: int = 0
    keep_stages: bool = False


def goal_for(
    space: Space, voxels: int, n_segments: int | None, size: float | None, min_size: float | None
) -> Goal:
    """For a scan with so many valid voxels. `size` and `min_size` are sides, in the spacing's units."""
    if n_segments is not None:
        if n_segments > voxels:
            raise InputError(f"n_segments={n_segments} is more than the {voxels} voxels to segment.")
        side = space.side(voxels / n_segments)
    elif size is not None:
        side = space.length(size)
        if side < 1:
            raise InputError(
                f"A size of {size:g} is below the finest spacing, {space.unit:g}; use its units."
            )
    else:
        few = max(voxels / _FEWEST_BY_DEFAULT, SMALLEST_SIDE**space.ndim)
        side = space.side(min(_DEFAULT_SIDE**space.ndim, few))
    side = min(side, 2 * space.side(math.inf))
    if not min_size:
        return Goal(n_segments, side)
    least = space.voxels(space.length(min_size))
    roomy = space.side(_ROOM_ABOVE_MIN_SIZE * least)
    if roomy > side:
        side, n_segments = roomy, n_segments and min(n_segments, max(int(voxels / space.voxels(roomy)), 1))
    return Goal(n_segments, side, math.ceil(least))
