"""The Euclidean distance to the nearest edge voxel, exact up to a cap.

The transform is separable. After the first axis, each pass takes the plain minimum over nearby voxels and
stops once no farther one can win. That vectorises, and unlike a lower envelope it rounds the same way
wherever a block begins.
"""

import numpy as np

from adaslic.ops.jit import formula, kernel
from adaslic.ops.lanes import WIDTH, bits, load, store, where
from adaslic.ops.space import Triple

_NEVER = 30_000  # more steps than any axis has


@kernel
def _steps_along_z(edges: np.ndarray, first: int, stride: int, out: np.ndarray) -> None:
    """For planes first, first + stride, ...: how many planes away the nearest edge in each column is."""
    depth, area = edges.shape
    for backward in range(2):
        steps = np.full(area, _NEVER, np.uint16)
        for k in range(depth):
            z = depth - 1 - k if backward else k
            plane = edges[z]
            for i in range(area):
                steps[i] = 0 if plane[i] else min(steps[i] + 1, _NEVER)
            if z >= first and (z - first) % stride == 0 and (z - first) // stride < len(out):
                kept = out[(z - first) // stride]
                for i in range(area):
                    kept[i] = min(kept[i], steps[i]) if backward else steps[i]


@formula
def _lowest(squares: np.ndarray, at: int, offset: int, before: int, after: int, step: float) -> object:
    """The least of squares[at + k × offset] + (k × step)² for k in -before..after."""
    best = load(squares, at)
    for k in range(1, max(before, after) + 1):
        rise = np.float32((k * step) * (k * step))
        if not bits(best > rise):
            break
        # Past the end, the last voxel stands in. It has already been tried at a lower cost.
        low, high = load(squares, at - min(k, before) * offset), load(squares, at + min(k, after) * offset)
        other = where(low < high, low, high) + rise
        best = where(other < best, other, best)
    return best


@kernel
def _within_planes(
    steps: np.ndarray, spacing: tuple[float, ...], cap: float, first: Triple, stride: Triple, out: np.ndarray
) -> None:
    _, height, width = steps.shape
    far = np.float32(cap * cap)
    pitch = width + WIDTH
    squares = np.full((height, pitch), far, np.float32)
    row = np.full(pitch + 2 * WIDTH, far, np.float32)
    result = np.empty(pitch, np.float32)
    for z in range(len(out)):
        for y in range(height):
            for x in range(width):
                along = steps[z, y, x] * spacing[0]
                squares[y, x] = far if steps[z, y, x] == _NEVER else min(np.float32(along * along), far)
        for j in range(out.shape[1]):
            y = first[1] + j * stride[1]
            for x in range(0, width, WIDTH):
                store(row, WIDTH + x, _lowest(squares, y * pitch + x, pitch, y, height - 1 - y, spacing[1]))
            for x in range(first[2], first[2] + (out.shape[2] - 1) * stride[2] + 1, WIDTH):
                store(result, x, _lowest(row, WIDTH + x, 1, x + WIDTH, width - x, spacing[2]))
            for i in range(out.shape[2]):
                out[z, j, i] = np.sqrt(result[first[2] + i * stride[2]])


def distance_to(
    edges: np.ndarray, spacing: tuple[float, ...], cap: float, first: Triple, stride: Triple, out: np.ndarray
) -> None:
    """Fill float32 `out` with the distances at voxels first + index × stride of `edges`."""
    steps = np.empty((len(out), *edges.shape[1:]), np.uint16)
    _steps_along_z(edges.reshape(len(edges), -1), first[0], stride[0], steps.reshape(len(out), -1))
    _within_planes(steps, spacing, cap, first, stride, out)
