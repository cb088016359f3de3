"""A block as two flat arrays: the red voxels of the global chessboard, and the black ones.

The block is laid out flat with odd pitches and a border of zeros, and split into its even and odd places.
16 voxels of one colour are then adjacent in memory, and so is each of their 26 sets of neighbours.
"""

from typing import Any, NamedTuple

import numpy as np

from adaslic.ops.jit import kernel, lean_formula
from adaslic.ops.lanes import WIDTH
from adaslic.ops.space import Triple


class Layout(NamedTuple):
    """Voxel (z, y, x) has flat place first + z × area + y × pitch + x. Each colour has `size` places."""

    first: int
    area: int
    pitch: int
    size: int

    @classmethod
    def of(cls, shape: tuple[int, ...], origin: Triple) -> "Layout":
        depth, height, width = shape
        pitch = (width + 1) | 1
        area = pitch * ((height + 1) | 1)
        margin = 2 * (area * (depth > 1) + pitch + WIDTH)
        return cls(margin + sum(origin) % 2, area, pitch, (depth * area) // 2 + margin + WIDTH)

    def offsets(self, steps: np.ndarray, colour: int) -> np.ndarray:
        """From a voxel of this colour to its neighbours, which lie these (z, y, x) steps away."""
        flat = steps @ (self.area, self.pitch, 1) + colour
        return (flat % 2 - colour) * self.size + flat // 2

    def split(self, block: np.ndarray, board: np.ndarray) -> None:
        """Copy the block to a flat board of zeros, which has room for both colours."""
        _split(block, self, board)

    def join(self, board: np.ndarray, start: Triple, stop: Triple) -> np.ndarray:
        """That part of the block."""
        out = np.empty(np.subtract(stop, start), board.dtype)
        first = self.first + start[0] * self.area + start[1] * self.pitch + start[2]
        _join(board, self._replace(first=first), out)
        return out


@lean_formula
def row_start(layout: Layout, z: int, y: int, colour: int) -> tuple[int, int]:
    """A row's first x of this colour, and its place on the board."""
    start = layout.first + z * layout.area + y * layout.pitch
    x = (start + colour) & 1
    return x, colour * layout.size + ((start + x) >> 1)


@lean_formula
def _places(layout: Layout, z: int, y: int) -> tuple[Any, Any]:
    """Where a row's voxels of even x begin on the board, and those of odd x."""
    start = layout.first + z * layout.area + y * layout.pitch
    even = (start & 1) * layout.size + (start >> 1)
    return np.uint64(even), np.uint64((~start & 1) * layout.size + ((start + 1) >> 1))


@kernel
def _split(block: np.ndarray, layout: Layout, board: np.ndarray) -> None:
    depth, height, width = block.shape
    flat, one = block.reshape(block.size), np.uint64(1)
    for row in range(depth * height):
        even, odd = _places(layout, row // height, row % height)
        source = np.uint64(row * width)
        for i in range(np.uint64((width + 1) >> 1)):
            board[even + i] = flat[source + i + i]
        for i in range(np.uint64(width >> 1)):
            board[odd + i] = flat[source + i + i + one]


@kernel
def _join(board: np.ndarray, layout: Layout, out: np.ndarray) -> None:
    depth, height, width = out.shape
    flat, one = out.reshape(out.size), np.uint64(1)
    for row in range(depth * height):
        even, odd = _places(layout, row // height, row % height)
        target = np.uint64(row * width)
        for i in range(np.uint64(width >> 1)):
            flat[target + i + i], flat[target + i + i + one] = board[even + i], board[odd + i]
        if width & 1:
            flat[target + np.uint64(width - 1)] = board[even + np.uint64(width >> 1)]
