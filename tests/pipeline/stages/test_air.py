import numpy as np
import pytest

import adaslic
from adaslic import Compute, InputError
from adaslic.pipeline.blocks import NONE, Box
from adaslic.pipeline.fields import field_of
from adaslic.pipeline.methods import METHODS
from adaslic.pipeline.run import running
from adaslic.pipeline.stages.air import auto_mask
from adaslic.pipeline.stages.survey import survey

Z, Y, X = np.indices((24, 90, 100))
RADIUS = np.hypot(Y - 42, X - 55)
BODY, AIR = RADIUS < 26, RADIUS > 34


def mask_of(image, spacing=(1, 1, 1), chunks="auto", channels=1):
    field = field_of(image, image.shape[channels > 1 :], channels)
    with running(Compute(chunks)) as run:
        return auto_mask(run, survey(run, field, spacing)).read(Box(NONE, field.shape))


def mr_noise():
    return np.random.default_rng(0).normal(0, 15, (2, *BODY.shape))


def mr():
    """Bright fat around muscle that is as dark as the air, in Rician noise."""
    noise = mr_noise()
    return np.hypot(600 * (BODY & (RADIUS > 21)) + 300 * (RADIUS < 6) + noise[0], noise[1]).astype(np.int16)


def ct():
    """With lungs that run from end to end, and padding far below air."""
    image = np.where(BODY & (RADIUS > 15), 40, -1000) + np.random.default_rng(0).normal(0, 15, BODY.shape)
    return np.where(np.hypot(Y - 45, X - 50) > 48, -3024, image)


IMAGES = {
    "mr": mr,
    "padded mr": lambda: mr() * (X > 8) * (Y < 80),
    "mr with NaN": lambda: np.where(X > 8, mr(), np.nan),
    "ct": ct,
    "ct padded just below air": lambda: ct().clip(-1024),
    "ct in a bright frame": lambda: np.where((Y > 0) & (X < 98), ct().clip(-1100), 3000),
    "ct in a frame of tissue's value": lambda: np.where((Y > 5) & (X > 5), ct().clip(-1024), 40),
    "ct with metal": lambda: np.where(np.hypot(Y - 42, X - 35) < 5, 30000, ct()),
    "mr that fades to a twentieth": lambda: abs(mr_noise()[0] + BODY * 1500 * 0.05 ** ((X - 29) / 52)),
    "dim body with a hot core": lambda: BODY + 30.0 * (RADIUS < 8),
    "bool": lambda: BODY,
}


@pytest.mark.parametrize("image", IMAGES.values(), ids=IMAGES)
def test_the_body_stays_and_the_air_goes(image):
    for mask in (mask_of(image()), mask_of(image()[0])):
        assert mask[BODY[: len(mask)]].all()
        assert not mask[AIR[: len(mask)]].any()


def test_what_any_channel_shows_is_kept():
    mask = mask_of(np.stack([mr() * (X < 55), mr() * (X >= 55)]), channels=2)
    assert mask[BODY].all()
    assert not mask[AIR].any()


@pytest.mark.parametrize("shape", [(1, 1), (5, 5), (1, 64, 64), (3, 40, 41), (30, 31, 32)])
def test_an_image_with_no_air_is_kept_whole(shape):
    assert mask_of(np.zeros(shape)).all()
    assert mask_of(np.random.default_rng(0).normal(size=shape)).all()


def test_the_glass_around_a_stained_section_goes():
    stain = np.where(BODY[0], np.array([215, 130, 180])[:, None, None], 242) + mr_noise()[0, :3] / 7
    mask = mask_of(stain, channels=3)[0]
    assert mask[BODY[0]].all()
    assert not mask[AIR[0]].any()


CROPS = {
    "dark muscle all round": lambda: 20 + 300 * np.exp(-RADIUS / 15) + 10 * np.sin(X / 5) * np.cos(Y / 7),
    "dark tissue on one side": lambda: 40 + 500 * (Y > 50),
    "small lesions in even tissue": lambda: 100 + 600 * (RADIUS < 5),
    "a dark cyst in even tissue": lambda: 900 - 600 * BODY,
}


@pytest.mark.parametrize("crop", CROPS.values(), ids=CROPS)
def test_what_is_in_doubt_is_kept(crop):
    assert mask_of(crop() + mr_noise()[0] / 3).all()


def test_size_and_count_see_the_same_air():
    for options in ({"size": 6}, {"n_segments": 300}):
        labels = adaslic.segment(ct(), **options).labels
        assert len(np.unique(labels[AIR])) < 0.3 * len(np.unique(labels[BODY]))


def test_chunks_and_intensity_scale_do_not_change_it():
    image = np.kron(mr(), np.ones((3, 2, 2), np.int16))  # large enough to be sampled
    mask = mask_of(image)
    np.testing.assert_array_equal(mask_of(image, chunks=(8, 56, 40)), mask)
    np.testing.assert_array_equal(mask_of(4.0 * image), mask)
    np.testing.assert_array_equal(mask_of(image - 1024), mask)


@pytest.mark.parametrize("method", [settings.name for settings in METHODS])
def test_every_method_takes_it(method):
    result = adaslic.segment(mr(), 60, method=method, mask="auto")
    np.testing.assert_array_equal(result.labels > 0, mask_of(mr()))


def test_a_store_gets_the_same_labels(tmp_path):
    asked = {"method": "slic", "mask": "auto"}
    stored = adaslic.segment(mr(), 60, **asked, out=tmp_path / "a.zarr", compute=Compute(chunks=48))
    np.testing.assert_array_equal(stored.labels, adaslic.segment(mr(), 60, **asked).labels)
    with pytest.raises(InputError, match="mask_label"):
        adaslic.segment(mr(), **asked, mask_label=1)


def test_real_scans_keep_their_anatomy_and_lose_their_air(data_folder):
    kept = {}
    for case in data_folder.glob("labelled/*/"):
        scan = adaslic.read(case / "image.nii.gz")
        mask = mask_of(scan.data, scan.spacing)
        assert mask[adaslic.read(case / "labels.nii.gz").data > 0].mean() >= 0.99, case.name
        kept[case.name] = mask.mean()
    assert max(kept["knee_mr"], kept["brain_t1"], kept["fetal_t2"]) < 0.5
    assert min(kept["chest_cta"], kept["fly_em"]) > 0.99
