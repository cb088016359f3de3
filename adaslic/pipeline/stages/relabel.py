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
from adaslic.pipeline.stages.pieces import Labeller, Labelling, find_pieces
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
    pieces = find_pieces(run, image, scan.space, labellers)
    worth = np.where(pieces.labels < UNCOVERED, pieces.sizes, 0)
    count = int(np.sum(worth >= max(_TOO_SMALL * scan.space.voxels(side), goal.min_voxels)))
    if wanted := goal.n_segments:
        count = min(max(count, math.ceil(wanted * (1 - slack))), int(wanted * (1 + slack)))
    ranking = np.argsort(-worth, kind="stable")
    islands = components(len(worth), pieces.pairs)
    kept = np.zeros(len(worth), bool)
    kept[ranking[first_of_each(islands[ranking])]] = True
    if wanted and kept.sum() > wanted:
        warn_of_islands(int(kept.sum()), wanted)
    else:
        others = ranking[~kept[ranking] & (worth[ranking] >= max(goal.min_voxels, 1))]
        kept[others[: max(count - kept.sum(), 0)]] = True
    means = (pieces.sums[:, 1:] / pieces.sums[:, :1]).astype(np.float32)
    return pieces.labelling.renamed(number_by_first(absorb_strays(kept, pieces.pairs, means)))


def warn_of_islands(islands: int, wanted: int) -> None:
    logging.getLogger("adaslic").warning(
        "The region to segment is in %d separate pieces, more than n_segments=%d. Each gets one label.",
        islands,
        wanted,
    )
