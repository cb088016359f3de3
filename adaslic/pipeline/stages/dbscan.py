"""DBSCAN supervoxels. Each cluster depends on all before it, so the whole image is one task."""

import math
from functools import partial
from typing import Any

import numpy as np

from adaslic.ops import dbscan as kernels
from adaslic.ops.graph import components, number_by_first
from adaslic.ops.pieces import contacts, look_up
from adaslic.ops.space import Space
from adaslic.pipeline.blocks import NONE, Box, Grid
from adaslic.pipeline.fields import Field
from adaslic.pipeline.goal import Goal
from adaslic.pipeline.run import Run
from adaslic.pipeline.settings import DBSCAN
from adaslic.pipeline.stages.pieces import Labelling
from adaslic.pipeline.stages.relabel import warn_of_islands
from adaslic.pipeline.stages.survey import Scan

_SEARCH_START = 0.6  # of the mean volume; merging leaves supervoxels above the limit
_SPARED = 1 / 4  # of the limit
_SEARCH_ROUNDS = 10
_SEARCH_SLACK = 0.02


def grow_and_merge(run: Run, scan: Scan, goal: Goal, settings: DBSCAN) -> tuple[Labelling, float]:
    """The labels, and the side S of the size limit that gave about the wanted count."""
    shape = scan.space.shape
    out = run.field("clusters", shape, np.uint32)
    wanted = goal.n_segments or max(round(scan.voxels / scan.space.voxels(goal.side)), 1)
    task = partial(_search, scan, wanted, goal.min_voxels, settings)
    ((count, islands, limit),) = run.map("dbscan", task, [out])
    if goal.n_segments and islands > goal.n_segments:
        warn_of_islands(islands, goal.n_segments)
    names = {0: np.arange(count + 1, dtype=np.uint32)}
    return Labelling(out, Grid(shape, shape), names, count), scan.space.side(limit)


def _search(scan: Scan, wanted: int, least: int, settings: DBSCAN, out: Field) -> tuple[int, int, float]:
    """Scale the limit by each miss, within a bracket, and keep the attempt that came closest."""
    whole = Box(NONE, scan.space.shape)
    framed = whole.grow(scan.space.linked)
    image = scan.image.read(framed)
    low, high = max(least, 0.5), 2.0 * scan.voxels
    limit = max(_SEARCH_START * scan.voxels / wanted, low) if wanted > 1 else scan.voxels
    best: Any = None
    for _ in range(_SEARCH_ROUNDS):
        spared = max(_SPARED * limit, least) if limit < scan.voxels else math.inf
        clusters, names, islands = _attempt(image, scan.space, limit, spared, settings)
        count = int(names.max())
        miss = abs(count / max(wanted, islands) - 1)
        if best is None or miss < best[0]:
            best = miss, clusters, names, limit
        low, high = (limit, high) if count > wanted else (low, limit)
        if not miss or (miss <= _SEARCH_SLACK and islands < wanted) or math.floor(high) <= low:
            break
        limit = scan.voxels if islands >= wanted else limit * count / wanted
        limit = limit if low < limit < high else math.sqrt(low * high)
    _, clusters, names, limit = best
    look_up(names, clusters.reshape(-1), clusters.reshape(-1))
    out.write(whole, clusters[whole.within(framed)])
    return int(names.max()), islands, limit


def _attempt(
    image: np.ndarray, space: Space, limit: float, spared: float, settings: DBSCAN
) -> tuple[Any, Any, int]:
    """The grown clusters, each one's final label, and the number of islands."""
    clusters, count = kernels.grow(image, space, limit, settings.seed_weight, settings.threshold)
    pairs = contacts(clusters, count + 1, space.linked)
    hosts = kernels.merge(
        kernels.measure(clusters, count, image), pairs, float(limit), float(spared), space.spacing
    )
    return clusters, number_by_first(hosts), int(components(count + 1, pairs).max())
