"""Where the air is: one decision for `size`, `n_segments`, `merge` and mask="auto"."""

import itertools
import logging
import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from adaslic.ops import air as kernels
from adaslic.ops.air import Air
from adaslic.ops.space import Space, Triple, triple
from adaslic.pipeline.blocks import EVERY, NONE, Box
from adaslic.pipeline.fields import Readable
from adaslic.pipeline.run import Run
from adaslic.pipeline.stages.survey import Scan, with_headroom

_MOST_CELLS = 2**17
_LEAST_CELL = 8  # voxels


def find_air(run: Run, scan: Scan) -> Air:
    """In a scan `with_headroom`. Nothing inside a mask is air."""
    space, none = scan.space, Air.none(scan.space.shape, scan.channels, scan.voxels)
    if scan.image.mask is not None:
        return none
    (padding,) = run.map("padding", _padding, [scan.image])
    cell, boxes = _cell(space), run.grid(space.shape).boxes
    sums = np.zeros((1 + scan.channels, *Box(NONE, space.shape).sampled(cell).stop), np.int64)
    for box, part in zip(boxes, run.map("air", partial(_sum, scan.image, cell, padding), boxes), strict=True):
        sums[:, *_touched(box, cell).slices] += part
    return kernels.find_air(sums, padding, cell) or none


def _cell(space: Space) -> Triple:
    """About as long on each axis, and fixed by the shape and spacing."""
    voxels = max(math.prod(space.shape) / _MOST_CELLS, _LEAST_CELL)
    return triple(np.ceil(space.extent(space.side(voxels))))


def _padding(image: Readable) -> np.ndarray:
    corners = map(triple, itertools.product(*((0, length - 1) for length in image.shape)))
    return kernels.padding_of(np.array([image.read(Box(at, at).grow(NONE, EVERY)).ravel() for at in corners]))


def _touched(box: Box, cell: Triple) -> Box:
    return Box(triple(np.floor_divide(box.start, cell)), box.sampled(cell).stop)


def _sum(image: Readable, cell: Triple, padding: np.ndarray, box: Box) -> np.ndarray:
    sums = np.zeros((1 + len(padding), *_touched(box, cell).shape), np.int64)
    kernels.cell_sums(image.read(box), box.start, cell, padding, sums)
    return sums


@dataclass(frozen=True, eq=False)
class Body:
    """A view of coarse cells, each `cell` voxels wide, at the image's resolution."""

    cells: np.ndarray  # with a border of False
    cell: Triple
    shape: Triple

    def read(self, box: Box) -> np.ndarray:
        block = self.cells
        places = [np.arange(start, stop) for start, stop in zip(*box, strict=True)]
        picks = [
            np.where((at >= 0) & (at < length), at // side + 1, 0)
            for at, side, length in zip(places, self.cell, self.shape, strict=True)
        ]
        for axis in (2, 1, 0):  # the last copies are then of whole rows and planes
            block = block.take(picks[axis], axis)
        return block


def auto_mask(run: Run, scan: Scan) -> Body:
    """The body, and a margin so that supervoxels find the skin themselves."""
    air = find_air(run, with_headroom(scan)[0])
    cells = kernels.grown(air.body)
    logging.getLogger("adaslic").info("The automatic mask keeps %.0f%% of the image.", 100 * cells.mean())
    return Body(np.pad(cells, (1, 0)), air.cell, scan.space.shape)
