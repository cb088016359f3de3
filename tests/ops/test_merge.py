"""The merge's rounds and the contacts that it works on, against slow twins."""

from collections import Counter

import numpy as np
import pytest
from phantoms import blobs

from adaslic.ops import merge, tuning
from adaslic.ops.dark import Dark
from adaslic.ops.faces import contact_areas
from adaslic.ops.merge import Graph, Merger
from adaslic.ops.merge_cost import Costs
from adaslic.ops.moments import region_moments
from adaslic.ops.scale import STEPS, ZERO
from adaslic.ops.space import Space

COSTS = Costs(3e4, 4e5, Dark(2000.0, 400.0), 60.0, (0.004, 0.001, 0.001), 0.01, 5.0, 0.3)


def regions(shape, side=3):
    cells = (np.indices(shape) + np.random.default_rng(0).integers(0, 2, (3, *shape))) // side
    labels = np.unique(np.ravel_multi_index(cells, cells.max(axis=(1, 2, 3)) + 1), return_inverse=True)[1]
    return (labels + 1).astype(np.uint32), (ZERO + STEPS * blobs(shape).astype(np.uint16))[None]


def graph_of(labels, image):
    names, sums = region_moments(labels, image, (0, 0, 0))
    pairs, areas = contact_areas(labels, labels.shape, Space.of(labels.shape, (2, 1, 1)))
    return Graph(sums[np.argsort(names)], pairs - 1, areas, np.zeros(len(names), bool))


def slow_areas(labels, weights=(8, 16, 16)):
    areas = Counter()
    for axis, weight in enumerate(weights):
        planes = np.moveaxis(labels, axis, 0)
        for a, b in zip(planes[1:].ravel().tolist(), planes[:-1].ravel().tolist(), strict=True):
            if a != b and a and b and weight:
                areas[min(a, b), max(a, b)] += weight
    return areas


def slow_cost(labels, image, a, b, area):
    def counted(inside):
        joint = np.cov(np.c_[np.argwhere(inside), image[0][inside]].T, bias=True)
        ramp = joint[3, :3] @ np.linalg.solve(joint[:3, :3] + np.eye(3) / 12, joint[3, :3])
        return 1 - (ramp / (joint[3, 3] or 1)) ** 3

    def disorder(inside):
        return inside.sum() * np.log1p(image[0][inside].var() * counted(inside) / COSTS.least_variance) / 2

    first, second = labels == a, labels == b
    sizes, means = np.array([first.sum(), second.sum()]), [image[0][m].mean() - ZERO for m in (first, second)]
    harmonic = 1 / np.sum(1 / sizes)
    apart = (np.argwhere(first).mean(axis=0) - np.argwhere(second).mean(axis=0)) ** 2 @ COSTS.distance_weights
    rise = max(disorder(first | second) - disorder(first) - disorder(second), 0)
    rise += harmonic * (apart + np.ptp(means) ** 2 * counted(first | second) / COSTS.contrast_variance)
    bright = max(means) ** 2 + COSTS.dark.black**2
    rise = rise * bright / (bright + COSTS.dark.half**2) + harmonic * (sizes.sum() / COSTS.large_voxels) ** 4
    return rise * harmonic / area * (COSTS.undersized_cost if sizes.min() < COSTS.min_voxels else 1)


@pytest.mark.parametrize(("slice_axis", "weights"), [(None, (8, 16, 16)), (1, (8, 0, 16))])
@pytest.mark.parametrize("run", [1, 3, 60])
def test_contact_areas_add_up(slice_axis, weights, run):
    labels = (
        np.random.default_rng(0).integers(0, 30, (5, 7, 120 // run)).repeat(run, axis=2).astype(np.uint32)
    )
    found = Counter()
    for pair, area in zip(
        *contact_areas(labels, labels.shape, Space.of(labels.shape, (2, 1, 1), slice_axis)), strict=True
    ):
        found[*sorted(pair.tolist())] += int(area)
    assert found == slow_areas(labels, weights)


def test_one_pair_a_round_is_greedy_merging(monkeypatch):
    monkeypatch.setattr(tuning, "ROUND_SHARE", 0)
    labels, image = regions((5, 9, 10))
    merger, expected = Merger(graph_of(labels, image), COSTS), labels.copy()
    merger.merge(8)
    while len(np.unique(expected)) > 8:
        costs = {pair: slow_cost(expected, image, *pair, area) for pair, area in slow_areas(expected).items()}
        a, b = min(costs, key=costs.get)
        expected[expected == b] = a
    np.testing.assert_array_equal(merger.groups()[labels - 1], np.unique(expected, return_inverse=True)[1])


@pytest.mark.parametrize("flat", [False, True])
def test_neither_the_order_of_pairs_nor_repeats_nor_threads_matter(flat, monkeypatch):
    labels, image = regions((20, 31, 42))
    image = np.full_like(image, ZERO) if flat else image
    plain, graph = Merger(graph_of(labels, image), COSTS), graph_of(labels, image)
    plain.merge(50)
    order = np.random.default_rng(0).permutation(2 * len(graph.pairs))
    pairs, areas = (
        np.r_[graph.pairs, graph.pairs[:, ::-1]][order],
        np.r_[graph.areas - 1, graph.areas**0][order],
    )
    monkeypatch.setattr(merge, "_PAIRS_A_THREAD", 100)
    shuffled = Merger(graph._replace(pairs=pairs, areas=areas), COSTS, threads=3)
    shuffled.merge(50)
    assert len(plain.live) == 50
    assert len(plain.history) < 80
    np.testing.assert_array_equal(shuffled.groups(), plain.groups())


def test_specks_in_one_large_region_need_not_take_turns():
    labels = np.ones((1, 90, 90), np.uint32)
    labels[0, 1::3, 1::3] = np.arange(2, 902).reshape(30, 30)
    merger = Merger(graph_of(labels, np.full((1, *labels.shape), ZERO, np.uint16)), COSTS)
    merger.merge(1)
    assert len(merger.live) == 1
    assert len(merger.history) < 30
