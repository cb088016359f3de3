"""The sweeps and the moments, against slow twins."""

import numpy as np
import pytest

from adaslic.ops import refine
from adaslic.ops.moments import region_moments, tones
from adaslic.ops.scale import STEPS, ZERO

ORIGIN = (5, 2, 5110)


def block(shape, channels, seed):
    random = np.random.default_rng(seed)
    cells = (np.indices(shape) + random.integers(0, 3, (3, *shape))) // 5
    labels = (1 + np.ravel_multi_index(cells, cells.max(axis=(1, 2, 3)) + 1)).astype(np.uint32)
    image = (ZERO + random.integers(-20, 30 * STEPS, (channels, *shape))).astype(np.uint16)
    valid = random.random(shape) > 0.1
    return labels * valid, image * valid


def slow_cost(table, k, place, values, limit):
    cost = refine.spatial_cost.py_func(table, k, *np.float32(np.add(place, ORIGIN)))
    if not cost < limit:
        return np.inf
    tonal = [refine.tonal_cost.py_func(table, k, c, np.float32(value)) for c, value in enumerate(values)]
    return sum(tonal[1:], cost + tonal[0] + table[k, refine.CONSTANT])


def slow_sweep(labels, image, linked, names, table, rewards, limit, sweeps):
    labels, rows = labels.copy(), {name: k for k, name in enumerate(names)}
    for turn in range(2 * sweeps):
        for place in np.argwhere(labels):
            if (place.sum() + sum(ORIGIN)) % 2 != turn % 2:
                continue
            steps = [(a, place + sign * np.eye(3, dtype=int)[a]) for a in range(3) for sign in (-1, 1)]
            around = [(a, labels[*p]) for a, p in steps if linked[a] and 0 <= p[a] < labels.shape[a]]
            offers = []
            for name in {name for _, name in around} & rows.keys():
                cost = slow_cost(table, rows[name], place, image[:, *place], limit)
                for axis, other in around:
                    cost -= rewards[axis] * (other == name)
                offers.append((cost, name))
            if offers and min(offers)[0] < np.inf:
                labels[*place] = min(offers)[1]
    return labels


@pytest.mark.parametrize(
    ("shape", "linked", "channels"),
    [
        ((6, 7, 37), (1, 1, 1), 1),
        ((1, 20, 32), (0, 1, 1), 3),
        ((8, 9, 6), (1, 1, 0), 2),
        ((9, 8, 1), (1, 1, 0), 1),
    ],
)
def test_sweeps_match_a_voxel_by_voxel_twin(shape, linked, channels):
    labels, image = block(shape, channels, 0)
    names, sums = region_moments(labels, image, ORIGIN)
    known = np.argsort(names)[1:]  # one label has no model
    names, (means, variances) = names[known], tones(sums[known])
    table = refine.models(*refine.covariances(sums[known]), means, variances + 5, (0.25, 0.5))
    rewards = np.float32([0.1, 0.3, 0.5])
    expected = slow_sweep(labels, image, linked, names, table, rewards, 0.25 * refine.REACH**2, 3)
    assert (expected != labels).mean() > 0.1
    for start in [(0, 0, 0), tuple(n // 2 for n in shape)]:
        found = refine.sweep(labels, image, ORIGIN, (start, shape), linked, names, table, rewards, 0.25, 3)
        np.testing.assert_array_equal(found, expected[*(slice(n, None) for n in start)])


def test_moments_and_models_match_numpy():
    labels, image = block((9, 10, 21), 2, 1)
    for name, sums in zip(*region_moments(labels, image, ORIGIN), strict=True):
        z, y, x = places = (np.argwhere(labels == name) + ORIGIN).T
        a, b = values = image[:, labels == name].astype(int) - ZERO
        terms = [z * 0 + 1, z, y, x, z * z, y * y, x * x, z * y, z * x, y * x, a, a * a, b, b * b]
        np.testing.assert_array_equal(sums, np.sum(terms, axis=1))

        means, variances = tones(sums[None])
        np.testing.assert_allclose(variances[0], np.var(values / STEPS, axis=1), atol=1e-9)
        table = refine.models(*refine.covariances(sums[None]), means, variances + 1, (1, 1))
        offset = np.array([1.0, -2, 3])
        expected = offset @ np.linalg.inv(np.cov(places, bias=True) + np.eye(3) / 12) @ offset
        found = refine.spatial_cost.py_func(table, 0, *(places.mean(axis=1) + offset))
        assert found == pytest.approx(expected, rel=1e-2)
