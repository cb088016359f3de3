"""What is particular to `refined`."""

import numpy as np
import pytest
from phantoms import CASES, SHAPE, assert_valid, ball, blobs, majority_error
from scipy import ndimage

import adaslic
from adaslic import Compute, Diffusion, InputError, Refined

IMAGE = blobs(SHAPE)


def count_inside(labels, inside):
    return np.count_nonzero(2 * np.bincount(labels.ravel(), inside.ravel()) > np.bincount(labels.ravel()))


def faces(labels):
    return sum(np.count_nonzero(np.diff(labels, axis=axis)) for axis in range(labels.ndim))


def test_it_is_the_default():
    assert adaslic.segment(blobs()).settings["method"] == "refined"


@pytest.mark.parametrize("case", CASES)
def test_the_count_is_exact_with_no_crumbs(case):
    image, options = CASES[case]
    mask = options.get("mask", np.ones(image.shape, bool))
    islands, least = ndimage.label(mask)
    for count in (1, 37, 1001):
        labels = assert_valid(adaslic.segment(image, count, **options), mask)
        assert labels.max() == max(count, least)
        assert np.bincount(labels.ravel())[labels[islands == np.bincount(islands[mask]).argmax()]].min() > 3


@pytest.mark.parametrize("shape", [(9, 10, 11), (30, 33)])
@pytest.mark.parametrize("count", [100, 200, 400, 700, 989, 990])
def test_the_count_is_exact_down_to_single_voxels(shape, count):
    result = adaslic.segment(blobs(shape, 40), count, compute=Compute(8))
    assert assert_valid(result).max() == count


@pytest.mark.parametrize("axis", [0, 2])
def test_per_slice_meets_the_total_and_crosses_no_slice(axis):
    labels = assert_valid(adaslic.segment(blobs(), 333, per_slice=axis))
    assert labels.max() == 333
    assert all(box[axis].stop - box[axis].start == 1 for box in ndimage.find_objects(labels))


@pytest.mark.parametrize("noise", [0, 4])
@pytest.mark.parametrize("shape", [(40, 44, 48), (200, 210)])
def test_air_is_nearly_free_and_does_not_change_the_size(shape, noise):
    for pad in (shape[0] // 8, shape[0] // 2):
        body = np.pad(np.ones(shape, bool), pad)
        image = np.pad(blobs(shape) + 20.0, pad) + abs(np.random.default_rng(0).normal(0, noise, body.shape))
        count = count_inside(adaslic.segment(image, size=14, spacing=2).labels, body)
        assert 2 * (body.sum() / count) ** (1 / len(shape)) == pytest.approx(14, rel=0.1)
        assert count_inside(adaslic.segment(image, 400).labels, body) > 0.7 * 400


@pytest.mark.parametrize("case", ["brain_t1", "brain_template"])
def test_most_supervoxels_lie_in_the_brain(case, data_folder):
    scan = adaslic.read(data_folder / "labelled" / case / "image.nii.gz")
    assert count_inside(adaslic.segment(scan, 3000).labels, scan.data > 0) > 0.8 * 3000


def test_compactness_trades_regular_shapes_against_adherence():
    truth = blobs(SHAPE, noise=0) // 55
    loose, usual, firm = (adaslic.segment(IMAGE, 150, compactness=m).labels for m in (2, None, 200))
    assert faces(loose) > faces(usual) > faces(firm)
    assert majority_error(firm, truth) > 2 * majority_error(usual, truth)


@pytest.mark.parametrize("compactness", [1e-30, 1e30])
def test_extreme_compactness_still_gives_the_count(compactness):
    assert assert_valid(adaslic.segment(blobs(), 50, compactness=compactness)).max() == 50


@pytest.mark.parametrize("noise", [6, 30])
def test_it_beats_slic_with_twice_the_supervoxels(noise):
    truth, image = blobs(SHAPE, noise=0) // 55, blobs(SHAPE, noise)
    peers = [adaslic.segment(image, 600, method="slic", compactness=m).labels for m in (10, 20, 40, 80)]
    best = min(majority_error(labels, truth) for labels in peers)
    assert majority_error(adaslic.segment(image, 300).labels, truth) < best


def test_min_size_keeps_the_count_where_it_can():
    labels = adaslic.segment(IMAGE, 200, min_size=6).labels
    assert labels.max() == 200
    assert np.bincount(labels.ravel())[1:].min() >= 6**3


@pytest.mark.parametrize(
    "change",
    [{"oversegment": 10}, {"passes": 0}, {"passes": 1}, {"passes": 3}, {"diffusion": Diffusion(2, 40)}],
)
def test_each_setting_takes_effect_whatever_the_chunks(change):
    image = blobs() * ball((30, 41, 52), (15, 20, 25), 22)
    changed = assert_valid(adaslic.segment(image, 60, method=Refined(**change)))
    assert changed.max() == 60
    assert not np.array_equal(changed, adaslic.segment(image, 60).labels)
    np.testing.assert_array_equal(
        adaslic.segment(image, 60, method=Refined(**change), compute=Compute(16)).labels, changed
    )


@pytest.mark.parametrize("change", [{"oversegment": 1}, {"passes": -1}, {"diffusion": 3}, {"compactness": 0}])
def test_bad_settings_are_refused(change):
    with pytest.raises(InputError, match=next(iter(change))):
        Refined(**change)
