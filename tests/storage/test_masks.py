import fsspec
import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage

from adaslic import Compute, Volume, from_labels, read, segment
from adaslic.storage.masks import mask_on
from adaslic.storage.read import as_volume
from adaslic.storage.resample import onto

DISC = np.hypot(*(np.indices((64, 70)) - 30)) < 20
CLASSES = (DISC * (1 + (np.arange(70) > 30))).astype("u1")


def labels_of(mask, shape=DISC.shape):
    return np.asarray(onto(mask, Volume(np.zeros(shape)), labels=True).data)


def with_palette(indices, *colours):
    picture = Image.fromarray(indices)
    picture.putpalette([value for colour in colours for value in colour])
    return picture


@pytest.mark.parametrize("suffix", [".png", ".bmp", ".tif"])
def test_a_palettes_indices_are_the_classes(tmp_path, suffix):
    with_palette(CLASSES, (0, 0, 0), (128, 0, 0), (0, 128, 0)).save(path := tmp_path / f"a{suffix}")
    np.testing.assert_array_equal(labels_of(path), CLASSES)
    np.testing.assert_array_equal(labels_of(read(path)), CLASSES)
    np.testing.assert_array_equal(from_labels(path).labels, CLASSES)


@pytest.mark.parametrize(
    ("colours", "options"),
    [
        ([(255, 255, 255), (0, 0, 0)], {}),
        ([(255, 0, 0), (0, 0, 0)], {}),
        ([(255, 0, 0), (0, 0, 255)], {"transparency": 1}),
        ([(0, 0, 0), (255, 255, 255)], {"transparency": 1}),
    ],
)
def test_a_palettes_background_need_not_come_first(tmp_path, colours, options):
    with_palette((~DISC).astype("u1"), *colours).save(tmp_path / "a.png", **options)
    np.testing.assert_array_equal(labels_of(tmp_path / "a.png") > 0, DISC)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("paint", [(0,), (255,), (0, 0, 0), (255, 0, 0), "photo"])
@pytest.mark.parametrize("alpha", [255 * DISC, 80 * DISC, ndimage.gaussian_filter(255.0 * DISC, 0.7)])
def test_a_mask_in_the_alpha_channel(tmp_path, suffix, paint, alpha):
    if paint == "photo":
        paint = np.random.default_rng(0).integers(0, 5, (64, 70, 3))
    colours = np.broadcast_to(paint, (64, 70, np.shape(paint)[-1]))
    Image.fromarray(np.dstack([colours, alpha]).astype("u1")).save(tmp_path / f"a{suffix}")
    np.testing.assert_array_equal(labels_of(tmp_path / f"a{suffix}") > 0, DISC)


@pytest.mark.parametrize("bands", [(CLASSES, 255 * DISC), (CLASSES, 255 + 0 * DISC), (0 * DISC, CLASSES)])
def test_classes_survive_an_alpha_channel(tmp_path, bands):
    Image.fromarray(np.dstack(bands).astype("u1")).save(tmp_path / "a.png")
    np.testing.assert_array_equal(labels_of(tmp_path / "a.png"), CLASSES)


@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_colours_on_black_are_classes(tmp_path, refusal, mode):
    with_palette(CLASSES, (0, 0, 0), (255, 0, 0), (0, 0, 128)).convert(mode).save(tmp_path / "a.png")
    np.testing.assert_array_equal(labels_of(tmp_path / "a.png"), np.take([0, 0xFF0000, 0x80], CLASSES))
    with_palette(CLASSES, (255, 255, 255), (255, 0, 0), (0, 0, 128)).convert(mode).save(tmp_path / "b.png")
    assert "on black" in refusal(labels_of, tmp_path / "b.png")


@pytest.mark.parametrize("colour", [255, 128, (255, 0, 0)])
@pytest.mark.parametrize("name", ["a.jpg", "a.tif"])
def test_the_ringing_of_jpeg_is_not_marked(tmp_path, name, colour):
    picture = Image.fromarray(np.multiply.outer(DISC, colour).astype("u1"))
    picture.save(tmp_path / name, quality=85, compression="jpeg", subsampling=0)
    np.testing.assert_array_equal(labels_of(tmp_path / name), 255 * DISC)


@pytest.mark.parametrize("step", [1, 127])
def test_classes_that_jpeg_has_blurred_are_refused(tmp_path, refusal, step):
    Image.fromarray(step * CLASSES).save(tmp_path / "a.jpg")
    assert "PNG" in refusal(labels_of, tmp_path / "a.jpg")


@pytest.mark.parametrize("lazy", [False, True])
def test_a_folder_of_palette_masks_that_are_mostly_blank(tmp_path, lazy):
    stack = np.multiply.outer(np.arange(6) == 1, CLASSES)
    for z, plane in enumerate(stack):
        with_palette(plane, (0, 0, 0), (128, 0, 0), (0, 128, 0)).save(tmp_path / f"{z}.png")
    np.testing.assert_array_equal(labels_of(read(tmp_path, lazy=lazy), stack.shape), stack)


def test_a_mask_that_is_shown_in_black_keeps_its_values(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", CLASSES, photometric="miniswhite")
    np.testing.assert_array_equal(labels_of(tmp_path / "a.tif"), CLASSES)


def test_only_segments_have_names(refusal, scan):
    assert "must be a number" in refusal(mask_on, scan, scan, ["liver"])


def test_a_first_channel_that_covers_part_of_the_mask(refusal, scan, caplog):
    short = Volume(scan.data[:3], affine=scan.affine, name="pet.nii")
    mask = scan.with_data(np.indices(scan.shape)[0] // 2)
    assert "pet.nii covers only 25% of the mask" in refusal(mask_on, mask, as_volume([short, scan]))
    assert "only 50%" in refusal(mask_on, mask, as_volume([short, scan]), [1])
    caplog.clear()
    mask_on(scan.with_data(np.indices(scan.shape)[0] == 2), as_volume([short, short]))
    assert "covers" not in caplog.text
    mask_on(mask, short)
    assert "pet.nii covers only 25%" in caplog.text


def test_a_channel_that_falls_short_by_less_than_a_voxel_covers_the_image(scan, caplog):
    coarse = Volume(scan.data[::4, ::4, ::4], affine=scan.affine * [4, 4, 4, 1])
    both = as_volume([scan, coarse])
    assert np.isfinite(both.data).all()
    assert not both.partial_channels
    assert "covers" not in caplog.text


def test_a_short_channel_is_named_with_its_share(scan, caplog):
    both = as_volume([scan, Volume(scan.data[:3], affine=scan.affine, name="pet.nii")])
    assert both.partial_channels == (1,)
    assert "pet.nii covers only 50%" in caplog.text


@pytest.mark.parametrize("marked", [slice(None), slice(4, 20), slice(14, 22)])
def test_a_short_channel_does_not_shrink_the_mask(tmp_path, marked):
    ct, pet = np.random.default_rng(0).normal(500, 20, (2, 24, 21, 22))
    ct[17:] += 300
    channels = [Volume(ct, affine=np.eye(4)), Volume(pet[:12], affine=np.eye(4))]
    mask = np.zeros(ct.shape, bool)
    mask[marked] = True
    result = segment(channels, 20, mask=None if mask.all() else mask)
    np.testing.assert_array_equal(result.labels > 0, mask)
    assert not set(result.labels[16].flat) & set(result.labels[17].flat)
    table = result.features()
    assert table["mean_1"].isna().equals(table["start_z"] >= 12)
    stored = segment(channels, 20, mask=mask, out=tmp_path / "a.zarr", compute=Compute(chunks=10))
    np.testing.assert_array_equal(stored.labels, result.labels)
    np.testing.assert_array_equal(stored.merge(4).labels, result.merge(4).labels)


def test_a_mask_on_s3_is_read_as_labels(tmp_path, s3):
    with_palette(CLASSES, (0, 0, 0), (128, 0, 0), (0, 128, 0)).save(tmp_path / "a.png")
    fsspec.filesystem("s3", **s3).put_file(tmp_path / "a.png", "bucket/a.png")
    np.testing.assert_array_equal(labels_of(read("s3://bucket/a.png", storage_options=s3)), CLASSES)
