"""How many separate pieces the valid region has. Each will be a supervoxel, so each costs memory."""

from functools import partial

import numpy as np

from adaslic.ops.pieces import find_pieces
from adaslic.ops.space import Space, Triple
from adaslic.pipeline.blocks import Box
from adaslic.pipeline.fields import Readable
from adaslic.pipeline.run import Run


def count_islands(run: Run, valid: Readable, space: Space) -> tuple[int, int]:
    """The voxels that are not 0, and their islands. An island counts once for each block that it lies in."""
    counts = run.map("islands", partial(_count, valid, space.linked), run.grid(space.shape).boxes)
    voxels, islands = np.sum(counts, axis=0).tolist()
    return voxels, islands


def _count(valid: Readable, linked: Triple, box: Box) -> tuple[int, int]:
    inside = valid.read(box).reshape(-1, *box.shape)[0] != 0
    return int(np.count_nonzero(inside)), islands_in(inside, linked)


def islands_in(inside: np.ndarray, linked: Triple) -> int:
    return len(find_pieces(inside.view(np.uint8), linked)[1]) - 1
