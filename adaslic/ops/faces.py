"""The faces that two regions share, tallied by pair."""

from typing import Any

import numpy as np

from adaslic.ops.jit import formula, kernel
from adaslic.ops.lanes import WIDTH, bits, load, lowest_bit
from adaslic.ops.regions import floats
from adaslic.ops.space import Space, Triple

_AREA_STEPS = 16  # to the largest face
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def shared_faces(
    keys: np.ndarray, image: np.ndarray, owned: Triple, areas: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The pairs of non-zero keys that touch, as lower << 32 | higher, and a row of sums for each.

    Only the forward faces of the first `owned` voxels of each axis count. A row has the faces across z, y
    and x, then for each channel the area where the step is finite, and the sum of area × |step|.
    """
    values, size = floats(image).reshape(len(image), keys.size), max(16, (keys.size // 8).bit_length())
    while True:
        pairs, sums = np.zeros(2 ** (size - 2), np.uint64), np.zeros((2 ** (size - 2), 3 + 2 * len(image)))
        count = _tally(keys, values, owned, areas, np.zeros(2**size, np.uint32), pairs, sums)
        if count >= 0:
            return pairs[1:count].copy(), sums[1:count].copy()
        size += 2


def contact_areas(keys: np.ndarray, owned: Triple, space: Space) -> tuple[np.ndarray, np.ndarray]:
    """The (n, 2) pairs that touch along linked axes, and their areas in sixteenths of the largest face.

    As in `shared_faces`, only `owned` voxels count. A pair may be listed again, with part of its area.
    """
    weights = (np.ceil(_AREA_STEPS / np.array(space.spacing)) * space.linked).astype(np.uint32)
    recent = np.zeros(1 << min(4 * keys[0].size, 2**18).bit_length(), np.uint32)
    pairs, areas = np.zeros(keys.size // 2 + 1, np.uint64), np.zeros(keys.size // 2 + 1, np.uint32)
    while (count := _contacts(keys, owned, weights, recent, pairs, areas)) < 0:
        pairs, areas = np.zeros(4 * pairs.size, np.uint64), np.zeros(4 * pairs.size, np.uint32)
    return pairs[1:count].view(np.uint32).reshape(-1, 2).copy(), areas[1:count].copy()


@kernel
def _contacts(keys: np.ndarray, owned: Triple, weights: Any, recent: Any, pairs: Any, areas: Any) -> int:
    """Fills rows from 1, and returns their end, or -1 if they do not fit. `recent` holds rows by hash."""
    depth, height, width = keys.shape
    flat, found = keys.reshape(keys.size), np.empty(width + 1, np.uint64)
    mask, count, lengths = np.uint64(recent.size - 1), np.uint64(1), np.empty(width + 1, np.uint32)
    for line in range(owned[0] * owned[1]):
        z, y = line // owned[1], line % owned[1]
        start = (z * height + y) * width
        if count + 3 * width >= pairs.size:
            return -1
        for axis in range(3):
            if (axis == 0 and z + 1 == depth) or (axis == 1 and y + 1 == height) or not weights[axis]:
                continue
            offset = height * width if axis == 0 else width if axis == 1 else 1
            stop = start + min(owned[2], width - (axis == 2))
            for i in range(_stretches(flat, start, stop, offset, found, lengths)):
                mine, theirs = flat[found[i]], flat[found[i] + np.uint64(offset)]
                pair = np.uint64(min(mine, theirs)) << np.uint64(32) | np.uint64(max(mine, theirs))
                slot = (pair * _GOLDEN >> np.uint64(32)) & mask
                row, real = np.uint64(recent[slot]), np.uint64(min(mine, theirs) != 0)
                new = np.uint64(pairs[row] != pair)
                row = (row + (count - row) * new) * real  # without branches, which would be guesses
                recent[slot * real], pairs[row] = row, pair
                areas[row] += weights[axis] * lengths[i]
                count += new & real
    return int(np.int64(count))


@formula
def _stretches(flat: np.ndarray, start: int, stop: int, offset: int, found: Any, lengths: Any) -> int:
    """As `_changes`, but a row of voxels with the same two keys is listed once, with its length."""
    n = 0
    while start + WIDTH < stop:
        base, differ, ends = start, 0, 0
        while start + WIDTH < stop and start - base < 48:
            mine, theirs = load(flat, start), load(flat, start + offset)
            differ |= bits(mine != theirs) << (start - base)
            ends |= bits(mine != load(flat, start + 1)) << (start - base)
            ends |= bits(theirs != load(flat, start + offset + 1)) << (start - base)
            start += WIDTH
        ends |= 1 << (start - base - 1)
        begins, ends = (ends << 1 | 1) & differ, ends & differ
        while begins:
            found[np.uint64(n)] = base + lowest_bit(begins)
            lengths[np.uint64(n)] = lowest_bit(ends) - lowest_bit(begins) + 1
            n, begins, ends = n + 1, begins & (begins - 1), ends & (ends - 1)
    for rest in range(start, stop):
        found[n], lengths[n] = rest, 1
        n += flat[rest] != flat[rest + offset]
    return n


@formula
def _changes(flat: np.ndarray, start: int, stop: int, offset: int, found: np.ndarray) -> int:
    """List the voxels of start:stop whose key differs from the one `offset` further on."""
    n = 0
    while start + WIDTH <= stop:
        base, changes = start, 0
        while start + WIDTH <= stop and start - base < 64:
            changes |= bits(load(flat, start) != load(flat, start + offset)) << (start - base)
            start += WIDTH
        while changes:
            found[np.uint64(n)] = base + lowest_bit(changes)
            n += 1
            changes &= changes - 1
    for rest in range(start, stop):
        found[n] = rest
        n += flat[rest] != flat[rest + offset]
    return n


@kernel
def _tally(
    keys: np.ndarray,
    values: np.ndarray,
    owned: Triple,
    areas: np.ndarray,
    slots: np.ndarray,
    pairs: np.ndarray,
    sums: np.ndarray,
) -> int:
    """Fills rows from 1, and returns their end, or -1 if they do not fit. `slots` is a hash table of rows."""
    depth, height, width = keys.shape
    flat, found, rows = keys.reshape(keys.size), np.empty(width + 1, np.uint64), np.empty(width, np.uint64)
    one, mask, count = np.uint64(1), np.uint64(slots.size - 1), 1
    for row in range(owned[0] * owned[1]):
        z, y = row // owned[1], row % owned[1]
        start = (z * height + y) * width
        for axis in range(3):
            if (axis == 0 and z + 1 == depth) or (axis == 1 and y + 1 == height):
                continue
            offset = height * width if axis == 0 else width if axis == 1 else 1
            stop = start + min(owned[2], width - (axis == 2))
            n = 0
            for i in range(_changes(flat, start, stop, offset, found)):
                here = found[i]
                mine, theirs = flat[here], flat[here + np.uint64(offset)]
                low, high = min(mine, theirs), max(mine, theirs)
                if low == 0:
                    continue
                pair = np.uint64(low) << np.uint64(32) | np.uint64(high)
                slot = (pair * _GOLDEN >> np.uint64(32)) & mask
                while pairs[slots[slot]] != pair:
                    if slots[slot]:
                        slot = (slot + one) & mask
                    elif count == pairs.size:
                        return -1
                    else:
                        slots[slot], pairs[count] = count, pair
                        count += 1
                found[np.uint64(n)], rows[np.uint64(n)] = here, slots[slot]
                sums[slots[slot], np.uint64(axis)] += 1
                n += 1
            area = areas[axis]
            for channel in range(len(values)):
                for i in range(n):
                    step = abs(
                        np.float64(values[channel, found[i]]) - values[channel, found[i] + np.uint64(offset)]
                    )
                    if step < np.inf:
                        sums[rows[i], np.uint64(3 + 2 * channel)] += area
                        sums[rows[i], np.uint64(4 + 2 * channel)] += area * step
    return count
