"""Move boundary voxels to the neighbouring supervoxel that explains them best.

A supervoxel's model is a Gaussian in space and one in each channel. A voxel takes the label, among those of
its face neighbours, with the least cost under that model less a reward for each neighbour that has it.
Red and black voxels of the global chessboard move in turn, so no voxel depends on the order of the work.

A block is laid out flat with odd pitches, and split into its even and odd places. Those are the two colours:
16 voxels of one colour are then adjacent in memory, and so is each of their six sets of neighbours.
"""

from typing import Any

import numpy as np

from adaslic.ops.jit import kernel, lean_formula
from adaslic.ops.lanes import WIDTH, bits, load, lowest_bit, store, where
from adaslic.ops.moments import POSITIONS, PRODUCTS
from adaslic.ops.scale import STEPS, ZERO
from adaslic.ops.space import Triple

# Columns of a table of models: the centroid; the weights of zz, yy, xx, zy, zx and yx in the spatial cost;
# a constant; then for each channel the mean and the weight of a squared step from it.
SHAPE, CONSTANT, TONES = 3, 9, 10
#: A supervoxel claims no voxel that is more standard deviations than this from its centroid.
REACH = 6


def covariances(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From moments: each centroid, and the zz, yy, xx, zy, zx and yx of its voxels as unit cubes."""
    sizes = np.maximum(sums[:, :1], 1)
    centroids = sums[:, POSITIONS:PRODUCTS] / sizes
    spread = sums[:, PRODUCTS : PRODUCTS + 6] / sizes
    spread -= centroids[:, [0, 1, 2, 0, 0, 1]] * centroids[:, [0, 1, 2, 1, 2, 2]]
    spread[:, :3] += 1 / 12
    return centroids, spread


def models(
    centroids: np.ndarray, spread: np.ndarray, means: np.ndarray, variances: np.ndarray, weights: Any
) -> np.ndarray:
    """Costs that are -2 log of each Gaussian, times `weights` for space and for the mean of the channels."""
    zz, yy, xx, zy, zx, yx = spread.T
    minors = [yy * xx - yx * yx, zz * xx - zx * zx, zz * yy - zy * zy]
    minors += [2 * (zx * yx - zy * xx), 2 * (zy * yx - zx * yy), 2 * (zy * zx - zz * yx)]
    determinant = zz * minors[0] + (zy * minors[3] + zx * minors[4]) / 2
    spatial, tonal = weights
    table = np.empty((len(centroids), TONES + 2 * means.shape[1]), np.float32)
    table[:, :SHAPE] = centroids
    table[:, SHAPE:CONSTANT] = (np.array(minors) * (spatial / determinant)).T
    table[:, CONSTANT] = spatial * np.log(determinant) + tonal * np.log(variances).mean(axis=1)
    table[:, TONES::2] = ZERO + STEPS * means
    table[:, TONES + 1 :: 2] = tonal / (means.shape[1] * STEPS**2) / variances
    return table


def windows(centroids: np.ndarray, spread: np.ndarray, halo: Triple) -> np.ndarray:
    """(start, stop) × axis of a box that holds all that a model can claim, and a halo around that."""
    reach = 1.01 * REACH * np.sqrt(spread[:, :3]) + np.add(halo, 2)
    return np.stack([centroids - reach, centroids + reach], axis=1).astype(np.int32)


@lean_formula
def spatial_cost(table: np.ndarray, k: Any, z: Any, y: Any, x: Any) -> Any:
    dz, dy, dx = z - table[k, 0], y - table[k, 1], x - table[k, 2]
    across = dz * (table[k, 3] * dz + table[k, 6] * dy) + table[k, 4] * dy * dy
    return across + dx * (table[k, 5] * dx + (table[k, 7] * dz + table[k, 8] * dy))


@lean_formula
def tonal_cost(table: np.ndarray, k: Any, channel: int, value: Any) -> Any:
    step = value - table[k, np.uint64(TONES + 2 * channel)]
    return step * step * table[k, np.uint64(TONES + 1 + 2 * channel)]


@lean_formula
def _row(layout: Triple, z: int, y: int, colour: int) -> tuple[int, int]:
    """A row's first x of this colour, and its place among that colour's voxels."""
    start = layout[0] + z * layout[1] + y * layout[2]
    x = (start + colour) & 1
    return x, (start + x) >> 1


@lean_formula
def _places(layout: Triple, z: int, y: int, size: int) -> tuple[Any, Any]:
    """Where a row's even voxels begin on the flattened board, and its odd ones."""
    start = layout[0] + z * layout[1] + y * layout[2]
    return np.uint64((start & 1) * size + (start >> 1)), np.uint64((~start & 1) * size + ((start + 1) >> 1))


@kernel
def _split(block: np.ndarray, layout: Triple, size: int, board: np.ndarray) -> None:
    depth, height, width = block.shape
    flat, one = block.reshape(block.size), np.uint64(1)
    for row in range(depth * height):
        even, odd = _places(layout, row // height, row % height, size)
        source = np.uint64(row * width)
        for i in range(np.uint64((width + 1) >> 1)):
            board[even + i] = flat[source + i + i]
        for i in range(np.uint64(width >> 1)):
            board[odd + i] = flat[source + i + i + one]


@kernel
def _join(board: np.ndarray, layout: Triple, size: int, out: np.ndarray) -> None:
    depth, height, width = out.shape
    flat, one = out.reshape(out.size), np.uint64(1)
    for row in range(depth * height):
        even, odd = _places(layout, row // height, row % height, size)
        target = np.uint64(row * width)
        for i in range(np.uint64(width >> 1)):
            flat[target + i + i], flat[target + i + i + one] = board[even + i], board[odd + i]
        if width & 1:
            flat[target + np.uint64(width - 1)] = board[even + np.uint64(width >> 1)]


@lean_formula
def _faces(before: Any, after: Any) -> int:
    return bits(before) | bits(after) << WIDTH


@kernel
def _move(
    colour: int,
    board: np.ndarray,
    values: np.ndarray,
    moved: np.ndarray,
    everyone: bool,
    layout: Triple,
    box: tuple[Triple, Triple],
    origin: Triple,
    linked: Triple,
    places: np.ndarray,
    table: np.ndarray,
    rewards: np.ndarray,
    limit: Any,
) -> None:
    """Move the voxels of one colour. Unless `everyone` must, only those whose neighbours just moved."""
    mine, theirs = board[colour], board[1 - colour]
    flags, news = moved[colour], moved[1 - colour]
    on_z, on_y, on_x = linked
    ramp, ones, source = np.empty(WIDTH, np.float32), np.ones(WIDTH, np.uint8), np.empty(6 * WIDTH, np.int64)
    for lane in range(6 * WIDTH):
        side = lane // WIDTH
        step = layout[1] if side < 2 else layout[2] if side < 4 else 1
        source[lane] = ((colour + (step if side & 1 else -step)) >> 1) + lane % WIDTH
        ramp[lane % WIDTH] = 2 * (lane % WIDTH)
    back, front, up, down = source[0], source[WIDTH], source[2 * WIDTH], source[3 * WIDTH]
    left, right = source[4 * WIDTH], source[5 * WIDTH]
    reward_z, reward_y, reward_x = rewards[0], rewards[1], rewards[2]
    last, width = np.uint32(places.size - 1), box[1][2]
    for z in range(box[0][0], box[1][0]):
        for y in range(box[0][1], box[1][1]):
            x, at = _row(layout, z, y, colour)
            for start in range(at, at + ((width - x + 1) >> 1), WIDTH):
                # Along an axis that nothing crosses, the neighbours are the zeros at the start of the board.
                i0, i1, i2 = (start + back) * on_z, (start + front) * on_z, (start + up) * on_y
                i3, i4, i5 = (start + down) * on_y, (start + left) * on_x, (start + right) * on_x
                stirred = load(news, i0) | load(news, i1) | load(news, i2)
                stirred = stirred | load(news, i3) | load(news, i4) | load(news, i5)
                store(flags, start, 0)
                if not (everyone or bits(stirred != 0)):
                    continue
                own, n0, n1, n2 = load(mine, start), load(theirs, i0), load(theirs, i1), load(theirs, i2)
                n3, n4, n5 = load(theirs, i3), load(theirs, i4), load(theirs, i5)
                xs = load(ramp, 0) + np.float32(origin[2] + x + 2 * (start - at))
                active = ((n0 != own) & (n0 != 0)) | ((n1 != own) & (n1 != 0)) | ((n2 != own) & (n2 != 0))
                active = active | ((n3 != own) & (n3 != 0)) | ((n4 != own) & (n4 != 0))
                active = (active | ((n5 != own) & (n5 != 0))) & (own != 0) & (xs < origin[2] + width)
                active = active & ((stirred | np.uint8(everyone)) != 0)
                outer = _faces(active & (n0 != 0), active & (n1 != 0))
                outer |= _faces(active & (n2 != 0), active & (n3 != 0)) << 2 * WIDTH
                inner = _faces(active & (n4 != 0), active & (n5 != 0))
                best, chosen, tone = xs + np.inf, own, load(values, colour * mine.size + start)
                while outer | inner:
                    lane = lowest_bit(outer) if outer else 4 * WIDTH + lowest_bit(inner)
                    label = theirs[np.uint64(start + source[np.uint64(lane)])]
                    e0, e1, e2 = n0 == label, n1 == label, n2 == label
                    e3, e4, e5 = n3 == label, n4 == label, n5 == label
                    outer &= ~(_faces(e0, e1) | _faces(e2, e3) << 2 * WIDTH)
                    inner &= ~_faces(e4, e5)
                    k = places[min(label, last)]
                    cost = spatial_cost(table, k, np.float32(origin[0] + z), np.float32(origin[1] + y), xs)
                    allowed = active & (cost < limit) & (e0 | e1 | e2 | e3 | e4 | e5)
                    cost = cost + tonal_cost(table, k, 0, tone) + table[k, CONSTANT]
                    for channel in range(1, len(values)):
                        value = load(values, (2 * channel + colour) * mine.size + start)
                        cost = cost + tonal_cost(table, k, channel, value)
                    cost = where(e0, cost - reward_z, cost)
                    cost = where(e1, cost - reward_z, cost)
                    cost = where(e2, cost - reward_y, cost)
                    cost = where(e3, cost - reward_y, cost)
                    cost = where(e4, cost - reward_x, cost)
                    cost = where(e5, cost - reward_x, cost)
                    better = allowed & ((cost < best) | ((cost == best) & (chosen > label)))
                    best, chosen = where(better, cost, best), where(better, label, chosen)
                store(mine, start, chosen)
                store(flags, start, where(chosen != own, load(ones, 0), 0))


def sweep(
    labels: np.ndarray,
    image: np.ndarray,
    origin: Triple,
    wanted: tuple[Triple, Triple],
    linked: Triple,
    names: np.ndarray,
    table: np.ndarray,
    rewards: np.ndarray,
    spatial_weight: float,
    sweeps: int,
) -> np.ndarray:
    """The `wanted` (start, stop) of a block's labels, after `sweeps` that each need 2 voxels of overlap.

    Label names[k], in ascending order, has model table[k]. Any other label only loses voxels. Ties go to the
    lower label.
    """
    depth, height, width = labels.shape
    pitch = (width + 1) | 1
    area = pitch * ((height + 1) | 1)
    margin = 2 * (area * linked[0] + pitch + WIDTH)
    layout, size = (margin + sum(origin) % 2, area, pitch), (depth * area) // 2 + margin + WIDTH
    board, moved = np.zeros((2, size), np.uint32), np.zeros((2, size), np.uint8)
    values = np.zeros((len(image), 2 * size), np.float32)
    _split(labels, layout, size, board.reshape(-1))
    for channel, tones in zip(image, values, strict=True):
        _split(channel, layout, size, tones)
    places = np.zeros(int(names.max(initial=0)) + 2, np.uint32)
    places[names] = np.arange(1, len(names) + 1)
    table = np.concatenate([np.full((1, table.shape[1]), np.nan, np.float32), table])
    limit = np.float32(spatial_weight * REACH**2)
    for turn in range(2 * sweeps):
        spare = 2 * sweeps - 1 - turn  # what lies farther out can no longer reach the wanted voxels
        z, y = (max(wanted[0][axis] - spare, 0) for axis in range(2))
        box = (z, y, 0), (min(wanted[1][0] + spare, depth), min(wanted[1][1] + spare, height), width)
        _move(
            turn % 2,
            board,
            values,
            moved,
            turn < 2,
            layout,
            box,
            origin,
            linked,
            places,
            table,
            rewards,
            limit,
        )
    out = np.empty([stop - start for start, stop in zip(*wanted, strict=True)], np.uint32)
    z, y, x = wanted[0]
    _join(board.reshape(-1), (layout[0] + z * area + y * pitch + x, area, pitch), size, out)
    return out
