"""Merge pieces down to the goal's count. It works on their tables, and reads no voxel."""

import math

import numpy as np

from adaslic.ops import tuning
from adaslic.ops.dark import Dark
from adaslic.ops.merge import Graph, Merger
from adaslic.ops.merge_cost import Costs
from adaslic.ops.moments import centroids_of, means_of
from adaslic.pipeline.goal import SMALLEST_SIDE, Goal
from adaslic.pipeline.run import Run
from adaslic.pipeline.stages.pieces import Labelling, Pieces
from adaslic.pipeline.stages.refine import Regions
from adaslic.pipeline.stages.relabel import warn_of_islands
from adaslic.pipeline.stages.scene import Scene


def crumb_size(scene: Scene) -> float:
    """Fewer voxels than this make a cube of under half the mean side, and too small to be a lesion."""
    ndim = scene.scan.space.ndim
    return min(scene.mean_voxels / 2**ndim, (SMALLEST_SIDE - 0.5) ** ndim)


def costs_for(scene: Scene, goal: Goal) -> Costs:
    space, large = scene.scan.space, tuning.LARGE_SIZE if goal.n_segments else tuning.LARGE_SIZE_FOR_SIZE
    steps = np.multiply(space.spacing, space.linked) / space.side(scene.mean_voxels)
    return Costs(
        least_variance=scene.variance(tuning.LEAST_VARIANCE),
        contrast_variance=scene.variance(tuning.CONTRAST_VARIANCE),
        dark=Dark.of(tuning.MERGE_DARK_LEVEL, scene.level),
        large_voxels=large * scene.mean_voxels,
        distance_weights=tuple((tuning.MERGE_DISTANCE_WEIGHT * steps**2).tolist()),
        air_cost=tuning.AIR_COST,
        min_voxels=float(max(goal.min_voxels, crumb_size(scene))),
        undersized_cost=tuning.RARE_SHARE,
    )


def air_among(scene: Scene, sums: np.ndarray) -> np.ndarray:
    return scene.air.holds(centroids_of(sums), means_of(sums))


def _merger(run: Run, scene: Scene, pieces: Pieces, air: np.ndarray, goal: Goal) -> Merger:
    """It uses up the pieces' tables."""
    graph = Graph(pieces.sums, pieces.pairs, pieces.areas, air)
    return Merger(graph, costs_for(scene, goal), run.scheduler.threads)


def _target(scene: Scene, merger: Merger, goal: Goal) -> int:
    """The count that was asked for, or else that of the supervoxels in tissue."""
    air = merger.graph.air
    return goal.n_segments or max(round((scene.scan.voxels - merger.sizes[air].sum()) / scene.mean_voxels), 1)


def merge_roughly(run: Run, scene: Scene, pieces: Pieces, goal: Goal, spare: float) -> Regions:
    """To the share `spare` above the count."""
    merger = _merger(run, scene, pieces, air_among(scene, pieces.sums), goal)
    merger.merge(math.ceil((1 + spare) * _target(scene, merger, goal)), bool(goal.n_segments))
    names = np.append(merger.groups(), np.uint32(len(merger.live)))
    graph, live = merger.graph, merger.live
    return Regions(pieces.labelling.renamed(names), graph.sums[live], graph.air[live])


def merge_exactly(run: Run, scene: Scene, pieces: Pieces, regions: Regions, goal: Goal) -> Labelling:
    """`pieces` are those of the `regions`, once refined."""
    air = np.append(regions.air, False)[pieces.labels - 1]
    merger = _merger(run, scene, pieces, air, goal)
    target = _target(scene, merger, goal)
    merger.merge(goal.n_segments or 1, below=crumb_size(scene))
    merger.merge(1, below=goal.min_voxels)
    merger.merge(target, bool(goal.n_segments))
    if goal.n_segments and len(merger.live) > goal.n_segments:
        warn_of_islands(len(merger.live), goal.n_segments)
    return pieces.labelling.renamed(np.append(merger.groups(), np.uint32(0)))
