"""Merge pieces down to the goal's count. It works on their tables, and reads no voxel."""

import math
from typing import NamedTuple

import numpy as np

from adaslic.ops.air import Air
from adaslic.ops.merge import Costs, Graph, Merger
from adaslic.ops.moments import means_of, tones, typical_variance
from adaslic.ops.space import Space
from adaslic.pipeline.goal import Goal
from adaslic.pipeline.run import Run
from adaslic.pipeline.stages.pieces import Labelling, Pieces
from adaslic.pipeline.stages.refine import Regions
from adaslic.pipeline.stages.relabel import warn_of_islands

_SPATIAL_WEIGHT = 0.12  # of the squared distance between centroids, in sides of a supervoxel
_THICK_POWER = 0.75
_TYPICAL_FLOORS = 1.5
_LEAST_FLOOR = 3.0
_SPARE = 1.1  # some regions vanish as they are refined
_FAR = 3  # times the count; until tissue is down to this, more regions may merge in a round
_HASTY_SHARE = 0.9
_NEAR = 1.5  # times the count; by then, what is still thin is a shell of partial volume
_CRUMB = 1 / 8  # of the mean size
_LARGEST_CRUMB = 30  # voxels; more may be a lesion
_SLIVER = 0.1  # of the mean side, and one voxel at most
_LEAST_TISSUE = 8  # supervoxels' worth; in less, air is not told apart
_SAMPLES = 2**16


class Budget(NamedTuple):
    """How many supervoxels to make, and what merges cost on the way."""

    target: int
    count_air: bool
    voxels: float  # of the mean supervoxel in tissue
    air: Air
    costs: Costs
    sliver: float  # regions that are thinner merge before others too

    @property
    def crumb(self) -> float:
        """Regions with fewer voxels merge before any others."""
        return min(_CRUMB * self.voxels, _LARGEST_CRUMB)


def budget_for(
    sums: np.ndarray, valid: int, space: Space, air: Air, goal: Goal, firm: float = 1, grain: float = 1
) -> Budget:
    """From the moments of small regions that hold most of the `valid` voxels."""
    solid = ~air.holds(means_of(sums))
    tissue = valid * int(sums[solid, 0].sum()) / int(sums[:, 0].sum())
    if tissue < _LEAST_TISSUE * (1 if goal.n_segments else space.voxels(goal.side)):
        tissue, air = valid, Air.none(air.limits.size)
    count = goal.n_segments or max(round(tissue / space.voxels(goal.side)), 1)
    voxels = max(tissue / count, goal.min_voxels, 1)
    sample = np.flatnonzero(solid)[:: math.ceil(len(sums) / _SAMPLES)]
    floors = _TYPICAL_FLOORS / grain * typical_variance(tones(sums[sample]).variances) + _LEAST_FLOOR
    weights = spatial_weights(space, voxels, firm * grain)
    costs, sliver = Costs(floors, weights, float(goal.min_voxels)), min(_SLIVER * space.side(voxels), 1)
    return Budget(count, bool(goal.n_segments), voxels, air, costs, sliver)


def spatial_weights(space: Space, voxels: float, firm: float) -> np.ndarray:
    """A thick slice blurs what lies in it, so across it intensity says less, and distance more."""
    steps = np.multiply(space.spacing, space.linked)
    thickness = steps / steps[steps > 0].prod() ** (1 / max(space.ndim, 1))
    return _SPATIAL_WEIGHT * thickness**_THICK_POWER * (firm * steps / space.side(voxels)) ** 2


def merger_for(
    sums: np.ndarray, pairs: np.ndarray, areas: np.ndarray, budget: Budget, threads: int
) -> Merger:
    """It uses up these tables."""
    return Merger(Graph(sums, pairs, areas, budget.air.holds(means_of(sums))), budget.costs, threads)


def merge_roughly(run: Run, pieces: Pieces, budget: Budget) -> Regions:
    merger = merger_for(pieces.sums, pieces.pairs, pieces.areas, budget, run.scheduler.threads)
    merger.merge(math.ceil(_FAR * budget.target), count_air=False, share=_HASTY_SHARE)
    spare = math.ceil(_SPARE * budget.target)
    merger.merge(spare, budget.count_air, budget.crumb)
    merger.merge(math.ceil(_NEAR * budget.target), budget.count_air)
    merger.merge_slivers(spare, budget.count_air, budget.sliver)
    merger.merge(spare, budget.count_air)
    names = np.append(merger.groups(), np.uint32(len(merger.live)))
    return Regions(pieces.labelling.renamed(names), merger.graph.sums[merger.live])


def merge_exactly(run: Run, pieces: Pieces, budget: Budget, goal: Goal) -> Labelling:
    merger = merger_for(pieces.sums, pieces.pairs, pieces.areas, budget, run.scheduler.threads)
    merger.merge(budget.target, budget.count_air, below=budget.crumb)
    merger.merge_slivers(budget.target, budget.count_air, budget.sliver)
    merger.merge(1, below=goal.min_voxels)
    merger.merge(budget.target, budget.count_air)
    if goal.n_segments and len(merger.live) > goal.n_segments:
        warn_of_islands(len(merger.live), goal.n_segments)
    return pieces.labelling.renamed(np.append(merger.groups(), np.uint32(0)))
