"""The distance map."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from adaslic.ops import distance
from adaslic.ops.space import APART, Space, Triple, triple
from adaslic.pipeline.blocks import EVERY, Box
from adaslic.pipeline.fields import Field, Readable
from adaslic.pipeline.goal import Goal
from adaslic.pipeline.run import Run
from adaslic.pipeline.settings import AdaSLIC
from adaslic.pipeline.stages.cluster import is_fair
from adaslic.pipeline.stages.survey import Scan

R_MAX_SHARE = 0.8  # of the largest distance
TISSUE_DEPTH = 0.5  # sides; a voxel this close to an edge counts as tissue
_CAP = 4  # sides
_SAMPLES_PER_SUPERVOXEL = 128


class DistanceMap(NamedTuple):
    """The distance to the nearest edge at every `stride` voxels, with NaN where the image is not valid."""

    field: Field
    stride: Triple
    cap: float
    largest: float  # 0 if there is no edge
    near: int  # valid samples that lie within the length that was asked about
    valid: int


def distance_for(
    run: Run, edges: Field, image: Field, scan: Scan, goal: Goal, settings: AdaSLIC
) -> DistanceMap:
    """The map that AdaSLIC samples on. Its cap and stride are fixed before any search for r_min."""
    space, cap = scan.space, settings.max_distance
    if cap == "auto":
        cap = max(_CAP * goal.side, space.length(settings.r_max or 0) / R_MAX_SHARE)
    elif cap is not None:
        cap = space.length(cap)
    measure = partial(distance_to, run, edges, space, cap, image=image if scan.masked else None)
    stride = space.stride(goal.side, _SAMPLES_PER_SUPERVOXEL) if settings.subsample else EVERY
    distance = measure(stride, near=TISSUE_DEPTH * goal.side)
    return distance if is_fair(distance.valid, stride, scan) else measure(near=TISSUE_DEPTH * goal.side)


def distance_to(
    run: Run,
    edges: Readable,
    space: Space,
    cap: float | None,
    stride: Triple = EVERY,
    image: Readable | None = None,
    near: float = 0,
) -> DistanceMap:
    """`image` says which voxels are valid, if not all are."""
    cap = finite_cap(space, cap)
    out = run.field("distance", space.shape, np.float32, stride=stride)
    task = partial(measure_block, edges, image, space, cap, stride, near, out)
    largest, close, valid, found = np.array(run.map("distance", task, run.grid(space.shape).boxes)).T
    return DistanceMap(
        out, stride, cap, float(largest.max() * found.any()), int(close.sum()), int(valid.sum())
    )


def finite_cap(space: Space, cap: float | None) -> float:
    """No more than just past the image's diagonal."""
    sides = [n * step for n, step in zip(space.shape, space.spacing, strict=True) if step < APART]
    return min(cap or math.inf, math.hypot(*sides) + 1)


def distance_halo(space: Space, cap: float) -> Triple:
    return triple([cap // step for step in space.spacing])


def measure_block(
    edges: Readable,
    image: Readable | None,
    space: Space,
    cap: float,
    stride: Triple,
    near: float,
    out: Field,
    box: Box,
) -> tuple[Any, ...]:
    outer = box.grow(distance_halo(space, cap)).clip(space.shape)
    block = edges.read(outer)
    with out.writing(box.sampled(stride)) as samples:
        distance.distance_to(block, space.spacing, cap, box.shift(outer.start, -1).start, stride, samples)
        if image is not None:
            samples[image.read(box)[0, :: stride[0], :: stride[1], :: stride[2]] == 0] = np.nan
        largest = np.fmax.reduce(samples, axis=None, initial=0)
        return (
            float(largest),
            np.count_nonzero(samples <= near),
            np.count_nonzero(samples >= 0),
            bool(block.any()),
        )
