import numpy as np
import pytest
from phantoms import blobs

from adaslic.ops import cluster

SHAPE, SPACING = (20, 41, 150), (2.0, 1.0, 1.25)
RANDOM = np.random.default_rng(0)
IMAGE = np.stack([blobs(SHAPE, seed=k) + np.uint16(1) for k in range(2)]) * (blobs(SHAPE, seed=2) > 50)
CENTRES = np.column_stack(
    [RANDOM.random((90, 3)) * SHAPE, RANDOM.uniform(4, 14, 90), RANDOM.uniform(1, 255, (90, 2))]
)
WEIGHTS = np.array([1 / 30**2, 1 / 70**2], np.float32)


def brute_force(channels):
    """Each voxel's nearest centre by eq. 4, or -1 if it is in no window."""
    costs = []
    for *position, extent, first, second in CENTRES:
        offsets = (np.indices(SHAPE).T - position) * SPACING
        cost = (offsets**2).sum(axis=-1) / extent**2
        cost += ((IMAGE.T - (first, second)) ** 2 * WEIGHTS)[..., :channels].sum(axis=-1)
        costs.append(np.where((abs(offsets) <= extent).all(axis=-1), cost, np.inf).T)
    return np.where(np.isinf(np.min(costs, axis=0)), -1, np.argmin(costs, axis=0))


@pytest.mark.parametrize("channels", [1, 2])
def test_assignment_matches_brute_force(channels):
    names, centres = np.arange(1, 91, dtype=np.uint32), CENTRES[:, : 4 + channels].copy()
    labels = cluster.assign(IMAGE[:channels], (0, 0, 0), SPACING, centres, names, WEIGHTS)
    slow = brute_force(channels)
    assert (slow == -1).any()
    np.testing.assert_array_equal(
        np.minimum(labels, cluster.UNCOVERED),
        np.where(slow < 0, cluster.UNCOVERED, slow + 1) * (IMAGE[0] > 0),
    )


@pytest.mark.parametrize("tolerance", [np.inf, 40.0])
def test_sums_are_those_of_the_members_on_the_lattice(tolerance):
    stride, owner = (1, 2, 4), brute_force(2)
    on_lattice = (np.indices(SHAPE).T % stride == 0).all(axis=-1).T & (IMAGE[0] > 0)
    samples = IMAGE[:, :, ::2, ::4].copy()
    sums = cluster.member_sums(samples, (0, 0, 0), stride, SPACING, CENTRES, WEIGHTS, tolerance)
    for k, row in enumerate(sums):
        members = on_lattice & (owner == k) & (abs(IMAGE[0] - CENTRES[k, 4]) < tolerance)
        assert row.tolist() == [
            *np.argwhere(members).sum(axis=0),
            members.sum(),
            *IMAGE[:, members].sum(axis=1),
        ]


def test_a_tie_goes_to_the_earlier_centre():
    centres = np.array([[0, 0, 4, 5, 9.0], [0, 0, 0, 5, 9.0]])
    image, names = np.full((1, 1, 1, 5), 9, np.uint16), np.array([1, 2], np.uint32)
    assert cluster.assign(image, (0, 0, 0), SPACING, centres, names, WEIGHTS).ravel().tolist() == [
        2,
        2,
        1,
        1,
        1,
    ]
