"""Many small pieces that seldom cross a border: SLIC with hardly any compactness, and one sweep."""

import math
from functools import partial

import numpy as np

from adaslic.ops import tuning
from adaslic.ops.cluster import EXTENT, VALUES, windows
from adaslic.ops.grid import grid_cuts
from adaslic.ops.refine import Models
from adaslic.ops.scale import STEPS, ZERO
from adaslic.pipeline.blocks import EVERY, Box
from adaslic.pipeline.goal import SMALLEST_SIDE, Goal
from adaslic.pipeline.run import Run
from adaslic.pipeline.settings import Refined
from adaslic.pipeline.stages.cluster import Nearest, iterate, rows_by_block, subsample, weights_for
from adaslic.pipeline.stages.pieces import Labeller, Pieces, find_pieces
from adaslic.pipeline.stages.refine import Sweeps, model_table
from adaslic.pipeline.stages.scene import Scene
from adaslic.pipeline.stages.seeds import grid_seeds


def oversegment(run: Run, scene: Scene, goal: Goal, settings: Refined) -> Pieces:
    """At least as many pieces as the goal has supervoxels."""
    space, mean = scene.scan.space, scene.mean_voxels
    voxels = max(mean / settings.oversegment, min(SMALLEST_SIDE**space.ndim, mean / 2))
    while voxels >= 2:
        labellers, least = _cluster(run, scene, space.side(voxels)), math.ceil(tuning.SMALLEST_PIECE * voxels)
        pieces = find_pieces(run, scene.image, space, labellers, detail=True, least=least)
        if len(pieces.sums) >= (goal.n_segments or 1):
            return pieces
        voxels /= 4
    labellers = [_every_voxel] * len(run.grid(space.shape).boxes)
    return find_pieces(run, scene.image, space, labellers, detail=True)


def _every_voxel(box: Box, image: np.ndarray) -> np.ndarray:
    """A chessboard, in which every voxel is a piece."""
    return ((1 + sum(np.ogrid[box.slices]) % 2) * (image[0] > 0)).astype(np.uint32)


def _seeds(run: Run, scene: Scene, side: float) -> np.ndarray:
    """A grid. In air it keeps every second seed along each axis, with twice the reach."""
    centres = grid_seeds(run, scene.image, scene.scan, side, move=False)
    air = scene.air.holds(centres[:, :3], centres[:, VALUES:] - ZERO)
    if not air.any():
        return centres
    odd = np.zeros(len(centres), bool)
    for places, cuts in zip(centres.T, grid_cuts(scene.scan.space, side), strict=False):
        odd |= np.searchsorted(cuts, places, "right") % 2 == 0
    centres[air, EXTENT] *= 2
    return centres[~(air & odd)]


def _cluster(run: Run, scene: Scene, side: float) -> list[Labeller]:
    scan, image = scene.scan, scene.image
    space = scan.space
    weights = weights_for(scene.compactness * scene.level / STEPS, scan.channels)  # SLIC's m is one level
    centres = _seeds(run, scene, side)
    samples = subsample(run, image, scan, 2 * side, uneven=True)  # a cluster spans its whole window
    centres = iterate(run, samples, space, centres, weights, 1)

    sweeps, means = Sweeps(image, space, 1), centres[:, VALUES:] - ZERO
    table = model_table(scene, centres[:, :3], np.zeros(len(centres)), means, np.zeros_like(means))
    models = Models(np.arange(1, len(centres) + 1, dtype=np.uint32), table)
    reach = windows(centres, space.spacing, EVERY) + np.outer((-1, 1), sweeps.halo).astype(np.int32)
    return [
        partial(sweeps.label, Nearest(space.spacing, weights, rows, centres[rows]), [models.rows(rows)])
        for rows in rows_by_block(reach, run.grid(space.shape), space.linked)
    ]
