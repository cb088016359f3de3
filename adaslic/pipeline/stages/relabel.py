"""Connectivity: make every supervoxel one piece, and number them 1..N by first voxel."""

import logging
import math
from collections.abc import Sequence

import numpy as np

from adaslic.ops.cluster import UNCOVERED
from adaslic.ops.graph import absorb_strays, components, first_of_each, number_by_first
from adaslic.pipeline.fields import Readable
from adaslic.pipeline.goal import Goal
from adaslic.pipeline.run import Run
from adaslic.pipeline.stages.pieces import Labeller, Labelling, Pieces, find_pieces
from adaslic.pipeline.stages.survey import Scan

_TOO_SMALL = 1 / 4  # of the smallest cube that a method aims at


def relabel(
    run: Run,
    image: Readable,
    scan: Scan,
    labellers: Sequence[Labeller],
    goal: Goal,
    side: float,
    slack: float,
) -> Labelling:
    """Keep the pieces that are large enough, and give each of the others to its most similar neighbour.

    If that would miss the goal's count by more than the share `slack`, "large enough" moves as far as it
    must. Each island of the valid region keeps at least one piece.
    """
    enough = max(_TOO_SMALL * scan.space.voxels(side), goal.min_voxels)
    fewest, most = (
        (math.ceil(goal.n_segments * (1 - slack)), int(goal.n_segments * (1 + slack)))
        if goal.n_segments
        else (0, 0)
    )
    # Pairs of large pieces are needed only if some of those must go, so first try without them.
    for sure in (max(2 * enough, 65), math.inf):
        pieces = find_pieces(run, image, scan.space, labellers, sure)
        worth = np.where(pieces.labels < UNCOVERED, pieces.sizes, 0)
        ranking = np.argsort(-worth, kind="stable")
        kept = _needed(pieces, ranking, pieces.sizes >= sure)
        if (
            not goal.n_segments
            or kept.sum() <= (goal.n_segments if scan.masked else most)
            or sure == math.inf
        ):
            break

    count = int(np.count_nonzero(kept | (worth >= enough)))
    if goal.n_segments:
        count = min(max(count, fewest), most)
        if sure == math.inf and kept.sum() > goal.n_segments:
            warn_of_islands(int(kept.sum()), goal.n_segments)
            count = 0
    others = ranking[~kept[ranking] & (worth[ranking] >= max(goal.min_voxels, 1))]
    kept[others[: max(count - kept.sum(), 0)]] = True
    means = (pieces.sums[:, 1:] / pieces.sums[:, :1]).astype(np.float32)
    return pieces.labelling.renamed(number_by_first(absorb_strays(kept, pieces.pairs, means)))


def _needed(pieces: Pieces, ranking: np.ndarray, sure: np.ndarray) -> np.ndarray:
    """The `sure` pieces, and the best piece of each island that has none of those."""
    islands = components(len(ranking), pieces.pairs)
    best = ranking[first_of_each(islands[ranking])]
    best = np.delete(best, islands[sure])
    needed = sure.copy()
    needed[best] = True
    return needed


def warn_of_islands(islands: int, wanted: int) -> None:
    logging.getLogger("adaslic").warning(
        "The region to segment is in %d separate pieces, more than n_segments=%d. Each gets one label.",
        islands,
        wanted,
    )
