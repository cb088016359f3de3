"""Passes of refinement. Each sweeps the boundaries against frozen models, and measures the next ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from adaslic.ops import refine as kernels
from adaslic.ops.cluster import add_rows
from adaslic.ops.moments import region_moments, tones, typical_variance
from adaslic.ops.space import Space, Triple, triple
from adaslic.pipeline.blocks import NONE, Box
from adaslic.pipeline.fields import Field, Readable
from adaslic.pipeline.run import Run
from adaslic.pipeline.settings import Refined
from adaslic.pipeline.stages.cluster import rows_by_block
from adaslic.pipeline.stages.pieces import Labeller, Labelling
from adaslic.pipeline.stages.tissue import Tissue

_SWEEPS = 2
_SPATIAL_WEIGHT = 0.4
_REWARD = 0.5  # for each neighbour with the same label
_CUBE_SHARE = 0.03  # of a model's covariance
_OWN_SHARE = 0.8  # of a model's variance
_TYPICAL_SHARE = 0.12
_LEAST_VARIANCE = 5.0


class Regions(NamedTuple):
    """Labels 1..N and their moments. Voxels that no region holds yet have label N + 1."""

    labelling: Labelling
    sums: np.ndarray


def firmness(settings: Refined) -> float:
    """Compactness, as a multiple of the default."""
    return float(np.clip(settings.compactness / Refined.compactness, 1e-4, 1e4))


def cube_spread(space: Space, side: float) -> np.ndarray:
    """The covariance of a cube's voxels."""
    return np.r_[np.maximum(side / np.array(space.spacing), 1) ** 2 / 12, 0, 0, 0]


@dataclass(frozen=True, eq=False)
class Sweeps:
    """What the blocks of one pass share."""

    image: Readable
    space: Space
    count: int
    spatial_weight: float
    reward: float

    @property
    def halo(self) -> Triple:
        return triple([2 * self.count * linked for linked in self.space.linked])

    def label(
        self, start: Labeller, names: np.ndarray, table: np.ndarray, box: Box, image: np.ndarray
    ) -> np.ndarray:
        """Sweep the labels that `start` gives. See `ops.refine.sweep`."""
        space, outer = self.space, box.grow(self.halo).clip(self.space.shape)
        block = image if outer == box else self.image.read(outer)
        areas = np.divide(space.linked, space.spacing)
        rewards = (self.reward * areas / areas[areas > 0].prod() ** (1 / max(space.ndim, 1))).astype(
            np.float32
        )
        labels, wanted = start(outer, block), box.shift(outer.start, -1)
        return kernels.sweep(
            labels,
            block,
            outer.start,
            wanted,
            space.linked,
            names,
            table,
            rewards,
            self.spatial_weight,
            self.count,
        )


def read_labels(labels: Readable, box: Box, image: np.ndarray) -> np.ndarray:
    return labels.read(box)


def unchanged(regions: Regions, space: Space, halo: Triple = NONE) -> list[Labeller]:
    """Labellers that give the regions as they are."""
    labelling = regions.labelling
    boxes = [box.grow(halo).grow(space.linked, NONE) for box in labelling.grid.boxes]
    return [partial(read_labels, labelling.part(box)) for box in boxes]


def refine(run: Run, space: Space, tissue: Tissue, regions: Regions, settings: Refined) -> Sequence[Labeller]:
    """The last pass is left to the stage that calls these labellers."""
    sweeps, sums = Sweeps(tissue.image, space, _SWEEPS, _SPATIAL_WEIGHT * tissue.grain, _REWARD), regions.sums
    labellers, boxes = unchanged(regions, space, sweeps.halo), run.grid(space.shape).boxes
    for done in range(settings.passes):
        if done:
            field, sums = (
                run.field("refined", space.shape, np.uint32),
                np.zeros((len(sums) + 1, sums.shape[1]), int),
            )
            for labels, part in run.map("refine", partial(_refine, tissue.image, field), labellers, boxes):
                add_rows(sums, labels - 1, part)
            labellers, sums = [partial(read_labels, field)] * len(boxes), sums[:-1]
        names, table, windows = _models(sums, space, tissue, sweeps.halo, firmness(settings))
        members = rows_by_block(windows, run.grid(space.shape), space.linked)
        labellers = [
            partial(sweeps.label, start, names[rows], table.take(rows, axis=0))
            for start, rows in zip(labellers, members, strict=True)
        ]
    return labellers


def _refine(image: Readable, out: Field, labeller: Labeller, box: Box) -> tuple[np.ndarray, np.ndarray]:
    block = image.read(box)
    out.write(box, labels := labeller(box, block))
    return region_moments(labels, block, box.start)


def _models(
    sums: np.ndarray, space: Space, tissue: Tissue, halo: Triple, firm: float
) -> tuple[np.ndarray, ...]:
    """The labels that have voxels, their models, and their windows."""
    rows = np.flatnonzero(sums[:, 0])
    sums = sums[rows]
    means, variances = tones(sums)
    solid = ~tissue.air.holds(means)
    centroids, spread = kernels.covariances(sums)
    mean_size = sums[solid if solid.any() else ~solid, 0].sum() / max(solid.sum() or len(sums), 1)
    spread = (1 - _CUBE_SHARE) * spread + _CUBE_SHARE * cube_spread(space, space.side(max(mean_size, 1)))
    variances = (
        _OWN_SHARE * variances
        + _TYPICAL_SHARE / tissue.grain * typical_variance(variances[solid])
        + _LEAST_VARIANCE
    )
    table = kernels.models(centroids, spread, means, variances, (_SPATIAL_WEIGHT * tissue.grain, 0.5 / firm))
    return (rows + 1).astype(np.uint32), table, kernels.windows(centroids, spread, halo)
