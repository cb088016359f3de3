"""Work on a graph of pieces: which are connected, which stand, and where the strays go."""

import numpy as np

from adaslic.ops.jit import kernel
from adaslic.ops.pieces import distinct_pairs, number_sets, unite

NOBODY = np.uint32(2**32 - 1)


@kernel
def _components(count: int, pairs: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    parent = np.empty(count, np.uint32)
    for node in range(count):
        parent[node] = node
    for i in range(len(pairs)):
        if not kinds.size or kinds[pairs[i, 0]] == kinds[pairs[i, 1]]:
            unite(parent, pairs[i, 0], pairs[i, 1])
    number_sets(parent, 0)
    return parent


def components(count: int, pairs: np.ndarray, kinds: np.ndarray | None = None) -> np.ndarray:
    """Each node's component, numbered from 0 in order of lowest node. Different `kinds` do not connect."""
    return _components(count, pairs, np.empty(0, np.int64) if kinds is None else kinds)


def contract(pairs: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The pairs of different groups that these pairs of nodes connect, each once."""
    out = np.empty(len(pairs), np.int64)
    return distinct_pairs(out[: _contract(pairs, groups, out)])


@kernel
def _contract(pairs: np.ndarray, groups: np.ndarray, out: np.ndarray) -> int:
    n = 0
    for i in range(len(pairs)):
        a, b = np.int64(groups[pairs[i, 0]]), np.int64(groups[pairs[i, 1]])
        out[n] = min(a, b) << 32 | max(a, b)
        n += a != b
    return n


@kernel
def lower(table: np.ndarray, rows: np.ndarray, values: np.ndarray) -> None:
    """np.minimum.at, which is slow with uint32 rows."""
    for i in range(rows.size):
        table[rows[i]] = min(table[rows[i]], values[i])


def first_of_each(groups: np.ndarray) -> np.ndarray:
    """The position at which each of the numbers 0..max(groups) first appears."""
    lower(first := np.full(int(groups.max()) + 1, len(groups)), groups, np.arange(len(groups)))
    return first


def number_by_first(groups: np.ndarray) -> np.ndarray:
    """The same groups, numbered from 0 in order of first appearance."""
    leader = first_of_each(groups)[groups]
    return (np.cumsum(leader == np.arange(len(groups)), dtype=np.uint32) - 1)[leader]


@kernel
def spread(
    hosts: np.ndarray, rounds: np.ndarray, pairs: np.ndarray, means: np.ndarray, values: np.ndarray
) -> None:
    """Give a host to each node that has NOBODY and can reach one, and note the round in which it got it.

    In each round, a node looks at its neighbours that had a host before that round. It takes the host whose
    row of `values` is nearest to its own row of `means`, or on a tie the lower. A host that has no row
    beats all others. `pairs` is used as work space.
    """
    offer, gap = np.empty(hosts.size, np.uint32), np.empty(hosts.size, np.float32)
    offered, last = np.empty(hosts.size, np.uint32), 0
    for node in range(hosts.size):
        offer[node], gap[node], last = NOBODY, np.inf, max(last, rounds[node])
    live, now = len(pairs), 0
    while now <= last:
        now += 1
        waiting, joining = 0, 0
        for i in range(live):
            a, b = pairs[i, 0], pairs[i, 1]
            stray, other = (a, b) if hosts[a] == NOBODY else (b, a)
            if hosts[stray] != NOBODY:
                continue
            host = hosts[other]
            if host == NOBODY or rounds[other] >= now:
                pairs[waiting, 0], pairs[waiting, 1] = a, b
                waiting += 1
                continue
            difference = np.float32(0 if host < len(values) else -1)
            for channel in range(means.shape[1] if host < len(values) else 0):
                step = means[stray, channel] - values[host, channel]
                difference += step * step
            offered[joining] = stray
            joining += offer[stray] == NOBODY
            if difference < gap[stray] or (difference == gap[stray] and host < offer[stray]):
                offer[stray], gap[stray] = host, difference
        for i in range(joining):
            hosts[offered[i]], rounds[offered[i]], last = offer[offered[i]], now, max(last, now)
        live = waiting


def absorb_strays(kept: np.ndarray, pairs: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Each piece's host: itself if kept, else the most similar kept piece that reaches it first."""
    hosts = np.where(kept, np.arange(kept.size, dtype=np.uint32), NOBODY)
    spread(hosts, np.zeros(kept.size, np.int32), pairs, means, means)
    return hosts
