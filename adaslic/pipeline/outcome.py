"""What a method hands back, and its way out of the crop and into arrays of the source's shape."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from adaslic.pipeline.blocks import NONE, Box
from adaslic.pipeline.fields import Field, Readable, field_of
from adaslic.pipeline.run import Run
from adaslic.pipeline.stages.pieces import Labelling
from adaslic.pipeline.stages.survey import Scan
from adaslic.storage.volume import Volume


@dataclass(frozen=True)
class Outcome:
    labelling: Labelling  # numbered 1..N by first voxel
    stages: Mapping[str, Readable] = field(default_factory=dict)  # to keep
    seeds: np.ndarray | None = None  # to keep: z, y, x and radius
    tables: Mapping[str, np.ndarray] = field(default_factory=dict)  # that the result needs later
    found: Mapping[str, float] = field(default_factory=dict)  # settings that were chosen automatically


def write_labels(run: Run, labelling: Labelling, crop: Box, out: Field) -> None:
    """Write the labels of a crop into a field of the source's shape, which is 0 to begin with."""
    boxes = _boxes(run, crop, out)
    parts = [labelling.part(box.shift(crop.start, -1)) for box in boxes]
    run.map("number", partial(_write_labels, crop, out), parts, boxes)


def _write_labels(crop: Box, out: Field, labelling: Labelling, box: Box) -> None:
    with out.writing(box) as labels:
        labelling.fill(box.shift(crop.start, -1), labels)


def _boxes(run: Run, crop: Box, out: Field) -> list[Box]:
    if isinstance(out.array, np.ndarray):
        return [box.shift(crop.start) for box in run.grid(crop.shape).boxes]
    grid = run.grid(out.shape)  # a task must write whole chunks
    return [grid.box(number) for number in grid.touching(crop)]


def write_stages(
    run: Run, outcome: Outcome, crop: Box, image: Volume, create: Callable[[str, tuple[int, ...], Any], Any]
) -> dict[str, Any]:
    """Write each kept stage into `create(name, shape, dtype)`, an array of zeros."""
    arrays = {}
    for name, stage in outcome.stages.items():
        probe = stage.read(Box(NONE, NONE))
        channels = len(probe) if probe.ndim == 4 else None
        lead = (channels,) if channels and (channels > 1 or image.channel_axis is not None) else ()
        arrays[name] = create(name, (*lead, *image.shape), probe.dtype)
        out = field_of(arrays[name], image.shape, channels)
        run.map(f"keep-{name}", partial(_write_stage, stage, crop, out), _boxes(run, crop, out))
    return arrays


def _write_stage(stage: Readable, crop: Box, out: Field, box: Box) -> None:
    inside = box.meet(crop)
    values = np.nan_to_num(stage.read(inside.shift(crop.start, -1)))
    out.write(box, Field(values, inside.shape, out.channels).read(box.shift(inside.start, -1)))


def tables_of(outcome: Outcome, scan: Scan, image: Volume) -> dict[str, np.ndarray]:
    """With the seeds in the source's voxels, and their radii in its units."""
    if outcome.seeds is None:
        return dict(outcome.tables)
    seeds = outcome.seeds * (1, 1, 1, scan.space.unit) + (*scan.crop.start, 0)
    return {**outcome.tables, "seeds": seeds[:, 3 - len(image.shape) :]}
