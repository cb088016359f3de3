"""The arrays that users bring, for every method."""

import dask.array as da
import numpy as np
import pytest
import zarr
from phantoms import METHODS, assert_valid, ball, blobs, majority_error
from scipy import ndimage

import adaslic
from adaslic import Compute, InputError

IMAGE = blobs()


@pytest.fixture(params=METHODS)
def segment(request):
    return lambda *arguments, **options: adaslic.segment(*arguments, method=request.param, **options)


def test_dtype_scale_and_offset_do_not_matter(segment):
    expected = assert_valid(segment(IMAGE, 80))
    copies = [IMAGE.astype(dtype) for dtype in ("i2", "i8", ">u2", ">f4", "f2", "f4", "f8")]
    for copy in [*copies, copies[0] * 4, copies[0] - 1024]:
        np.testing.assert_array_equal(segment(copy, 80).labels, expected)


def test_memory_layout_does_not_matter(segment):
    expected = segment(IMAGE, 80).labels
    frozen = IMAGE.copy()
    frozen.flags.writeable = False
    for copy in [
        np.asfortranarray(IMAGE),
        np.repeat(IMAGE, 2, axis=2)[..., ::2],
        IMAGE[::-1].copy()[::-1],
        frozen,
    ]:
        np.testing.assert_array_equal(segment(copy, 80).labels, expected)
        np.testing.assert_array_equal(copy, blobs())
    assert IMAGE.flags.writeable


def test_dask_and_zarr_arrays_give_dask_labels(segment):
    expected = segment(IMAGE, 80).labels
    ragged = da.from_array(IMAGE, ((3, 20, 7), (40, 1), (52,)))
    for lazy in [ragged, da.from_array(IMAGE, (1, -1, -1)), zarr.array(IMAGE, chunks=(16, 20, 30))]:
        labels = segment(lazy, 80).labels
        assert isinstance(labels, da.Array)
        np.testing.assert_array_equal(labels, expected)


@pytest.mark.parametrize("stored", [False, True])
def test_a_dask_input_is_computed_once(stored, tmp_path):
    calls = []
    lazy = da.from_array(IMAGE, (10, -1, -1)).map_blocks(lambda b: calls.append(1) or b, meta=IMAGE[:0])
    result = adaslic.segment(lazy, 80, out=tmp_path / "a.zarr" if stored else None)
    result.labels.compute(), result.features(), result.save(tmp_path / "b.zarr")
    assert len(calls) == 3


def test_a_short_last_axis_is_not_colour(segment):
    image = blobs((64, 64, 3))
    assert assert_valid(segment(image)).shape == (64, 64, 3)
    colour = assert_valid(segment(image, channel_axis=-1))
    np.testing.assert_array_equal(segment(list(np.moveaxis(image, -1, 0))).labels, colour)


def test_channels_are_scaled_on_their_own(segment):
    first, second = (ball((48, 48, 48), centre, 13) for centre in [(20, 18, 19), (28, 29, 27)])
    labels = segment([first * 0.5, second * 4096.0], 110).labels
    np.testing.assert_array_equal(segment([first, second], 110).labels, labels)
    assert majority_error(labels, first + 2 * second) < 0.05 * first.sum()


def test_supervoxels_follow_a_ball(segment):
    inside = ball((64, 64, 64), (27, 36, 30), 19)
    assert majority_error(assert_valid(segment(inside.astype(float))), inside) < 0.02 * inside.sum()


def test_one_hot_voxel_leaves_the_rest_alone(segment):
    truth, image = blobs(noise=0) // 55, IMAGE.astype(np.float32)
    usual = majority_error(segment(image, 200).labels, truth)
    image[14, 20, 30] = 1e6
    assert majority_error(assert_valid(segment(image, 200)), truth) < 1.15 * usual + 50


def test_a_scan_of_nearly_all_zeros_keeps_its_object(segment):
    inside = ball((80, 81, 82), (30, 45, 52), 4.9)
    assert inside.mean() < 0.001
    assert majority_error(assert_valid(segment(inside * 300)), inside) < 0.1 * inside.sum()


def test_a_hot_lesion_keeps_its_outline(segment):
    lesion = ball((64, 64, 64), (30, 23, 41), 5.5)
    assert lesion.mean() < 0.005
    image = np.where(lesion, 5000, blobs(lesion.shape).astype(int))
    assert majority_error(segment(image).labels, lesion) < 0.1 * lesion.sum()


def test_values_that_are_not_finite_get_label_0(segment, caplog):
    image = IMAGE.astype(np.float32)
    image[3, 4, 5], image[20, :5, 7], image[-1, -1, -1] = np.inf, np.nan, -np.inf
    assert_valid(segment(image), np.isfinite(image))
    assert "7 voxels are NaN or infinite" in caplog.text


def test_values_outside_the_mask_have_no_effect(segment):
    mask = ball(IMAGE.shape, (14, 22, 25), 17) & (blobs(seed=3) > 60)
    expected = assert_valid(segment(IMAGE, 40, mask=mask), mask)
    for outside, stored in [(np.nan, mask * np.uint8(255)), (-1e9, mask.astype(np.float32))]:
        np.testing.assert_array_equal(
            segment(np.where(mask, IMAGE, outside), 40, mask=stored).labels, expected
        )


def test_masks_with_one_hole_or_thin_sheets(segment):
    hole, sheets = np.ones(IMAGE.shape, bool), np.zeros(IMAGE.shape, bool)
    hole[10, 11, 12] = False
    sheets[1::4], sheets[0, 0, 0], sheets[:, 1] = True, True, True
    for mask in (hole, sheets):
        assert_valid(segment(IMAGE, 30, mask=mask), mask)


def test_more_islands_than_segments_get_one_label_each(segment, caplog):
    mask = np.zeros(IMAGE.shape, bool)
    mask[::3, ::3, 30::3], mask[:, :, :25] = True, True
    result = segment(IMAGE, 50, mask=mask)
    assert_valid(result, mask)
    assert result.n_segments == ndimage.label(mask)[1]
    assert "more than n_segments" in caplog.text


def test_work_follows_a_small_mask(segment):
    image, tasks = np.zeros((96, 200, 200), np.uint8), {}
    tumour = ball(IMAGE.shape, (15, 20, 25), 9.85)
    mask = np.zeros(image.shape, np.uint8)
    image[50:80, 100:141, 60:112], mask[50:80, 100:141, 60:112], mask[:9, :9, :9] = IMAGE, tumour * 2, 1
    compute = Compute(32, progress=lambda stage, done, total: tasks.update({stage: total}))
    result = segment(image, mask=mask, mask_label=2, compute=compute)
    assert 20 <= result.n_segments <= 150
    assert tasks["survey"] == 1
    np.testing.assert_array_equal(result.labels[mask == 2], segment(IMAGE, mask=tumour).labels[tumour])
    assert not result.labels[mask != 2].any()


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (5, 5), (2, 2, 2), (1, 64, 64), (3, 256, 256), (257, 257)])
def test_odd_shapes_get_valid_labels(segment, shape):
    for image in (np.full(shape, 7), np.random.default_rng(0).random(shape)):
        assert_valid(segment(image, compute=Compute(128)))


def test_one_segment_and_one_per_voxel(segment):
    image = blobs((9, 10, 11))
    assert assert_valid(segment(image, 1)).max() == 1
    assert assert_valid(segment(image, image.size)).max() > image.size / 10


def test_supervoxels_are_round_in_space_whatever_its_unit(segment):
    image = ndimage.zoom(blobs((107, 120, 120), noise=2), (1.5 / 8, 1, 1), order=0)
    labels = segment(image, size=32, spacing=(8, 1.5, 1.5)).labels
    sides = np.array([[s.stop - s.start for s in box] for box in ndimage.find_objects(labels)]) * (
        8,
        1.5,
        1.5,
    )
    assert 0.6 < np.median(sides[:, 0]) / np.median(sides[:, 1:]) < 1.6
    for unit in (1e-3, 1e6):
        scaled = segment(image, size=32 * unit, spacing=(8 * unit, 1.5 * unit, 1.5 * unit))
        np.testing.assert_array_equal(scaled.labels, labels)


def test_min_size_merges_away_smaller_supervoxels(segment):
    for count in (60, 2000):
        labels = assert_valid(segment(IMAGE, count, min_size=12, spacing=2))
        assert np.bincount(labels.ravel())[1:].min() >= 6**3
        assert labels.max() > 30


@pytest.mark.parametrize(
    ("image", "options", "cause"),
    [
        (IMAGE, {"mask": np.zeros(IMAGE.shape)}, "mask is empty"),
        (IMAGE, {"mask": np.ones((3, 4, 5))}, "shape"),
        (IMAGE, {"mask": IMAGE > 0, "mask_label": 4}, "label 4"),
        (IMAGE, {"n_segments": IMAGE.size + 1}, "more than"),
        (IMAGE, {"n_segments": 0}, "n_segments"),
        (IMAGE, {"n_segments": 2.5}, "n_segments"),
        (IMAGE, {"n_segments": 5, "size": 5}, "only one"),
        (IMAGE, {"size": 5, "method": adaslic.AdaSLIC(r_min=4)}, "only one"),
        (IMAGE, {"size": -1}, "size"),
        (IMAGE, {"size": np.nan}, "size"),
        (IMAGE, {"size": 0.01}, "below the finest spacing"),
        (IMAGE, {"size": 5, "min_size": 50}, "sides, not volumes"),
        (IMAGE, {"compactness": 0}, "compactness"),
        (IMAGE, {"spacing": (1, 0, 1)}, "spacing"),
        (IMAGE, {"window": (5, 5)}, "window"),
        (IMAGE, {"per_slice": 3}, "per_slice"),
        (IMAGE, {"seed": -1}, "seed"),
        (IMAGE, {"method": "watershed"}, "method must be"),
        (IMAGE, {"method": adaslic.SLIC(seeds=[(0, 0, 99)])}, "seeds"),
        (IMAGE + 1j, {}, "Complex"),
        (IMAGE[0, 0], {}, "2 or 3"),
        (IMAGE * np.nan, {}, "no finite voxel"),
    ],
)
@pytest.mark.parametrize("stored", [False, True])
def test_refusals_name_the_cause_and_leave_nothing(image, options, cause, stored, tmp_path):
    with pytest.raises(InputError, match=cause) as refusal:
        adaslic.segment(image, **options, out=tmp_path / "a.zarr" if stored else None)
    assert "\n" not in str(refusal.value)
    assert not list(tmp_path.iterdir())
