"""LTriDP-SLIC's image: enhanced grey values, with a texture code as one more channel."""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from adaslic.ops import texture as kernels
from adaslic.ops.scale import STEPS
from adaslic.ops.space import Space, Triple, triple
from adaslic.pipeline.blocks import Box
from adaslic.pipeline.fields import Field, Readable
from adaslic.pipeline.run import Run
from adaslic.pipeline.settings import LTriDP
from adaslic.pipeline.stages.pieces import Labeller
from adaslic.pipeline.stages.survey import Scaled, Scan


class Enhanced(NamedTuple):
    image: Field
    texture: Field | None  # of the first channel
    deviation: float  # the first channel's standard deviation, in grey levels


@dataclass(frozen=True, eq=False)
class Textured:
    """A view of an image with its texture as the last channel."""

    image: Readable
    texture: Readable

    @property
    def shape(self) -> Triple:
        return self.image.shape

    def read(self, box: Box) -> np.ndarray:
        return np.concatenate([self.image.read(box), self.texture.read(box)])

    def label(self, labeller: Labeller, box: Box, image: np.ndarray) -> np.ndarray:
        """Run a labeller that needs the texture for a stage that reads only the image."""
        return labeller(box, np.concatenate([image, self.texture.read(box)]))


def enhance(run: Run, scan: Scan, settings: LTriDP) -> Enhanced:
    """Reconstruction, gamma and texture in one pass, in the slices across the thickest axis."""
    shape = scan.space.shape
    image = run.field("enhanced", shape, np.uint16, scan.channels)
    texture = run.field("texture", shape, np.uint16, 1) if settings.texture else None
    tolerance = settings.tolerance if settings.reconstruct else None
    task = partial(_enhance, scan.image, scan.space, tolerance, kernels.gamma_table(settings.gamma))
    parts = run.map("enhance", partial(task, image, texture), run.grid(shape).boxes)
    total, squares = (sum(map(int, column)) for column in zip(*parts, strict=True))
    return Enhanced(image, texture, math.sqrt(squares * scan.voxels - total**2) / scan.voxels / STEPS)


def _enhance(
    source: Scaled,
    space: Space,
    tolerance: float | None,
    gamma: np.ndarray,
    image: Field,
    texture: Field | None,
    box: Box,
) -> tuple[int, int]:
    across = int(np.argmax(space.spacing))
    outer = box.grow(triple([2 * space.linked[axis] * (axis != across) for axis in range(3)]))
    offsets = np.multiply((outer.shape[1] * outer.shape[2], outer.shape[2], 1), space.linked)
    down, right = np.delete(offsets, across).tolist()
    with image.writing(box) as out:
        for number, channel in enumerate(source.read(outer)):
            if tolerance is not None:
                channel = kernels.reconstruct(channel, (down, right), tolerance)
            kernels.apply_table(gamma, channel.reshape(-1))
            out[number] = channel[box.within(outer)]
            if number == 0 and texture is not None:
                texture.write(box, kernels.magnitudes(channel, (down, right))[box.within(outer)])
        return kernels.moments(out[0].reshape(-1))
