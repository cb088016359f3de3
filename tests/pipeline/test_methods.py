"""What is particular to `slic` and `adaslic`."""

import numpy as np
import pytest
from phantoms import BALL, CASES, SHAPE, assert_valid, ball, blobs, majority_error
from scipy import ndimage

import adaslic
from adaslic import SLIC, AdaSLIC, Canny, Diffusion


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("method", "tolerance"), [("adaslic", 0.03), ("slic", 0.1)])
def test_n_segments_is_met(method, tolerance, case):
    image, options = CASES[case]
    for count in (500, 1777):
        result = adaslic.segment(image, count, method=method, **options)
        assert result.n_segments == pytest.approx(count, rel=tolerance)


@pytest.mark.parametrize("method", ["adaslic", "slic"])
def test_size_is_the_mean_side_in_tissue_however_much_padding(method):
    image = blobs(SHAPE)
    for pad in (0, 30):
        labels = adaslic.segment(np.pad(image, pad), size=14, spacing=2, method=method).labels
        inside = labels[tuple(slice(pad, pad + n) for n in SHAPE)]
        count = np.count_nonzero(
            2 * np.bincount(inside.ravel(), minlength=labels.max() + 1) > np.bincount(labels.ravel())
        )
        assert 2 * (image.size / count) ** (1 / 3) == pytest.approx(14, rel=0.1)


def test_adaslic_makes_small_supervoxels_at_edges_and_large_ones_away():
    result = adaslic.segment(np.pad(BALL, 10), method=AdaSLIC(r_min=4), keep_stages=True)
    sizes = np.bincount(result.labels.ravel())[result.labels]
    distance = result.stages["distance"]
    assert np.median(sizes[distance > 12]) > 4 * np.median(sizes[distance < 2])


def test_a_smaller_r_min_gives_more_supervoxels():
    counts = [adaslic.segment(blobs(SHAPE), method=AdaSLIC(r_min=r)).n_segments for r in (4, 4.5, 7, 12)]
    assert counts == sorted(set(counts), reverse=True)


@pytest.mark.parametrize(
    "change",
    [
        {"r_max": 6},
        {"d_rmin": 1},
        {"levels": 1},
        {"max_tries": 1},
        {"max_distance": 8},
        {"compactness": 10},
        {"iterations": 2},
        {"subsample": False},
        {"diffusion": Diffusion(steps=0)},
        {"diffusion": Diffusion(conductance=200)},
        {"canny": Canny(sigma=2)},
        {"canny": Canny(low=20, high=30)},
    ],
)
def test_each_setting_takes_effect(change):
    image = blobs(SHAPE) * BALL
    changed = assert_valid(adaslic.segment(image, method=AdaSLIC(r_min=6, **change)))
    assert not np.array_equal(changed, adaslic.segment(image, method=AdaSLIC(r_min=6)).labels)


def test_the_seed_decides_the_darts():
    first, again, other = (adaslic.segment(blobs(), method="adaslic", seed=seed).labels for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_kept_stages_are_the_papers_steps_in_the_sources_units():
    image, spacing = blobs(SHAPE) * BALL, (1, 0.5, 0.5)
    settings = AdaSLIC(r_min=3, max_distance=None, subsample=False)
    stages = adaslic.segment(image, method=settings, spacing=spacing, keep_stages=True).stages
    distance = ndimage.distance_transform_edt(stages["edges"] == 0, spacing)
    np.testing.assert_allclose(stages["distance"], distance, rtol=1e-5)
    slope = (0.8 * distance.max() - 3) / (distance.max() - 1.5)
    np.testing.assert_allclose(stages["radii"], (3 + slope * (distance - 1.5)) * (distance > 0), rtol=1e-4)
    assert np.corrcoef(stages["filtered"].ravel(), (blobs(SHAPE, noise=0) * BALL).ravel())[0, 1] > 0.999

    voxels, radii = stages["seeds"][:, :3], stages["seeds"][:, 3]
    np.testing.assert_allclose(radii, stages["radii"][*voxels.astype(int).T])
    apart = np.linalg.norm((voxels[:, None] - voxels) * spacing, axis=2) + np.diag(radii * 2)
    assert (apart >= np.maximum(radii[:, None], radii)).all()


def test_slic_starts_from_the_callers_seeds():
    labels = adaslic.segment(np.zeros((20, 40)), method=SLIC(seeds=[(10, 5), (10, 24)], iterations=0)).labels
    assert labels[10].tolist() == [1] * 15 + [2] * 25


def test_a_window_brings_out_one_range():
    lesion = ball((64, 64), (30, 21), 9)
    image = lesion * 20.0
    image[:, 44:], image[:6] = 3000, -1000
    plain, windowed = (adaslic.segment(image, 25, method="slic", window=w).labels for w in (None, (-20, 40)))
    assert majority_error(windowed, lesion) == 0 < majority_error(plain, lesion)


def test_a_store_records_its_settings_and_versions(tmp_path):
    from adaslic.storage.store import open_store

    adaslic.segment(blobs(), method=AdaSLIC(r_min=5), seed=3, out=tmp_path / "a.zarr")
    record = open_store(tmp_path / "a.zarr").attributes
    assert (record["format_version"], record["version"]) == (2, adaslic.__version__)
    assert {"method": "adaslic", "r_min": 5, "seed": 3}.items() <= record["settings"].items()


def test_a_seed_that_a_mask_puts_on_the_border_stays_in_the_image():
    mask = np.ones((30, 31), bool)
    mask[1:-1, 1:-1] = False
    image = np.random.default_rng(0).random(mask.shape)
    seeds = adaslic.segment(image, size=5, method="slic", mask=mask, keep_stages=True).stages["seeds"]
    assert (seeds >= 0).all()
    assert mask[*seeds[:, :2].astype(int).T].all()
