"""Join the pieces that blocks found on their own.

Each block also labels the plane of voxels just before it. Pieces of two blocks that hold the same voxel
are one piece, and any two neighbouring voxels, even diagonal ones, lie together in some block.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from adaslic.ops.graph import components
from adaslic.ops.pieces import anchors
from adaslic.ops.space import Triple
from adaslic.pipeline.blocks import NONE, Box


class Seams(NamedTuple):
    """A few of the voxels that a block shares with others, by global index, and its piece at each."""

    voxels: np.ndarray
    pieces: np.ndarray


def overlap(box: Box, linked: Triple) -> Box:
    return box.grow(linked, NONE).meet(Box(NONE, box.stop))


def seams_of(pieces: np.ndarray, outer: Box, box: Box, shape: Triple, linked: Triple) -> Seams:
    """For a block of pieces that holds `outer`, the overlap of `box`."""
    planes = [(axis, 0) for axis in range(3) if outer.start[axis] < box.start[axis]]
    planes += [(a, outer.shape[a] - 1) for a in range(3) if linked[a] and box.stop[a] < shape[a]]
    found = np.concatenate([np.empty((3, 0), int), *(anchors(pieces, *plane, linked) for plane in planes)], 1)
    return Seams(np.ravel_multi_index(tuple((found.T + outer.start).T), shape), pieces[*found])


def stitch(seams: Sequence[Seams], counts: Sequence[int]) -> list[np.ndarray]:
    """For each block, the group of each of its `counts` pieces. Groups are numbered from 0."""
    offsets = np.cumsum([0, *counts])
    voxels = np.concatenate([seam.voxels for seam in seams])
    nodes = np.concatenate([seam.pieces + offset for seam, offset in zip(seams, offsets, strict=False)])
    order = np.argsort(voxels)
    shared = np.flatnonzero(np.diff(voxels[order]) == 0)
    pairs = np.stack([nodes[order[shared]], nodes[order[shared + 1]]], axis=1).astype(np.uint32)
    return np.split(components(int(offsets[-1]), pairs), offsets[1:-1])
