import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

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
