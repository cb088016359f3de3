"""The smoothed image that `refined` works on, how grainy it was, and how much of it is tissue."""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from adaslic.ops.air import Air
from adaslic.ops.cluster import VALUES
from adaslic.ops.scale import intensities
from adaslic.ops.space import Space, triple
from adaslic.pipeline.blocks import Box, Grid
from adaslic.pipeline.fields import Field, Readable
from adaslic.pipeline.run import Run
from adaslic.pipeline.settings import Diffusion
from adaslic.pipeline.stages.edges import diffuse
from adaslic.pipeline.stages.seeds import grid_seeds
from adaslic.pipeline.stages.survey import Scan

_CONDUCTANCE = 0.42  # of the noise
_NOISE = (1.0, 30.0)  # its bounds: a clean image has no steps but its edges, which must not pass for noise
_SAMPLES = 2**13
_PATCHES, _PATCH_VOXELS = 32, 2**15
_LAG = 3  # voxels; interpolation and soft kernels make noise look smooth over fewer
_SMOOTH, _GRAINY = 0.6, 0.8  # twist per step; white noise has 1
_LEAST_GRAIN = 1 / 4
_FEWEST_STEPS = 200


class Tissue(NamedTuple):
    image: Field
    grain: float  # from 1/4, for an image with no noise or texture, to 1
    air: Air
    share: float  # of the valid voxels, roughly


def find_tissue(run: Run, scan: Scan, diffusion: Diffusion) -> Tissue:
    noise = float(np.clip(scan.noise, *_NOISE))
    image = diffuse(run, scan, replace(diffusion, conductance=diffusion.conductance or _CONDUCTANCE * noise))
    side = scan.space.side(max(scan.voxels / _SAMPLES, 1))
    samples = intensities(grid_seeds(run, image, scan, side, move=False)[:, VALUES:])
    air = Air.of(samples)
    return Tissue(image, _grain(run, scan), air, 1 - float(air.holds(samples).mean()))


def _grain(run: Run, scan: Scan) -> float:
    """On anatomy a step is much like the one beside it, and in noise or texture it is not.

    Where there is only anatomy, shapes can follow intensity closely without growing ragged.
    """
    space = scan.space
    if space.ndim < 2:
        return 1
    side = round(_PATCH_VOXELS ** (1 / space.ndim))
    patches = Grid(space.shape, triple([side if linked else 1 for linked in space.linked]))
    scattered = np.arange(_PATCHES) * (math.sqrt(5) - 1) / 2 % 1 * math.prod(patches.counts)
    boxes = [patches.box(number) for number in np.unique(scattered.astype(int)).tolist()]
    (twist,) = run.map("grain", partial(_twist, scan.image, space), [boxes])
    return _LEAST_GRAIN ** float(np.clip((_GRAINY - twist) / (_GRAINY - _SMOOTH), 0, 1))


def _twist(image: Readable, space: Space, boxes: list[Box]) -> float:
    """The median change from a step to the one beside it, per median step, in the finest plane."""
    order = 1 + np.argsort(np.negative(space.spacing), kind="stable")
    found = []
    for box in boxes:
        values = image.read(box).transpose(0, *order)[:, ::_LAG, ::_LAG, ::_LAG].astype(np.float32)
        steps = np.diff(np.where(values > 0, values, np.nan))
        pairs = abs(np.stack([steps[:, :, 1:], np.diff(steps, axis=2)])).reshape(2, -1)
        found.append(pairs[:, (pairs[0] > 0) & (pairs[1] >= 0)])
    if sum(pairs.shape[1] for pairs in found) < _FEWEST_STEPS:
        return 1
    step, change = np.median(np.concatenate(found, axis=1), axis=1)
    return float(change / step) / math.sqrt(2)
