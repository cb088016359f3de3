"""Which chunks an array must have in a store of format 1, which does not record them.

That format has every chunk of a table, of an image with one level, and of labels from `Result.save`. A run
wrote its labels and stages in one box of chunks, around the mask. Pyramids left out blocks of zeros.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from adaslic.storage.chunkcheck import checked, present_chunks
from adaslic.storage.pyramid import source_voxels

_MOST_VOXELS = 1 << 24  # that are read from an array to judge a store


def chunks_of_level(levels: Sequence[Any], level: int, record: Mapping[str, Any]) -> np.ndarray:
    """`levels` has None for an array that is missing, and `record` is the group's `adaslic` attribute."""
    present, result = present_chunks(levels[level]), record.get("attributes")
    if present.all() or None in levels or (len(levels) == 1 and not result):
        return np.ones_like(present)
    if result and not level:
        present = box_around(present)
        if "bare" in result or _lacks_labels(levels[0], present, result["n_segments"]):
            return np.ones_like(present)
    # Where a coarser level, or the next finer one, is not 0, this level has a chunk.
    for other in range(max(level - 1, 0), len(levels)):
        if other != level and levels[other].size <= _MOST_VOXELS:
            places = _places([array.shape for array in levels], other, level)
            _mark(present, _read(levels[other], ...) != 0, places, levels[level].chunks)
    return present


def box_around(present: np.ndarray) -> np.ndarray:
    """The smallest box of chunks that holds those present. With none present, all of them."""
    box = np.zeros_like(present)
    box[_bounds(present)] = True
    return box


def _bounds(present: np.ndarray) -> tuple[slice, ...]:
    spans = np.nonzero(present) if present.any() else [(0, n - 1) for n in present.shape]
    return tuple(slice(np.min(span), np.max(span) + 1) for span in spans)


def _read(array: Any, index: Any) -> np.ndarray:
    return checked(array, array.store)[index]


def _lacks_labels(labels: Any, chunks: np.ndarray, count: int) -> bool:
    spans = zip(_bounds(chunks), labels.chunks, strict=True)
    box = tuple(slice(span.start * side, span.stop * side) for span, side in spans)
    if chunks.sum() * math.prod(labels.chunks) > _MOST_VOXELS:
        return False
    return int(np.count_nonzero(np.bincount(_read(labels, box).ravel())[1:])) < count


def _places(shapes: Sequence[tuple[int, ...]], other: int, level: int) -> list[np.ndarray]:
    """Along each axis, the voxel of `level` that each voxel of `other` stands for."""
    if other < level:
        return [np.arange(n) * m // n for n, m in zip(shapes[other], shapes[level], strict=True)]
    places = [np.arange(n) for n in shapes[other]]
    for step in range(other, level, -1):
        sources = source_voxels(shapes[step - 1], shapes[step])
        places = [source[place] for source, place in zip(sources, places, strict=True)]
    return places


def _mark(chunks: np.ndarray, voxels: np.ndarray, places: list[np.ndarray], sides: Sequence[int]) -> None:
    """Set the chunks in which the places of any of the true `voxels` lie."""
    numbers = []
    for axis, (place, side) in enumerate(zip(places, sides, strict=True)):
        found, starts = np.unique(place // side, return_index=True)
        voxels = np.logical_or.reduceat(voxels, starts, axis)
        numbers.append(found)
    chunks[np.ix_(*numbers)] |= voxels
