import dask.array as da
import numpy as np
import pytest
from phantoms import blobs
from scipy import ndimage

import adaslic
from adaslic.pipeline import canny, diffuse, distance_transform

layouts = pytest.mark.parametrize(
    ("shape", "chunks"), [((30, 41, 52), ((3, 20, 7), (40, 1), (26, 26))), ((530, 301), (170, 95))]
)


def stages(image, **settings):
    return adaslic.segment(image, method=adaslic.AdaSLIC(**settings), keep_stages=True).stages


@layouts
def test_diffusion_is_that_of_segment_in_the_images_units(shape, chunks):
    image = blobs(shape) * np.float32(4) - 1000
    image[(5,) * len(shape)] = np.nan
    smooth = diffuse(da.from_array(image, chunks))
    assert smooth.npartitions > 1
    np.testing.assert_array_equal(smooth, diffuse(image))
    smooth, valid = smooth.compute(), np.isfinite(image)
    np.testing.assert_array_equal(np.isfinite(smooth), valid)
    assert smooth[valid].mean() == pytest.approx(image[valid].mean(), abs=0.1)
    assert np.corrcoef(smooth[valid], stages(image)["filtered"][valid])[0, 1] > 0.999999


@layouts
def test_edges_are_those_of_segment(shape, chunks):
    expected = stages(blobs(shape), diffusion=adaslic.Diffusion(0))["edges"]
    assert expected.any()
    np.testing.assert_array_equal(canny(da.from_array(blobs(shape), chunks)), expected)


@layouts
@pytest.mark.parametrize("cap", [5, None])
def test_distances_match_scipy(shape, chunks, cap):
    edges, spacing = np.random.default_rng(0).random(shape) < 0.001, (2, 0.5, 0.75)[-len(shape) :]
    expected = ndimage.distance_transform_edt(~edges, spacing).clip(0, cap)
    np.testing.assert_allclose(distance_transform(da.from_array(edges, chunks), cap, spacing), expected, 1e-6)


def test_an_image_that_the_samples_miss_keeps_its_values():
    image = np.zeros((90, 91, 92))
    image[43, 43, 43] = 7000
    np.testing.assert_allclose(diffuse(da.from_array(image, 50), steps=0), image, atol=1)
