"""What a plan learns from the voxels: the mask's extent, and how large the driver's tables will grow.

Those tables hold stray pieces, of which noise sheds twenty times as many as tissue. So the method is tried
on a sample of the image.
"""

import math
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from adaslic.errors import InputError
from adaslic.ops.space import Space, Triple, triple
from adaslic.pipeline.analysis.passes import boxes_of, passing
from adaslic.pipeline.blocks import EVERY, NONE, Box, Grid, multiple_of, whole_strides
from adaslic.pipeline.compute import Compute
from adaslic.pipeline.fields import field_of, shape_3d
from adaslic.pipeline.job import Job
from adaslic.pipeline.methods import settings_for
from adaslic.pipeline.notes import taking_notes
from adaslic.pipeline.plan import Plan
from adaslic.pipeline.run import running
from adaslic.pipeline.stages.islands import count_islands, islands_in
from adaslic.pipeline.stages.survey import Mask, bounding_box
from adaslic.storage.volume import Volume

_TILE_VOXELS = 32**3
_TILES = 3  # along each axis
_FACE_POWER = 0.7  # as measured: blocks with half the faces report more than half the pieces
_MARGIN = 1.3  # for what a sample misses


class Forecast:
    """`space`, `voxels` and `islands` describe the part of the image that the job will segment."""

    def __init__(self, job: Job, compute: Compute) -> None:
        self.job, self.crop = job, Box(NONE, job.space.shape)
        self.space, self.voxels, self.islands = job.space, math.prod(job.image.shape), 0
        if job.mask is not None:
            here = Compute(memory=compute.memory, scheduler="threads", threads=compute.threads)
            with passing([job.mask], here) as (run, (field,)):
                mask = Mask(replace(field, channels=None), job.request.mask_label)
                self.crop = bounding_box(run, mask)
                self.space = job.space_of(self.crop.shape)
                self.voxels, self.islands = count_islands(run, replace(mask, crop=self.crop), self.space)
        self.tile = multiple_of(EVERY, triple([-(-n // _TILES) for n in self.crop.shape]), _TILE_VOXELS)
        self.sample = self._mosaic(job.image)
        inside = np.ones(self.sample.shape[1:], bool)
        if job.mask is not None:
            mask = Mask(field_of(self._mosaic(job.mask)[0], inside.shape), job.request.mask_label)
            inside = mask.read(Box(NONE, mask.shape))
        covering = np.delete(self.sample, job.image.partial_channels, axis=0)
        self.valid = inside & np.isfinite(covering).all(axis=0)
        if (self.valid != inside).any():  # NaN can leave islands too
            islands = islands_in(self.valid, self.space.linked) * self.voxels // int(inside.sum())
            self.islands = max(self.islands, islands)

    def allowing_for_image(self, plan: Plan) -> Plan:
        """Tables grow with the voxels, and with the faces between blocks. Two trials give the two rates."""
        if not (plan.blockwise and self.valid.any()):
            return plan
        sample = self._sample_job(mean=self.voxels / max(plan.supervoxels, 1))
        whole, cut = (_table_bytes(sample, block) for block in (sample.space.shape, self.tile))
        faces = _faces(self.space, shape_3d(plan.block))
        ratio = faces / (_faces(sample.space, whole_strides(self.tile)) or math.inf)
        rate = whole + max(cut - whole, 0) * max(ratio, ratio**_FACE_POWER)
        return plan.with_summaries(_MARGIN * rate * self.voxels)

    def _sample_job(self, mean: float) -> Job:
        """The job on the sample, with supervoxels of `mean` voxels."""
        job, request, ndim = self.job, self.job.request, len(self.job.image.shape)
        if request.seeds:
            request = replace(request, method=settings_for(request.method, {"seeds": None}), size=None)
        if request.n_segments:
            request = replace(request, n_segments=max(round(self.valid.sum() / mean), 1))
        elif not (request.size or request.r_min):
            size = max(self.space.side(mean) * self.space.unit, request.min_size or 0)
            request = replace(request, size=size)
        request = replace(request, mask_label=None, auto_mask=False, keep_stages=False)
        shape = self.valid.shape[-ndim:]
        image = Volume(self.sample.reshape(-1, *shape), spacing=job.image.spacing, channel_axis=0)
        image = replace(image, partial_channels=job.image.partial_channels)
        return Job(request, image, Volume(self.valid.reshape(shape)))

    def _mosaic(self, volume: Volume) -> np.ndarray:
        """Tiles that are spread evenly over the crop, joined as (channel, z, y, x)."""
        field = field_of(boxes_of(volume), volume.shape, volume.n_channels).crop(self.crop)
        depths, rows, columns = map(_spans, self.crop.shape, self.tile)
        layers = []
        for z0, z1 in depths:
            layer = field.crop(Box((z0, 0, 0), (z1, *field.shape[1:])))
            if volume.planes is not None:  # which are read whole, so read them once
                layer = field_of(layer.read(Box(NONE, layer.shape)), layer.shape, volume.n_channels)
            tiles: Any = [
                [layer.read(Box((0, y0, x0), (z1 - z0, y1, x1))) for x0, x1 in columns] for y0, y1 in rows
            ]
            layers.append(np.block(tiles))
        return np.concatenate(layers, axis=1)


def _spans(length: int, side: int) -> list[tuple[int, int]]:
    if length <= _TILES * side:
        return [(0, length)]
    starts = [(2 * number + 1) * length // (2 * _TILES) - side // 2 for number in range(_TILES)]
    return [(start, start + side) for start in starts]


def _faces(space: Space, block: Triple) -> float:
    """Between blocks, for each voxel."""
    return float(np.sum(np.subtract(Grid(space.shape, block).counts, 1) / space.shape * space.linked))


def _table_bytes(job: Job, block: Triple) -> float:
    """The most that blocks report of their pieces, for each valid voxel."""
    stages: list[str] = []
    sizes: dict[str, int] = {}

    def watch(size: int, share: float) -> None:
        sizes[stages[-1]] = max(size, sizes.get(stages[-1], 0))

    compute = Compute(
        block, scheduler="synchronous", progress=lambda stage, done, total: stages.append(stage)
    )
    # A sliver of a mask can be too small for the settings.
    with suppress(InputError), taking_notes(), running(compute) as run:
        labels = job.in_memory(replace(run, watch=watch)).labels
        return sizes.get("pieces", 0) / np.count_nonzero(labels)
    return 0
