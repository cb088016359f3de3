"""Crop to the mask, find each channel's range, and present the image in fixed point."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from adaslic.errors import InputError
from adaslic.ops.scale import STEPS, robust_range, scale, without_fill
from adaslic.ops.space import Space, Triple, triple
from adaslic.pipeline.blocks import NONE, Box
from adaslic.pipeline.fields import Field, Readable
from adaslic.pipeline.run import Run

_SAMPLES = 2**15


@dataclass(frozen=True, eq=False)
class Mask:
    """A view that is True where a field is neither 0 nor NaN, or else where it holds one of `labels`."""

    field: Readable
    labels: Sequence[int] | None = None
    crop: Box | None = None

    @property
    def shape(self) -> Triple:
        return self.crop.shape if self.crop else self.field.shape

    def read(self, box: Box) -> np.ndarray:
        values = self.field.read(box.shift(self.crop.start) if self.crop else box)
        if self.labels is not None:
            return np.isin(values, self.labels)
        return abs(values) > 0 if values.dtype.kind == "f" else values.astype(bool, copy=False)


@dataclass(frozen=True, eq=False)
class Scaled:
    """A view of the image as (channel, z, y, x) fixed-point intensities, with 0 where it is not valid."""

    raw: Field
    mask: Mask | None
    ranges: np.ndarray  # (low, high) for each channel
    finite: bool
    short: Sequence[int] = ()  # channels in which NaN means beyond the field of view, and is valid

    @property
    def shape(self) -> Triple:
        return self.raw.shape

    def fill(self, box: Box, out: np.ndarray) -> None:
        raw = self.raw.read(box)
        if self.short:
            raw = raw.copy()
            for channel in self.short:
                raw[channel, ~np.isfinite(raw[channel])] = self.ranges[channel, 0]
        scale(raw, self.ranges, _valid(raw, self.mask, box, self.finite), out)

    def read(self, box: Box) -> np.ndarray:
        inside = box.clip(self.shape)
        self.fill(inside, out := np.empty((len(self.ranges), *inside.shape), np.uint16))
        return out if inside == box else Field(out, inside.shape, len(out)).read(box.shift(inside.start, -1))


class Scan(NamedTuple):
    """The image as methods see it: cropped, scaled and measured."""

    image: Scaled
    space: Space
    crop: Box  # where it lies in the source
    voxels: int  # that are valid
    noise: float  # the standard deviation of a step between neighbours, robustly and on the 0..255 scale
    windowed: bool  # the caller chose a range

    @property
    def channels(self) -> int:
        return len(self.image.ranges)

    @property
    def masked(self) -> bool:
        return self.voxels < math.prod(self.space.shape)


class _Survey(NamedTuple):
    valid: int
    not_finite: int
    samples: np.ndarray  # (channel, sample)
    steps: np.ndarray  # from each of those to its next voxel, or NaN if that is not valid


def survey(
    run: Run,
    raw: Field,
    spacing: Sequence[float],
    mask: Mask | None = None,
    slice_axis: int | None = None,
    window: Sequence[Any] | None = None,
    crop: Box | None = None,
    short: Sequence[int] = (),
) -> Scan:
    """`window` is a (low, high), or one or None for each channel. `crop` is the mask's box, if known."""
    crop = crop or (Box(NONE, raw.shape) if mask is None else bounding_box(run, mask))
    if mask is not None:
        raw, mask = raw.crop(crop), Mask(mask.field, mask.labels, crop)
    space = Space.of(crop.shape, spacing, slice_axis)
    boxes = run.grid(crop.shape).boxes
    finest = max(range(3), key=lambda axis: (-space.spacing[axis], axis))
    parts = run.map("survey", partial(_survey, raw, mask, short, lattice(crop.shape), finest), boxes)
    voxels, not_finite = sum(part.valid for part in parts), sum(part.not_finite for part in parts)
    if not voxels:
        raise InputError("The image has no finite voxel" + " inside the mask" * (mask is not None) + ".")
    if not_finite:
        logging.getLogger("adaslic").warning("%d voxels are NaN or infinite, and are left out.", not_finite)

    samples = np.concatenate([part.samples for part in parts], axis=1)
    windows: Any = [window] * len(samples) if window is None or np.isscalar(window[0]) else window
    steps = np.concatenate([part.steps for part in parts], axis=1)
    ranges = np.array(
        [given or _range(*rows) for given, *rows in zip(windows, samples, steps, strict=True)], float
    )
    if (collapsed := ranges[:, 0] == ranges[:, 1]).any():  # the samples missed whatever the image holds
        extremes = np.array(run.map("extremes", partial(_extremes, raw, mask, short), boxes))
        ranges[collapsed] = np.stack([extremes[:, 0].min(axis=0), extremes[:, 1].max(axis=0)], 1)[collapsed]
        ranges[np.isinf(ranges)] = 0  # a short channel that misses the mask
    spans = np.diff(ranges)
    steps = steps / np.where(spans > 0, spans, 1) * 255
    steps = steps[steps > 0]  # padding says nothing about noise
    noise = 1.4826 * float(np.partition(steps, steps.size // 2)[steps.size // 2]) if steps.size else 0.0
    image = Scaled(raw, mask, ranges, not not_finite, short)
    return Scan(image, space, crop, voxels, round(noise, 3), any(windows))


def _range(samples: np.ndarray, steps: np.ndarray) -> tuple[float, float]:
    known = np.isfinite(samples)
    return robust_range(without_fill(samples[known], steps[known]))


def with_headroom(scan: Scan) -> tuple[Scan, float]:
    """The scan on a coarser scale, and that scale's stored steps to a level.

    Compression would move the half height of a blurred hot spot. Noise hides the coarser steps, which leave
    room to keep far outliers linear. What lies beyond the caller's window is meant to be compressed.
    """
    level = STEPS if scan.windowed else float(np.clip(2 * STEPS / (scan.noise or 1), 1, STEPS / 4))
    low, high = scan.image.ranges.T
    ranges = np.column_stack([low, low + (high - low) * (STEPS / level)])
    return scan._replace(image=replace(scan.image, ranges=ranges)), level


def store_scaled(run: Run, scan: Scan) -> Field:
    """The scaled image as a field, for methods that read it more than once."""
    out = run.field("scaled", scan.space.shape, np.uint16, scan.channels)
    run.map("scale", partial(_scale, scan.image, out), run.grid(out.shape).boxes)
    return out


def _scale(image: Scaled, out: Field, box: Box) -> None:
    with out.writing(box) as block:
        image.fill(box, block)


def _valid(
    raw: np.ndarray, mask: Mask | None, box: Box, finite: bool, short: Sequence[int] = ()
) -> np.ndarray | None:
    """None if every voxel is."""
    valid = None if mask is None else mask.read(box)
    if finite or raw.dtype.kind != "f":
        return valid
    for channel in (values for index, values in enumerate(raw) if index not in short):
        valid = np.isfinite(channel) if valid is None else valid & np.isfinite(channel)
    return valid


def lattice(shape: Triple) -> Triple:
    """Even strides, fixed by the shape alone. A sample's next voxel is then in the sample's own block."""
    stride = [2, 2, 2]
    while math.prod(counts := Box(NONE, shape).sampled(triple(stride)).stop) > _SAMPLES:
        stride[counts.index(max(counts))] += 2
    return triple(stride)


def _survey(
    raw: Field, mask: Mask | None, short: Sequence[int], stride: Triple, finest: int, box: Box
) -> _Survey:
    block = raw.read(box)
    valid = _valid(block, mask, box, finite=False, short=short)
    inside = block[0].size if mask is None else np.count_nonzero(mask.read(box))
    count = inside if valid is None else np.count_nonzero(valid)
    here: Any = [slice(-start % step, None, step) for start, step in zip(box.start, stride, strict=True)]
    beside: Any = [slice(s.start + (axis == finest), None, s.step) for axis, s in enumerate(here)]
    samples, others = block[:, *here].astype(float), block[:, *beside].astype(float)
    paired: Any = (..., *map(slice, others.shape[1:]))
    if valid is not None:
        others[:, ~valid[*beside]] = np.nan
    steps = np.full(samples.shape, np.nan)
    with np.errstate(invalid="ignore"):  # infinities
        steps[paired] = abs(others - samples[paired])
    if valid is None:
        return _Survey(int(count), 0, samples.reshape(len(block), -1), steps.reshape(len(block), -1))
    return _Survey(int(count), int(inside - count), samples[:, valid[*here]], steps[:, valid[*here]])


def _extremes(raw: Field, mask: Mask | None, short: Sequence[int], box: Box) -> np.ndarray:
    block = raw.read(box)
    valid = _valid(block, mask, box, finite=False, short=short)
    values = block.reshape(len(block), -1) if valid is None else block[:, valid]
    rows = (row[np.isfinite(row)] for row in values)
    return np.array([(row.min(), row.max()) if row.size else (np.inf, -np.inf) for row in rows], float).T


def bounding_box(run: Run, mask: Mask) -> Box:
    boxes = [box for box in run.map("crop", partial(_bounds, mask), run.grid(mask.shape).boxes) if box]
    if not boxes:
        held = "no voxel" if mask.labels is None else f"no voxel of label {', '.join(map(str, mask.labels))}"
        raise InputError(f"The mask is empty: it holds {held}.")
    corners = np.array(boxes)
    return Box(triple(corners[:, 0].min(axis=0)), triple(corners[:, 1].max(axis=0)))


def _bounds(mask: Mask, box: Box) -> Box | None:
    inside = mask.read(box)
    planes = np.flatnonzero(inside.any(axis=(1, 2)))
    if not planes.size:
        return None
    shadow: Any = inside[planes[0] : planes[-1] + 1].any(axis=0)
    spans = planes, np.flatnonzero(shadow.any(axis=1)), np.flatnonzero(shadow.any(axis=0))
    return Box(triple([s[0] for s in spans]), triple([s[-1] + 1 for s in spans])).shift(box.start)
