"""SLIC's assignment step, with each centre's own window and spatial weight (AdaSLIC eq. 4).

A block is worked in tiles that fit the cache. Each centre sweeps the rows of its window 16 voxels at a
time. A voxel's cost depends only on its global position and the centre, and ties go to the earlier
centre, so neither tiles nor blocks can change the answer.
"""

from typing import Any

import numpy as np

from adaslic.ops.jit import formula, kernel
from adaslic.ops.lanes import WIDTH, load, store, where
from adaslic.ops.space import Triple

# Columns of a table of centres: z, y, x in voxels, the extent S, then a stored intensity per channel.
EXTENT, VALUES = 3, 4
# Columns of a table of sums: z, y, x, the number of voxels, then a total per channel.
COUNT = 3

#: Voxels that lie in no window get this label or the next, in a chessboard of small cubes. Each cube is
#: then a piece of its own, and joins a supervoxel that is close to it.
UNCOVERED = 2**32 - 2
_CUBE_BITS = 2
_BANKS = 4  # of running totals, so that neighbours with one owner do not wait for each other's addition
_FIELD_BITS = 21  # of each of the three tile coordinates that one addition sums
_TILE_VOXELS = 2**14  # with sides of at most 2**7, a tile's sums fit in those bits


@kernel
def windows(centres: np.ndarray, spacing: tuple[float, ...], stride: Triple) -> np.ndarray:
    """Each centre's window c ± S as (start, stop) × axis, in samples of a lattice with this stride."""
    out = np.empty((len(centres), 2, 3), np.int32)
    for axis in range(3):
        step, shrink = spacing[axis], 1 / stride[axis]  # strides are powers of two, so this is exact
        for k in range(len(centres)):
            reach = max(centres[k, EXTENT] / step, 0.5)
            out[k, 0, axis] = np.ceil((centres[k, axis] - reach) * shrink)
            out[k, 1, axis] = np.floor((centres[k, axis] + reach) * shrink) + 1
    return out


@formula
def _span(boxes: np.ndarray, k: int, axis: int, origin: Triple, shape: Triple) -> tuple[int, int]:
    return max(boxes[k, 0, axis] - origin[axis], 0), min(boxes[k, 1, axis] - origin[axis], shape[axis])


@kernel
def bin_boxes(boxes: np.ndarray, origin: Triple, shape: Triple, tile: Triple, overlap: Triple) -> Any:
    """For a region cut into tiles, which boxes touch each tile or the `overlap` voxels before it.

    Returns (first, members): tile t, in C order, has boxes members[first[t]:first[t + 1]], ascending.
    """
    rows, columns = -(-shape[1] // tile[1]), -(-shape[2] // tile[2])
    first = np.zeros(-(-shape[0] // tile[0]) * rows * columns + 2, np.int64)
    spans = np.empty((len(boxes), 2, 3), np.int32)
    for axis in range(3):
        per_voxel = 1 / tile[axis]  # integer division is slow, and half a voxel outweighs any rounding
        for k in range(len(boxes)):
            start, stop = _span(boxes, k, axis, origin, shape)
            end = int((min(stop + overlap[axis], shape[axis]) - 0.5) * per_voxel) + 1
            spans[k, 0, axis], spans[k, 1, axis] = int((start + 0.5) * per_voxel), end * (start < stop)
    members = np.empty(0, np.uint32)
    for filling in range(2):
        for k in range(len(boxes)):
            for z in range(spans[k, 0, 0], spans[k, 1, 0]):
                for y in range(spans[k, 0, 1], spans[k, 1, 1]):
                    for x in range(spans[k, 0, 2], spans[k, 1, 2]):
                        t = (z * rows + y) * columns + x
                        if filling:
                            members[first[t + 1]] = k
                        first[t + 2 - filling] += 1
        if not filling:
            for t in range(2, first.size):
                first[t] += first[t - 1]
            members = np.empty(first[-1], np.uint32)
    return first[:-1], members


@formula
def spatial_cost(steps: Any, fraction: Any, scale: Any) -> Any:
    """Along one axis, `steps` voxels from the voxel that the centre lies `fraction` beyond."""
    offset = (steps - fraction) * scale
    return offset * offset


@formula
def _seen_from(
    centres: Any, k: int, axis: int, sample: int, stride: Triple, spacing: tuple[float, ...]
) -> Any:
    """spatial_cost's arguments for a sample. Whole steps keep float32 exact far from the origin."""
    voxel = np.floor(centres[k, axis])
    scale = spacing[axis] / centres[k, EXTENT]
    return np.float32(sample * stride[axis] - voxel), np.float32(centres[k, axis] - voxel), np.float32(scale)


@formula
def intensity_cost(value: Any, centre: Any, weight: Any) -> Any:
    difference = value - centre
    return difference * difference * weight


@formula
def _load_tile(image: np.ndarray, corner: Triple, size: Triple, values: Any, best: Any, owner: Any) -> None:
    for z in range(size[0]):
        for y in range(size[1]):
            for channel in range(len(image)):
                source, target = (
                    image[channel, corner[0] + z, corner[1] + y, corner[2] :],
                    values[channel, z, y],
                )
                for x in range(size[2]):
                    target[x] = source[x]
            at = (z * best.shape[1] + y) * best.shape[2]
            for x in range(at, at + size[2], WIDTH):
                value = load(values, x)
                store(best, x, where(value > 0, value + np.inf, -1))  # nothing beats -1
                store(owner, x, 0)


@formula
def _write_labels(tile: Any, corner: Triple, size: Triple, origin: Triple, ids: Any, out: Any) -> None:
    best, owner = tile
    for z in range(size[0]):
        for y in range(size[1]):
            owners, costs, row = owner[z, y], best[z, y], out[corner[0] + z, corner[1] + y, corner[2] :]
            missed = False
            for x in range(size[2]):
                row[x] = ids[owners[x]]
                missed |= costs[x] == np.inf
            if missed:
                shade = ((origin[0] + z) >> _CUBE_BITS) + ((origin[1] + y) >> _CUBE_BITS)
                for x in range(size[2]):
                    if costs[x] == np.inf:
                        row[x] = UNCOVERED + ((shade + ((origin[2] + x) >> _CUBE_BITS)) & 1)


@formula
def _add_tile(values: Any, owner: Any, size: Triple, greys: Any, tolerance: float, totals: Any) -> None:
    """Per owner: the packed tile coordinates, then per channel the count (high bits) and the total."""
    for z in range(size[0]):
        for y in range(size[1]):
            owners = owner[z, y]
            if tolerance < np.inf:
                for x in range(size[2]):
                    if not abs(values[0, z, y, x] - greys[owners[x]]) < tolerance:
                        owners[x] = 0
            row, first = (z << 2 * _FIELD_BITS) + (y << _FIELD_BITS), values[0, z, y]
            for x in range(size[2]):
                slot = np.uint64(owners[x] * _BANKS + (x & (_BANKS - 1)))
                totals[0, slot] += row + x
                totals[1, slot] += (1 << 32) + np.int32(first[x])
            for channel in range(1, len(values)):
                for x in range(size[2]):
                    slot = np.uint64(owners[x] * _BANKS + (x & (_BANKS - 1)))
                    totals[1 + channel, slot] += np.int32(values[channel, z, y, x])


@formula
def _take(totals: np.ndarray, row: int, place: int) -> Any:
    total = 0
    for slot in range(place * _BANKS, (place + 1) * _BANKS):
        total += totals[row, np.uint64(slot)]
        totals[row, np.uint64(slot)] = 0
    return total


@kernel
def _assign(
    image: np.ndarray,
    origin: Triple,
    stride: Triple,
    spacing: tuple[float, ...],
    centres: np.ndarray,
    boxes: np.ndarray,
    weights: np.ndarray,
    tolerance: float,
    tile: Triple,
    first: np.ndarray,
    members: np.ndarray,
    names: np.ndarray,
    labels: np.ndarray,
    sums: np.ndarray,
) -> None:
    channels, depth, height, width = image.shape
    values = np.zeros((channels, tile[0], tile[1], tile[2] + WIDTH), np.float32)
    best = np.zeros(values.shape[1:], np.float32)
    owner = np.zeros(values.shape[1:], np.uint32)  # 1 + the centre's place among the tile's members
    ramp = np.empty(WIDTH, np.float32)
    for x in range(WIDTH):
        ramp[x] = x
    step_z, step_y, step_x = np.float32(stride[0]), np.float32(stride[1]), np.float32(stride[2])
    means = np.empty(channels, np.float32)
    most = 0
    for t in range(first.size - 1):
        most = max(most, first[t + 1] - first[t])
    ids, greys = np.zeros(most + 1, np.uint32), np.zeros(most + 1, np.float32)
    totals = np.zeros((1 + channels, (most + 1) * _BANKS), np.int64)
    pitch, rows, columns = best.shape[2], -(-height // tile[1]), -(-width // tile[2])
    for t in range(first.size - 1):
        corner = (t // columns // rows * tile[0], t // columns % rows * tile[1], t % columns * tile[2])
        size = (
            min(tile[0], depth - corner[0]),
            min(tile[1], height - corner[1]),
            min(tile[2], width - corner[2]),
        )
        start = (origin[0] + corner[0], origin[1] + corner[1], origin[2] + corner[2])
        _load_tile(image, corner, size, values, best, owner)
        count = first[t + 1] - first[t]
        for place in range(1, count + 1):
            k = members[first[t] + place - 1]
            (z0, z1), (y0, y1) = _span(boxes, k, 0, start, size), _span(boxes, k, 1, start, size)
            x0, x1 = _span(boxes, k, 2, start, size)
            steps_z, fraction_z, scale_z = _seen_from(centres, k, 0, start[0] + z0, stride, spacing)
            first_y, fraction_y, scale_y = _seen_from(centres, k, 1, start[1] + y0, stride, spacing)
            first_x, fraction_x, scale_x = _seen_from(centres, k, 2, start[2] + x0, stride, spacing)
            end_y, end_x = first_y + np.float32(y1 - y0) * step_y, first_x + np.float32(x1 - x0) * step_x
            for channel in range(channels):
                means[channel] = centres[k, VALUES + channel]
            grey, weight = means[0], weights[0]
            ids[place], greys[place] = names[k] if labels.size else k, grey
            for x in range(-((x0 - x1) // WIDTH)):
                steps_x = load(ramp, 0) * step_x + (first_x + np.float32(x * WIDTH) * step_x)
                cost_x = where(steps_x < end_x, spatial_cost(steps_x, fraction_x, scale_x), np.inf)
                for z in range(z1 - z0):
                    across = cost_x + spatial_cost(steps_z + np.float32(z) * step_z, fraction_z, scale_z)
                    at, steps_y = ((z0 + z) * tile[1] + y0) * pitch + x0 + x * WIDTH, first_y
                    while steps_y < end_y:
                        cost = across + spatial_cost(steps_y, fraction_y, scale_y)
                        cost = cost + intensity_cost(load(values, at), grey, weight)
                        for channel in range(1, channels):
                            value = load(values, at + channel * best.size)
                            cost = cost + intensity_cost(value, means[channel], weights[channel])
                        lowest = load(best, at)
                        closer = cost < lowest
                        store(best, at, where(closer, cost, lowest))
                        store(owner, at, where(closer, place, load(owner, at)))
                        at, steps_y = at + pitch, steps_y + step_y
        if labels.size:
            _write_labels((best, owner), corner, size, start, ids, labels)
            continue
        _add_tile(values, owner, size, greys, tolerance, totals)
        for place in range(1, count + 1):
            k = ids[place]
            positions, first_channel = _take(totals, 0, place), _take(totals, 1, place)
            voxels = first_channel >> 32
            sums[k, COUNT] += voxels
            sums[k, VALUES] += first_channel & (2**32 - 1)
            for axis in range(3):
                within = (positions >> (2 - axis) * _FIELD_BITS) & (2**_FIELD_BITS - 1)
                sums[k, axis] += (within + voxels * start[axis]) * stride[axis]
            for channel in range(1, channels):
                sums[k, VALUES + channel] += _take(totals, 1 + channel, place)


def _tile(shape: Triple) -> Triple:
    """Tiles of even size, none longer than 128."""
    depth = _even(shape[0], 8)
    width = _even(shape[2], 128)
    return depth, _even(shape[1], min(_TILE_VOXELS // (depth * width), 128)), width


def _even(length: int, most: int) -> int:
    return -(-length // -(-length // most))


def _run(image: Any, origin: Triple, stride: Triple, spacing: Any, centres: Any, *rest: Any) -> None:
    weights, tolerance, *outputs = rest
    boxes, tile = windows(centres, spacing, stride), _tile(image.shape[1:])
    bins = bin_boxes(boxes, origin, image.shape[1:], tile, (0, 0, 0))
    _assign(image, origin, stride, spacing, centres, boxes, weights, tolerance, tile, *bins, *outputs)


def assign(
    image: np.ndarray,
    origin: Triple,
    spacing: tuple[float, ...],
    centres: np.ndarray,
    names: Any,
    weights: Any,
) -> np.ndarray:
    """For each voxel, the uint32 name of its nearest centre; 0 if it is not valid. See also UNCOVERED."""
    labels = np.empty(image.shape[1:], np.uint32)
    _run(
        image, origin, (1, 1, 1), spacing, centres, weights, np.inf, names, labels, np.empty((0, 0), np.int64)
    )
    return labels


def member_sums(
    samples: np.ndarray,
    origin: Triple,
    stride: Triple,
    spacing: tuple[float, ...],
    centres: np.ndarray,
    weights: np.ndarray,
    tolerance: float,
) -> np.ndarray:
    """Integer sums over each centre's nearest samples whose first channel is within `tolerance` of it."""
    sums = np.zeros(centres.shape, np.int64)
    unused = np.empty(0, np.uint32), np.empty((0, 0, 0), np.uint32)
    _run(samples, origin, stride, spacing, centres, weights, tolerance, *unused, sums)
    return sums


@kernel
def add_rows(table: np.ndarray, rows: np.ndarray, addends: np.ndarray) -> None:
    for i in range(rows.size):
        for column in range(table.shape[1]):
            table[rows[i], column] += addends[i, column]


@kernel
def move_centres(centres: np.ndarray, sums: np.ndarray) -> None:
    """To the means of their members. A centre with none stays."""
    for k in range(len(centres)):
        for column in range(centres.shape[1]):
            if sums[k, COUNT] and column != EXTENT:
                centres[k, column] = sums[k, column] / sums[k, COUNT]
