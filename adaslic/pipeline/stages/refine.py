"""Passes of refinement. Each sweeps the boundaries against frozen models, and measures the next ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from adaslic.ops import tuning
from adaslic.ops.cluster import add_rows
from adaslic.ops.dark import Dark, contrast_weight
from adaslic.ops.moments import centroids_of, means_of, region_moments, variances_of
from adaslic.ops.refine import Models, sweep
from adaslic.ops.scale import ZERO
from adaslic.ops.space import Space, Triple, triple
from adaslic.pipeline.blocks import NONE, Box
from adaslic.pipeline.fields import Field, Readable
from adaslic.pipeline.run import Run
from adaslic.pipeline.settings import Refined
from adaslic.pipeline.stages.pieces import Labeller, Labelling
from adaslic.pipeline.stages.scene import Scene


class Regions(NamedTuple):
    """Labels 1..N, their moments, and which are air. Voxels that no region holds yet have label N + 1."""

    labelling: Labelling
    sums: np.ndarray
    air: np.ndarray


def model_table(
    scene: Scene, centroids: np.ndarray, sizes: np.ndarray, means: np.ndarray, variances: np.ndarray
) -> np.ndarray:
    """The table of `Models`. Means and variances are (region, channel), as the moments give them."""
    space, channels = scene.scan.space, means.shape[1]
    # A large region measures distance in its own sides, or it would lose its rim to every neighbour.
    growth = np.maximum(sizes / scene.mean_voxels, 1) ** (1 / max(space.ndim, 1))
    weights = contrast_weight(abs(means).max(axis=1), Dark.of(tuning.BORDER_DARK_LEVEL, scene.level))
    variances = scene.variance(tuning.BORDER_VARIANCE) + tuning.OWN_VARIANCE * variances.T
    table = np.zeros((1 + channels, len(means), 4), np.float32)
    table[0, :, :3] = centroids
    table[0, :, 3] = tuning.BORDER_DISTANCE_WEIGHT / (growth * space.side(scene.mean_voxels)) ** 2
    table[1:, :, 0], table[1:, :, 1] = (
        means.T + ZERO,
        weights / (variances * channels),
    )
    return table


@dataclass(frozen=True, eq=False)
class Sweeps:
    """What the blocks of one pass share."""

    image: Readable
    space: Space
    count: int

    @property
    def halo(self) -> Triple:
        return triple([2 * self.count * linked for linked in self.space.linked])

    def label(self, start: Labeller, parts: Sequence[Models], box: Box, image: np.ndarray) -> np.ndarray:
        """Sweep the labels that `start` gives. A label's model may be in several of the `parts`."""
        outer = box.grow(self.halo).clip(self.space.shape)
        block = image if outer == box else self.image.read(outer)
        labels, rows = np.unique(np.concatenate([part.labels for part in parts]), return_index=True)
        models = Models(labels, np.concatenate([part.table for part in parts], axis=1).take(rows, axis=1))
        wanted = box.shift(outer.start, -1)
        return sweep(start(outer, block), block, outer.start, wanted, self.space, models, self.count)


def _read_labels(labels: Readable, box: Box, image: np.ndarray) -> np.ndarray:
    return labels.read(box)


def _reach(box: Box, space: Space, halo: Triple) -> Box:
    """What a block's labeller reads: the plane before it, and the halo."""
    return box.grow(halo).grow(space.linked, NONE)


def unchanged(regions: Regions, space: Space, halo: Triple = NONE) -> list[Labeller]:
    """Labellers that give the regions as they are."""
    labelling = regions.labelling
    return [partial(_read_labels, labelling.part(_reach(box, space, halo))) for box in labelling.grid.boxes]


def refine(run: Run, scene: Scene, regions: Regions, settings: Refined) -> Sequence[Labeller]:
    """The last pass is left to the stage that calls these labellers."""
    space, sums, grid = scene.scan.space, regions.sums, regions.labelling.grid
    last = Sweeps(scene.image, space, tuning.LAST_SWEEPS)
    labellers = unchanged(regions, space, last.halo)
    held = [np.unique(regions.labelling.tables[number]) for number in range(len(grid.boxes))]
    for done in range(settings.passes):
        if done:
            field = run.field("refined", space.shape, np.uint32)
            parts = run.map("refine", partial(_refine, scene.image, field), labellers, grid.boxes)
            sums, held = np.zeros((len(sums) + 1, sums.shape[1]), np.int64), [labels for labels, _ in parts]
            for labels, part in parts:
                add_rows(sums, labels - 1, part)
            labellers, sums = [partial(_read_labels, field)] * len(grid.boxes), sums[:-1]
        sweeps = last if done == settings.passes - 1 else replace(last, count=1)
        models = [_models(scene, sums, labels) for labels in held]
        nearby = ([models[n] for n in grid.touching(_reach(box, space, last.halo))] for box in grid.boxes)
        labellers = [partial(sweeps.label, *pair) for pair in zip(labellers, nearby, strict=True)]
    return labellers


def _refine(image: Readable, out: Field, labeller: Labeller, box: Box) -> tuple[np.ndarray, np.ndarray]:
    block = image.read(box)
    out.write(box, labels := labeller(box, block))
    return region_moments(labels, block, box.start)


def _models(scene: Scene, sums: np.ndarray, labels: np.ndarray) -> Models:
    """For those of the labels that are regions."""
    labels = labels[(labels > 0) & (labels <= len(sums))]
    rows = sums[labels - 1]
    table = model_table(scene, centroids_of(rows), rows[:, 0], means_of(rows), variances_of(rows))
    return Models(labels, table)
