"""DBSCAN superpixels (Shen et al., 2016), in 2D and 3D: grow clusters one by one, then merge small ones.

The image is (channel, z, y, x), with a frame of zeros along each linked axis, so no step leaves it.
"""

from typing import Any

import numpy as np

from adaslic.ops.jit import formula, kernel
from adaslic.ops.pieces import root_of
from adaslic.ops.scale import STEPS
from adaslic.ops.space import Space, triple

# Columns of a table of sums: z, y, x, the number of voxels, then a total per channel.
_COUNT, _VALUES = 3, 4
_STARK = 128  # grey levels


@formula
def _difference(image: np.ndarray, a: Any, b: Any) -> float:
    """Between two voxels: the root mean square over the channels."""
    if len(image) == 1:
        return abs(np.float64(image[0, a]) - image[0, b])
    total = 0.0
    for channel in range(len(image)):
        step = np.float64(image[channel, a]) - image[channel, b]
        total += step * step
    return np.sqrt(total / len(image))


@kernel
def _grow(
    image: Any, offsets: Any, lengths: Any, limit: float, weight: float, bar: float, labels: Any
) -> int:
    """Breadth first, by physical path length. Each axis has its own place in the one queue of members."""
    queue, arrival = np.empty(int(limit) + 3, np.int64), np.empty(int(limit) + 3)
    count = 0
    for seed in range(labels.size):
        if labels[seed] or not image[0, seed]:
            continue
        count += 1
        labels[seed], queue[0], arrival[0], arrival[1] = count, seed, 0, np.inf
        size, z, y, x = 1, 0, 0, 0
        while size <= limit:
            axis, place, time = 0, z, arrival[z] + lengths[0]
            due_y, due_x = arrival[y] + lengths[1], arrival[x] + lengths[2]
            if (due_y < time) | ((due_y == time) & (y < place)):
                axis, place, time = 1, y, due_y
            if (due_x < time) | ((due_x == time) & (x < place)):
                axis, place, time = 2, x, due_x
            if time == np.inf:
                break
            z, y, x = z + (axis == 0), y + (axis == 1), x + (axis == 2)
            member = queue[place]
            for sign in range(-1, 2, 2):
                voxel = np.uint64(member + sign * offsets[axis])
                if labels[voxel] == 0 and image[0, voxel] and size <= limit:
                    cost = weight * _difference(image, voxel, seed)
                    if cost + (1 - weight) * _difference(image, voxel, member) < bar:
                        labels[voxel], queue[size], arrival[size] = count, voxel, time
                        size += 1
                        arrival[size] = np.inf
    return count


def grow(image: np.ndarray, space: Space, limit: float, weight: float, threshold: float) -> Any:
    """Clusters that stop growing past `limit` voxels, as (labels from 1 by first voxel, their count)."""
    labels = np.zeros(image.shape[1:], np.uint32)
    offsets = triple((image.shape[2] * image.shape[3], image.shape[3], 1))
    lengths = np.where(space.linked, space.spacing, np.inf)
    flat, rule = image.reshape(len(image), -1), (float(limit), float(weight), float(threshold * STEPS))
    return labels, _grow(flat, offsets, lengths, *rule, labels.reshape(-1))


@kernel
def measure(labels: np.ndarray, count: int, image: np.ndarray) -> np.ndarray:
    """The table of sums. Row 0 is for voxels that are not valid."""
    sums = np.zeros((count + 1, _VALUES + len(image)), np.int64)
    for z in range(labels.shape[0]):
        for y in range(labels.shape[1]):
            for x in range(labels.shape[2]):
                k = labels[z, y, x]
                sums[k, 0] += z
                sums[k, 1] += y
                sums[k, 2] += x
                sums[k, _COUNT] += 1
                for channel in range(len(image)):
                    sums[k, _VALUES + channel] += image[channel, z, y, x]
    return sums


@formula
def _gaps(sums: np.ndarray, a: Any, b: Any, spacing: tuple[float, ...]) -> Any:
    """The difference of the means, and the distance between the centroids."""
    apart, unlike = 0.0, 0.0
    for column in range(sums.shape[1]):
        step = sums[a, column] / sums[a, _COUNT] - sums[b, column] / sums[b, _COUNT]
        if column < _COUNT:
            apart += step * step * spacing[column] * spacing[column]
        else:
            unlike += step * step
    return np.sqrt(unlike / (sums.shape[1] - _VALUES)) / STEPS, np.sqrt(apart)


@kernel
def merge(
    sums: np.ndarray, pairs: np.ndarray, limit: float, spared: float, spacing: tuple[float, ...]
) -> np.ndarray:
    """Each cluster's host. In order, one below `limit` voxels joins its cheapest neighbour; lower ids win.

    One of `spared` voxels or more stays if it differs starkly from every neighbour, as a lesion may. A
    cluster's neighbours are a linked list of ends of `pairs`. `sums` is used as work space.
    """
    host, seen = np.empty(len(sums), np.uint32), np.zeros(len(sums), np.uint32)
    ends, first = pairs.reshape(pairs.size), np.full(len(sums), -1, np.int64)
    following = np.empty(ends.size, np.int64)
    for end in range(ends.size):
        following[end], first[ends[end ^ 1]] = first[ends[end ^ 1]], end
    for k in range(len(sums)):
        host[k] = k
    for k in range(1, len(sums)):
        if sums[k, _COUNT] >= limit:
            continue
        best, lowest, end, kept, last = np.int64(0), np.inf, first[k], -1, -1
        seen[k], stays = k, sums[k, _COUNT] >= spared
        while end >= 0:  # drop repeats on the way, so that lists stay short as they are handed on
            other, after = np.int64(root_of(host, ends[end])), following[end]
            if seen[other] != k:
                seen[other], following[end], last = k, kept, end if kept < 0 else last
                unlike, apart = _gaps(sums, k, other, spacing)
                kept, cost, stays = end, unlike + apart, stays & (unlike > _STARK)
                if cost < lowest or (cost == lowest and other < best):
                    best, lowest = other, cost
            end = after
        if stays:
            first[k] = kept
        elif best:
            host[k], following[last], first[best] = best, first[best], kept
            for column in range(sums.shape[1]):
                sums[best, column] += sums[k, column]
    for k in range(len(sums)):
        host[k] = root_of(host, np.uint32(k))
    return host
