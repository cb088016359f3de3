"""mask="auto": leave out the air around the body, as seen on a lattice that the shape and spacing fix."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from adaslic.ops.space import Triple, triple
from adaslic.pipeline.blocks import NONE, Box
from adaslic.pipeline.fields import Field
from adaslic.pipeline.run import Run

_SAMPLES = 2**21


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


def auto_mask(run: Run, raw: Field, spacing: Sequence[float]) -> Body:
    from adaslic.ops.body import find_body  # SciPy is slow to import

    stride = _lattice(raw.shape, spacing)
    boxes = [box for box in run.grid(raw.shape).boxes if 0 not in box.sampled(stride).shape]
    parts = run.map("find-body", partial(_sample, raw, stride), boxes)
    samples = np.empty((len(parts[0]), *Box(NONE, raw.shape).sampled(stride).stop), parts[0].dtype)
    for box, part in zip(boxes, parts, strict=True):
        samples[:, *box.sampled(stride).slices] = part
    cells = find_body(samples)
    logging.getLogger("adaslic").info("The automatic mask keeps %.0f%% of the image.", 100 * cells.mean())
    return Body(np.pad(cells, (1, 0)), triple([2 * step for step in stride]), raw.shape)


def _lattice(shape: Triple, spacing: Sequence[float]) -> Triple:
    """Strides that are about as long on each axis."""
    sides, stride = np.round(np.divide(spacing, min(spacing)), 2), [1, 1, 1]
    while math.prod(Box(NONE, shape).sampled(triple(stride)).stop) > _SAMPLES:
        axes = [axis for axis in range(3) if stride[axis] < shape[axis]]
        stride[min(axes, key=lambda axis: (stride[axis] + 1) * sides[axis])] += 1
    return triple(stride)


def _sample(raw: Field, stride: Triple, box: Box) -> np.ndarray:
    here = [slice(-start % step, None, step) for start, step in zip(box.start, stride, strict=True)]
    return raw.read(box)[:, *here].copy()
