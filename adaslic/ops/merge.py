"""Merge neighbouring regions, the cheapest first, in rounds.

In a round each region finds its cheapest pair. Among the regions whose pairs are cheapest, those that chose
each other merge. Ties are broken by a hash of the two ids, so the order of the pairs does not matter, and
flat regions merge everywhere at once.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from adaslic.ops.faces import AREA_STEPS
from adaslic.ops.jit import kernel, lean_formula
from adaslic.ops.moments import INTENSITIES, POSITIONS
from adaslic.ops.pieces import number_sets, root_of
from adaslic.ops.scale import STEPS

_SHARE = 0.3  # of the regions, that may merge in one round
_AIR_SHARE = 0.8  # or this much of the air, which is cheapest
_DWARFED = 8  # a region need not wait to be chosen by one so many times its size
_AIR_WEIGHT = 0.0005
_UNDERSIZED = 0.05  # the share of its cost that a pair pays if one of it is below the least size
_NONE, _NO_KEY = np.uint32(2**32 - 1), np.uint64(2**64 - 1)
# The sum of a pair's ids is scrambled one to one, so a key also tells each region who the other is.
_SCRAMBLE = np.uint32(0x9E3779B1)
_UNSCRAMBLE = np.uint32(pow(0x9E3779B1, -1, 2**32))
_BATCH = 1024
_PAIRS_A_THREAD = 2**15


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


@lean_formula
def _disorder(sums: np.ndarray, a: Any, b: Any, floors: np.ndarray) -> float:
    """n/2 log(1 + variance / floor) of two regions together, as the mean of the channels. b may be a."""
    share, total = 1 / (sums[a, 0] + sums[b, 0]), 0.0
    for channel in range(floors.size):
        column = np.uint64(INTENSITIES + 2 * channel)
        mean = (sums[a, column] + sums[b, column]) * share
        variance = (sums[a, column + np.uint64(1)] + sums[b, column + np.uint64(1)]) * share - mean * mean
        total += np.log(np.float32(1 + max(variance, 0) / (floors[channel] * STEPS**2)))
    return (sums[a, 0] + sums[b, 0] * (a != b)) * total / (2 * floors.size)


@lean_formula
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


@kernel
def _contract(
    graph: Graph, count: int, parent: Any, changed: Any, heads: Any, prices: Any, links: Any
) -> Any:
    """Point pairs at the merged regions, and chain those of each changed one. Returns how many remain."""
    pairs, areas, kept = graph.pairs, graph.areas, np.uint32(0)
    for i in range(count):
        a, b = parent[pairs[i, 0]], parent[pairs[i, 1]]
        low, high = min(a, b), max(a, b)
        a = np.uint32(high - (high - low) * changed[low])  # arithmetic, for a branch here would be a guess
        area, head = areas[i], heads[a]
        pairs[kept, 0], pairs[kept, 1], areas[kept], prices[kept] = a, low ^ high ^ a, area, prices[i]
        alive = (low != high) & (area != 0)
        links[kept], heads[a] = head, head ^ (head ^ kept) * np.uint32(alive & changed[a])
        kept += np.uint32(alive)
    return kept


@kernel
def _gather(graph: Graph, costs: Costs, nodes: Any, disorder: Any, heads: Any, seen: Any, links: Any) -> None:
    """For the regions that changed, add up the pairs that are now the same. A repeat is left with no area."""
    pairs, areas = graph.pairs, graph.areas
    for a in nodes:
        disorder[a] = _disorder(graph.sums, a, a, costs.floors)
        i, heads[a] = heads[a], _NONE
        while i != _NONE:
            b, area = pairs[i, 1], areas[i]
            first = np.uint32(i ^ (i ^ seen[b, 1]) * np.uint32(seen[b, 0] == a))
            seen[b, 0], seen[b, 1], areas[i] = a, first, 0
            areas[first] += area
            i = links[i]


@kernel
def _price(
    graph: Graph, costs: Costs, changed: Any, disorder: Any, prices: Any, start: int, stop: int
) -> None:
    pairs, areas, stale = graph.pairs, graph.areas, np.empty(_BATCH, np.uint32)
    for first in range(start, stop, _BATCH):
        n = np.uint32(0)
        for i in range(np.uint64(first), np.uint64(min(first + _BATCH, stop))):
            stale[n] = i
            n += np.uint32(changed[pairs[i, 0]] & (areas[i] != 0))
        for i in stale[:n]:
            prices[i] = pair_cost(graph, disorder, costs, pairs[i, 0], pairs[i, 1], areas[i])


@kernel
def _choose(graph: Graph, count: int, prices: np.ndarray, best: np.ndarray) -> None:
    """Each region's least key: the bits of a pair's price, which sort as it does, then its scrambled ids."""
    pairs = graph.pairs
    for i in range(count):
        a, b = pairs[i, 0], pairs[i, 1]
        key = np.uint64(prices[i]) << np.uint64(32) | np.uint64(np.uint32(np.uint32(a + b) * _SCRAMBLE))
        key |= np.uint64(0) - np.uint64(graph.areas[i] == 0)
        best[a], best[b] = min(best[a], key), min(best[b], key)


@kernel
def _unite(
    graph: Graph,
    moves: np.ndarray,
    parent: np.ndarray,
    changed: np.ndarray,
    below: float,
    surplus: int,
    count_air: bool,
) -> tuple[int, int]:
    """Make each move whose first region is smaller than `below`, while there is a surplus.

    The lower id survives. Returns the number of merges, which then lead `moves`, and the surplus left.
    """
    sums, air, merges = graph.sums, graph.air, 0
    for i in range(len(moves)):
        a, b = root_of(parent, moves[i, 0]), root_of(parent, moves[i, 1])
        if surplus > 0 and a != b and sums[a, 0] < below:
            a, b = min(a, b), max(a, b)
            larger, smaller = (a, b) if sums[a, 0] >= sums[b, 0] else (b, a)
            surplus -= count_air or not air[smaller]
            air[a], parent[b], changed[a], changed[b] = air[larger], a, True, False
            for column in range(sums.shape[1]):
                sums[a, column] += sums[b, column]
            moves[merges, 0], moves[merges, 1] = a, b
            merges += 1
    for i in range(merges):
        parent[moves[i, 1]] = root_of(parent, moves[i, 1])
    return merges, surplus


class Merger:
    """Merges a graph's regions. It works in the graph's own arrays, and turns its sums into floats."""

    def __init__(self, graph: Graph, costs: Costs, threads: int = 1) -> None:
        regions, sums = len(graph.sums), graph.sums.view(float)
        for start in range(0, regions, 2**16):
            sums[start : start + 2**16] = graph.sums[start : start + 2**16].astype(float)
        self.graph, self.costs, self.count = graph._replace(sums=sums), costs, len(graph.pairs)
        self.live, self.parent = np.arange(regions, dtype=np.uint32), np.arange(regions, dtype=np.uint32)
        self.changed, self.disorder = np.ones(regions, bool), np.empty(regions)
        self.best, self.sizes, self.threads = np.empty(regions, np.uint64), sums[:, 0], threads
        self.heads, self.seen = np.full(regions, _NONE), np.empty((regions, 2), np.uint32)
        self.prices, self.links = np.empty(self.count, np.float32), np.empty(self.count, np.uint32)
        self.history = [np.empty((0, 2), np.uint32)]  # the pairs that merged, in order

    def merge(
        self, target: int, count_air: bool = True, below: float = np.inf, share: float = _SHARE
    ) -> None:
        """Until `target` regions are left. With `below`, only smaller ones move, and all of them at once."""
        surplus = self._surplus(target, count_air)
        while surplus > 0:
            movers = self.live if below == np.inf else self.live[self.sizes[self.live] < below]
            if not movers.size or not len(moves := self._moves(movers, share if below == np.inf else None)):
                break
            surplus = self._make(moves, below, surplus, count_air)

    def merge_slivers(self, target: int, count_air: bool, thickness: float) -> None:
        """One round in which each region moves that has more surface than a sheet of this thickness."""
        self._find_cheapest()
        ends, areas = self.graph.pairs[: self.count], self.graph.areas[: self.count]
        surface = np.bincount(ends.ravel(), areas.repeat(2), len(self.parent)) / AREA_STEPS
        movers = self.live[2 * self.sizes[self.live] < thickness * surface[self.live]]
        if movers.size:
            self._make(self._moves(movers, None), np.inf, self._surplus(target, count_air), count_air)

    def _surplus(self, target: int, count_air: bool) -> int:
        return len(self.live) - target - (0 if count_air else int(self.graph.air[self.live].sum()))

    def _make(self, moves: np.ndarray, below: float, surplus: int, count_air: bool) -> int:
        merges, surplus = _unite(
            self.graph, moves, self.parent, self.changed, float(below), surplus, count_air
        )
        self.history.append(moves[:merges])
        self.live = self.live.compress(self.parent.take(self.live) == self.live)
        return surplus

    def _moves(self, movers: np.ndarray, share: float | None) -> np.ndarray:
        """This round's (mover, partner) rows, cheapest first."""
        self._find_cheapest()
        keys, limit = self.best.take(movers), _NO_KEY - 1
        if share is not None and (found := keys[keys < _NO_KEY]).size:
            share = max(share, _AIR_SHARE * np.count_nonzero(self.graph.air.take(movers)) / len(movers))
            limit = np.partition(found, rank := int(share * len(found)))[rank]
        chosen = np.flatnonzero(keys <= limit)
        movers, keys = movers.take(chosen), keys.take(chosen)
        partners = keys.astype(np.uint32) * _UNSCRAMBLE - movers
        moves = np.stack([movers, partners], axis=1)
        if share is not None:
            mutual = (self.best.take(partners) == keys) & (movers < partners)
            chosen = np.flatnonzero(mutual | (self.sizes[partners] >= _DWARFED * self.sizes[movers]))
            moves, keys = moves.take(chosen, axis=0), keys.take(chosen)
        return moves.take(np.argsort(keys, kind="stable"), axis=0)

    def reprice(self, costs: Costs) -> None:
        self.costs, self.changed[self.live] = costs, True

    def groups(self) -> np.ndarray:
        return groups_after(len(self.parent), np.concatenate(self.history))

    def _find_cheapest(self) -> None:
        graph, nodes = self.graph, self.live.compress(self.changed.take(self.live))
        self.count = _contract(
            graph, self.count, self.parent, self.changed, self.heads, self.prices, self.links
        )
        self.seen[self.live, 0] = _NONE
        _gather(graph, self.costs, nodes, self.disorder, self.heads, self.seen, self.links)
        threads = min(self.threads, self.count // _PAIRS_A_THREAD)
        price = partial(_price, graph, self.costs, self.changed, self.disorder, self.prices)
        if threads > 1:
            cuts = [self.count * part // threads for part in range(threads + 1)]
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(price, cuts, cuts[1:]))
        else:
            price(0, self.count)
        self.changed[nodes], self.best[self.live] = False, _NO_KEY
        _choose(graph, self.count, self.prices.view(np.uint32), self.best)


def groups_after(regions: int, merges: np.ndarray) -> np.ndarray:
    """Each region's group once these merges are made. Groups are numbered from 0 by their lowest region."""
    parent = np.arange(regions, dtype=np.uint32)
    parent[merges[:, 1]] = merges[:, 0]
    _number(parent)
    return parent


@kernel
def _number(parent: np.ndarray) -> None:
    number_sets(parent, 0)
