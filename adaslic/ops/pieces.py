"""Connected pieces of one block, found on runs: stretches of a row that share one label."""

from typing import Any, NamedTuple

import numpy as np

from adaslic.ops.jit import formula, kernel
from adaslic.ops.lanes import WIDTH, bits, load, lowest_bit, store
from adaslic.ops.space import Triple

_RECENT = 2**13  # slots in the filter that drops most repeats of a contact before they are stored


class Runs(NamedTuple):
    """Row r of the block, counting (z, y) in C order, has runs first[r]:first[r + 1]."""

    first: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    piece: np.ndarray  # from 1, in order of first voxel


@formula
def root_of(parent: np.ndarray, node: Any) -> Any:
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node


@formula
def unite(parent: np.ndarray, a: Any, b: Any) -> None:
    """Join two sets. The lower root wins, so a parent never comes after its child."""
    first, second = root_of(parent, a), root_of(parent, b)
    parent[a] = parent[b] = parent[max(first, second)] = min(first, second)


@formula
def number_sets(parent: np.ndarray, count: int) -> int:
    """Replace each parent by the number of its set, counting on from `count`. Returns the next number."""
    for node in range(parent.size):
        if parent[node] == node:
            parent[node] = count
            count += 1
        else:
            parent[node] = parent[parent[node]]
    return count


@kernel
def _find_runs(rows: np.ndarray, joined: int) -> Any:
    flat, width = rows.reshape(rows.size), rows.shape[1]
    most = len(rows) + 1 if joined else rows.size + 1
    for i in range(flat.size - 1):
        most += flat[i] != flat[i + 1]
    first = np.zeros(len(rows) + 1, np.uint32)
    start, stop, label = np.empty(most, np.uint32), np.empty(most, np.uint32), np.empty(most, np.uint32)
    cuts = np.zeros(width + 2, np.uint32)
    n = 0
    for r in range(len(rows)):
        found, x = 1, 1
        while joined and x + WIDTH <= width:
            changes = 0
            base = x
            while x + WIDTH <= width and x - base < 48:
                changes |= bits(load(flat, r * width + x) != load(flat, r * width + x - 1)) << (x - base)
                x += WIDTH
            while changes:
                cuts[found] = base + lowest_bit(changes)
                found += 1
                changes &= changes - 1
        for rest in range(x, width):
            cuts[found] = rest
            found += (rows[r, rest] != rows[r, rest - 1]) | (joined == 0)
        cuts[found] = width
        for k in range(found):
            start[n], stop[n], label[n] = cuts[k], cuts[k + 1], rows[r, cuts[k]]
            n += label[n] != 0
        first[r + 1] = n
    return first, start[:n], stop[:n], label[:n]


@kernel
def _join_runs(first: Any, start: Any, stop: Any, label: Any, height: int, steps: Any, reach: int) -> Any:
    """Join runs of one label that overlap, give or take `reach`, in rows that are `steps` (z, y) apart."""
    parent = np.empty(start.size, np.uint32)
    for run in range(start.size):
        parent[run] = run
    for row in range(first.size - 1):
        for k in range(len(steps)):
            other = row + steps[k, 0] * height + steps[k, 1]
            if other < 0 or not 0 <= row % height + steps[k, 1] < height:
                continue
            a, b, a_end, b_end = (
                np.uint64(first[row]),
                np.uint64(first[other]),
                first[row + 1],
                first[other + 1],
            )
            while (a < a_end) & (b < b_end):
                touch = (label[a] == label[b]) & (start[a] < stop[b] + reach) & (start[b] < stop[a] + reach)
                mine, theirs = parent[a], parent[b]
                # Nearly every run simply takes its first neighbour's parent, and that needs no branch.
                mine = theirs if touch & (mine == a) else mine
                parent[a] = mine
                if touch & (mine != theirs):
                    unite(parent, a, b)
                a, b = a + np.uint64(stop[a] <= stop[b]), b + np.uint64(stop[b] <= stop[a])
    return parent, number_sets(parent, 1) - 1


def find_pieces(labels: np.ndarray, linked: Triple, diagonal: bool = False) -> tuple[Runs, np.ndarray]:
    """The runs of a block's non-zero labels, and each piece's label (after a 0 for no piece).

    Pieces connect through faces. With `diagonal`, which is for 0/1 blocks, edges and corners count too.
    """
    first, start, stop, label = _find_runs(labels.reshape(-1, labels.shape[2]), linked[2])
    steps = [(0, -1), (-1, 0), *([(-1, -1), (-1, 1)] if diagonal else [])]
    steps = [(z, y) for z, y in steps if abs(z) <= linked[0] and abs(y) <= linked[1]]
    rows_apart = np.array(steps, np.int64).reshape(-1, 2)
    piece, count = _join_runs(first, start, stop, label, labels.shape[1], rows_apart, diagonal * linked[2])
    return Runs(first, start, stop, piece), _per_piece(piece, label, count)


@kernel
def _per_piece(piece: np.ndarray, label: np.ndarray, count: int) -> np.ndarray:
    out = np.zeros(count + 1, np.uint32)
    for run in range(piece.size):
        out[piece[run]] = label[run]
    return out


@kernel
def paint_runs(runs: Runs, values: np.ndarray, out: np.ndarray) -> None:
    """Fill the block with each piece's value, and with 0 between runs."""
    flat, width = out.reshape(out.size), out.shape[2]
    safe = flat.size - WIDTH
    for row in range(runs.first.size - 1):
        at = row * width
        for run in range(runs.first[row], runs.first[row + 1] + 1):
            last = run == runs.first[row + 1]
            start = row * width + (width if last else runs.start[run])
            stop = start if last else row * width + runs.stop[run]
            value = values[0 if last else runs.piece[run]]
            if stop > safe:
                for i in range(at, stop):
                    flat[i] = value if i >= start else 0
            else:  # each store may overrun; later ones cover it
                for i in range(at, start, WIDTH):
                    store(flat, i, 0)
                for i in range(start, stop, WIDTH):
                    store(flat, i, value)
            at = stop


@kernel
def measure_pieces(
    runs: Runs, count: int, image: np.ndarray, skip: Triple, origin: Triple, shape: Triple
) -> Any:
    """Per piece: its first voxel's index in a volume of `shape`, and its size and total of each channel.

    The block begins at `origin`, and its first `skip` voxels along each axis belong to other blocks.
    """
    channels, depth, height, width = image.shape
    first = np.full(count + 1, 2**63 - 1, np.int64)
    sums = np.zeros((count + 1, 1 + channels), np.int64)
    before = np.zeros(width + 1, np.int64)
    for z in range(skip[0], depth):
        for y in range(skip[1], height):
            row = z * height + y
            index = ((origin[0] + z) * shape[1] + origin[1] + y) * shape[2] + origin[2]
            for channel in range(channels if runs.first[row] < runs.first[row + 1] else 0):
                values, total = image[channel, z, y], 0
                for x in range(width):
                    total += values[x]
                    before[x + 1] = total
                for run in range(runs.first[row], runs.first[row + 1]):
                    piece, start, stop = (
                        runs.piece[run],
                        max(runs.start[run], np.uint32(skip[2])),
                        runs.stop[run],
                    )
                    sums[piece, 1 + channel] += before[stop] - before[start]
                    if channel == 0 and start < stop:
                        sums[piece, 0] += stop - start
                        first[piece] = min(first[piece], index + start)
    return first, sums


@formula
def _new_faces(planes: np.ndarray, at: int, across: int, first: int, second: int) -> int:
    """Of 16 voxels, those that differ from the one `across` before them, unless an earlier face says as much.

    The earlier faces lie `first` and `second` before. Most faces repeat one, so few are left to list.
    """
    mine, theirs = load(planes, at), load(planes, at - across)
    new = (mine != theirs) & (mine != 0) & (theirs != 0)
    new = new & ((mine != load(planes, at - first)) | (theirs != load(planes, at - across - first)))
    return bits(new & ((mine != load(planes, at - second)) | (theirs != load(planes, at - across - second))))


@kernel
def _contacts(pieces: np.ndarray, linked: Triple, out: np.ndarray) -> int:
    depth, height, width = pieces.shape
    pitch = width + 1
    area = (height + 1) * pitch + WIDTH
    planes = np.zeros(2 * area, np.uint32)  # this plane and the last, each after a row and a column of zeros
    recent = np.zeros(_RECENT, np.int64)
    behind, n = np.ones(3, np.int64), 0
    for z in range(depth):
        here, back = z % 2 * area + pitch + 1, area if z % 2 else -area
        behind[0], behind[1] = back, pitch
        for y in range(height):
            row, target = pieces[z, y], planes[here + y * pitch :]
            for x in range(width):
                target[x] = row[x]
        for at in range(here, here + height * pitch - 1, WIDTH):
            faces = _new_faces(planes, at, back, pitch, 1) if linked[0] else 0
            faces |= _new_faces(planes, at, pitch, back, 1) * linked[1] << WIDTH
            faces |= _new_faces(planes, at, 1, back, pitch) * linked[2] << 2 * WIDTH
            while faces:
                bit = lowest_bit(faces)
                faces &= faces - 1
                i = at + (bit & (WIDTH - 1))
                a = np.int64(planes[np.uint64(i)])
                b = np.int64(planes[np.uint64(i - behind[np.uint64(bit) // np.uint64(WIDTH)])])
                pair, slot = min(a, b) << 32 | max(a, b), (a * b + a + b) & (_RECENT - 1)
                out[np.uint64(min(n, out.size - 1))] = pair
                n += recent[slot] != pair
                recent[slot] = pair
    return n


def contacts(pieces: np.ndarray, count: int, linked: Triple) -> np.ndarray:
    """The (n, 2) pairs of pieces that share a face, given how many pieces there are."""
    out = np.empty(16 * count + 1, np.int64)
    while (n := _contacts(pieces, linked, out)) >= out.size:
        out = np.empty(n + 1, np.int64)
    return distinct_pairs(out[:n])


def distinct_pairs(pairs: np.ndarray) -> np.ndarray:
    """The (n, 2) table of pairs that are packed into int64, which it sorts in place, without repeats."""
    pairs.sort()
    distinct = np.ones(pairs.size, bool)
    np.not_equal(pairs[1:], pairs[:-1], out=distinct[1:])
    return pairs[distinct].view(np.uint32).reshape(-1, 2)


def anchors(pieces: np.ndarray, axis: int, plane: int, linked: Triple) -> tuple[np.ndarray, ...]:
    """The (z, y, x) of a few voxels of one plane, among them at least one of each of its patches.

    They depend only on the plane's labels, so two blocks that overlap in it pick the same voxels.
    """
    face = pieces[(slice(None),) * axis + (plane,)]
    corner = face != 0
    across = [linked[other] for other in range(3) if other != axis]
    if across[0]:
        corner[1:] &= face[1:] != face[:-1]
    if across[1]:
        corner[:, 1:] &= face[:, 1:] != face[:, :-1]
    found = list(np.divmod(np.flatnonzero(corner), face.shape[1]))
    found.insert(axis, np.full_like(found[0], plane))
    return tuple(found)


@kernel
def look_up(table: np.ndarray, ids: np.ndarray, out: np.ndarray) -> None:
    for i in range(ids.size):
        out[i] = table[ids[i]]
