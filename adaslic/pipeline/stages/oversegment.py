"""Many small pieces that seldom cross a border: SLIC, with its boundaries smoothed."""

import math
from dataclasses import dataclass

import numpy as np

from adaslic.ops import refine
from adaslic.ops.cluster import VALUES, assign
from adaslic.pipeline.blocks import Box
from adaslic.pipeline.goal import Goal
from adaslic.pipeline.run import Run
from adaslic.pipeline.settings import Refined
from adaslic.pipeline.stages.cluster import iterate, rows_by_block, subsample, weights_for
from adaslic.pipeline.stages.pieces import Pieces, find_pieces
from adaslic.pipeline.stages.refine import Sweeps, cube_spread, firmness
from adaslic.pipeline.stages.seeds import grid_seeds
from adaslic.pipeline.stages.survey import Scan
from adaslic.pipeline.stages.tissue import Tissue

_ITERATIONS = 1
_SWEEPS = 2
_SMALLEST_SIDE = 3  # voxels; a finer start costs time and gains nothing
_LARGEST_SHARE, _CHEAP_SEEDS = 250, 2**17  # large supervoxels start finer, while that takes few seeds
_LITTLE_TISSUE = 0.25  # with a smaller share, the count crowds into it, and the start must be finer
_CRUMB = 1 / 20  # of a seed's share of the voxels
_MANY = 2**19  # supervoxels; with more, the tables of pieces are most of the memory, so keep fewer
_CRUMB_AMONG_MANY = 1 / 8
_M = 1.5  # SLIC's m at the default compactness; so low, a cluster breaks into pieces that follow edges
_SPATIAL_WEIGHT = 1 / 8  # with a variance of m² / 3, sweeps pay 1.5 times SLIC's distance
_REWARD = 2.0


def oversegment(run: Run, scan: Scan, tissue: Tissue, goal: Goal, settings: Refined) -> Pieces:
    """At least as many pieces as the goal has supervoxels."""
    space = scan.space
    mean, crumb = space.voxels(goal.side), _CRUMB
    if scan.voxels > _MANY * mean:
        crumb = _CRUMB_AMONG_MANY
    elif goal.n_segments:
        mean *= min(max(tissue.share / _LITTLE_TISSUE, 1 / 4), 1)
    voxels = max(mean / settings.oversegment, min(_SMALLEST_SIDE**space.ndim, mean / 2))
    voxels = min(voxels, max(_LARGEST_SHARE, scan.voxels / _CHEAP_SEEDS))
    while voxels >= 2:
        labellers = _cluster(run, scan, tissue, space.side(voxels), settings)
        pieces = find_pieces(
            run, tissue.image, space, labellers, detail=True, least=math.ceil(crumb * voxels)
        )
        if len(pieces.sums) >= (goal.n_segments or 1):
            return pieces
        voxels /= 4
    return find_pieces(
        run, tissue.image, space, [_chessboard] * len(run.grid(space.shape).boxes), detail=True
    )


def _chessboard(box: Box, image: np.ndarray) -> np.ndarray:
    """Every voxel is a piece."""
    return ((1 + sum(np.ogrid[box.slices]) % 2) * (image[0] > 0)).astype(np.uint32)


@dataclass(frozen=True, eq=False)
class _Smoothed:
    """Labels a block by nearest centre, and sweeps it. It holds only that block's centres."""

    sweeps: Sweeps
    weights: np.ndarray
    model: np.ndarray  # that every centre has, but for its place and its means
    centres: np.ndarray

    def __call__(self, box: Box, image: np.ndarray) -> np.ndarray:
        names = np.arange(1, len(self.centres) + 1, dtype=np.uint32)
        table = self.model.repeat(len(names), axis=0)
        table[:, : refine.SHAPE], table[:, refine.TONES :: 2] = self.centres[:, :3], self.centres[:, VALUES:]

        def nearest(outer: Box, block: np.ndarray) -> np.ndarray:
            return assign(block, outer.start, self.sweeps.space.spacing, self.centres, names, self.weights)

        return self.sweeps.label(nearest, names, table, box, image)


def _cluster(run: Run, scan: Scan, tissue: Tissue, side: float, settings: Refined) -> list[_Smoothed]:
    space, image = scan.space, tissue.image
    m = _M * firmness(settings) / math.sqrt(tissue.grain)
    weights = weights_for(m, scan.channels)
    centres = grid_seeds(run, image, scan, side, move=False)
    centres = iterate(run, subsample(run, image, scan, side), space, centres, weights, _ITERATIONS)

    sweeps = Sweeps(image, space, _SWEEPS, _SPATIAL_WEIGHT, _REWARD)
    spread, blank = cube_spread(space, side)[None], np.zeros((1, scan.channels))
    model = refine.models(np.zeros((1, 3)), spread, blank, blank + m * m / 3, (_SPATIAL_WEIGHT, 0.5))
    windows = refine.windows(centres[:, :3], spread, sweeps.halo)
    members = rows_by_block(windows, run.grid(space.shape), space.linked)
    return [_Smoothed(sweeps, weights, model, centres.take(rows, axis=0)) for rows in members]
