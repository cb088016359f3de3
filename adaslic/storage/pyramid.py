"""Copying, comparing and shrinking stored arrays, a task per block."""

from __future__ import annotations

import math
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask
import numpy as np

from adaslic.storage.boxes import Box, ZarrView, tiles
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


def same_voxels(volume: Volume, copy: ZarrView, compute: Compute) -> bool:
    source = _reader(volume)
    if source is not None:
        return all(_each(partial(_same, source, copy), _blocks(copy), source, compute, "compare-image"))
    if volume.planes is not None:
        return compute(*_tasks("compare-image", partial(_same_slabs, volume), [copy]))[0]
    other = copy.to_dask()
    return bool(compute(((volume.data == other) | (np.isnan(volume.data) & np.isnan(other))).all())[0])


def _reader(volume: Volume) -> Any:
    return volume.data if isinstance(volume.data, np.ndarray) else volume.stored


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
    return np.array_equal(source[box], copy[box], equal_nan=True)


def _same_slabs(volume: Volume, copy: ZarrView) -> bool:
    depth = copy.chunks[-len(volume.shape)]
    return all(np.array_equal(voxels, copy[box], equal_nan=True) for box, voxels in slabs(volume, depth))


def _shrink(source: Any, target: ZarrView, labels: bool, compute: Compute, copy: Any = None) -> None:
    ratio = max(1, round(math.prod(source.shape) / math.prod(target.shape)))
    task = partial(_shrink_block, source, target, labels, copy)
    name = "labels-pyramid" if labels else "image-pyramid"
    _each(task, _blocks(target, _BLOCK_VOXELS // ratio), source, compute, name)


def _shrink_block(source: Any, target: ZarrView, labels: bool, copy: ZarrView | None, box: Box) -> None:
    spans = list(zip(box, source.shape, target.shape, strict=True))
    halved = [(n + 1) // 2 == m != n for _, n, m in spans]
    if all(half or n == m for half, (_, n, m) in zip(halved, spans, strict=True)):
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
    else:  # labels for someone else's pyramid, whose levels may have any shapes
        picks = [(2 * np.arange(s.start, s.stop) + 1) * n // (2 * m) for s, n, m in spans]
        block = source[tuple(slice(pick[0], pick[-1] + 1) for pick in picks)]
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
