"""The smoothed image that `refined` works on, and how much of it is tissue."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from adaslic.ops.air import Air
from adaslic.ops.cluster import VALUES
from adaslic.ops.scale import intensities
from adaslic.pipeline.fields import Field
from adaslic.pipeline.run import Run
from adaslic.pipeline.settings import Diffusion
from adaslic.pipeline.stages.edges import diffuse
from adaslic.pipeline.stages.seeds import grid_seeds
from adaslic.pipeline.stages.survey import Scan

_CONDUCTANCE = 0.42  # of the noise
_NOISE = (1.0, 30.0)  # its bounds: a clean image has no steps but its edges, which must not pass for noise
_SAMPLES = 2**13


class Tissue(NamedTuple):
    image: Field
    noise: float
    air: Air
    share: float  # of the valid voxels, roughly


def find_tissue(run: Run, scan: Scan, diffusion: Diffusion) -> Tissue:
    noise = float(np.clip(scan.noise, *_NOISE))
    image = diffuse(run, scan, replace(diffusion, conductance=diffusion.conductance or _CONDUCTANCE * noise))
    side = scan.space.side(max(scan.voxels / _SAMPLES, 1))
    samples = intensities(grid_seeds(run, image, scan, side, move=False)[:, VALUES:])
    air = Air.of(samples)
    return Tissue(image, noise, air, 1 - float(air.holds(samples).mean()))
