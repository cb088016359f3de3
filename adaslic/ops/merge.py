"""Merge neighbouring regions, the cheapest first, in rounds.

In a round each region finds its cheapest pair. Among the regions whose pairs are cheapest, those that chose
each other merge. Ties are broken by a hash of the two ids, so the order of the pairs does not matter, and
flat regions merge everywhere at once.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from adaslic.ops import tuning
from adaslic.ops.jit import kernel
from adaslic.ops.lanes import WIDTH, load, store
from adaslic.ops.merge_cost import Costs, describe, pair_cost, traits_for
from adaslic.ops.pieces import number_sets, root_of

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
def _add_repeats(graph: Graph, nodes: Any, heads: Any, seen: Any, links: Any) -> None:
    """For the regions that changed, add up the pairs that are now the same. A repeat is left with no area."""
    pairs, areas = graph.pairs, graph.areas
    for a in nodes:
        i, heads[a] = heads[a], _NONE
        while i != _NONE:
            b, area = pairs[i, 1], areas[i]
            first = np.uint32(i ^ (i ^ seen[b, 1]) * np.uint32(seen[b, 0] == a))
            seen[b, 0], seen[b, 1], areas[i] = a, first, 0
            areas[first] += area
            i = links[i]


@kernel
def _price(graph: Graph, costs: Costs, changed: Any, traits: Any, prices: Any, start: int, stop: int) -> None:
    pairs, areas = graph.pairs, graph.areas
    stale, ends = np.empty(_BATCH, np.uint32), np.zeros((2, _BATCH), np.uint32)
    batch = np.zeros(_BATCH, np.float32)
    for first in range(start, stop, _BATCH):
        n = np.uint32(0)
        for i in range(np.uint64(first), np.uint64(min(first + _BATCH, stop))):
            stale[n], ends[0, n], ends[1, n], batch[n] = i, pairs[i, 0], pairs[i, 1], areas[i]
            n += np.uint32(changed[pairs[i, 0]] & (areas[i] != 0))
        for at in range(0, n, WIDTH):
            store(
                batch, at, pair_cost(traits, costs, load(ends, at), load(ends, _BATCH + at), load(batch, at))
            )
        for k in range(n):
            prices[stale[k]] = batch[k]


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
    """Merges a graph's regions. It works in the graph's own arrays."""

    def __init__(self, graph: Graph, costs: Costs, threads: int = 1) -> None:
        regions, sums = len(graph.sums), graph.sums
        self.graph, self.costs, self.count = graph, costs, len(graph.pairs)
        self.live, self.parent = np.arange(regions, dtype=np.uint32), np.arange(regions, dtype=np.uint32)
        self.changed, self.traits = np.ones(regions, bool), traits_for(graph.sums)
        self.best, self.sizes, self.threads = np.empty(regions, np.uint64), sums[:, 0], threads
        self.heads, self.seen = np.full(regions, _NONE), np.empty((regions, 2), np.uint32)
        self.prices, self.links = np.empty(self.count, np.float32), np.empty(self.count, np.uint32)
        self.history = [np.empty((0, 2), np.uint32)]  # the pairs that merged, in order

    def merge(self, target: int, count_air: bool = True, below: float = np.inf) -> None:
        """Until `target` regions are left. With `below`, only smaller ones move, and all of them at once."""
        surplus = len(self.live) - target - (0 if count_air else int(self.graph.air[self.live].sum()))
        while surplus > 0:
            movers = self.live if below == np.inf else self.live[self.sizes[self.live] < below]
            if not movers.size or not len(moves := self._moves(movers, forced=below < np.inf)):
                break
            surplus = self._make(moves, below, surplus, count_air)

    def _make(self, moves: np.ndarray, below: float, surplus: int, count_air: bool) -> int:
        merges, surplus = _unite(
            self.graph, moves, self.parent, self.changed, float(below), surplus, count_air
        )
        self.history.append(moves[:merges])
        self.live = self.live.compress(self.parent.take(self.live) == self.live)
        return surplus

    def _moves(self, movers: np.ndarray, forced: bool) -> np.ndarray:
        """This round's (mover, partner) rows, cheapest first."""
        self._find_cheapest()
        keys, limit = self.best.take(movers), _NO_KEY - 1
        if not forced and (found := keys[keys < _NO_KEY]).size:
            limit = np.partition(found, rank := int(tuning.ROUND_SHARE * len(found)))[rank]
        chosen = np.flatnonzero(keys <= limit)
        movers, keys = movers.take(chosen), keys.take(chosen)
        partners = keys.astype(np.uint32) * _UNSCRAMBLE - movers
        moves = np.stack([movers, partners], axis=1)
        if not forced:
            mutual = (self.best.take(partners) == keys) & (movers < partners)
            chosen = np.flatnonzero(mutual | (self.sizes[movers] < tuning.SMALL_SHARE * self.sizes[partners]))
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
        _add_repeats(graph, nodes, self.heads, self.seen, self.links)
        describe(graph.sums, graph.air, nodes, self.costs, self.traits)
        threads = min(self.threads, self.count // _PAIRS_A_THREAD)
        price = partial(_price, graph, self.costs, self.changed, self.traits, self.prices)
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
