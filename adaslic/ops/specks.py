"""Specks: the tiny pieces that assignment sheds, many to a supervoxel.

In rounds, each speck that touches a settled piece takes the label of the most similar centre among those
pieces' labels. That is a local rule, so a block settles all but the specks close to its faces, and the
graph that goes to the driver stays small however noisy the image.
"""

from typing import NamedTuple

import numpy as np

from adaslic.ops.cluster import UNCOVERED, add_rows
from adaslic.ops.graph import NOBODY, components, contract, spread


class Graph(NamedTuple):
    labels: np.ndarray
    sums: np.ndarray  # voxels, each channel's total, and then the round in which a rim speck was settled
    pairs: np.ndarray


class Specks(NamedTuple):
    below: float  # voxels
    names: np.ndarray  # the centres' labels, ascending
    values: np.ndarray  # their stored intensities

    def settle(self, graph: Graph, cut: np.ndarray) -> tuple[Graph, np.ndarray]:
        """The graph that is left, and what each piece became. The `cut` pieces go on in another block.

        A cut speck's fate is unknown here, and so is that of a speck that it reaches in time. They wait for
        the whole graph. The settled specks beside them, the rim, stay apart and keep their round, so that
        the rounds can go on there as they would have.
        """
        labels, sums, pairs = graph
        count, unknown = len(labels), len(self.names)
        rounds = sums[:, -1].astype(np.int32)
        speck = ((sums[:, 0] < self.below) & (rounds == 0)) | (labels >= UNCOVERED)
        hosts = np.full(count, NOBODY)
        hosts[~speck] = np.searchsorted(self.names, labels[~speck])
        hosts[cut[speck[cut]]] = unknown
        means = (sums[:, 1:-1] / np.maximum(sums[:, :1], 1)).astype(np.float32)
        spread(hosts, rounds, pairs.copy(), means, self.values)

        settled, waiting = speck & (hosts < unknown), speck & (hosts == unknown)
        labels = labels.copy()
        labels[settled] = self.names[hosts[settled]]
        became = components(count, pairs, np.where(waiting, -np.arange(count), labels))
        beside = np.zeros(count, bool)
        if waiting.any():
            ends = waiting.take(pairs)
            beside[pairs.take(np.flatnonzero(ends[:, 0] != ends[:, 1]), axis=0)] = True
        rim = np.flatnonzero(beside & settled)
        kept = int(became.max()) + 1
        became[rim] = np.arange(kept, kept + rim.size)

        left = Graph(
            np.empty(kept + rim.size, np.uint32),
            np.zeros((kept + rim.size, sums.shape[1]), np.int64),
            contract(pairs, became),
        )
        left.labels[became] = labels
        add_rows(left.sums, became, sums)
        left.sums[kept:, -1] = rounds[rim]
        return left, became
