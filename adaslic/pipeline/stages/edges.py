"""From the image to its edges: Perona-Malik diffusion, then Canny with hysteresis."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from adaslic.ops import filters
from adaslic.ops.pieces import find_pieces, paint_runs
from adaslic.ops.space import Space, Triple, triple
from adaslic.pipeline.blocks import NONE, Box
from adaslic.pipeline.fields import Field
from adaslic.pipeline.run import Run
from adaslic.pipeline.settings import Canny, Diffusion
from adaslic.pipeline.stages.stitch import Seams, overlap, seams_of, stitch
from adaslic.pipeline.stages.survey import Scan

# Its bounds. A clean image has no steps but its edges, which must not pass for noise.
_CONDUCTANCE = (1.0, 30.0)
_STRONG_QUANTILE = 0.6
_WEAK_SHARE = 0.5
NOT_PROMOTED = np.empty(0, np.int64)


class Ridges(NamedTuple):
    """Where the gradient peaks, before any threshold."""

    field: Field
    histogram: np.ndarray


def noise_conductance(scan: Scan, share: float = 1) -> float:
    return min(max(share * scan.noise, _CONDUCTANCE[0]), _CONDUCTANCE[1])


def diffuse(run: Run, scan: Scan, diffusion: Diffusion) -> Field:
    return _filter(run, scan, diffusion, None)[0]


def diffuse_and_thin(run: Run, scan: Scan, diffusion: Diffusion, canny: Canny) -> tuple[Field, Ridges]:
    """The filtered image and its ridges, in one pass."""
    ridges = run.field("ridges", scan.space.shape, np.uint8)
    smooth, histograms = _filter(run, scan, diffusion, (canny.sigma, ridges))
    return smooth, Ridges(ridges, np.sum(histograms, axis=0))


def _filter(
    run: Run, scan: Scan, diffusion: Diffusion, thinning: tuple[float, Field] | None
) -> tuple[Field, list]:
    smooth = run.field("filtered", scan.space.shape, np.uint16, scan.channels)
    task = partial(filter_block, scan, diffusion, smooth, thinning)
    return smooth, run.map("filter", task, run.grid(smooth.shape).boxes)


def filter_halo(space: Space, diffusion: Diffusion, sigma: float | None) -> Triple:
    """The overlap that diffusion needs, with that of thinning if there is a `sigma`."""
    thinning = NONE if sigma is None else np.add(filters.blur_radius(space, sigma), 2)
    return triple(np.multiply(space.linked, np.add(thinning, diffusion.steps)))


def filter_block(
    scan: Scan, diffusion: Diffusion, smooth: Field, thinning: tuple[float, Field] | None, box: Box
) -> np.ndarray | None:
    """Write the filtered block. Given a sigma and a field, also its ridges, and return their histogram."""
    image, space, steps = scan.image, scan.space, diffusion.steps
    conductance = diffusion.conductance or noise_conductance(scan)
    radius = filters.blur_radius(space, thinning[0]) if thinning else NONE
    halo = filter_halo(space, diffusion, thinning[0] if thinning else None)
    frame = triple(np.maximum(space.linked, radius))  # of zeros, so that kernels never wrap into the image
    outer = box.grow(halo).meet(Box(NONE, space.shape).grow(frame))
    gradient = np.zeros(outer.shape if thinning else 0, np.uint16)
    with smooth.writing(box) as out:
        for channel, filtered in zip(image.read(outer), out, strict=True):
            values = filters.diffuse(channel, space, steps, conductance)
            np.rint(values[box.within(outer)], out=filtered, casting="unsafe")
            if thinning:
                filters.add_gradient(filters.blur(values, space, thinning[0]), space, gradient)
    if not thinning:
        return None
    with thinning[1].writing(box) as ridges:
        ridges[:] = filters.thin(gradient, space)[box.within(outer)]
        return filters.count_heights(ridges.reshape(-1)).sum(axis=0)


def thresholds(histogram: np.ndarray, canny: Canny) -> tuple[int, int]:
    """The least heights of a weak and of a strong ridge. Constant padding has no ridges, so it has no say."""
    if canny.high is None:
        below = np.cumsum(histogram[1:])
        high = 1 + int(np.searchsorted(below, _STRONG_QUANTILE * below[-1]))
    else:
        high = filters.ridge_height(canny.high)
    if canny.low is None:
        return max(round(high * _WEAK_SHARE**0.5), 1), high  # heights go with the gradient's square root
    return filters.ridge_height(canny.low), max(high, filters.ridge_height(canny.low))


def hysteresis(run: Run, ridges: Ridges, space: Space, canny: Canny) -> Field:
    """1 on every ridge above the low threshold that is connected, even diagonally, to one above the high."""
    boxes = run.grid(space.shape).boxes
    task = partial(trace, ridges.field, space.linked, *thresholds(ridges.histogram, canny))
    promoted = [NOT_PROMOTED]
    if len(boxes) > 1:
        promoted = promotions(run.map("trace-edges", partial(task, None, NOT_PROMOTED), boxes))
    edges = run.field("edges", space.shape, np.uint8)
    run.map("edges", partial(task, edges), promoted, boxes)
    return edges


def promotions(parts: Sequence["_Traced"]) -> list[np.ndarray]:
    """For each block, its weak pieces that reach a strong one through other blocks."""
    groups = stitch([part.seams for part in parts], [len(part.pieces) for part in parts])
    strong = np.zeros(sum(map(len, groups)), bool)
    for part, group in zip(parts, groups, strict=True):
        strong[group[part.strong]] = True
    return [part.pieces[strong[group] & ~part.strong] for part, group in zip(parts, groups, strict=True)]


class _Traced(NamedTuple):
    """The pieces of ridge that cross a block's faces."""

    pieces: np.ndarray
    strong: np.ndarray
    seams: Seams


def trace(
    ridges: Field, linked: Triple, low: int, high: int, out: Field | None, promoted: np.ndarray, box: Box
) -> Any:
    """With no `out`, report the pieces on the block's faces. Else write the strong and promoted ones."""
    outer = overlap(box, linked)
    heights = ridges.read(outer)
    runs, labels = find_pieces((heights >= low).view(np.uint8), linked, diagonal=True)
    strong = filters.reaches(heights, runs, len(labels), high)
    if out is None:
        paint_runs(runs, np.arange(len(labels), dtype=np.uint32), pieces := np.empty(outer.shape, np.uint32))
        seams = seams_of(pieces, outer, box, ridges.shape, linked)
        crossing, renumbered = np.unique(seams.pieces, return_inverse=True)
        return _Traced(crossing, strong[crossing] > 0, Seams(seams.voxels, renumbered))
    strong[promoted] = 1
    paint_runs(runs, strong, edges := np.empty(outer.shape, np.uint8))
    out.write(box, edges[box.within(outer)])
    return None
