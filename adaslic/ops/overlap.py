"""What the metrics need from one block: its table of overlaps, and its counts of boundary voxels.

Labels and truth are uint32 blocks with a halo of `HALO` voxels along each linked axis. Label 0 lies outside
the image: it makes no boundary, and its truth is ignored.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np

from adaslic.ops.jit import formula, kernel
from adaslic.ops.regions import floats
from adaslic.ops.space import Triple, triple

_TOLERANCE = 2  # voxels, for boundary recall
HALO = _TOLERANCE + 1
# A voxel's mark: two bits per axis count its exposed faces, and then come these.
_OUTLINE, _TRUE, _BORDER = 64, 128, 256
_FIELD_BITS = 21


class Tally(NamedTuple):
    pairs: np.ndarray  # label << 32 | truth
    counts: np.ndarray  # for each pair: voxels, then the supervoxel's exposed faces across z, y and x
    boundary: np.ndarray  # voxels: on outlines, on true boundaries, on both, recalled, on the border
    values: np.ndarray  # (pair, channel, 3): the finite values' count, mean and squared deviations


@formula
def _sides(labels: Any, truth: Any, i: Any, offset: Any, face: int) -> Any:
    """What the two neighbours along one axis add to a voxel's mark."""
    own, before, after = labels[i], labels[i - offset], labels[i + offset]
    other_before, other_after = before != own, after != own
    outline = (other_before & (before != 0)) | (other_after & (after != 0))
    true = ((truth[i - offset] != truth[i]) & (before != 0)) | (
        (truth[i + offset] != truth[i]) & (after != 0)
    )
    faces = (face if other_before else 0) + (face if other_after else 0)
    border = _BORDER if (before == 0) | (after == 0) else 0
    return np.uint16(faces | border | (_OUTLINE if outline else 0) | (_TRUE if true else 0))


@kernel
def _mark(labels: np.ndarray, truth: np.ndarray, offsets: Triple, marks: np.ndarray) -> int:
    """Also returns how often the pair changes from one voxel to the next."""
    edge = max(offsets[0], offsets[1], offsets[2], 1)
    z, y, x = np.uint64(offsets[0]), np.uint64(offsets[1]), np.uint64(offsets[2])
    for i in range(np.uint64(edge), np.uint64(max(labels.size - edge, 0))):
        mark = (
            _sides(labels, truth, i, z, 1) | _sides(labels, truth, i, y, 4) | _sides(labels, truth, i, x, 16)
        )
        marks[i] = mark if labels[i] else 0
    changes = 0
    for i in range(labels.size - 1):
        changes += (labels[i] != labels[i + 1]) | (truth[i] != truth[i + 1])
    return changes


@kernel
def _count_boundaries(marks: np.ndarray, rows: np.ndarray, width: int, near: np.ndarray) -> np.ndarray:
    outline, true, both, recalled, border = 0, 0, 0, 0, 0
    for start in rows:
        row, found = marks[start : start + width], 0
        for x in range(width):
            outline += (row[x] & _OUTLINE) != 0
            found += (row[x] & _TRUE) != 0
            both += (row[x] & (_OUTLINE | _TRUE)) == (_OUTLINE | _TRUE)
            border += (row[x] & _BORDER) != 0
        true += found
        for x in range(width if found else 0):
            if (row[x] & (_OUTLINE | _TRUE)) == _TRUE:
                for offset in near:
                    if marks[start + x + offset] & _OUTLINE:
                        recalled += 1
                        break
    counts = np.empty(5, np.int64)
    counts[0], counts[1], counts[2], counts[3], counts[4] = outline, true, both, both + recalled, border
    return counts


@kernel
def _count_pairs(labels: Any, truth: Any, marks: Any, rows: Any, width: int, faces: Any, most: int) -> Any:
    """Returns the table, and each run as (start among the block's own voxels, length, row of the table)."""
    slots = 2
    while slots < most + most // 2:
        slots *= 2
    places, pairs = np.zeros(slots, np.uint32), np.empty(most, np.uint64)
    counts, runs = np.empty((most, 4), np.int64), np.empty((most, 3), np.int64)
    cuts, before = np.zeros(width + 1, np.uint32), np.zeros(width + 1, np.int64)
    n, n_runs = 0, 0
    for r in range(rows.size):
        own, true, mark = labels[rows[r] :], truth[rows[r] :], marks[rows[r] :]
        found, total = 0, 0
        for x in range(width):
            total += faces[mark[x] & 63]
            before[x + 1] = total
        for x in range(width - 1):
            cuts[np.uint64(found + 1)] = x + 1
            found += (own[x] != own[x + 1]) | (true[x] != true[x + 1])
        cuts[found + 1] = width
        for k in range(found + 1):
            start, stop = cuts[k], cuts[k + 1]
            if not own[start]:
                continue
            pair = np.uint64(own[start]) << np.uint64(32) | np.uint64(true[start])
            slot = np.int64(pair * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)) & (slots - 1)
            while places[slot] and pairs[places[slot] - 1] != pair:
                slot = (slot + 1) & (slots - 1)
            if not places[slot]:
                pairs[n] = pair
                counts[n, 0] = counts[n, 1] = counts[n, 2] = counts[n, 3] = 0
                n += 1
                places[slot] = n
            place, exposed, length = places[slot] - 1, before[stop] - before[start], np.int64(stop) - start
            counts[place, 0] += length
            for axis in range(3):
                counts[place, 1 + axis] += exposed >> axis * _FIELD_BITS & (2**_FIELD_BITS - 1)
            runs[n_runs, 0], runs[n_runs, 1], runs[n_runs, 2] = r * width + start, length, place
            n_runs += 1
    return pairs[:n].copy(), counts[:n].copy(), runs[:n_runs]


@kernel
def _sum_values(runs: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """Sums are taken about each pair's first value, so that a large offset costs no precision."""
    out, pivots = np.zeros((count, 3)), np.zeros(count)
    for run in range(len(runs)):
        place, n, total, squares = runs[run, 2], 0, 0.0, 0.0
        start, stop = np.uint64(runs[run, 0]), np.uint64(runs[run, 0] + runs[run, 1])
        if not out[place, 0]:
            for i in range(start, stop):
                pivots[place] = values[i] if np.isfinite(values[i]) else pivots[place]
        for i in range(start, stop):
            if np.isfinite(values[i]):
                step = values[i] - pivots[place]
                n, total, squares = n + 1, total + step, squares + step * step
        out[place, 0] += n
        out[place, 1] += total
        out[place, 2] += squares
    for place in range(count):
        mean = out[place, 1] / max(out[place, 0], 1)
        out[place, 1], out[place, 2] = pivots[place] + mean, out[place, 2] - mean * out[place, 1]
    return out


def tally(labels: np.ndarray, truth: np.ndarray, image: np.ndarray, linked: Triple) -> Tally:
    """`image` is (channel, z, y, x), with no halo. It may have no channels."""
    strides = np.array([labels.shape[1] * labels.shape[2], labels.shape[2], 1])
    offsets, (depth, height, width) = strides * linked, image.shape[1:]
    starts = np.add.outer(np.arange(depth) * strides[0], np.arange(height) * strides[1])
    rows = starts.reshape(-1) + HALO * offsets.sum()
    steps = np.array([*itertools.product(range(-_TOLERANCE, _TOLERANCE + 1), repeat=3)])
    lengths = np.square(steps).sum(axis=1)
    near = steps[np.argsort(lengths)[1 : np.count_nonzero(lengths <= _TOLERANCE**2)]] @ offsets
    faces = sum((np.arange(64) >> 2 * axis & 3) << axis * _FIELD_BITS for axis in range(3))

    flat, marks = (labels.reshape(-1), truth.reshape(-1)), np.zeros(labels.size, np.uint16)
    changes = _mark(*flat, triple(offsets), marks)
    pairs, counts, runs = _count_pairs(*flat, marks, rows, width, faces, changes + rows.size)
    values = np.empty((len(pairs), len(image), 3))
    for number, channel in enumerate(image):
        values[:, number] = _sum_values(runs, floats(channel).reshape(-1), len(pairs))
    return Tally(pairs, counts, _count_boundaries(marks, rows, width, near), values)
