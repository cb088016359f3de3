import numpy as np
import pytest
from phantoms import blobs

from adaslic.ops import dbscan
from adaslic.ops.pieces import contacts
from adaslic.ops.scale import STEPS, ZERO
from adaslic.ops.space import Space

SIDES = [sign * step for step in np.eye(3, dtype=int) for sign in (-1, 1)]


def slow_grow(image, limit):
    """`image` has a frame of NaN."""
    labels = np.zeros(image.shape, int)
    for seed in np.ndindex(image.shape):
        if labels[seed] or np.isnan(image[seed]):
            continue
        labels[seed], members = labels.max() + 1, [seed]
        for j in members:
            for i in (tuple(j + side) for side in SIDES):
                close = 0.6 * abs(image[i] - image[seed]) + 0.4 * abs(image[i] - image[j]) < 29.9
                if close and not labels[i] and len(members) <= limit:
                    labels[i] = labels[seed]
                    members.append(i)
    return labels


def slow_merge(labels, image, limit):
    def cost(a, b):
        apart = np.argwhere(a).mean(axis=0) - np.argwhere(b).mean(axis=0)
        return abs(image[a].mean() - image[b].mean()) + np.linalg.norm(apart)

    labels = labels.copy()
    for k in range(1, labels.max() + 1):
        own = labels == k
        beside = {n for side in SIDES for n in labels[np.roll(own, side, (0, 1, 2))]} - {0, k}
        if own.sum() < limit and beside:
            labels[own] = min(sorted(beside), key=lambda n: cost(own, labels == n))
    return labels


@pytest.mark.parametrize("shape", [(1, 23, 31), (9, 10, 11)])
@pytest.mark.parametrize("limit", [8, 27.5])
def test_growing_and_merging_match_their_definitions(shape, limit):
    image = np.pad(np.where(blobs(shape, 30, 1) > 30, blobs(shape, 14), np.nan), 1, constant_values=np.nan)
    stored = np.nan_to_num(ZERO + STEPS * image).astype(np.uint16)[None]
    space = Space.of(shape, (1, 1, 1))
    labels, count = dbscan.grow(stored, space, limit, 0.6, 29.9)
    np.testing.assert_array_equal(labels, slow_grow(image, limit))
    pairs = contacts(labels, count + 1, space.linked)
    hosts = dbscan.merge(dbscan.measure(labels, count, stored), pairs, float(limit), np.inf, space.spacing)
    assert len(set(hosts)) < count
    np.testing.assert_array_equal(hosts[labels], slow_merge(labels, image, limit))


def test_growth_is_by_physical_distance():
    stored = np.pad(np.full((9, 30, 30), ZERO, np.uint16), 1)[None]
    labels, _ = dbscan.grow(stored, Space.of((9, 30, 30), (4, 1, 1)), 200, 0.6, 30)
    length = np.indices(labels.shape).T @ (4, 1, 1)
    assert length.T[labels == 1].max() <= length.T[labels > 1].min()
