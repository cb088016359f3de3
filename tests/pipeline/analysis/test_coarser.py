"""`Result.merge`."""

import numpy as np
import pytest
from phantoms import assert_valid, ball, blobs, majority_error

import adaslic
from adaslic import Compute, InputError

IMAGE = blobs()


def is_union(coarse, fine):
    return np.unique(np.stack([coarse, fine]).reshape(2, -1), axis=1).shape[1] == len(np.unique(fine))


@pytest.mark.parametrize("method", ["refined", "slic"])
@pytest.mark.parametrize("image", [IMAGE, blobs((90, 101)), np.zeros((40, 50))], ids=["3D", "2D", "flat"])
def test_levels_are_exact_valid_and_nested(method, image):
    result = adaslic.segment(image, 200, method=method)
    finer = result.labels
    for n in (result.n_segments, result.n_segments - 1, 77, 76, 10, 1):
        labels = assert_valid(merged := result.merge(n))
        assert merged.n_segments == n
        assert is_union(labels, finer)
        finer = labels


def test_similar_neighbours_merge_first():
    inside = ball((40, 41, 42), (18, 22, 20), 13)
    image = inside * 100 + np.random.default_rng(0).normal(0, 8, inside.shape)
    result = adaslic.segment(image, 300)
    assert majority_error(result.merge(4).labels, inside) == majority_error(result.labels, inside) < 50


def test_a_reopened_store_merges_as_memory_does(tmp_path):
    mask = ball(IMAGE.shape, (14, 22, 25), 17)
    expected = adaslic.segment(IMAGE, 90, mask=mask).merge(12)
    adaslic.segment(IMAGE, 90, mask=mask, out=tmp_path / "a.zarr")
    merged = adaslic.open(tmp_path / "a.zarr").merge(12, compute=Compute(16))
    np.testing.assert_array_equal(assert_valid(merged, mask), expected.labels)
    merged.save(tmp_path / "b.zarr")
    again = adaslic.open(tmp_path / "b.zarr")
    assert again.settings["merged_from"] == 90
    np.testing.assert_array_equal(again.merge(3).labels, expected.merge(3).labels)


def test_nothing_merges_across_slices_or_islands():
    slices = adaslic.segment(IMAGE[:4], 40, per_slice=0)
    assert slices.merge(4).labels.min(axis=(1, 2)).tolist() == [1, 2, 3, 4]
    with pytest.raises(InputError, match="4 separate groups"):
        slices.merge(3)
    with pytest.raises(InputError, match="ask for 2 or more"):
        adaslic.from_labels(np.array([[1, 2, 0, 3]])).merge(1)


@pytest.mark.parametrize("n", [0, -1, 2.5, True, 31])
def test_counts_that_cannot_be_are_refused(n):
    with pytest.raises(InputError, match=r"whole number|more than the 30"):
        adaslic.segment(IMAGE, 30).merge(n)


def test_other_tools_labels_merge_with_or_without_an_image():
    labels = np.array([[-5, 10**12, 7, 0, 0, 3]])
    image = np.array([[1, 50, 51, 0, 0, np.nan]])
    assert adaslic.from_labels(labels, image).merge(3).labels.tolist() == [[1, 3, 3, 0, 0, 2]]
    assert adaslic.from_labels(labels).merge(2).labels.tolist() == [[1, 1, 1, 0, 0, 2]]
