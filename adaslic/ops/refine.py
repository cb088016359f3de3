"""Move boundary voxels to the neighbouring region that explains them best.

A voxel keeps its label or takes that of a face neighbour, whichever costs least. The cost is its intensity
against the two regions' means, plus its distance from the centroid, less the votes of its 26 neighbours.
The red voxels of the global chessboard move all at once, and then the black ones, so no voxel depends on
the order of the work.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np

from adaslic.ops.chessboard import Layout, row_start
from adaslic.ops.jit import kernel, lean_formula
from adaslic.ops.lanes import WIDTH, bits, gather, greater, lesser, load, store, where
from adaslic.ops.pieces import look_up
from adaslic.ops.space import Space, Triple

_NO_MODEL = 1  # a block numbers its labels: 0 is not valid, then this, then those that have models


class Models(NamedTuple):
    """What voxels are compared with. `table` is (1 + channel, region, 4), in float32.

    Its first plane has each centroid, and the weight of a squared distance from it. A channel's plane has the
    mean, and the weight of a squared difference.
    """

    labels: np.ndarray  # ascending
    table: np.ndarray

    def rows(self, rows: np.ndarray) -> "Models":
        return Models(self.labels[rows], self.table.take(rows, axis=1))


def neighbours(space: Space) -> tuple[np.ndarray, np.ndarray]:
    """Steps to the neighbours, with the faces first, and each one's share of the vote.

    Along an axis that nothing crosses, the face step is 0 and has no vote.
    """
    steps = np.array([step for step in itertools.product((-1, 0, 1), repeat=3) if step > (0, 0, 0)])
    diagonal = steps[(abs(steps).sum(axis=1) > 1) & (abs(steps) <= space.linked).all(axis=1)]
    steps = np.concatenate([np.diag(space.linked), diagonal])
    squares = np.square(steps * space.spacing).sum(axis=1)
    votes = np.divide(1, squares, out=np.zeros(len(steps)), where=squares > 0)
    votes /= 2 * votes.sum() or 1
    return np.stack([steps, -steps], axis=1).reshape(-1, 3), votes.repeat(2).astype(np.float32)


@lean_formula
def _votes(board: np.ndarray, at: int, offsets: np.ndarray, votes: np.ndarray, labels: Any, zero: Any) -> Any:
    """What each of three labels gets from the neighbours."""
    first, second, third = zero, zero, zero
    for k in range(offsets.size):
        neighbour, vote = load(board, at + offsets[k]), zero + votes[k]
        first = first + where(neighbour == labels[0], vote, 0)
        second = second + where(neighbour == labels[1], vote, 0)
        third = third + where(neighbour == labels[2], vote, 0)
    return first, second, third


@lean_formula
def distance_cost(model: Any, z: Any, y: Any, x: Any, squares: np.ndarray) -> Any:
    dz, dy, dx = z - model[0], y - model[1], x - model[2]
    return (dz * dz * squares[0] + dy * dy * squares[1] + dx * dx * squares[2]) * model[3]


@lean_formula
def _tone_cost(mean: Any, weight: Any, other: Any, value: Any) -> Any:
    """Of the other region, less that of the voxel's own. It is 0 halfway between their means.

    Both get the larger weight: with a weight each, the looser region would take the partial voxels.
    """
    return (mean - other[0]) * (value + value - mean - other[0]) * greater(weight, other[1])


@lean_formula
def _rivals(board: np.ndarray, at: int, offsets: np.ndarray, own: Any) -> Any:
    """Of the labels on a voxel's faces: the lowest and highest other one, and its own. 0 stands for none.

    Few voxels touch more than two others.
    """
    same = highest = own * 0
    below_lowest = same - 1  # less 1, a label of 0 wraps around to the end
    for face in range(6):
        label = load(board, at + offsets[face])
        if offsets[face]:
            same = where(label == own, own, same)
        label = where(label == own, 0, label)
        below_lowest, highest = lesser(below_lowest, label - 1), greater(highest, label)
    return below_lowest + 1, highest, same


@kernel
def _move(
    colour: int,
    board: np.ndarray,
    values: np.ndarray,
    layout: Layout,
    box: tuple[Triple, Triple],
    origin: Triple,
    squares: np.ndarray,
    offsets: np.ndarray,
    votes: np.ndarray,
    table: np.ndarray,
    moved: np.ndarray,
) -> None:
    """Write the new labels of one colour's voxels into `moved`, which starts as a copy of the board."""
    ramp, regions, width = np.empty(WIDTH, np.float32), table.shape[1], box[1][2]
    for lane in range(WIDTH):
        ramp[lane] = 2 * lane
    zero = load(ramp, 0) * 0
    for z in range(box[0][0], box[1][0]):
        for y in range(box[0][1], box[1][1]):
            x, first = row_start(layout, z, y, colour)
            at_z, at_y = np.float32(origin[0] + z), np.float32(origin[1] + y)
            for at in range(first, first + ((width - x + 1) >> 1), WIDTH):
                own, at_x = load(board, at), load(ramp, 0) + np.float32(origin[2] + x + 2 * (at - first))
                low, high, same = _rivals(board, at, offsets, own)
                movable = where(at_x < origin[2] + width, lesser(own, high), 0)
                if not bits(movable != 0):
                    continue
                gains = _votes(board, at, offsets, votes, (own, low, high), zero)
                stay = distance_cost(gather(table, own), at_z, at_y, at_x, squares) - gains[0]
                stay = where(same == 0, np.inf, stay)  # alone, it would be a piece of its own
                to_low = distance_cost(gather(table, low), at_z, at_y, at_x, squares) - gains[1]
                to_high = distance_cost(gather(table, high), at_z, at_y, at_x, squares) - gains[2]
                for channel in range(len(values)):
                    plane, value = (channel + 1) * regions, load(values, channel * board.size + at)
                    mine = gather(table, own + plane)
                    mean = where(own == _NO_MODEL, value, mine[0])
                    to_low = to_low + _tone_cost(mean, mine[1], gather(table, low + plane), value)
                    to_high = to_high + _tone_cost(mean, mine[1], gather(table, high + plane), value)
                rival = where(to_high < to_low, high, low)
                rival = where(lesser(to_high, to_low) < stay, rival, own)
                store(moved, at, where(movable != 0, rival, own))


@kernel
def _renumber(numbers: np.ndarray, board: np.ndarray, copy: np.ndarray) -> None:
    for i in range(board.size):
        board[i] = copy[i] = numbers[min(board[i], np.uint32(numbers.size - 1))]


def sweep(
    labels: np.ndarray,
    image: np.ndarray,
    origin: Triple,
    wanted: tuple[Triple, Triple],
    space: Space,
    models: Models,
    sweeps: int,
) -> np.ndarray:
    """The `wanted` (start, stop) of a block's labels, after `sweeps` that each need 2 voxels of overlap.

    A label with no model only loses voxels. On a tie a voxel stays, or else takes the lower label.
    """
    numbers = np.full(int(models.labels.max(initial=0)) + 2, _NO_MODEL, np.uint32)
    numbers[0], numbers[models.labels] = 0, np.arange(len(models.labels)) + _NO_MODEL + 1
    table = np.zeros((len(models.table), len(models.labels) + _NO_MODEL + 1, 4), np.float32)
    table[0, : _NO_MODEL + 1], table[:, _NO_MODEL + 1 :] = (-1, -1, -1, np.inf), models.table

    layout = Layout.of(labels.shape, origin)
    board, values = np.zeros(2 * layout.size, np.uint32), np.zeros((len(image), 2 * layout.size), np.float32)
    layout.split(labels, board)
    _renumber(numbers, board, moved := np.empty_like(board))
    for channel, tones in zip(image, values, strict=True):
        layout.split(channel, tones)

    steps, votes = neighbours(space)
    squares = np.square(np.multiply(space.spacing, space.linked), dtype=np.float32)
    depth, height, width = labels.shape
    for turn in range(2 * sweeps):
        colour, spare = (
            turn % 2,
            2 * sweeps - 1 - turn,
        )  # voxels farther out cannot reach those wanted
        z, y = (max(wanted[0][axis] - spare, 0) for axis in range(2))
        box = (z, y, 0), (min(wanted[1][0] + spare, depth), min(wanted[1][1] + spare, height), width)
        offsets = layout.offsets(steps, colour)
        _move(colour, board, values, layout, box, origin, squares, offsets, votes, table, moved)
        board.reshape(2, -1)[colour] = moved.reshape(2, -1)[colour]

    out = layout.join(board, *wanted)
    unclaimed = out == _NO_MODEL
    look_up(np.concatenate([np.zeros(_NO_MODEL + 1, np.uint32), models.labels]), out.ravel(), out.ravel())
    np.copyto(out, labels[tuple(map(slice, *wanted))], where=unclaimed)
    return out
