"""ltridp and dbscan as a whole, and `per_slice` for every method."""

from dataclasses import replace

import numpy as np
import pytest
from phantoms import METHODS, assert_valid, ball, blobs

import adaslic
from adaslic import DBSCAN, Compute, InputError, LTriDP

IMAGE = blobs((20, 41, 52), noise=10)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("n_segments", [5, 800])
def test_per_slice_keeps_each_label_in_one_slice(method, axis, n_segments):
    result = adaslic.segment(IMAGE, n_segments, method=method, per_slice=axis)
    slices = np.moveaxis(assert_valid(result), axis, 0)
    assert sum(len(np.unique(one)) for one in slices) == result.n_segments
    if n_segments < len(slices):
        assert result.n_segments == len(slices)
    else:
        assert result.n_segments == pytest.approx(n_segments, rel=0.1)


@pytest.mark.parametrize("method", METHODS)
def test_per_slice_true_cuts_across_the_thickest_axis(method):
    options = {"method": method, "spacing": (1, 5, 1), "mask": ball(IMAGE.shape, (10, 20, 26), 18)}
    chosen, given = (adaslic.segment(IMAGE, 200, per_slice=axis, **options) for axis in (True, 1))
    np.testing.assert_array_equal(assert_valid(chosen, options["mask"]), given.labels)


@pytest.mark.parametrize("method", ["ltridp", "dbscan"])
@pytest.mark.parametrize("image", [blobs((40, 50, 60)), blobs((200, 300), noise=20)], ids=["3D", "2D"])
def test_the_count_is_met(method, image):
    assert adaslic.segment(image, 500, method=method).n_segments == pytest.approx(500, rel=0.1)


def test_ltridp_with_every_addition_off_is_slic():
    plain = LTriDP(reconstruct=False, gamma=1, alpha=None, texture=False)
    ours, slic = (adaslic.segment(IMAGE, 90, method=method, window=(0, 255)) for method in (plain, "slic"))
    np.testing.assert_array_equal(ours.labels, slic.labels)


@pytest.mark.parametrize("off", [{"reconstruct": False}, {"gamma": 1}, {"alpha": None}, {"texture": False}])
def test_each_addition_of_ltridp_has_an_effect(off):
    full, less = (
        adaslic.segment(IMAGE, 90, method=method) for method in (LTriDP(), replace(LTriDP(), **off))
    )
    assert (full.labels != less.labels).any()


def test_alpha_is_the_deviation_of_the_enhanced_image():
    mask = ball(IMAGE.shape, (10, 20, 26), 15)
    result = adaslic.segment(IMAGE, 50, method="ltridp", mask=mask, keep_stages=True)
    assert result.settings["found"]["alpha"] == pytest.approx(result.stages["filtered"][mask].std(), rel=1e-4)


@pytest.mark.parametrize(("spacing", "axis"), [((1, 1, 1), 0), ((1, 3, 1), 1), ((1, 1, 3), 2)])
def test_texture_is_found_in_the_slices_across_the_thickest_axis(spacing, axis):
    options = {"method": "ltridp", "window": (0, 255), "keep_stages": True}
    volume = adaslic.segment(IMAGE, spacing=spacing, compute=Compute(16), **options).stages
    alone = adaslic.segment(IMAGE.take(7, axis), **options).stages
    for name in ("filtered", "texture"):
        np.testing.assert_array_equal(volume[name].take(7, axis), alone[name])


def test_dbscan_refuses_what_does_not_fit(tmp_path):
    huge = np.broadcast_to(np.uint8(1), (2000, 2000, 2000))
    with pytest.raises(InputError, match="whole image at once"):
        adaslic.segment(huge, method="dbscan", out=tmp_path / "a.zarr", compute=Compute(memory="16GiB"))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("settings", "name", "value"),
    [
        (LTriDP, "gamma", 0),
        (LTriDP, "alpha", "off"),
        (LTriDP, "texture", "no"),
        (LTriDP, "texture_scale", np.nan),
        (DBSCAN, "threshold", -1),
        (DBSCAN, "seed_weight", 1.5),
    ],
)
def test_bad_settings_are_refused(settings, name, value):
    with pytest.raises(InputError, match=name):
        settings(**{name: value})
