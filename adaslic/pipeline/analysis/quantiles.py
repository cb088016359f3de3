"""Exact quantiles. They cannot be added up from blocks, so each region is given whole to one task."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from adaslic.errors import InputError
from adaslic.ops.regions import collect, floats, quantiles, stretches
from adaslic.ops.space import Triple, triple
from adaslic.pipeline.blocks import Box, Grid
from adaslic.pipeline.fields import Field, Readable
from adaslic.pipeline.run import Run


def checked_shares(given: Any) -> np.ndarray:
    shares = np.array(given, ndmin=1)
    if shares.ndim > 1 or shares.dtype.kind not in "iuf" or not ((shares >= 0) & (shares <= 1)).all():
        raise InputError(f"quantiles must lie between 0 and 1, such as 0.5 for the median; got {given!r}.")
    return shares.astype(float)


def find_quantiles(
    run: Run,
    keys: Readable,
    images: Sequence[Field],
    present: np.ndarray,
    sizes: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    shares: np.ndarray,
) -> np.ndarray:
    """(channel, region, share), for the regions with the keys `present` and these sizes and bounds.

    A task takes the regions that begin in one block, up to two blocks' worth of voxels.
    """
    grid = run.grid(keys.shape)
    budget = 2 * math.prod(grid.box(0).shape)
    batches = [
        batch
        for rows in grid.holding(starts)
        if rows.size
        for batch in np.split(rows, 1 + np.flatnonzero(np.diff(np.cumsum(sizes[rows]) // budget)))
    ]
    found = run.map(
        "quantiles",
        partial(_quantiles, keys, images, grid.block, shares),
        [present[rows] for rows in batches],
        [sizes[rows] for rows in batches],
        [Box(triple(starts[rows].min(axis=0)), triple(stops[rows].max(axis=0))) for rows in batches],
    )
    return np.concatenate(found, axis=1)[:, np.argsort(np.concatenate(batches))]


def _quantiles(
    keys: Readable,
    images: Sequence[Field],
    block: Triple,
    shares: np.ndarray,
    wanted: np.ndarray,
    sizes: np.ndarray,
    bounds: Box,
) -> np.ndarray:
    grid, ends = Grid(keys.shape, block), np.concatenate([[0], np.cumsum(sizes)])
    cursors = ends[:-1].copy()
    values: list[np.ndarray] = []
    for number in grid.touching(bounds):
        box = grid.box(number).meet(bounds)
        runs = stretches(keys.read(box))
        rows = np.searchsorted(wanted, runs.keys).clip(max=len(wanted) - 1)
        if not (mine := wanted[rows] == runs.keys).any():
            continue
        channels = (floats(channel) for image in images for channel in image.read(box))
        for i, channel in enumerate(channels):
            if i == len(values):
                values.append(np.empty(ends[-1], channel.dtype))
            moved = np.where(mine, cursors[rows], -1)
            collect(runs, channel.reshape(-1, box.shape[2]), moved, values[i])
        cursors[rows[mine]] = moved[mine]
    return np.array([quantiles(channel, ends, shares) for channel in values])
