"""Sums over the regions of one block, taken run by run. A region may be in any number of pieces."""

from typing import Any, NamedTuple

import numpy as np

from adaslic.ops.jit import kernel
from adaslic.ops.pieces import find_pieces
from adaslic.ops.space import Triple


class Stretches(NamedTuple):
    """A block's runs. Run i is flat[start[i]:stop[i]] of its row, and belongs to keys[region[i]]."""

    first: np.ndarray  # row r, counting (z, y) in C order, has runs first[r]:first[r + 1]
    start: np.ndarray
    stop: np.ndarray
    region: np.ndarray
    keys: np.ndarray


def stretches(block: np.ndarray) -> Stretches:
    """The runs of a uint32 block's non-zero keys. Keys must be small enough to index a table."""
    runs, keys = find_pieces(block, (0, 0, 1))  # linked only along rows, each run is a piece
    region = keys[1:]
    found = _number(region, np.zeros(int(keys.max()) + 1, np.uint32), np.empty(region.size, np.uint32))
    return Stretches(runs.first, runs.start, runs.stop, region, found.copy())


@kernel
def _number(keys: np.ndarray, seen: np.ndarray, found: np.ndarray) -> np.ndarray:
    count = 0
    for run in range(keys.size):
        key = keys[run]
        if seen[key] == 0:
            found[count] = key
            count += 1
            seen[key] = count
        keys[run] = seen[key] - 1
    return found[:count]


def floats(values: np.ndarray) -> np.ndarray:
    """Values in one of the two types that kernels are compiled for."""
    exact = np.ascontiguousarray(values, np.float32 if np.can_cast(values.dtype, np.float32) else np.float64)
    exact = exact.view()
    exact.flags.writeable = False  # one compiled version serves writable and read-only input
    return exact


def shapes(runs: Stretches, height: int, origin: Triple) -> np.ndarray:
    """Per region: its voxel count, then the sum, the least and one past the greatest of z, y and x."""
    out = np.zeros((runs.keys.size, 10), np.int64)
    out[:, 4:7] = 2**62
    _shapes(runs, height, origin, out)
    return out


@kernel
def _shapes(runs: Stretches, height: int, origin: Triple, out: np.ndarray) -> None:
    for row in range(runs.first.size - 1):
        z, y = origin[0] + row // height, origin[1] + row % height
        for run in range(np.uint64(runs.first[row]), np.uint64(runs.first[row + 1])):
            k, start, stop = runs.region[run], origin[2] + runs.start[run], origin[2] + runs.stop[run]
            n = stop - start
            out[k, 0] += n
            out[k, 1] += n * z
            out[k, 2] += n * y
            out[k, 3] += n * (start + stop - 1) >> 1
            out[k, 4], out[k, 7] = min(out[k, 4], z), z + 1
            out[k, 5], out[k, 8] = min(out[k, 5], y), max(out[k, 8], y + 1)
            out[k, 6], out[k, 9] = min(out[k, 6], start), max(out[k, 9], stop)


def moments(runs: Stretches, values: np.ndarray) -> np.ndarray:
    """Per region, of its finite values: the count, mean, sum of squared deviations, least and greatest."""
    out = np.zeros((runs.keys.size, 6))
    out[:, 3:5] = np.inf, -np.inf
    _moments(runs, floats(values).reshape(-1, values.shape[-1]), out)
    shift = out[:, 1] / np.maximum(out[:, 0], 1)
    out[:, 2] = np.maximum(out[:, 2] - out[:, 1] * shift, 0)
    out[:, 1] = out[:, 5] + shift
    return out[:, :5]


@kernel
def _moments(runs: Stretches, rows: np.ndarray, out: np.ndarray) -> None:
    """Sums are of differences from each region's first value, so a large mean cannot cancel its spread."""
    for row in range(len(rows)):
        for run in range(np.uint64(runs.first[row]), np.uint64(runs.first[row + 1])):
            k, x, stop = runs.region[run], np.uint64(runs.start[run]), np.uint64(runs.stop[run])
            while out[k, 0] == 0 and x < stop:
                if abs(rows[row, x]) < np.inf:
                    out[k, 5] = rows[row, x]
                    break
                x += np.uint64(1)
            count, total, squares, least, most, pivot = 0, 0.0, 0.0, out[k, 3], out[k, 4], out[k, 5]
            for at in range(x, stop):
                value = np.float64(rows[row, at])
                if abs(value) < np.inf:
                    count += 1
                    total += value - pivot
                    squares += (value - pivot) * (value - pivot)
                    least, most = value if value < least else least, value if value > most else most
            out[k, 0] += count
            out[k, 1] += total
            out[k, 2] += squares
            out[k, 3], out[k, 4] = least, most


def class_counts(runs: Stretches, classes: np.ndarray, count: int) -> np.ndarray:
    """Per region, its voxels in each class. `classes` is a uint32 block of numbers below `count`."""
    out = np.zeros((runs.keys.size, count), np.uint32)
    _class_counts(runs, classes.reshape(-1, classes.shape[-1]), out)
    return out


@kernel
def _class_counts(runs: Stretches, rows: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(rows)):
        for run in range(np.uint64(runs.first[row]), np.uint64(runs.first[row + 1])):
            for x in range(np.uint64(runs.start[run]), np.uint64(runs.stop[run])):
                out[runs.region[run], rows[row, x]] += 1


@kernel
def collect(runs: Stretches, rows: np.ndarray, cursors: Any, out: np.ndarray) -> None:
    """Copy each region's values to `out` at its cursor, and advance that. A negative cursor skips it."""
    for row in range(len(rows)):
        for run in range(np.uint64(runs.first[row]), np.uint64(runs.first[row + 1])):
            at = cursors[runs.region[run]]
            if at >= 0:
                for x in range(np.uint64(runs.start[run]), np.uint64(runs.stop[run])):
                    out[np.uint64(at)] = rows[row, x] if abs(rows[row, x]) < np.inf else np.nan
                    at += 1
                cursors[runs.region[run]] = at


def quantiles(values: np.ndarray, ends: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """As `np.nanquantile`, of each group values[ends[k]:ends[k + 1]]. The groups are sorted in place."""
    for start, stop in zip(ends[:-1].tolist(), ends[1:].tolist(), strict=True):
        values[start:stop].sort()
    known = np.diff(ends) - np.diff(np.searchsorted(np.flatnonzero(np.isnan(values)), ends))
    rank = np.maximum(known - 1, 0)[:, None] * shares
    below, above = (
        values[ends[:-1, None] + end(rank).astype(int)].astype(float) for end in (np.floor, np.ceil)
    )
    return below + (above - below) * (rank % 1)
