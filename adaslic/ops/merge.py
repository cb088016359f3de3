"""Merge neighbouring regions, the cheapest first, in rounds.

In a round each region finds its cheapest pair. Among the regions whose pairs are cheapest, those that chose
each other merge. Ties are broken by a hash of the two ids, so the order of the pairs does not matter, and
flat regions merge everywhere at once.
"""

from typing import Any, NamedTuple

import numpy as np

from adaslic.ops.jit import formula, kernel
from adaslic.ops.moments import INTENSITIES, POSITIONS
from adaslic.ops.pieces import number_sets, root_of
from adaslic.ops.scale import STEPS

_SHARE = 0.3  # of the regions, that may merge in one round
_DWARFED = 8  # a region need not wait to be chosen by one so many times its size
_AIR_WEIGHT = 0.01
_UNDERSIZED = 0.05  # the share of its cost that a pair pays if one of it is below the least size
_NONE = np.uint32(2**32 - 1)


class Graph(NamedTuple):
    sums: np.ndarray  # moments
    pairs: np.ndarray  # a pair may be listed again
    areas: np.ndarray  # of each pair's shared faces, as uint32
    air: np.ndarray  # which regions are


class Costs(NamedTuple):
    """What `pair_cost` needs to know."""

    floors: np.ndarray  # for each channel, the variance that is only noise, on the 0..255 scale
    weights: np.ndarray  # for each axis, of the squared distance between centroids in voxels
    least: float = 0.0  # voxels; smaller regions are cheap to merge


@formula
def _disorder(sums: np.ndarray, a: Any, b: Any, floors: np.ndarray) -> float:
    """n/2 log(1 + variance / floor) of two regions together, as the mean of the channels. b may be a."""
    share, total = 1 / (sums[a, 0] + sums[b, 0]), 0.0
    for channel in range(floors.size):
        column = np.uint64(INTENSITIES + 2 * channel)
        mean = (sums[a, column] + sums[b, column]) * share
        variance = (sums[a, column + np.uint64(1)] + sums[b, column + np.uint64(1)]) * share - mean * mean
        total += np.log(1 + max(variance, 0) / (floors[channel] * STEPS**2))
    return (sums[a, 0] + sums[b, 0] * (a != b)) * total / (2 * floors.size)


@formula
def pair_cost(graph: Graph, disorder: np.ndarray, costs: Costs, a: Any, b: Any, area: Any) -> Any:
    """The rise in disorder and in spatial spread; more for large regions, and less for a wide contact."""
    sums = graph.sums
    first, second = sums[a, 0], sums[b, 0]
    harmonic, apart = first * second / (first + second), 0.0
    for axis in range(3):
        step = sums[a, POSITIONS + axis] * second - sums[b, POSITIONS + axis] * first
        apart += costs.weights[axis] * step * step
    apart /= first * second * (first + second)
    rise = max(_disorder(sums, a, b, costs.floors) - (disorder[a] + disorder[b]), 0) + apart
    rise *= _AIR_WEIGHT if graph.air[a] & graph.air[b] else 1
    rise *= _UNDERSIZED if min(first, second) < costs.least else 1
    return np.float32(rise * harmonic / area)


@formula
def _scramble(node: Any) -> Any:
    """One to one on 32 bits, so no two pairs of one region tie."""
    mixed = np.uint32(node * np.uint32(0x9E3779B1))
    return np.uint32((mixed ^ (mixed >> np.uint32(15))) * np.uint32(0x85EBCA6B))


@kernel
def _contract(
    graph: Graph, count: int, parent: Any, changed: Any, heads: Any, prices: Any, links: Any
) -> int:
    """Point pairs at the merged regions, and chain those of each changed one. Returns how many remain."""
    pairs, areas, kept = graph.pairs, graph.areas, np.uint32(0)
    for i in range(count):
        a, b = parent[pairs[i, 0]], parent[pairs[i, 1]]
        a, b = min(a, b), max(a, b)
        a, b = (a, b) if changed[a] else (b, a)
        pairs[kept, 0], pairs[kept, 1], areas[kept], prices[kept] = a, b, areas[i], prices[i]
        alive = (a != b) & (areas[i] != 0)
        links[kept] = heads[a]
        heads[a] = kept if alive & changed[a] else heads[a]
        kept += np.uint32(alive)
    return kept


@kernel
def _price(
    graph: Graph, costs: Costs, nodes: Any, disorder: Any, heads: Any, seen: Any, prices: Any, links: Any
) -> None:
    """For the regions that changed, add up the pairs that are now the same, and find their costs."""
    pairs, areas = graph.pairs, graph.areas
    for a in nodes:
        disorder[a] = _disorder(graph.sums, a, a, costs.floors)
    for a in nodes:
        i = heads[a]
        while i != _NONE:
            b = pairs[i, 1]
            if seen[b] == _NONE:
                seen[b] = i
            else:
                areas[seen[b]] += areas[i]
                areas[i] = 0
            i = links[i]
        i, heads[a] = heads[a], _NONE
        while i != _NONE:
            if areas[i]:
                b = pairs[i, 1]
                prices[i], seen[b] = pair_cost(graph, disorder, costs, a, b, areas[i]), _NONE
            i = links[i]


@kernel
def _choose(graph: Graph, count: int, prices: np.ndarray, best: np.ndarray, partner: np.ndarray) -> None:
    """Each region's cheapest pair. `prices` are the bits of floats that are not negative, so they sort."""
    pairs = graph.pairs
    for i in range(count):
        a, b = pairs[i, 0], pairs[i, 1]
        key = np.uint64(prices[i]) << np.uint64(32) | np.uint64(np.uint32(_scramble(a) ^ _scramble(b)))
        key |= np.uint64(0) - np.uint64(graph.areas[i] == 0)
        lower_a, lower_b = np.uint32(0) - np.uint32(key < best[a]), np.uint32(0) - np.uint32(key < best[b])
        partner[a] ^= (partner[a] ^ b) & lower_a
        partner[b] ^= (partner[b] ^ a) & lower_b
        best[a], best[b] = min(best[a], key), min(best[b], key)


@kernel
def _unite(
    graph: Graph,
    movers: np.ndarray,
    partner: np.ndarray,
    parent: np.ndarray,
    changed: np.ndarray,
    below: float,
    surplus: int,
    count_air: bool,
    done: np.ndarray,
) -> tuple[int, int]:
    """Merge each mover that is smaller than `below`, while there is a surplus. The lower id survives."""
    sums, air, merges = graph.sums, graph.air, 0
    for mover in movers:
        a, b = root_of(parent, mover), root_of(parent, partner[mover])
        if surplus > 0 and a != b and sums[a, 0] < below:
            a, b = min(a, b), max(a, b)
            larger, smaller = (a, b) if sums[a, 0] >= sums[b, 0] else (b, a)
            surplus -= count_air or not air[smaller]
            air[a], parent[b], changed[a], changed[b] = air[larger], a, True, False
            for column in range(sums.shape[1]):
                sums[a, column] += sums[b, column]
            done[merges, 0], done[merges, 1] = a, b
            merges += 1
    for i in range(merges):
        parent[done[i, 1]] = root_of(parent, done[i, 1])
    return merges, surplus


class Merger:
    """Merges a graph's regions. It works in the graph's own arrays, and turns its sums into floats."""

    def __init__(self, graph: Graph, costs: Costs) -> None:
        regions, sums = len(graph.sums), graph.sums.view(float)
        for start in range(0, regions, 2**16):
            sums[start : start + 2**16] = graph.sums[start : start + 2**16].astype(float)
        self.graph, self.costs, self.count = graph._replace(sums=sums), costs, len(graph.pairs)
        self.live, self.parent = np.arange(regions, dtype=np.uint32), np.arange(regions, dtype=np.uint32)
        self.changed, self.disorder = np.ones(regions, bool), np.empty(regions)
        self.best, self.partner = np.empty(regions, np.uint64), np.empty(regions, np.uint32)
        self.heads, self.seen = np.full(regions, _NONE), np.full(regions, _NONE)
        self.prices, self.links = np.empty(self.count, np.float32), np.empty(self.count, np.uint32)
        self.history = [np.empty((0, 2), np.uint32)]  # the pairs that merged, in order

    def merge(self, target: int, count_air: bool = True, below: float = np.inf) -> None:
        """Until `target` regions are left, or no region smaller than `below` has a neighbour."""
        sizes = self.graph.sums[:, 0]
        surplus = len(self.live) - target - (0 if count_air else int(self.graph.air[self.live].sum()))
        while surplus > 0 and (small := self.live[sizes[self.live] < below]).size:
            self._find_partners()
            movers = small[self.partner[small] != small]
            if not movers.size:
                break
            keys, partners = self.best[movers], self.partner[movers]
            if below == np.inf:
                mutual = (self.partner[partners] == movers) & (movers < partners)
                cheap = keys <= np.partition(keys, rank := int(_SHARE * len(keys)))[rank]
                chosen = cheap & (mutual | (sizes[partners] >= _DWARFED * sizes[movers]))
                movers, keys = movers[chosen], keys[chosen]
            movers, done = movers[np.argsort(keys, kind="stable")], np.empty((len(movers), 2), np.uint32)
            state = self.partner, self.parent, self.changed
            merges, surplus = _unite(self.graph, movers, *state, float(below), surplus, count_air, done)
            self.history.append(done[:merges])
            self.live = self.live[self.parent[self.live] == self.live]

    def reprice(self, costs: Costs) -> None:
        self.costs, self.changed[self.live] = costs, True

    def groups(self) -> np.ndarray:
        return groups_after(len(self.parent), np.concatenate(self.history))

    def _find_partners(self) -> None:
        graph, nodes = self.graph, self.live[self.changed[self.live]]
        self.count = _contract(
            graph, self.count, self.parent, self.changed, self.heads, self.prices, self.links
        )
        _price(graph, self.costs, nodes, self.disorder, self.heads, self.seen, self.prices, self.links)
        self.changed[nodes], self.best[self.live], self.partner[self.live] = False, 2**64 - 1, self.live
        _choose(graph, self.count, self.prices.view(np.uint32), self.best, self.partner)


def groups_after(regions: int, merges: np.ndarray) -> np.ndarray:
    """Each region's group once these merges are made. Groups are numbered from 0 by their lowest region."""
    parent = np.arange(regions, dtype=np.uint32)
    parent[merges[:, 1]] = merges[:, 0]
    _number(parent)
    return parent


@kernel
def _number(parent: np.ndarray) -> None:
    number_sets(parent, 0)
