"""Copying, comparing and shrinking stored arrays, a task per block."""

from __future__ import annotations

import math
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask
import numpy as np

from adaslic.errors import InputError
from adaslic.storage.boxes import Box, Computed, ZarrView, holder_of, tiles
from adaslic.storage.stream import slabs, stream
from adaslic.storage.volume import Volume

# Runs Dask collections and returns their results, as dask.compute does.
Compute = Callable[..., Sequence[Any]]

_SMALLEST_SIDE = 128
_BLOCK_VOXELS = 1 << 22
_CHUNK_VOXELS = 1 << 18


def on_threads(*collections: Any) -> Sequence[Any]:
    return dask.compute(*collections, scheduler="threads")


def level_factors(shape: Sequence[int], spacing: Sequence[float]) -> list[np.ndarray]:
    """Each level's voxel size, in voxels of level 0. Thick slices are halved only once the rest catch up."""
    levels = [np.ones(len(shape), int)]
    while (size := -(-np.array(shape) // levels[-1])).max() > _SMALLEST_SIDE:
        sides = np.where(size > 1, levels[-1] * spacing, np.inf)
        levels.append(levels[-1] * np.where(sides < 1.5 * sides.min(), 2, 1))
    return levels


def chunks_for(shape: Sequence[int], deepest: int = 1 << 30) -> tuple[int, ...]:
    """Near-cubes of about 64³ voxels, with sides that are powers of two."""
    return _grown([1] * len(shape), (min(shape[0], deepest), *shape[1:]), _CHUNK_VOXELS)


def _grown(box: Sequence[int], shape: Sequence[int], voxels: int) -> tuple[int, ...]:
    """Double a box's shortest side for as long as it stays within `voxels`."""
    box = list(box)
    while 2 * math.prod(box) <= voxels and (short := [i for i, n in enumerate(shape) if box[i] < n]):
        box[min(reversed(short), key=box.__getitem__)] *= 2
    return tuple(box)


def fill(volume: Volume, levels: Sequence[ZarrView], compute: Compute) -> None:
    """Write a volume and its coarser levels. For one in memory, `compute` must run in this process."""
    source = _reader(volume)
    if source is not None and len(levels) > 1:  # level 1 is made from the blocks on their way to level 0
        _shrink(source, levels[1], volume.labels, compute, copy=levels[0])
        levels = levels[1:]
    elif source is not None:
        _each(partial(_copy, source, levels[0]), _blocks(levels[0]), source, compute, "copy-image")
    elif volume.planes is not None:
        compute(*_tasks("stream-image", partial(stream, volume), levels[:1]))
    else:
        import dask.array as da

        aligned = volume.data.rechunk(_grown(levels[0].chunks, levels[0].shape, _BLOCK_VOXELS))
        target: Any = levels[0]
        compute(da.store(aligned, target, lock=False, compute=False))
    shrink_levels(levels, volume.labels, compute)


def shrink_levels(levels: Sequence[ZarrView], labels: bool, compute: Compute) -> None:
    """Make each level after the first from the one before."""
    for i in range(1, len(levels)):
        _shrink(levels[i - 1], levels[i], labels, compute)


def enlarge(source: ZarrView, target: ZarrView, factors: Sequence[float], compute: Compute) -> None:
    """Repeat labels to fill a finer level. `factors` are the ratios of their stated voxel sizes."""
    task = partial(_pick, source, target, list(map(_covering, source.shape, target.shape, factors)))
    _each(task, _blocks(target), source, compute, "labels-pyramid")


def source_voxels(fine: Sequence[int], coarse: Sequence[int]) -> list[np.ndarray]:
    """Along each axis, the voxel of a level from which each voxel of the next takes its label."""
    sides = list(zip(fine, coarse, strict=True))
    if _halves(fine, coarse):
        return [np.arange(m) * (1 + (m != n)) for n, m in sides]
    return [(2 * np.arange(m) + 1) * n // (2 * m) for n, m in sides]


def _halves(fine: Sequence[int], coarse: Sequence[int]) -> bool:
    """Whether each axis is kept or halved, as in our pyramids. Another tool's levels may have any shapes."""
    return all(m in (n, (n + 1) // 2) for n, m in zip(fine, coarse, strict=True))


def same_voxels(volume: Volume, copy: ZarrView, compute: Compute) -> bool:
    """A copy that is damaged is not the same, so that a new result can replace it."""
    source = _reader(volume)
    if source is not None:
        return all(_each(partial(_same, source, copy), _blocks(copy), source, compute, "compare-image"))
    if volume.planes is not None:
        return compute(*_tasks("compare-image", partial(_same_slabs, volume), [copy]))[0]
    one = np.empty((0,) * copy.ndim, bool)
    matches = volume.data.map_blocks(partial(_same_chunk, copy), chunks=(1,) * copy.ndim, meta=one)
    return bool(compute(matches.all())[0])


def holds(copy: ZarrView, box: Box, voxels: np.ndarray) -> bool:
    """Whether a box of the copy can be read, and has these voxels."""
    try:
        return np.array_equal(voxels, copy[box], equal_nan=True)
    except InputError:
        return False


def _reader(volume: Volume) -> Any:
    if isinstance(volume.data, np.ndarray):
        return volume.data
    # Only its own client can compute a persisted array, and that client's workers may not see the target.
    return volume.stored or (Computed(volume.data) if holder_of(volume.data) else None)


def _blocks(view: ZarrView, voxels: int = _BLOCK_VOXELS) -> list[Box]:
    return list(tiles(view.shape, _grown(view.chunks, view.shape, voxels)))


def _each(task: Callable[[Box], Any], boxes: list[Box], source: Any, compute: Compute, name: str) -> Any:
    if len(boxes) == 1 and isinstance(source, np.ndarray):
        return [task(boxes[0])]
    return compute(*_tasks(name, task, boxes))


def _tasks(name: str, task: Callable[[Any], Any], arguments: Sequence[Any]) -> list[Any]:
    """Delayed calls that a dashboard shows under `name`."""
    run, key = dask.delayed(task, pure=False), f"{name}-{uuid.uuid4().hex}"
    return [run(argument, dask_key_name=(key, i)) for i, argument in enumerate(arguments)]


def _copy(source: Any, target: ZarrView, box: Box) -> None:
    target[box] = source[box]


def _same(source: Any, copy: ZarrView, box: Box) -> bool:
    return holds(copy, box, source[box])


def _same_chunk(copy: ZarrView, voxels: np.ndarray, block_info: Any = None) -> np.ndarray:
    box = tuple(slice(*span) for span in block_info[0]["array-location"])
    return np.full((1,) * voxels.ndim, holds(copy, box, voxels))


def _same_slabs(volume: Volume, copy: ZarrView) -> bool:
    depth = copy.chunks[-len(volume.shape)]
    return all(holds(copy, box, voxels) for box, voxels in slabs(volume, depth))


def _shrink(source: Any, target: ZarrView, labels: bool, compute: Compute, copy: Any = None) -> None:
    ratio = max(1, round(math.prod(source.shape) / math.prod(target.shape)))
    task = partial(_shrink_block, source, target, labels, copy)
    name = "labels-pyramid" if labels else "image-pyramid"
    _each(task, _blocks(target, _BLOCK_VOXELS // ratio), source, compute, name)


def _shrink_block(source: Any, target: ZarrView, labels: bool, copy: ZarrView | None, box: Box) -> None:
    if _halves(source.shape, target.shape):
        halved = [n != m for n, m in zip(source.shape, target.shape, strict=True)]
        wide = tuple(
            slice(2 * s.start, 2 * s.stop) if half else s for s, half in zip(box, halved, strict=True)
        )
        block = source[wide]
        if not block.any():  # the arrays are new, so they hold zeros already
            return
        if copy is not None:
            copy[wide] = block
        target[box] = (
            block[tuple(slice(None, None, 1 + h) for h in halved)] if labels else _mean(block, halved)
        )
    else:
        _pick(source, target, source_voxels(source.shape, target.shape), box)


def _covering(coarse: int, fine: int, factor: float) -> np.ndarray:
    """The coarse voxel that each fine one lies in. Tools round a level's length up or down."""
    if abs(fine / factor - coarse) >= 1:  # before OME-Zarr 0.4, levels state no voxel size
        factor = fine / coarse
    return np.minimum(((np.arange(fine) + 0.5) / factor).astype(int), coarse - 1)


def _pick(source: Any, target: ZarrView, sources: Sequence[np.ndarray], box: Box) -> None:
    """Fill a box of the target from the voxels that `sources` name along each axis."""
    picks = [voxels[span] for voxels, span in zip(sources, box, strict=True)]
    block = source[tuple(slice(pick[0], pick[-1] + 1) for pick in picks)]
    if block.any():
        target[box] = block[np.ix_(*(pick - pick[0] for pick in picks))]


def _mean(block: np.ndarray, halved: Sequence[bool]) -> np.ndarray:
    dtype, wide = block.dtype, np.result_type(block.dtype, np.float32)
    for axis in np.flatnonzero(halved):
        rows = np.moveaxis(block, axis, 0)
        if len(rows) % 2:
            rows = np.concatenate([rows, rows[-1:]])
        block = np.moveaxis(np.add(rows[::2], rows[1::2], dtype=wide), 0, axis)
    block = block / 2 ** sum(halved)
    return (block if dtype.kind == "f" else np.rint(block)).astype(dtype)
