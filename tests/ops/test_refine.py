"""The sweeps and the moments, against slow twins."""

import itertools

import numpy as np
import pytest

from adaslic.ops import refine
from adaslic.ops.moments import means_of, region_moments, variances_of
from adaslic.ops.scale import STEPS, ZERO
from adaslic.ops.space import Space

ORIGIN = (5, 2, 5110)


def block(shape, channels, seed):
    random = np.random.default_rng(seed)
    cells = (np.indices(shape) + random.integers(0, 3, (3, *shape))) // 5
    labels = (1 + np.ravel_multi_index(cells, cells.max(axis=(1, 2, 3)) + 1)).astype(np.uint32)
    image = (ZERO + random.integers(-20, 30 * STEPS, (channels, *shape))).astype(np.uint16)
    valid = random.random(shape) > 0.1
    return labels * valid, image * valid


def slow_choice(labels, image, space, models, place):
    def label_at(step):
        other = place + step
        inside = (abs(np.array(step)) <= space.linked).all() and ((other >= 0) & (other < labels.shape)).all()
        return labels[*other] if inside else 0

    around = {step: label_at(step) for step in itertools.product((-1, 0, 1), repeat=3) if any(step)}
    weights = {
        s: all(np.abs(s) <= space.linked) / np.square(np.multiply(s, space.spacing)).sum() for s in around
    }
    faces = {label for step, label in around.items() if np.abs(step).sum() == 1}
    own, values = labels[*place], image[:, *place].astype(float)

    def cost(label):
        if label not in models:
            return np.inf
        (*centroid, weight), (means, tone_weights) = models[label][0], models[label][1:, :2].T
        own_means, own_weights = models[own][1:, :2].T if own in models else (values, 0)
        tone = ((values - means) ** 2 - (values - own_means) ** 2) @ np.maximum(tone_weights, own_weights)
        distance = np.square((place + ORIGIN - centroid) * space.spacing * space.linked).sum()
        votes = sum(weights[step] for step in around if around[step] == label) / sum(weights.values())
        return tone + weight * distance - votes

    rivals = sorted(faces - {0, own}, key=lambda label: (label in models, label))
    best = min(rivals[:1] + rivals[-1:], key=cost, default=own)
    return best if cost(best) < (cost(own) if own in faces else np.inf) else own


@pytest.mark.parametrize(
    ("shape", "slice_axis", "channels"),
    [((5, 6, 37), None, 1), ((1, 14, 32), None, 3), ((8, 9, 6), 2, 2), ((9, 8, 1), None, 1)],
)
def test_sweeps_match_a_voxel_by_voxel_twin(shape, slice_axis, channels):
    (labels, image), space = block(shape, channels, 0), Space.of(shape, (2, 1, 1.5), slice_axis)
    names, sums = region_moments(labels, image, ORIGIN)
    kept = np.argsort(names)[1:]  # the lowest label has no model
    table = np.zeros((1 + channels, len(kept), 4), np.float32)
    table[0, :, :3], table[0, :, 3] = sums[kept, 1:4] / sums[kept, :1], 0.003
    table[1:, :, 0] = means_of(sums[kept]).T + ZERO
    table[1:, :, 1] = np.random.default_rng(1).uniform(1e-6, 4e-6, (channels, len(kept)))
    models, expected = dict(zip(names[kept], table.swapaxes(0, 1).astype(float), strict=True)), labels.copy()
    for turn in range(4):
        before = expected.copy()
        for place in np.argwhere(labels):
            if (place.sum() + sum(ORIGIN)) % 2 == turn % 2:
                expected[*place] = slow_choice(before, image, space, models, place)
    swept = refine.sweep(
        labels, image, ORIGIN, ((0, 0, 0), shape), space, refine.Models(names[kept], table), 2
    )
    assert np.mean(expected != labels) > 0.05
    np.testing.assert_array_equal(swept, expected)


def test_moments_are_exact_sums():
    labels, image = block((7, 8, 40), 2, 1)
    for name, row in zip(*region_moments(labels, image, ORIGIN), strict=True):
        z, y, x = (np.argwhere(labels == name) + ORIGIN).T
        values = image[:, labels == name].astype(int) - ZERO
        terms = [z**0, z, y, x, z * z, y * y, x * x, z * y, z * x, y * x]
        terms += [v * factor for v in values for factor in (1, v, z, y, x)]
        np.testing.assert_array_equal(row, np.sum(terms, axis=1))
        np.testing.assert_allclose(means_of(row[None])[0], values.mean(axis=1))
        np.testing.assert_allclose(variances_of(row[None])[0], values.var(axis=1), atol=1e-6)
