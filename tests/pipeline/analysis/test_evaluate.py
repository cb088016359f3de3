import math

import numpy as np
import pytest
from distributed import Client
from phantoms import ball, blobs
from scipy import ndimage

import adaslic
from adaslic import Compute, InputError, Volume, evaluate


def outline(values, valid):
    found = np.zeros(values.shape, bool)
    for axis in range(values.ndim):
        v, ok, f = (np.moveaxis(array, axis, 0) for array in (values, valid, found))
        differs = (v[1:] != v[:-1]) & ok[1:] & ok[:-1]
        f[1:] |= differs
        f[:-1] |= differs
    return found


def slow_metrics(labels, truth, image, spacing):
    valid = labels != 0
    regions = [labels == k for k in np.unique(labels[valid])]
    classes = {g: (truth == g) & valid for g in np.unique(truth[valid])}
    objects = {g: inside for g, inside in classes.items() if g}
    voted = sum(r * max(classes, key=lambda g: (r & classes[g]).sum()) for r in regions)
    ours, true = outline(labels, valid), outline(truth, valid)

    def covering(inside, share):
        return sum(r.sum() for r in regions if (r & inside).sum() > share * r.sum())

    def quotient(r):
        volume = r.sum() * math.prod(spacing)
        faces = [np.diff(np.pad(r, 1), axis=axis).sum() for axis in range(r.ndim)]
        area = np.dot(faces, math.prod(spacing) / np.array(spacing))
        return 6 * math.pi**0.5 * volume / area**1.5 if r.ndim == 3 else 4 * math.pi * volume / area**2

    dice = {g: 2 * ((voted == g) & o).sum() / ((voted == g).sum() + o.sum()) for g, o in objects.items()}
    between = sum(r.sum() * (image[r].mean() - image[valid].mean()) ** 2 for r in regions)
    return {
        "n_segments": len(regions),
        "n_segments_in_truth": sum(truth[r].any() for r in regions),
        "ue": sum(covering(o, 0.05) for o in objects.values()) / sum(objects.values()).sum() - 1,
        "ue_any_overlap": np.mean([covering(o, 0) / o.sum() - 1 for o in objects.values()]),
        "ue_corrected": sum(min((r & c).sum(), (r & ~c).sum()) for r in regions for c in classes.values())
        / valid.sum(),
        "asa": (voted == truth)[valid].mean(),
        "achievable_dice": dice,
        "mean_achievable_dice": np.mean([*dice.values()]),
        "boundary_recall": (ndimage.distance_transform_edt(~ours)[true] <= 2).mean(),
        "boundary_match": true[ours].mean(),
        "compactness": sum(quotient(r) * r.sum() for r in regions) / valid.sum(),
        "contour_density": (ours.sum() / 2 + (valid & ~ndimage.binary_erosion(valid)).sum()) / valid.sum(),
        "explained_variation": between / valid.sum() / image[valid].var(),
    }


def assert_same(scores, expected):
    assert scores.keys() == expected.keys()
    for name, value in expected.items():
        assert scores[name] == pytest.approx(value), name


def case(shape):
    image, mask = blobs(shape, noise=12), ball(shape, np.array(shape) * 0.4, shape[-1] * 0.6)
    return adaslic.segment(image, 25, method="slic", mask=mask), blobs(shape, 0, seed=1) // 90, image


def test_worked_values():
    labels, truth = np.tile(np.repeat([1, 2], 10), (4, 1)), np.tile(np.repeat([0, 7], [7, 13]), (4, 1))
    expected = {
        "n_segments": 2,
        "n_segments_in_truth": 2,
        "ue": (80 - 52) / 52,
        "ue_any_overlap": (80 - 52) / 52,
        "ue_corrected": (12 + 12) / 80,
        "asa": (28 + 40) / 80,
        "achievable_dice": {7: 2 * 40 / (40 + 52)},
        "mean_achievable_dice": 2 * 40 / (40 + 52),
        "boundary_recall": 0.5,  # of columns 6 and 7, one is within 2 of column 9
        "boundary_match": 0,
        "compactness": 4 * math.pi * 40 / 28**2,
        "contour_density": (8 / 2 + 44) / 80,
        "explained_variation": 0.35**2 / (0.35 * 0.65),
    }
    assert_same(evaluate(labels, truth, truth), expected)
    assert evaluate(labels, labels)["boundary_match"] == 1


def test_an_overlap_of_five_percent_is_no_leak():
    truth = np.zeros((10, 10), int)
    truth[0, :5] = 1
    scores = evaluate(np.ones_like(truth), truth)
    assert (scores["ue"], scores["ue_any_overlap"]) == (-1, 19)


def test_shape_alone():
    scores = evaluate(np.ones((4, 8, 8), int), spacing=(2, 1, 1))
    assert scores.keys() == {"n_segments", "compactness", "contour_density"}
    assert scores["compactness"] == pytest.approx(0.7236, abs=1e-4)
    for shape in (1, 6, 6), (6, 1, 6), (6, 6, 1):
        assert evaluate(np.ones(shape, int), spacing=3)["compactness"] == pytest.approx(math.pi / 4)


@pytest.mark.parametrize("shape", [(20, 31, 42), (50, 61)])
@pytest.mark.parametrize("chunks", ["auto", 8])
def test_every_metric_matches_its_definition(shape, chunks):
    result, truth, image = case(shape)
    spacing = (3, 1, 1.5)[-len(shape) :]
    scores = evaluate(result, truth, spacing=spacing, compute=Compute(chunks))
    assert_same(scores, slow_metrics(result.labels, truth, image.astype(float), spacing))


@pytest.mark.parametrize(
    "rename", [lambda k: k * 7.0, lambda k: -k.astype(np.int8), lambda k: k.astype(np.uint64) << 58]
)
def test_ids_do_not_matter(rename):
    result, truth, image = case((50, 61))
    assert_same(evaluate(rename(result.labels), truth.astype(np.float32), image), evaluate(result, truth))


def test_zero_is_a_region_only_if_asked(caplog):
    labels = np.arange(12).reshape(3, 4).repeat(5, 0).repeat(5, 1)
    assert_same(evaluate(labels, labels // 5, keep_zero=True), evaluate(labels + 1, labels // 5))
    assert "left out" not in caplog.text
    assert evaluate(labels)["n_segments"] == 11
    assert "25 voxels have label 0" in caplog.text


def test_explained_variation_ignores_offsets_and_nan_and_averages_channels():
    result, _, image = case((50, 61))
    labels, share = result.labels, evaluate(result)["explained_variation"]
    both = evaluate(labels, image=[image + 1e9, labels])["explained_variation"]
    assert both == pytest.approx((share + 1) / 2)
    holed, without = np.where(image > 150, np.nan, image), labels * (image <= 150)
    expected = evaluate(without, image=image)["explained_variation"]
    assert evaluate(labels, image=holed)["explained_variation"] == pytest.approx(expected)
    assert math.isnan(evaluate(labels, image=np.full(labels.shape, 0.1))["explained_variation"])


def test_stores_a_cluster_and_a_truth_on_another_grid(tmp_path):
    result, truth, image = case((20, 31, 42))
    expected, flip = evaluate(result, truth), np.diag([1, 1, -1, 1])
    flip[2, 3] = 41
    adaslic.from_labels(result.labels, Volume(image, affine=np.eye(4))).save(tmp_path / "a.zarr")
    Volume(truth[..., ::-1], affine=flip).save(tmp_path / "truth.zarr")
    options = {"processes": False, "protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": None}
    with Client(n_workers=1, set_as_default=False, **options) as client:
        compute = Compute(16, scheduler=client)
        assert_same(evaluate(tmp_path / "a.zarr", tmp_path / "truth.zarr", compute=compute), expected)
        assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


@pytest.mark.parametrize(
    ("labels", "truth", "message"),
    [
        (np.ones((4, 5)), np.ones((5, 4)), r"truth has shape \(5, 4\) but the label array has \(4, 5\)"),
        (np.full((4, 5), 0.5), np.ones((4, 5)), "label array holds 0.5"),
        (np.ones((4, 5)), np.full((4, 5), np.nan), "truth holds nan"),
        (np.zeros((4, 5)), np.ones((4, 5)), "only 0"),
    ],
)
def test_refusals(labels, truth, message):
    with pytest.raises(InputError, match=message):
        evaluate(labels, truth)
