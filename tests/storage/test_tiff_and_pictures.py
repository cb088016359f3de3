import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from adaslic import read


@pytest.fixture
def grey(voxels):
    return voxels[0].astype("u1")


@pytest.mark.parametrize("compression", [None, "lzw"])
@pytest.mark.parametrize("lazy", [False, True])
def test_ome_tiff_axes_and_spacing(tmp_path, voxels, compression, lazy):
    zcyx = np.stack([voxels, voxels + 1], axis=1)
    metadata = {"axes": "ZCYX", "PhysicalSizeX": 500, "PhysicalSizeY": 750, "PhysicalSizeZ": 3}
    metadata["PhysicalSizeZUnit"] = "mm"
    tifffile.imwrite(tmp_path / "a.ome.tif", zcyx, metadata=metadata, compression=compression)
    volume = read(tmp_path / "a.ome.tif", lazy=lazy)
    np.testing.assert_array_equal(volume.data, zcyx.swapaxes(0, 1))
    assert (volume.channel_axis, volume.spacing) == (0, (3, 0.75, 0.5))


@pytest.mark.parametrize("truncate", [False, True])
def test_imagej_frames_and_spacing(tmp_path, refusal, voxels, truncate):
    path, frames = tmp_path / "a.tif", np.stack([voxels, voxels + 1])
    metadata = {"axes": "TZYX", "spacing": 3000, "unit": "micron"}
    tifffile.imwrite(
        path,
        frames,
        imagej=True,
        resolution=(1 / 500, 1 / 750),
        metadata=metadata,
        truncate=truncate,
        byteorder=">",
    )
    assert "--frame" in refusal(read, path)
    volume = read(path, frame=1)
    np.testing.assert_array_equal(volume.data, frames[1], strict=True)
    assert volume.spacing == (3, 0.75, 0.5)
    np.testing.assert_array_equal(read(path, channels=True).data, frames)


@pytest.mark.parametrize("writer", ["whole", "appended", "pillow"])
def test_plain_stack(tmp_path, refusal, voxels, writer):
    path, voxels = tmp_path / "a.tif", voxels.astype("u2")
    if writer == "whole":
        tifffile.imwrite(path, voxels)
    elif writer == "appended":
        for plane in voxels:
            tifffile.imwrite(path, plane, append=True)
    else:
        first, *rest = map(Image.fromarray, voxels)
        first.save(path, save_all=True, append_images=rest, dpi=(72, 72))
    volume = read(path)
    np.testing.assert_array_equal(volume.data, voxels, strict=True)
    assert volume.spacing == (1, 1, 1)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert "a.tif" in refusal(read, path)


def test_several_images_in_one_tiff(tmp_path, refusal, voxels):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        file.write(voxels, metadata={"axes": "ZYX"})
        file.write(voxels[0], metadata={"axes": "YX"})
    assert "--series" in refusal(read, tmp_path / "a.ome.tif")
    assert read(tmp_path / "a.ome.tif", series="1").shape == (7, 8)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA", "P"])
def test_a_grey_slice_is_grey_however_it_is_saved(tmp_path, grey, suffix, mode):
    picture = Image.fromarray(grey).convert(mode)
    if mode == "P":
        picture = Image.fromarray(255 - grey).convert("P")
        picture.putpalette([255 - index for index in range(256) for _ in "RGB"])
    picture.save(tmp_path / f"a{suffix}")
    np.testing.assert_array_equal(read(tmp_path / f"a{suffix}").data, grey, strict=True)


@pytest.mark.parametrize("samples", [1, 3])
def test_16_bit_png_keeps_its_bits(tmp_path, voxels, samples):
    plane = voxels[0].astype("u2")
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(np.dstack([plane] * samples)))
    np.testing.assert_array_equal(read(tmp_path / "a.png").data, plane, strict=True)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_colour_is_channels(tmp_path, voxels, suffix):
    colours = voxels[:3].astype("u1")
    Image.fromarray(np.dstack(colours)).save(tmp_path / f"a{suffix}")
    volume = read(tmp_path / f"a{suffix}")
    assert volume.channel_axis == 0
    np.testing.assert_array_equal(volume.data, colours)


def test_jpeg(tmp_path, refusal):
    path = tmp_path / "a.JPG"
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (64, 70), "u1")).convert("RGB").save(path)
    np.testing.assert_array_equal(read(path).data, np.asarray(Image.open(path))[..., 0])
    path.write_bytes(path.read_bytes()[:1500])
    assert "a.JPG" in refusal(read, path)


@pytest.fixture
def folder(tmp_path, grey):
    for number in range(1, 11):
        Image.fromarray(grey // 2 + number).save(tmp_path / f"{number}.png")
    (tmp_path / "notes.txt").write_text("stray")
    (tmp_path / "._1.png").write_text("a resource fork")
    Image.new("RGB", (3, 3)).save(tmp_path / "thumbnail.jpg")
    return tmp_path


@pytest.mark.parametrize("lazy", [False, True])
def test_slices_come_in_natural_order(folder, grey, lazy):
    np.testing.assert_array_equal(read(folder, lazy=lazy).data, [grey // 2 + n for n in range(1, 11)])


def test_folders_that_are_not_one_stack(folder, refusal, grey):
    for number in (1, 2):
        Image.fromarray(grey).save(folder / f"mask{number}.png")
    assert "--series" in refusal(read, folder)
    assert read(folder, series=1).shape == (2, 7, 8)
    Image.fromarray(grey[1:]).save(folder / "4.png")
    assert "4.png" in refusal(read, folder, series=0)
    (folder / "4.png").unlink()
    assert "3.png and 5.png" in refusal(read, folder, series=0)


def test_a_preview_beside_a_scan_is_no_stack(tmp_path, refusal, scan, grey):
    scan.save(tmp_path / "scan.nii.gz")
    Image.fromarray(grey).save(tmp_path / "preview.png")
    assert "adaslic batch" in refusal(read, tmp_path)


def test_a_level_of_a_tiled_pyramid(tmp_path, voxels):
    fine = np.tile(voxels, (1, 4, 4))
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        metadata = {"axes": "ZYX", "PhysicalSizeX": 500, "PhysicalSizeY": 500, "PhysicalSizeZ": 3000}
        file.write(fine, subifds=1, tile=(16, 16), compression="zlib", metadata=metadata)
        file.write(fine[:, ::2, ::2], subfiletype=1, tile=(16, 16))
    volume = read(tmp_path / "a.ome.tif", level=1)
    np.testing.assert_array_equal(volume.data, fine[:, ::2, ::2])
    assert volume.spacing == (3, 1, 1)


@pytest.mark.parametrize(
    ("options", "spacing", "unit"),
    [
        ({"PhysicalSizeZUnit": "dm", "PhysicalSizeYUnit": "nm"}, (400, 3e-6, 0.002), "mm"),
        ({f"PhysicalSize{axis}Unit": "pixel" for axis in "ZYX"}, (4, 3, 2), None),
        ({"PhysicalSizeZUnit": "pixel"}, (0.004, 0.003, 0.002), None),
    ],
)
def test_units_of_ome_tiff(tmp_path, voxels, options, spacing, unit):
    sides = {"PhysicalSizeZ": 4, "PhysicalSizeY": 3, "PhysicalSizeX": 2}
    tifffile.imwrite(tmp_path / "a.ome.tif", voxels, metadata={"axes": "ZYX", **sides, **options})
    volume = read(tmp_path / "a.ome.tif")
    assert (volume.spacing, volume.unit) == (pytest.approx(spacing), unit)


@pytest.mark.parametrize(
    ("name", "side", "unit"), [("dm", 50, "mm"), ("Microns", 5e-4, "mm"), ("pixel", 0.5, None)]
)
def test_units_of_imagej(tmp_path, grey, name, side, unit):
    tifffile.imwrite(tmp_path / "a.tif", grey, imagej=True, resolution=(2, 2), metadata={"unit": name})
    volume = read(tmp_path / "a.tif")
    assert (volume.spacing, volume.unit) == ((side, side), unit)


def test_each_series_has_its_own_spacing(tmp_path, grey):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(grey, resolution=(10, 10), resolutionunit="centimeter")
        file.write(grey[1:], resolution=(2, 4), resolutionunit="micrometer")
    assert read(tmp_path / "a.tif", series=1).spacing == (0.00025, 0.0005)


def test_a_tiff_with_white_at_zero_is_read_as_it_is_shown(tmp_path, grey):
    tifffile.imwrite(tmp_path / "a.tif", 255 - grey, photometric="miniswhite")
    np.testing.assert_array_equal(read(tmp_path / "a.tif").data, grey, strict=True)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
def test_a_picture_is_turned_as_viewers_turn_it(tmp_path, grey, suffix, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(grey).save(path := tmp_path / f"a{suffix}", exif=exif)
    with path.open("rb") as file:
        np.testing.assert_array_equal(read(path).data, ImageOps.exif_transpose(Image.open(file)))


def test_an_animation_needs_a_choice(tmp_path, refusal, voxels):
    first, *rest = map(Image.fromarray, voxels.astype("u1"))
    first.save(tmp_path / "a.png", save_all=True, append_images=rest)
    assert "6 frames" in refusal(read, tmp_path / "a.png")
    np.testing.assert_array_equal(read(tmp_path / "a.png", frame=2).data, voxels[2].astype("u1"))
    np.testing.assert_array_equal(read(tmp_path / "a.png", channels=True).data, voxels.astype("u1"))


def write_numbered(folder, pattern, *counts):
    """Each picture's value has its numbers as digits."""
    for at in np.ndindex(counts):
        tifffile.imwrite(folder / pattern.format(*at), np.full((4, 5), int("".join(map(str, at))), "u2"))


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    "pattern",
    ["s1_z{1:02}_ch{0:02}.tif", "C{0}-stack{1:04}.tif", "t000_w{0}_{1}.5.tif", "{1}_channel_{0}.tif"],
)
def test_files_numbered_by_slice_and_channel(tmp_path, refusal, pattern, lazy):
    write_numbered(tmp_path, pattern, 2, 3)
    np.testing.assert_array_equal(read(tmp_path, lazy=lazy).data[..., 0, 0], [[0, 1, 2], [10, 11, 12]])
    (tmp_path / pattern.format(1, 2)).unlink()
    assert "missing" in refusal(read, tmp_path)


def test_one_file_for_each_channel_is_2d(tmp_path):
    write_numbered(tmp_path, "cells_ch{}.tif", 3)
    assert (read(tmp_path).n_channels, read(tmp_path).shape) == (3, (4, 5))


@pytest.mark.parametrize(
    ("pattern", "count"),
    [("T1w_{}.tif", 3), ("T1c-{}.tif", 3), ("sample_C_{}.tif", 12), ("T2w{}.tif", 12), ("CT{}.tif", 3)],
)
def test_a_letter_of_a_scans_name_does_not_make_its_slices_channels(tmp_path, pattern, count):
    write_numbered(tmp_path, pattern, count)
    assert read(tmp_path).shape == (count, 4, 5)
    assert read(tmp_path).data[:, 0, 0].tolist() == [*range(count)]


def test_files_numbered_by_time_need_a_choice(tmp_path, refusal):
    write_numbered(tmp_path, "a_t{}_c{}_z{}.tif", 11, 2, 2)
    assert "11 frames" in refusal(read, tmp_path)
    assert read(tmp_path, frame=10).data[..., 0, 0].tolist() == [[1000, 1001], [1010, 1011]]


@pytest.mark.parametrize("pattern", ["x{}_y{}.tif", "r{}_c{}.tif", "tile{}{}.tif", "case{}_{}.tif"])
def test_tiles_and_several_stacks_are_refused(tmp_path, refusal, pattern):
    write_numbered(tmp_path, pattern, 2, 3)
    assert "tiles" in refusal(read, tmp_path)


def test_files_with_no_number_are_not_slices(tmp_path, refusal, grey):
    for name in ("dapi", "gfp"):
        tifffile.imwrite(tmp_path / f"{name}.tif", grey)
    assert "channels" in refusal(read, tmp_path)


def test_the_frames_of_a_stopped_recording_are_read(tmp_path, refusal, voxels):
    tifffile.imwrite(path := tmp_path / "a.ome.tif", np.stack([voxels] * 2), metadata={"axes": "TZYX"})
    tifffile.tiffcomment(path, tifffile.tiffcomment(path).replace('SizeT="2"', 'SizeT="99"'))
    np.testing.assert_array_equal(read(path, frame=1).data, voxels)
    assert "lacks plane" in refusal(read, path, frame=5)
