"""Local k-means on overlapping tiles, which advance in lock-step."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from adaslic.ops import cluster as kernels
from adaslic.ops.scale import STEPS
from adaslic.ops.space import Space, Triple
from adaslic.pipeline.blocks import EVERY, NONE, Box, Grid
from adaslic.pipeline.fields import Field, Readable
from adaslic.pipeline.run import Run
from adaslic.pipeline.stages.survey import Scan

_SAMPLES_PER_SUPERVOXEL = 24
_FAIR_SHARE = 0.8  # of its due; a lattice that holds less of a mask has missed thin parts


def weights_for(compactness: float | np.ndarray, channels: int) -> np.ndarray:
    """Each channel's 1 / m² of eq. 1.3, for stored intensities. Channels share one intensity term."""
    weights = np.full(channels, 1 / channels) / np.square(np.multiply(compactness, STEPS, dtype=float))
    return weights.clip(max=1e20).astype(np.float32)


class Samples(NamedTuple):
    """The copy of an image that iterations read."""

    field: Readable
    stride: Triple


def subsample(
    run: Run, image: Readable, scan: Scan, side: float, channels: int | None = None, uneven: bool = False
) -> Samples:
    """Keep every second voxel, or fewer, along axes that have many to a supervoxel of this side.

    Where sizes are `uneven`, many supervoxels are smaller than that, so a volume keeps more.
    """
    stride = scan.space.stride(side, _SAMPLES_PER_SUPERVOXEL * (4 if uneven and scan.space.ndim == 3 else 1))
    if stride != EVERY:
        out = run.field("samples", image.shape, np.uint16, channels or scan.channels, stride)
        valid = sum(
            run.map("subsample", partial(_subsample, image, stride, out), run.grid(image.shape).boxes)
        )
        if is_fair(valid, stride, scan):
            return Samples(out, stride)
    return Samples(image, EVERY)


def is_fair(valid_samples: int, stride: Triple, scan: Scan) -> bool:
    return valid_samples * math.prod(stride) >= _FAIR_SHARE * scan.voxels


def _subsample(image: Readable, stride: Triple, out: Field, box: Box) -> int:
    with out.writing(box.sampled(stride)) as samples:
        samples[:] = image.read(box)[:, :: stride[0], :: stride[1], :: stride[2]]
        return int(np.count_nonzero(samples[0]))


def _members(
    centres: np.ndarray, space: Space, stride: Triple, grid: Grid, overlap: Triple
) -> list[np.ndarray]:
    """For each block, the rows of the centres whose windows reach it."""
    return rows_by_block(kernels.windows(centres, space.spacing, stride), grid, overlap)


def rows_by_block(windows: np.ndarray, grid: Grid, overlap: Triple) -> list[np.ndarray]:
    """For each block, the rows of the windows that reach it or the `overlap` voxels before it."""
    first, members = kernels.bin_boxes(windows, NONE, grid.shape, grid.block, overlap)
    return np.split(members, first[1:-1])


def iterate(
    run: Run,
    samples: Samples,
    space: Space,
    centres: np.ndarray,
    weights: np.ndarray,
    iterations: int,
    tolerance: float = math.inf,
) -> np.ndarray:
    """Move the centres to the means of their members, or of those within `tolerance` grey levels."""
    centres, grid = centres.copy(), run.grid(samples.field.shape)
    task = partial(_sum_members, samples, space, weights, tolerance * STEPS)
    for _ in range(iterations):
        if len(grid.boxes) == 1:
            (sums,) = run.map("cluster", task, grid.boxes, [centres])
        else:
            members = _members(centres, space, samples.stride, grid, NONE)
            sums = np.zeros(centres.shape, np.int64)
            parts = run.map("cluster", task, grid.boxes, [centres.take(rows, axis=0) for rows in members])
            for rows, part in zip(members, parts, strict=True):
                kernels.add_rows(sums, rows, part)
        kernels.move_centres(centres, sums)
    return centres


def _sum_members(
    samples: Samples, space: Space, weights: np.ndarray, tolerance: float, box: Box, centres: np.ndarray
) -> np.ndarray:
    block = samples.field.read(box)
    return kernels.member_sums(block, box.start, samples.stride, space.spacing, centres, weights, tolerance)


@dataclass(frozen=True, eq=False)
class Nearest:
    """Labels one block, and the plane before it, by nearest centre. It holds only that block's centres."""

    spacing: tuple[float, ...]
    weights: np.ndarray
    rows: np.ndarray
    centres: np.ndarray

    def __call__(self, box: Box, image: np.ndarray) -> np.ndarray:
        """1 + the centre's row in the whole table, 0 where not valid, or UNCOVERED and above."""
        return kernels.assign(image, box.start, self.spacing, self.centres, self.rows + 1, self.weights)


class Clusters(NamedTuple):
    """The final, full-resolution assignment. It runs inside the stage that needs it."""

    labellers: Sequence[Callable[[Box, np.ndarray], np.ndarray]]  # one for each block
    members: Sequence[np.ndarray]  # each block's rows of `centres`
    centres: np.ndarray


def nearest(run: Run, space: Space, centres: np.ndarray, weights: np.ndarray) -> Clusters:
    members = _members(centres, space, EVERY, run.grid(space.shape), space.linked)
    labellers = [Nearest(space.spacing, weights, rows, centres.take(rows, axis=0)) for rows in members]
    return Clusters(labellers, members, centres)
