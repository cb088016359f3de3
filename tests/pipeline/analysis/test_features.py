import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.measure import regionprops_table

from adaslic import Compute, InputError, Volume, from_labels


@pytest.mark.parametrize("planar", [False, True])
def test_agrees_with_regionprops(labels, scan, planar):
    labels, image = (labels[7], scan.data[7]) if planar else (labels, scan.data)
    axes, spacing = "zyx"[-labels.ndim :], (3, 0.75, 0.5)[-labels.ndim :]
    table = from_labels(labels, image, spacing=spacing).features(compute=Compute(chunks=16))
    statistics = [f"intensity_{name}" for name in ("mean", "std", "min", "max")]
    wanted = ["label", "num_pixels", "area", "centroid", "bbox", *statistics]
    expected = pd.DataFrame(regionprops_table(labels, image, wanted, spacing=spacing)).set_index("label")
    expected[[f"centroid-{axis}" for axis in range(labels.ndim)]] /= np.array(spacing)
    places = [f"{kind}_{axis}" for kind in ("centroid", "start", "stop") for axis in axes]
    assert table.index.name == "label"
    np.testing.assert_array_equal(table.index, expected.index)
    np.testing.assert_allclose(table[["voxels", "volume", *places, "mean", "std", "min", "max"]], expected)


def test_world_centroids_and_volumes_follow_a_sheared_affine(labels, scan):
    affine = scan.affine.copy()
    affine[1, 0] = 1.5
    row = from_labels(labels, Volume(scan.data, affine=affine)).features().iloc[4]
    voxels = np.argwhere(labels == row.name)
    np.testing.assert_allclose(row[["world_x", "world_y", "world_z"]], (affine @ [*voxels.mean(0), 1])[:3])
    assert row["volume"] == pytest.approx(len(voxels) * 3 * 0.75 * 0.5)


@given(chunks=st.tuples(*[st.sampled_from([8, 16, 40])] * 3), threads=st.integers(1, 2))
def test_chunks_do_not_change_the_tables(labels, scan, chunks, threads):
    result, asked = from_labels(labels, scan), {"quantiles": (0.1, 0.5), "truth": labels % 4}
    compute, whole = Compute(chunks, threads=threads), Compute(64)
    for table in (lambda c: result.features(**asked, compute=c), lambda c: result.adjacency(compute=c)):
        pd.testing.assert_frame_equal(table(compute), table(whole), rtol=1e-11)


def test_a_large_mean_does_not_cancel_the_spread(labels):
    noise = np.random.default_rng(2).normal(0, 0.01, labels.shape)
    images = {"far": 1e9 + noise, "flat": np.full(labels.shape, 0.1)}
    table = from_labels(labels, noise).features(images, compute=Compute(chunks=8))
    np.testing.assert_allclose(table["far_std"], table["std"], rtol=1e-4)
    assert (table["flat_std"] == 0).all()


def test_channels_and_quantiles_leave_out_what_is_not_finite(labels):
    image = np.random.default_rng(3).normal(size=(2, *labels.shape))
    image[0, ::3, ::2], image[1, :, 5], image[1, labels == labels.max()] = np.nan, -np.inf, np.nan
    shares = (0, 0.025, 0.5, 1)
    table = from_labels(labels, image, channel_axis=0).features(quantiles=shares, compute=Compute(chunks=8))
    for i, channel in enumerate(np.where(np.isfinite(image), image, np.nan)):
        groups = pd.Series(channel[labels > 0]).groupby(labels[labels > 0])
        expected = [
            groups.mean(),
            groups.std(ddof=0),
            groups.min(),
            groups.max(),
            *map(groups.quantile, shares),
        ]
        names = [f"{name}_{i}" for name in ("mean", "std", "min", "max", "q0", "q2.5", "q50", "q100")]
        np.testing.assert_allclose(table[names], np.transpose(expected), atol=1e-12)
    assert np.isnan(table["mean_1"].iloc[-1])


def test_other_images_are_resampled_through_their_affines(labels, scan):
    # Each voxel of this coarser, larger image holds its own world x, which interpolation reproduces.
    affine = np.array([[0, 0, 2, 0], [0, 2, 0, -10], [4, 0, 0, 0], [0, 0, 0, 1]])
    ramp = Volume(np.broadcast_to(2.0 * np.arange(20), (20, 20, 20)), affine=affine)
    table = from_labels(labels, scan).features({"adc": ramp})
    np.testing.assert_allclose(table["adc_mean"], table["world_x"])


def test_majority_and_fractions(labels, scan):
    truth = np.digitize(scan.data, [-400, 300]) * 7.0
    table = from_labels(labels).features(truth=truth, compute=Compute(chunks=16))
    expected = pd.crosstab(labels[labels > 0], truth[labels > 0], normalize="index")
    np.testing.assert_allclose(table[["fraction_0", "fraction_7", "fraction_14"]], expected)
    np.testing.assert_array_equal(table["majority"], expected.idxmax(axis=1))
    assert "mean" not in table


def test_the_task_count_does_not_grow_with_the_labels():
    def tasks(side):
        cells = np.indices((32, 32, 32)) // side
        totals = {}
        compute = Compute(chunks=16, progress=lambda stage, _, total: totals.update({stage: total}))
        result = from_labels(1 + np.ravel_multi_index(cells, (32, 32, 32)), cells[0], compute=compute)
        result.paint(result.features(quantiles=0.5, compute=compute)["q50"], compute=compute)
        result.adjacency(compute=compute)
        return totals

    assert tasks(1) == tasks(16) == dict.fromkeys(["ids", "features", "quantiles", "adjacency", "paint"], 8)


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"quantiles": [50]}, "between 0 and 1"),
        ({"quantiles": "median"}, "between 0 and 1"),
        ({"images": ["adc.nii.gz"]}, "a name"),
        ({"images": {"adc": np.zeros((3, 4, 5))}}, "no geometry"),
        ({"truth": np.full((20, 27, 37), 0.5)}, "whole numbers"),
        ({"truth": np.arange(20 * 27 * 37).reshape(20, 27, 37)}, "at most 2000 classes"),
    ],
)
def test_refusals(labels, scan, asked, cause):
    with pytest.raises(InputError, match=cause):
        from_labels(labels, scan).features(**asked)
