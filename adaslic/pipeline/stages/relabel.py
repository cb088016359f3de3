"""Connectivity: make every supervoxel one piece, and number them 1..N by first voxel."""

import logging
import math

import numpy as np

from adaslic.ops.cluster import UNCOVERED, VALUES
from adaslic.ops.graph import absorb_strays, components, first_of_each, number_by_first
from adaslic.ops.specks import Graph, Specks
from adaslic.pipeline.fields import Readable
from adaslic.pipeline.goal import Goal
from adaslic.pipeline.run import Run
from adaslic.pipeline.stages.cluster import Clusters
from adaslic.pipeline.stages.pieces import Labelling, Pieces, find_pieces
from adaslic.pipeline.stages.survey import Scan

_TOO_SMALL = 1 / 4  # of the smallest cube that a method aims at
_SPECK = 1 / 32


def relabel(
    run: Run,
    image: Readable,
    scan: Scan,
    clusters: Clusters,
    goal: Goal,
    side: float,
    slack: float,
) -> Labelling:
    """Keep the pieces that are large enough, and give each of the others to its most similar neighbour.

    If that would miss the goal's count by more than the share `slack`, "large enough" moves as far as it
    must. Each island of the valid region keeps at least one piece.
    """
    wanted = goal.n_segments
    fewest = math.ceil((wanted or 0) * (1 - slack))
    pieces = _without_specks(run, image, scan, clusters, _SPECK * scan.space.voxels(side))
    if len(pieces.sums) < fewest:  # noise has shattered the supervoxels, so some specks must stand
        pieces = _without_specks(run, image, scan, clusters, 0)
    worth = np.where(pieces.labels < UNCOVERED, pieces.sizes, 0)
    count = int(np.sum(worth >= max(_TOO_SMALL * scan.space.voxels(side), goal.min_voxels)))
    if wanted:
        count = min(max(count, fewest), int(wanted * (1 + slack)))
    ranking = np.argsort(-worth, kind="stable")
    islands = components(len(worth), pieces.pairs)
    kept = np.zeros(len(worth), bool)
    kept[ranking[first_of_each(islands[ranking])]] = True
    if wanted and kept.sum() > wanted:
        warn_of_islands(int(kept.sum()), wanted)
    else:
        others = ranking[~kept[ranking] & (worth[ranking] >= max(goal.min_voxels, 1))]
        kept[others[: max(count - kept.sum(), 0)]] = True
    means = (pieces.sums[:, 1:-1] / pieces.sums[:, :1]).astype(np.float32)
    return pieces.labelling.renamed(number_by_first(absorb_strays(kept, pieces.pairs, means)))


def _without_specks(run: Run, image: Readable, scan: Scan, clusters: Clusters, below: float) -> Pieces:
    values = clusters.centres[:, VALUES : VALUES + scan.channels].astype(np.float32)
    by_block = [Specks(below, rows + 1, values[rows]) for rows in clusters.members]
    pieces = find_pieces(run, image, scan.space, clusters.labellers, specks=by_block)
    if len(by_block) == 1:
        return pieces
    everywhere = Specks(below, np.arange(1, len(values) + 1, dtype=np.uint32), values)
    graph = Graph(pieces.labels, pieces.sums, pieces.pairs)
    (labels, sums, pairs), names = everywhere.settle(graph, np.empty(0, int))
    return Pieces(pieces.labelling.renamed(names), labels, sums, pairs, pieces.areas)


def warn_of_islands(islands: int, wanted: int) -> None:
    logging.getLogger("adaslic").warning(
        "The region to segment is in %d separate pieces, more than n_segments=%d. Each gets one label.",
        islands,
        wanted,
    )
