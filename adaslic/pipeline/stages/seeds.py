"""Tables of centres: from a grid, or from given positions."""

import math
from functools import partial
from typing import Any

import numpy as np

from adaslic.errors import InputError
from adaslic.ops import grid
from adaslic.ops.space import Space, Triple, triple
from adaslic.pipeline.blocks import Box
from adaslic.pipeline.fields import Readable
from adaslic.pipeline.run import Run
from adaslic.pipeline.stages.survey import Scan

_ROOM_TO_MOVE = 3  # voxels; in a narrower cell a seed that moved could leave it


def grid_seeds(run: Run, image: Readable, scan: Scan, side: float, move: bool = True) -> np.ndarray:
    """A centre in each cell of a regular grid. Under a mask, the fullest cells that its volume pays for."""
    cuts = grid.grid_cuts(scan.space, side)
    reach = triple([move and np.diff(cut).min() >= _ROOM_TO_MOVE for cut in cuts])
    middles = [(cut[:-1] + cut[1:] - 1) // 2 for cut in cuts]
    chunks = [
        Box(*(triple([*map(np.searchsorted, middles, corner)]) for corner in box))
        for box in run.grid(image.shape).boxes
    ]
    chunks = [chunk for chunk in chunks if 0 not in chunk.shape]
    own_cuts = ([cut[a : b + 1] for cut, a, b in zip(cuts, *chunk, strict=True)] for chunk in chunks)
    parts = run.map("seed", partial(_seed_cells, image, scan.space, scan.masked, reach, side), own_cuts)

    shape = tuple(map(len, middles))
    table, filled = np.empty((*shape, parts[0][0].shape[1])), np.empty(shape, np.float32)
    for chunk, (rows, share) in zip(chunks, parts, strict=True):
        table[chunk.slices], filled[chunk.slices] = rows.reshape(*chunk.shape, -1), share.reshape(chunk.shape)
    centres = table.reshape(filled.size, -1)
    if not scan.masked:
        return centres
    wanted = min(math.ceil(scan.voxels / scan.space.voxels(side)), np.count_nonzero(filled))
    scatter = np.arange(filled.size, dtype=np.uint32) * np.uint32(2654435761)  # spreads equal cells evenly
    return centres[np.sort(np.lexsort((scatter, -filled.reshape(-1)))[:wanted])]


def _seed_cells(
    image: Readable, space: Space, masked: bool, reach: Triple, side: float, cuts: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    box = Box(triple([cut[0] for cut in cuts]), triple([cut[-1] for cut in cuts]))
    outer = box.grow(triple(np.add(reach, space.linked))).clip(space.shape)
    block = image.read(outer)
    local = [cut - start for cut, start in zip(cuts, outer.start, strict=True)]
    starts, stops = (_combinations([cut[part] for cut in local]) for part in (np.s_[:-1], np.s_[1:]))
    positions = (starts + stops - 1) // 2
    share = np.ones(len(positions), np.float32)
    if masked:
        share[:] = grid.fill_cells(block[0], np.stack([starts, stops], 1), positions) / (stops - starts).prod(
            1
        )
    if any(reach):
        grid.avoid_edges(block, positions, reach, space.spacing, space.linked)
    return _centres(positions + outer.start, side, block[:, *positions.T].T), share


def _combinations(axes: list[np.ndarray]) -> np.ndarray:
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 3)


def _centres(positions: np.ndarray, extents: Any, values: np.ndarray) -> np.ndarray:
    return np.column_stack([positions, np.broadcast_to(extents, len(positions)), values]).astype(float)


def given_seeds(run: Run, image: Readable, scan: Scan, seeds: Any, side: float) -> np.ndarray:
    """A centre at each of these voxels of the source that is valid."""
    positions = np.array([(0, *seed)[-3:] for seed in seeds]) - scan.crop.start
    positions = positions[((positions >= 0) & (positions < scan.space.shape)).all(axis=1)]
    centres = seeds_at(run, image, scan, positions, side)
    if not len(centres):
        raise InputError("None of the seeds lies inside the mask.")
    return centres


def seeds_at(run: Run, image: Readable, scan: Scan, positions: np.ndarray, extents: Any) -> np.ndarray:
    """A centre at each of these voxels that is valid."""
    blocks = run.grid(image.shape)
    held = [
        (box, rows) for box, rows in zip(blocks.boxes, blocks.holding(positions), strict=True) if rows.size
    ]
    values = np.empty((len(positions), scan.channels))
    parts = run.map("seed", partial(_values_at, image), [b for b, _ in held], [positions[r] for _, r in held])
    for (_, rows), part in zip(held, parts, strict=True):
        values[rows] = part
    return _centres(positions, extents, values)[values[:, 0] > 0]


def _values_at(image: Readable, box: Box, positions: np.ndarray) -> np.ndarray:
    return image.read(box)[:, *(positions - box.start).T].T
