import numpy as np
import pytest
from phantoms import blobs
from scipy import ndimage

from adaslic.ops import filters
from adaslic.ops.scale import STEPS, ZERO
from adaslic.ops.space import Space

SHAPE = (20, 21, 22)
STORED = blobs(SHAPE).astype(np.uint16) * STEPS + ZERO
spacings = pytest.mark.parametrize("spacing", [(1, 1, 1), (2.5, 1, 1.25)])


def slow_diffusion(image, spacing, steps, conductance):
    image, valid = image.astype(float), image > 0
    rate = 1 / (1 + 2 * sum(1 / step**2 for step in spacing))
    for _ in range(steps):
        change = 0
        for axis, step in enumerate(spacing):
            for shift in (-1, 1):
                slope = (np.roll(image, shift, axis) - image) / step * np.roll(valid, shift, axis)
                change += slope / (1 + (slope / conductance) ** 2) / step
        image = image + rate * change * valid
    return image


@spacings
def test_diffusion_matches_the_formula_and_stops_at_a_mask(spacing):
    image = np.pad(STORED * (blobs(SHAPE, seed=1) > 60), 1)
    fast = filters.diffuse(image, Space.of(SHAPE, spacing), 5, 12)
    np.testing.assert_allclose(fast, slow_diffusion(image, spacing, 5, 12 * STEPS), rtol=1e-6)


@spacings
@pytest.mark.parametrize("sigma", [1, 1.7])
def test_blur_matches_scipy(spacing, sigma):
    fast = filters.blur(STORED.astype(np.float32), Space.of(SHAPE, spacing), sigma)
    slow = ndimage.gaussian_filter(STORED.astype(float), np.divide(sigma, spacing), truncate=3)
    np.testing.assert_allclose(fast[5:-5, 5:-5, 5:-5], slow[5:-5, 5:-5, 5:-5], rtol=1e-6)


@spacings
def test_ridges_are_peaks_of_the_gradient_along_its_steepest_axis(spacing):
    image, space = ndimage.gaussian_filter(STORED.astype(np.float32), 1), Space.of(SHAPE, spacing)
    filters.add_gradient(image, space, gradient := np.zeros(SHAPE, np.uint16))
    slopes = abs(np.array(np.gradient(image.astype(float) / STEPS, *spacing)))
    magnitude = np.floor(np.linalg.norm(slopes, axis=0) * 16)
    peaks = [
        (magnitude > np.roll(magnitude, 1, a)) & (magnitude >= np.roll(magnitude, -1, a)) for a in range(3)
    ]
    slow = np.choose(slopes.argmax(axis=0), peaks) * np.floor(4 * np.sqrt(magnitude))
    inner = np.s_[2:-2, 2:-2, 2:-2]
    assert slow[inner].any()
    assert np.mean(filters.thin(gradient, space)[inner] != slow[inner]) < 0.001  # float32 against float64
