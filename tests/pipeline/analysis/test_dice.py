import numpy as np
import pytest
from phantoms import blobs

from adaslic import Compute, InputError, Volume, dice, evaluate


def slow_dice(prediction, truth):
    sets = {k: (prediction == k, truth == k) for k in np.union1d(prediction, truth) if k}
    return pytest.approx({k: 2 * (p & t).sum() / (p.sum() + t.sum()) for k, (p, t) in sets.items()})


def test_swapped_classes_score_0_and_only_achievable_scores_ignore_it():
    truth = 1 + np.indices((6, 7, 8))[2] // 4
    assert dice(3 - truth, truth) == {1: 0, 2: 0}
    scores = {name: score for name, score in evaluate(3 - truth, truth).items() if "dice" in name}
    assert scores == {"mean_achievable_dice": 1, "achievable_dice": {1: 1, 2: 1}}


@pytest.mark.parametrize("shape", [(20, 31, 42), (50, 61)])
@pytest.mark.parametrize("chunks", ["auto", 8])
def test_dice_matches_its_definition(shape, chunks):
    classes = np.array([0, -4, 2**40, 7, 9])
    prediction, truth = classes[blobs(shape, 20) // 60], classes[blobs(shape, 0) // 60]
    assert dice(prediction.astype(float), truth, compute=Compute(chunks)) == slow_dice(prediction, truth)


def test_an_empty_image_scores_0_against_any_class():
    empty, full = np.zeros((4, 5), bool), np.ones((4, 5), bool)
    assert [dice(empty, full), dice(full, empty), dice(empty, empty)] == [{1: 0}, {1: 0}, {}]


@pytest.mark.parametrize("shape", [(20, 31, 42), (50, 61)])
def test_a_crop_hides_no_error(shape, tmp_path):
    labels, shifted = blobs(shape, 0) // 90, np.diag([2.0, 2, 2, 1])
    whole = Volume(labels, affine=shifted.copy())
    shifted[2, 3] = 2 * 15
    Volume(labels[..., 15:], affine=shifted).save(tmp_path / "crop.zarr")
    expected = slow_dice(labels * (np.indices(shape)[-1] >= 15), labels)
    assert dice(tmp_path / "crop.zarr", whole) == expected
    assert dice(whole, tmp_path / "crop.zarr", compute=Compute(16)) == expected


def test_probabilities_are_refused():
    with pytest.raises(InputError, match=r"prediction holds 0\.5"):
        dice(np.full((4, 5), 0.5), np.ones((4, 5)))
