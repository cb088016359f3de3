import numpy as np
import pytest

from adaslic.ops.scale import STEPS, intensities, robust_range, scale, unscale, without_fill


def scaled(values, low, high):
    raw = np.array(values, float).reshape(1, 1, 1, -1)
    scale(raw, np.array([[low, high]], float), None, out := np.empty(raw.shape, np.uint16))
    return out.ravel()


def test_the_range_maps_to_0_to_255():
    np.testing.assert_allclose(intensities(scaled([10, 12, 20], 10, 20)), [0, 51, 255], atol=0.5 / STEPS)


def test_outliers_keep_their_order_and_stay_valid():
    stored = scaled([-1e300, -50, -1, 0, 1, 2, 50, 1e300], 0, 1)
    assert (np.diff(stored.astype(int)) > 0).all()
    assert stored[0] > 0
    assert stored[-1] < 2**15


def test_unscaling_undoes_scaling():
    values = [-900, -200, 0, 333, 1000, 2500]
    np.testing.assert_allclose(unscale(scaled(values, -200, 1000), -200, 1000), values, atol=0.5)


def test_a_collapsed_range_leaves_out_the_modal_value():
    assert robust_range(np.array([0] * 9999 + [7])) == (0, 7)


@pytest.mark.parametrize("value", [-1e6, 900, 1e6])
def test_a_far_outlier_in_two_percent_of_the_samples_sets_no_range(value):
    tissue = np.random.default_rng(0).normal(100, 30, 5000)
    assert robust_range(np.r_[tissue, np.full(100, value)]) == robust_range(tissue)


def test_a_value_that_fills_regions_is_left_out_unless_nothing_else_varies():
    samples, steps = np.array([-9, -9, -9, 1, 1, 2, 3]), np.array([0, 0, 10, 0, 1, 1, np.nan])
    assert without_fill(samples, steps).tolist() == [1, 1, 2, 3]
    assert without_fill(samples[:5], steps[:5]).tolist() == [-9, -9, -9, 1, 1]
