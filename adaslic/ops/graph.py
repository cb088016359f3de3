"""Work on a graph of pieces: which are connected, which stand, and where the strays go."""

import numpy as np

from adaslic.ops.jit import kernel
from adaslic.ops.pieces import number_sets, unite


@kernel
def components(count: int, pairs: np.ndarray) -> np.ndarray:
    """Each node's connected component, numbered from 0 in order of lowest node."""
    parent = np.empty(count, np.uint32)
    for node in range(count):
        parent[node] = node
    for i in range(len(pairs)):
        unite(parent, pairs[i, 0], pairs[i, 1])
    number_sets(parent, 0)
    return parent


def first_of_each(groups: np.ndarray) -> np.ndarray:
    """The position at which each of the numbers 0..max(groups) first appears."""
    first = np.full(int(groups.max()) + 1, len(groups))
    np.minimum.at(first, groups, np.arange(len(groups)))
    return first


def number_by_first(groups: np.ndarray) -> np.ndarray:
    """The same groups, numbered from 0 in order of first appearance."""
    leader = first_of_each(groups)[groups]
    return (np.cumsum(leader == np.arange(len(groups)), dtype=np.uint32) - 1)[leader]


@kernel
def absorb_strays(kept: np.ndarray, pairs: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Each piece's host: itself if kept, else the kept piece that it joins.

    In each round, every stray that touches a supervoxel joins the one whose kept piece has the nearest
    mean, or on a tie the lower id. Every island must hold a kept piece. `pairs` is used as work space.
    """
    nobody = np.uint32(kept.size)
    host = np.empty(kept.size, np.uint32)
    for piece in range(kept.size):
        host[piece] = piece if kept[piece] else nobody
    offer, gap = host.copy(), np.full(kept.size, np.inf, np.float32)
    offered = np.empty(kept.size, np.uint32)
    live, joining = len(pairs), 1
    while joining:
        waiting, joining = 0, 0
        for i in range(live):
            a, b = pairs[i, 0], pairs[i, 1]
            if host[a] == nobody and host[b] == nobody:
                pairs[waiting, 0], pairs[waiting, 1] = a, b
                waiting += 1
            elif host[a] == nobody or host[b] == nobody:
                stray, candidate = (a, host[b]) if host[a] == nobody else (b, host[a])
                difference = np.float32(0)
                for channel in range(means.shape[1]):
                    step = means[stray, channel] - means[candidate, channel]
                    difference += step * step
                if offer[stray] == nobody:
                    offered[joining] = stray
                    joining += 1
                if difference < gap[stray] or (difference == gap[stray] and candidate < offer[stray]):
                    offer[stray], gap[stray] = candidate, difference
        for i in range(joining):
            host[offered[i]] = offer[offered[i]]
        live = waiting
    return host
