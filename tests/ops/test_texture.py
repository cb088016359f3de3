import numpy as np
import pytest
from scipy import ndimage

from adaslic.ops import texture
from adaslic.ops.scale import STEPS, ZERO, intensities

RING = [(0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1)]


def filtered(function, levels, *arguments):
    block = np.pad(ZERO + STEPS * np.array(levels), 1).astype(np.uint16)
    return intensities(function(block, (block.shape[1], 1), *arguments))[1:-1, 1:-1]


def slow_code(patch):
    centre, ring = patch[1, 1], [patch[1 + y, 1 + x] for y, x in RING]
    pairs = [np.array([ring[i - 1], ring[(i + 1) % 8]]) for i in range(8)]
    return sum(2**i for i, p in enumerate(pairs) if ((p - centre) ** 2).sum() >= ((p - ring[i]) ** 2).sum())


def slow_reconstruction(patch, tolerance):
    f, g, h = 9 * patch[1, 1], patch.sum(), 9 * np.median(patch)
    cases = sorted([(abs(g - h), (g + h) / 2), (abs(f - h), (f + h) / 2), (abs(f - g), h)])
    odd = cases[0][0] < cases[1][0] and cases[2][0] > 9 * tolerance
    return (cases[0][1] if odd else (f + g + h) / 3) / 9


def everywhere(function, image, *arguments):
    return ndimage.generic_filter(
        image * 1.0, lambda v: function(v.reshape(3, 3), *arguments), 3, mode="nearest"
    )


def test_worked_codes():
    assert filtered(texture.magnitudes, [[5, 3, 9], [7, 6, 2], [1, 8, 4]])[1, 1] == 34
    assert (filtered(texture.magnitudes, np.full((3, 3), 77)) == 255).all()


@pytest.mark.parametrize(
    ("patch", "expected"),
    [
        ([[10, 10, 10], [10, 100, 10], [10, 10, 10]], (20 + 10) / 2),  # the pixel is the odd one out
        ([[10, 10, 10], [10, 12, 10], [10, 10, 188]], (12 + 10) / 2),  # the mean is
        ([[10, 10, 10], [10, 50, 10], [110, 110, 112]], 10),  # the median is; the mean is 48
        ([[10, 10, 10], [10, 12, 10], [10, 10, 10]], (12 + 92 / 9 + 10) / 3),  # all within the tolerance
        ([[10, 10, 10], [10, 30, 10], [30, 30, 40]], 20),  # no pair is strictly closest
    ],
)
def test_each_case_of_the_reconstruction(patch, expected):
    assert filtered(texture.reconstruct, patch, 2)[1, 1] == pytest.approx(expected, abs=0.51 / STEPS)


@pytest.mark.parametrize("top", [6, 256])
def test_the_filters_match_the_papers_equations_with_replicated_borders(top):
    image = np.random.default_rng(0).integers(0, top, (21, 70))
    np.testing.assert_array_equal(filtered(texture.magnitudes, image), everywhere(slow_code, image))
    expected = everywhere(slow_reconstruction, image, 2)
    np.testing.assert_allclose(filtered(texture.reconstruct, image, 2), expected, atol=0.51 / STEPS)


def test_gamma():
    stored = np.array([0, *(ZERO + STEPS * np.array([-20, 0, 63.75, 255, 300]))], np.uint16)
    texture.apply_table(texture.gamma_table(0.5), stored)
    np.testing.assert_array_equal(intensities(stored), [np.nan, 0, 0, 127.5, 255, 300])
