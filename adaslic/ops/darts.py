"""Multi-level adaptive Poisson-disk sampling (AdaSLIC, sections 4.2 and 4.3).

The answer is defined as sequential dart throwing, in the order (level, hash of the cell, try). Where a
dart lands, and its place in that order, follow from the seed and the cell's global index alone. So a chunk
of cells can decide each dart whose earlier rivals are decided, and leave the rest for its next round.
"""

from typing import Any, NamedTuple

import numpy as np

from adaslic.ops.jit import formula, kernel, lean_formula
from adaslic.ops.space import Triple, triple

# A cell's state: one of these, or the number of the try that was accepted.
EMPTY, UNDECIDED = -1, -2
_HASH_BITS = 55
_ASKED = 8  # nearest cells


class RadiusMap(NamedTuple):
    """Eq. 2: R = r_min + slope × (D − d_rmin) off edges, and 0 on them."""

    r_min: float
    slope: float
    d_rmin: float


class Cells(NamedTuple):
    """A lattice of cells over the samples of a distance map. Each holds one seed at most."""

    shape: Triple
    samples: Triple  # the distance map's shape
    side: tuple[float, ...]  # in samples, and at least 1
    pitch: tuple[float, ...]  # the length between samples
    seed: int

    @classmethod
    def of(cls, samples: Triple, pitch: tuple[float, ...], side: float, seed: int) -> "Cells":
        sides = np.maximum(side / np.array(pitch), 1)
        return cls(triple((np.array(samples) - 1) // sides + 1), samples, tuple(sides.tolist()), pitch, seed)

    def first_sample(self, cell: Triple) -> Triple:
        return triple(np.minimum(np.ceil(np.multiply(cell, self.side)), self.samples))


@formula
def _radius(distance: Any, rule: RadiusMap) -> Any:
    return np.float32(max(rule.r_min + rule.slope * (distance - rule.d_rmin), 0) if distance > 0 else 0)


@kernel
def _radii(distances: np.ndarray, rule: RadiusMap, out: np.ndarray) -> None:
    for i in range(distances.size):
        out[i] = _radius(distances[i], rule)


def radii(distances: np.ndarray, rule: RadiusMap) -> np.ndarray:
    out = np.empty(distances.shape, np.float32)
    _radii(distances.ravel(), rule, out.reshape(-1))
    return out


@formula
def mix(value: Any) -> Any:
    """A hash that maps 55-bit integers one to one, so that no two cells tie."""
    mask = 2**_HASH_BITS - 1
    value = ((value ^ (value >> 27)) * 0x3C79AC492BA7B653 + 0x1F83D9AB) & mask
    value = ((value ^ (value >> 29)) * 0x1C69B3F74AC4AE35) & mask
    return value ^ (value >> 26)


@formula
def _hash(cells: Cells, cell: Any) -> Any:
    return mix(((cell[0] * cells.shape[1] + cell[1]) * cells.shape[2] + cell[2]) ^ mix(cells.seed))


@formula
def _bounds(cells: Cells, cell: Any, axis: int) -> tuple[int, int]:
    side = cells.side[axis]
    return int(np.ceil(cell[axis] * side)), min(int(np.ceil((cell[axis] + 1) * side)), cells.samples[axis])


@formula
def _landing(cells: Cells, cell: Any, attempt: Any) -> Triple:
    """The sample on which a cell's dart lands."""
    draw = mix(_hash(cells, cell) + attempt + 1)
    (z0, z1), (y0, y1), (x0, x1) = _bounds(cells, cell, 0), _bounds(cells, cell, 1), _bounds(cells, cell, 2)
    return (
        z0 + ((draw & 0xFFFF) * (z1 - z0) >> 16),
        y0 + ((draw >> 16 & 0xFFFF) * (y1 - y0) >> 16),
        x0 + ((draw >> 32 & 0xFFFF) * (x1 - x0) >> 16),
    )


@formula
def _level(radius: Any, ceilings: np.ndarray) -> int:
    level = 0
    while level < ceilings.size - 1 and radius > ceilings[level]:
        level += 1
    return level


@kernel
def throw(
    distance: np.ndarray,
    origin: Triple,
    cells: Cells,
    first: Triple,
    rule: RadiusMap,
    ceilings: Any,
    darts: Any,
) -> np.ndarray:
    """Throw the darts of a chunk of cells on a block of the distance map, which is NaN where not valid.

    Fills darts[z, y, x, try] with the distance under each dart that may count, and 0 under the others.
    Returns each cell's place in the order of throwing. `ceilings` holds the largest radius of each level.
    """
    order = np.empty(darts.shape[:3], np.int64)
    for k, j, i in np.ndindex(order.shape):
        cell = (first[0] + k, first[1] + j, first[2] + i)
        (z0, z1), (y0, y1), (x0, x1) = (
            _bounds(cells, cell, 0),
            _bounds(cells, cell, 1),
            _bounds(cells, cell, 2),
        )
        total, count = 0.0, 0
        for z in range(z0 - origin[0], z1 - origin[0]):
            for y in range(y0 - origin[1], y1 - origin[1]):
                for x in range(x0 - origin[2], x1 - origin[2]):
                    total += _radius(distance[z, y, x], rule)
                    count += distance[z, y, x] >= 0
        level = _level(np.float32(total / max(count, 1)), ceilings)
        order[k, j, i] = level << _HASH_BITS | _hash(cells, cell)
        for attempt in range(darts.shape[3]):
            z, y, x = _landing(cells, cell, attempt)
            under = distance[z - origin[0], y - origin[1], x - origin[2]]
            radius = _radius(under, rule)
            darts[k, j, i, attempt] = under if radius > 0 and _level(radius, ceilings) == level else 0
    return order


def reach_in_cells(cells: Cells, radius: float) -> Triple:
    """How many cells away a rival within `radius` can be."""
    samples = radius / np.array(cells.pitch)
    return triple(np.minimum(np.minimum(samples // cells.side + 1, samples), np.array(cells.shape) - 1))


def _neighbours(cells: Cells, reach: Triple) -> tuple[np.ndarray, np.ndarray]:
    """Steps to the cells within reach, nearest first, and a length that their darts are at least apart."""
    steps = np.indices([2 * n + 1 for n in reach]).reshape(3, -1).T - reach
    gaps = np.linalg.norm(np.maximum((abs(steps) - 1) * cells.side, abs(steps)) * cells.pitch, axis=1)
    order = np.argsort(gaps)[1:]
    return steps[order], gaps[order] * (1 - 1e-9)


@formula
def _too_close(a: Any, b: Any, radius: Any, pitch: tuple[float, ...]) -> bool:
    z, y, x = (a[0] - b[0]) * pitch[0], (a[1] - b[1]) * pitch[1], (a[2] - b[2]) * pitch[2]
    return z * z + y * y + x * x < np.float64(radius) * np.float64(radius)


@lean_formula
def _refuses(taken: np.ndarray, row: Any, dart: Triple, radius: Any, pitch: tuple[float, ...]) -> bool:
    return _too_close(dart, (taken[row, 0], taken[row, 1], taken[row, 2]), max(radius, taken[row, 3]), pitch)


@formula
def _cell_at(index: int, shape: Triple, first: Triple) -> Triple:
    row = index // shape[2]
    return first[0] + row // shape[1], first[1] + row % shape[1], first[2] + index - row * shape[2]


@kernel
def _decide(
    cells: Cells,
    first: Triple,
    shape: Triple,
    queue: Any,
    own: Any,
    radius: Any,
    limit: Any,
    near: Any,
    state: Any,
) -> None:
    offsets, gaps = near
    earlier = np.zeros(state.size, np.int32)  # of cells already passed: a row of `taken`, or UNDECIDED
    refuser = np.zeros(state.size, np.int32)  # the row of `taken` that refused a cell's last dart
    taken, count = np.empty((queue.size + 1, 4), np.float32), 0
    for turn in range(queue.size):
        index = queue[turn]
        cell = _cell_at(index, shape, first)
        if state[index] == UNDECIDED and own[index]:
            state[index] = EMPTY
            for attempt in range(radius.shape[1]):
                mine = radius[index, attempt]
                if mine == 0:
                    continue
                dart, verdict = _landing(cells, cell, attempt), attempt
                # A wide disk refuses darts in many cells, so it is quicker to ask around than to search.
                for n in range(-1, min(offsets.size, _ASKED)):
                    row = refuser[np.uint64(index + (offsets[n] if n >= 0 else 0))]
                    if row and _refuses(taken, row, dart, mine, cells.pitch):
                        refuser[index], verdict = row, EMPTY
                        break
                for n in range(0 if verdict == EMPTY else offsets.size):
                    if gaps[n] >= limit[turn]:
                        break
                    other = np.uint64(index + offsets[n])
                    row = earlier[other]
                    if row > 0:
                        if _refuses(taken, row, dart, mine, cells.pitch):
                            refuser[index], verdict = row, EMPTY
                            break
                    elif row == UNDECIDED and verdict != UNDECIDED:
                        rival = _cell_at(index + offsets[n], shape, first)
                        for their in range(radius.shape[1]):
                            wider = max(mine, radius[other, their]) if radius[other, their] else np.float32(0)
                            if _too_close(dart, _landing(cells, rival, their), wider, cells.pitch):
                                verdict = UNDECIDED
                if verdict != EMPTY:
                    state[index] = verdict
                    break
        if state[index] >= 0:
            count += 1
            z, y, x = _landing(cells, cell, np.int64(state[index]))
            taken[count, 0], taken[count, 1], taken[count, 2] = z, y, x
            taken[count, 3] = radius[index, state[index]]
        earlier[index] = count if state[index] >= 0 else UNDECIDED if state[index] == UNDECIDED else 0


def decide(
    cells: Cells, first: Triple, reach: Triple, order: Any, radius: Any, ceilings: Any, state: np.ndarray
) -> np.ndarray:
    """The next states of a chunk of cells. The arrays hold a halo of `reach` cells, and begin at `first`.

    A dart is refused within max(R, R_j) of an earlier seed j, and waits on any earlier undecided rival.
    """
    shape, state = triple(state.shape), state.copy()
    inner = tuple(slice(halo, length - halo) for halo, length in zip(reach, shape, strict=True))
    own = np.zeros(shape, bool)
    own[inner] = True
    queue = np.flatnonzero(state != EMPTY)
    places = order.reshape(-1)[queue]
    turns = np.argsort(places)
    steps, gaps = _neighbours(cells, reach)
    near = (steps @ (shape[1] * shape[2], shape[2], 1), gaps)
    limit = ceilings[places[turns] >> _HASH_BITS]  # no dart so far has a larger radius
    flat = (own.reshape(-1), radius.reshape(state.size, -1))
    _decide(cells, first, shape, queue[turns], *flat, limit, near, state.reshape(-1))
    return state[inner]


@kernel
def landings(cells: Cells, indices: np.ndarray, attempts: np.ndarray) -> np.ndarray:
    """The samples on which these tries of these cells, given by flat index, land."""
    out = np.empty((indices.size, 3), np.int64)
    for k in range(indices.size):
        cell = _cell_at(indices[k], cells.shape, (0, 0, 0))
        out[k, 0], out[k, 1], out[k, 2] = _landing(cells, cell, np.int64(attempts[k]))
    return out
