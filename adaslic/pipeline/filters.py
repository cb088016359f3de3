"""Three stages on their own, from Dask array to Dask array. The chunks never change the values."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np

from adaslic.ops.scale import unscale
from adaslic.ops.space import Space, Triple, triple
from adaslic.pipeline.blocks import EVERY, Box
from adaslic.pipeline.checks import check_positive
from adaslic.pipeline.fields import Field, spacing_3d
from adaslic.pipeline.run import running
from adaslic.pipeline.settings import Canny, Diffusion
from adaslic.pipeline.stages.distance import distance_halo, finite_cap, measure_block
from adaslic.pipeline.stages.edges import (
    NOT_PROMOTED,
    filter_block,
    filter_halo,
    promotions,
    thresholds,
    trace,
)
from adaslic.pipeline.stages.survey import Scan, lattice, survey
from adaslic.storage.volume import Volume

Spacing = Sequence[float] | float | None


def diffuse(
    image: Any, steps: int = 5, conductance: float | None = None, spacing: Spacing = None
) -> da.Array:
    """Perona-Malik diffusion of a grey 2D or 3D array, as float32 in the image's units.

    The settings are those of `adaslic.Diffusion`. Values that are not finite become NaN, and do not spread.
    The image is sampled at once for its range and noise; the rest is lazy. It is filtered in 8,160 steps
    of that range, and in coarser ones beyond it.

    Examples
    --------
    >>> noise = da.random.default_rng(0).normal(size=(40, 40, 40), chunks=20)
    >>> bool(diffuse(noise).std() < 0.7)
    True
    """
    diffusion, (array, space) = Diffusion(steps, conductance), _prepared(image, spacing)
    task = partial(_diffuse_block, _surveyed(array, space), diffusion)
    return _lazily(task, _overlapped(array, filter_halo(space, diffusion, None)), np.float32, image.ndim)


def canny(
    image: Any,
    sigma: float = 1.0,
    low: float | None = None,
    high: float | None = None,
    spacing: Spacing = None,
) -> da.Array:
    """Canny's edges of a grey 2D or 3D array, with hysteresis across chunks, as booleans.

    The settings are those of `adaslic.Canny`. The image is read at once, to choose the thresholds and to
    join edges across chunks, and again when the result is computed.

    Examples
    --------
    >>> step = da.from_array(np.tile(np.arange(40) > 19, (40, 1)), chunks=16)
    >>> np.flatnonzero(canny(step)[0].compute())
    array([19])
    """
    settings, (array, space) = Canny(sigma, low, high), _prepared(image, spacing)
    task = partial(_thin_block, _surveyed(array, space), sigma)
    ridges = _lazily(task, _overlapped(array, filter_halo(space, Diffusion(0), sigma)), np.uint8, 3)
    limits = thresholds(da.histogram(ridges, 256, (0, 256))[0].compute(), settings)
    blocks = _overlapped(ridges, space.linked)
    seams = _tasks(partial(_seam_block, space.linked, limits), blocks)
    promoted = promotions(dask.compute(*seams))
    return _lazily(partial(_edge_block, space.linked, limits), blocks, bool, image.ndim, promoted)


def distance_transform(edges: Any, max_distance: float | None = None, spacing: Spacing = None) -> da.Array:
    """The Euclidean distance to the nearest voxel that is not 0, as float32 in the spacing's units.

    It is exact up to `max_distance`, and equal to it beyond. Chunks overlap by that much, so without it
    one task holds the whole array.

    Examples
    --------
    >>> distance_transform(da.eye(4, chunks=2) * (np.arange(4) == 0), max_distance=2)[0].compute()
    array([0., 1., 2., 2.], dtype=float32)
    """
    check_positive("max_distance", max_distance, optional=True)
    array, space = _prepared(edges, spacing)
    cap = finite_cap(space, max_distance and max_distance / space.unit)
    blocks = _overlapped((array != 0).view(np.uint8), distance_halo(space, cap))
    return _lazily(partial(_distance_block, space, cap), blocks, np.float32, edges.ndim)


def _prepared(image: Any, spacing: Spacing) -> tuple[da.Array, Space]:
    sides = spacing_3d(Volume(image, spacing))
    array = da.asarray(image)[(None,) * (3 - image.ndim)]
    return array, Space.of(triple(array.shape), sides)


def _surveyed(array: da.Array, space: Space) -> Scan:
    """The survey of the whole array, from only the voxels that it would look at."""
    samples = array
    for axis, (length, step) in enumerate(zip(array.shape, lattice(space.shape), strict=True)):
        samples = da.take(samples, np.flatnonzero(np.arange(length) % step < 2), axis)
    finite = da.where(da.isfinite(array), array, np.nan)
    with running() as run:
        scan = survey(run, Field(samples.compute(), triple(samples.shape), 1), space.spacing)
    ranges = scan.image.ranges
    if ranges[0, 0] == ranges[0, 1]:
        ranges = np.array([dask.compute(da.nanmin(finite), da.nanmax(finite))], float)
    nothing = Field(None, space.shape, 1)
    return scan._replace(image=replace(scan.image, raw=nothing, ranges=ranges, finite=False), space=space)


class _Blocks(NamedTuple):
    padded: da.Array  # each chunk with its halo
    chunks: tuple[tuple[int, ...], ...]
    halo: Triple


def _overlapped(array: da.Array, halo: Triple) -> _Blocks:
    halo = triple(map(min, halo, array.shape))
    array = array.rechunk(tuple(map(da.overlap.ensure_minimum_chunksize, halo, array.chunks)))
    return _Blocks(da.overlap.overlap(array, halo, boundary="none"), array.chunks, halo)


def _tasks(task: Callable[..., Any], blocks: _Blocks, *columns: Sequence[Any]) -> list[Any]:
    """Delayed calls of task(field, box, ...), where the field holds just that block and its halo."""
    shape = triple(map(sum, blocks.chunks))
    spans = itertools.product(*(itertools.pairwise(np.cumsum([0, *sides])) for sides in blocks.chunks))
    boxes = [Box(*map(triple, zip(*span, strict=True))) for span in spans]
    rows = zip(blocks.padded.to_delayed().flat, boxes, *columns, strict=True)
    return [dask.delayed(partial(_call, task, shape, blocks.halo, *rest))(block) for block, *rest in rows]


def _call(task: Callable[..., Any], shape: Triple, halo: Triple, box: Box, *rest: Any) -> Any:
    return task(_holding(rest[-1], box.grow(halo).clip(shape), shape), box, *rest[:-1])


def _holding(array: np.ndarray, box: Box, shape: Triple) -> Field:
    """A field of this shape, of which only one box exists."""
    return Field(array, shape, origin=triple(np.negative(box.start)))


def _lazily(task: Callable[..., Any], blocks: _Blocks, dtype: Any, ndim: int, *columns: Any) -> da.Array:
    shapes = list(itertools.product(*blocks.chunks))
    parts = np.empty(len(shapes), object)
    for number, part in enumerate(_tasks(task, blocks, *columns)):
        parts[number] = da.from_delayed(part, shapes[number], dtype)
    return da.block(parts.reshape([*map(len, blocks.chunks)]).tolist())[(0,) * (3 - ndim)]


def _filtered(scan: Scan, diffusion: Diffusion, thinning: Any, source: Field, box: Box) -> np.ndarray:
    scan = scan._replace(image=replace(scan.image, raw=replace(source, channels=1)))
    smooth = _holding(np.empty(box.shape, np.uint16), box, source.shape)
    filter_block(scan, diffusion, replace(smooth, channels=1), thinning, box)
    return smooth.array


def _diffuse_block(scan: Scan, diffusion: Diffusion, source: Field, box: Box) -> np.ndarray:
    return unscale(_filtered(scan, diffusion, None, source, box), *scan.image.ranges[0])


def _thin_block(scan: Scan, sigma: float, source: Field, box: Box) -> np.ndarray:
    ridges = _holding(np.empty(box.shape, np.uint8), box, source.shape)
    _filtered(scan, Diffusion(0), (sigma, ridges), source, box)
    return ridges.array


def _seam_block(linked: Triple, limits: tuple[int, int], ridges: Field, box: Box) -> Any:
    return trace(ridges, linked, *limits, None, NOT_PROMOTED, box)


def _edge_block(
    linked: Triple, limits: tuple[int, int], ridges: Field, box: Box, promoted: Any
) -> np.ndarray:
    edges = _holding(np.empty(box.shape, bool), box, ridges.shape)
    trace(ridges, linked, *limits, edges, promoted, box)
    return edges.array


def _distance_block(space: Space, cap: float, edges: Field, box: Box) -> np.ndarray:
    out = _holding(np.empty(box.shape, np.float32), box, edges.shape)
    measure_block(edges, None, space, cap, EVERY, 0, out, box)
    return out.array * np.float32(space.unit)
