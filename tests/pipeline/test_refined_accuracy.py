"""What `refined` gets right on phantoms. Each step of the method has a test here that fails without it."""

import numpy as np
import pytest
from phantoms import ball, blobs, majority_error
from scipy import ndimage

import adaslic
from adaslic.ops import tuning

SHAPE = (48, 60, 64)
RADIUS = np.linalg.norm(np.indices(SHAPE).T - (23, 30, 33), axis=-1).T


def noisy(image, deviation, seed=0):
    return image + np.random.default_rng(seed).normal(0, deviation, np.shape(image))


def labels_of(image, *count, **options):
    return adaslic.segment(image, *count, **options).labels


def mostly_in(labels, region):
    """For each label, whether it is."""
    return 2 * np.bincount(labels.ravel(), region.ravel()) > np.bincount(labels.ravel())


def dice(labels, region):
    found = mostly_in(labels, region)[labels]
    return 2 * (found & region).sum() / (found.sum() + region.sum())


def faces_against_cubes(labels):
    faces = sum(np.count_nonzero(np.diff(labels, axis=axis)) for axis in range(3))
    return faces / (3 * labels.size ** (2 / 3) * labels.max() ** (1 / 3))


def body(seed=0):
    """Tissues in air, as in CT."""
    return noisy(np.where(RADIUS < 22, 3.0 * blobs(SHAPE, noise=0) - 200, -1000), 12, seed)


@pytest.mark.parametrize("contrast", [100, 600, -100, -600])
@pytest.mark.parametrize(("blur", "least"), [(0, 0.97), (0.6, 0.8)])
def test_small_lesions_keep_their_outline(contrast, blur, least):
    centres = [(8, 9, 50), (14, 45, 12), (25, 27, 31), (37, 12, 18), (40, 48, 52), (22, 52, 40)]
    lesions = np.any([ball(SHAPE, centre, 2.1) for centre in centres], axis=0)
    assert dice(labels_of(noisy(contrast * ndimage.gaussian_filter(1.0 * lesions, blur), 8)), lesions) > least


@pytest.mark.parametrize("contrast", [100, -100])
@pytest.mark.parametrize("shape", ["vessel", "plate"])
def test_blurred_thin_things_are_outlined_at_half_height(shape, contrast):
    z, y, x = np.indices(SHAPE)
    across = y - 20 - 0.4 * z - 6 * np.sin(x / 12)
    thing = abs(across) < 1.5 if shape == "plate" else np.hypot(across, z - 10 - 0.4 * x) < 2.5
    assert dice(labels_of(noisy(contrast * ndimage.gaussian_filter(1.0 * thing, 0.6), 8)), thing) > 0.92


@pytest.mark.parametrize("slopes", [(3, 5, 7), (0, 9, 0)])
def test_a_ramp_is_cut_into_compact_shapes(slopes):
    ramp = np.indices(SHAPE).T.dot(slopes).T
    assert faces_against_cubes(labels_of(noisy(ramp, 2), 180)) < 1.45


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("noise_inside", [0, 30])
def test_dark_even_tissue_is_cut_at_the_size(masked, noise_inside):
    cyst = RADIUS < 18
    image = np.where(cyst, noisy(np.full(SHAPE, 200), noise_inside), noisy(900 * (RADIUS < 24), 30, 1))
    count = mostly_in(labels_of(image, size=6, mask=RADIUS < 23 if masked else None), cyst).sum()
    assert 0.6 < count / (cyst.sum() / 6**3) < 1.3


def _with_metal(image):
    image[20:32, 24:36, 27:39] = 20000
    return image


CHANGES = {
    "fresh noise": lambda: body(seed=1),
    "metal": lambda: _with_metal(body()),
    "dark padding": lambda: np.pad(body(), (0, 30), constant_values=-32768),
    "thin bright padding": lambda: np.pad(body(), (0, 1), constant_values=3000),
    "padding of tissue's value": lambda: np.pad(body(), ((0, 0), (0, 9), (0, 9))),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_the_count_and_the_error_hold_elsewhere(change):
    truth, elsewhere = (blobs(SHAPE, noise=0) // 55 + 1) * (RADIUS < 22), RADIUS > 12
    plain, changed = (labels_of(image, size=6)[:48, :60, :64] for image in (body(), change()))
    assert mostly_in(changed, RADIUS < 22).sum() == pytest.approx(
        mostly_in(plain, RADIUS < 22).sum(), rel=0.1
    )
    errors = [majority_error(labels[elsewhere], truth[elsewhere]) for labels in (plain, changed)]
    assert errors[1] < 1.1 * errors[0] + 0.002 * truth.size


def test_smoothing_finds_borders_in_noise():
    truth, image = blobs(SHAPE, noise=0) // 55, blobs(SHAPE, 40)
    raw = adaslic.Refined(diffusion=adaslic.Diffusion(0))
    errors = [majority_error(labels_of(image, 200, method=method), truth) for method in ("refined", raw)]
    assert errors[0] < 0.8 * errors[1]


def test_refinement_smooths_boundaries_and_lowers_the_error():
    truth, image = blobs(SHAPE, noise=0) // 55, blobs(SHAPE, 25)
    refined, merged = (labels_of(image, 200, method=adaslic.Refined(passes=passes)) for passes in (2, 0))
    assert faces_against_cubes(refined) < 0.95 * faces_against_cubes(merged)
    assert majority_error(refined, truth) < 0.9 * majority_error(merged, truth)


def test_faint_texture_gets_fewer_and_rounder_supervoxels_in_the_dark():
    texture, bright = blobs(SHAPE, noise=0) / 8, np.indices(SHAPE)[2] < 32
    labels = labels_of(noisy(texture + 220 * bright, 1), 300)
    assert mostly_in(labels, bright).sum() > 1.5 * mostly_in(labels, ~bright).sum()


def test_supervoxels_are_about_as_long_as_wide_in_space():
    spacing = (8, 1.5, 1.5)
    labels = labels_of(noisy(np.zeros((16, 90, 90)), 1), size=24, spacing=spacing)
    spreads = [np.argwhere(labels == label).std(axis=0) for label in range(1, labels.max() + 1)]
    lengths = np.median(np.hypot(spreads, 12**-0.5), axis=0) * spacing
    assert lengths.max() < 1.7 * lengths.min()


@pytest.mark.parametrize("name", [name for name in vars(tuning) if name.isupper()])
def test_each_tuned_constant_takes_effect(name, monkeypatch):
    def both():
        image = noisy(body() + 3 * (60 - RADIUS), 1)
        return [labels_of(image, **goal, spacing=(2, 1, 1)) for goal in ({"size": 9}, {"n_segments": 150})]

    usual, value = both(), getattr(tuning, name)
    monkeypatch.setattr(tuning, name, value * 3 if value < 0.3 or value > 0.9 else value / 3)
    assert not np.array_equal(both(), usual)


def test_there_are_few_tuned_constants():
    assert sum(name.isupper() for name in vars(tuning)) <= 20
