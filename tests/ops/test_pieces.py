import numpy as np
import pytest
from phantoms import blobs
from skimage import measure

from adaslic.ops import pieces
from adaslic.ops.graph import absorb_strays, number_by_first

SHAPE = (20, 21, 70)
LABELS = (blobs(SHAPE, noise=15) // 60).astype(np.uint32)


def painted(labels, linked=(1, 1, 1), diagonal=False):
    runs, names = pieces.find_pieces(labels, linked, diagonal)
    pieces.paint_runs(runs, np.arange(len(names), dtype=np.uint32), out := np.empty(labels.shape, np.uint32))
    np.testing.assert_array_equal(names[out], labels)
    return out


def test_pieces_match_scikit_image():
    np.testing.assert_array_equal(painted(LABELS), measure.label(LABELS, connectivity=1))


def test_diagonal_pieces_match_scikit_image():
    sparse = (np.random.default_rng(0).random(SHAPE) < 0.09).astype(np.uint8)
    np.testing.assert_array_equal(painted(sparse, diagonal=True), measure.label(sparse, connectivity=3))


@pytest.mark.parametrize("axis", range(3))
def test_pieces_do_not_cross_an_unlinked_axis(axis):
    apart = np.where(LABELS > 0, LABELS + 10 * np.indices(SHAPE)[axis], 0)
    linked = tuple(int(other != axis) for other in range(3))
    np.testing.assert_array_equal(painted(LABELS, linked), measure.label(apart, connectivity=1))


def test_contacts_match_brute_force():
    ids = painted(LABELS)
    faces = np.concatenate(
        [np.stack([np.delete(ids, 0, a).ravel(), np.delete(ids, -1, a).ravel()], 1) for a in range(3)]
    )
    faces = faces[(faces[:, 0] != faces[:, 1]) & faces.all(axis=1)]
    found = np.sort(pieces.contacts(ids, 1, (1, 1, 1)), axis=1)
    assert sorted(found.tolist()) == np.unique(np.sort(faces, axis=1), axis=0).tolist()


def test_strays_join_the_most_similar_supervoxel_that_they_reach_first():
    kept = np.array([True, False, True, False, False])
    pairs = np.array([(0, 1), (1, 2), (0, 3), (3, 4), (1, 3)], np.uint32)
    means = np.array([[0], [8], [10], [9], [10]], np.float32)
    assert absorb_strays(kept, pairs, means).tolist() == [0, 2, 2, 0, 0]


def test_groups_are_numbered_by_first_appearance():
    assert number_by_first(np.array([3, 3, 0, 4, 0], np.uint32)).tolist() == [0, 0, 1, 2, 1]
