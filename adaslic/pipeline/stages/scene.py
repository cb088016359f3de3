"""What every step of `refined` reads: the smoothed image, its air, and the scales of its costs."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from adaslic.ops import tuning
from adaslic.ops.air import Air
from adaslic.ops.scale import STEPS
from adaslic.pipeline.fields import Readable
from adaslic.pipeline.goal import Goal
from adaslic.pipeline.run import Run
from adaslic.pipeline.settings import Refined
from adaslic.pipeline.stages.air import find_air
from adaslic.pipeline.stages.edges import diffuse, noise_conductance
from adaslic.pipeline.stages.survey import Scan, with_headroom


class Scene(NamedTuple):
    scan: Scan
    image: Readable
    level: float  # stored steps to a level of the 0..255 scale
    air: Air
    mean_voxels: float  # of a supervoxel in tissue
    compactness: float = 1  # as a multiple of the default

    def variance(self, levels: float) -> float:
        """A tuned variance in stored steps. With more compactness, intensity counts for less."""
        return levels * (self.level * self.compactness) ** 2


def scene_of(run: Run, scan: Scan, goal: Goal, settings: Refined) -> Scene:
    conductance = settings.diffusion.conductance or noise_conductance(scan, tuning.CONDUCTANCE)
    scan, level = with_headroom(scan)
    air = find_air(run, scan)
    image = diffuse(run, scan, replace(settings.diffusion, conductance=conductance * level / STEPS))
    tissue = max(air.tissue, tuning.RARE_SHARE * scan.voxels)  # less would crowd the whole image with seeds
    voxels = tissue / goal.n_segments if goal.n_segments else scan.space.voxels(goal.side)
    compactness = float(np.clip(settings.compactness / Refined.compactness, 1e-4, 1e4))
    return Scene(scan, image, level, air, max(voxels, goal.min_voxels, 1), compactness)
