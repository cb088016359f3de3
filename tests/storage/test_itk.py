import numpy as np
import pytest
import SimpleITK as sitk

from adaslic import read


@pytest.mark.parametrize("suffix", [".nrrd", ".nhdr", ".mha", ".mhd"])
def test_geometry_is_ras_and_zyx(tmp_path, voxels, suffix):
    image = sitk.GetImageFromArray(voxels)
    image.SetSpacing((0.5, 0.75, 3))
    image.SetOrigin((10, 20, 30))
    image.SetDirection((0, -1, 0, 1, 0, 0, 0, 0, 1))
    sitk.WriteImage(image, tmp_path / f"scan{suffix}")
    volume = read(tmp_path / f"scan{suffix}")
    np.testing.assert_array_equal(volume.data, voxels, strict=True)
    assert volume.spacing == (3, 0.75, 0.5)
    left, back, up = image.TransformIndexToPhysicalPoint((3, 2, 1))
    np.testing.assert_allclose(volume.affine @ [1, 2, 3, 1], [-left, -back, up, 1])


def test_nrrd_in_ras_with_nan(tmp_path):
    header = (
        "NRRD0004\ntype: float\ndimension: 3\nspace: right-anterior-superior\nsizes: 2 1 1\nendian: big\n"
        "space directions: (2,0,0) (0,3,0) (0,0,4)\nspace origin: (5,6,7)\nencoding: raw\n\n"
    )
    (tmp_path / "scan.nrrd").write_bytes(header.encode() + np.array([1, np.nan], ">f4").tobytes())
    volume = read(tmp_path / "scan.nrrd")
    np.testing.assert_array_equal(volume.data, [[[1, np.nan]]])
    np.testing.assert_allclose(volume.affine @ [1, 1, 1, 1], [7, 9, 11, 1])


def test_4d_needs_a_choice(tmp_path, refusal, voxels):
    frames = np.stack([voxels, voxels + 1])
    sitk.WriteImage(sitk.GetImageFromArray(frames, isVector=False), tmp_path / "bold.nrrd")
    assert "--frame" in refusal(read, tmp_path / "bold.nrrd")
    np.testing.assert_array_equal(read(tmp_path / "bold.nrrd", frame=1).data, frames[1])
    np.testing.assert_array_equal(read(tmp_path / "bold.nrrd", channels=True).data, frames)


@pytest.mark.parametrize("suffix", [".nhdr", ".mhd"])
def test_missing_or_short_raw(tmp_path, refusal, voxels, suffix):
    header, raw = tmp_path / f"scan{suffix}", tmp_path / "scan.raw"
    sitk.WriteImage(sitk.GetImageFromArray(voxels), header)
    assert "header" in refusal(read, raw)
    raw.write_bytes(raw.read_bytes()[:100])
    assert header.name in refusal(read, header)
    raw.unlink()
    assert header.name in refusal(read, header)


def test_a_header_that_claims_too_much(tmp_path, refusal):
    header = "NDims = 3\nDimSize = 100000 100000 100000\nElementType = MET_SHORT\nElementDataFile = LOCAL\n"
    (tmp_path / "huge.mha").write_text(header)
    assert "huge.mha" in refusal(read, tmp_path / "huge.mha")


@pytest.mark.parametrize(
    ("header", "packed"), [("a.mha", "a.mha"), ("a.mhd", "a.zraw"), ("a.nrrd", "a.nrrd")]
)
def test_damaged_compressed_voxels(tmp_path, refusal, header, packed):
    noise = np.random.default_rng(0).integers(0, 999, (6, 64, 80), "u2")
    sitk.WriteImage(sitk.GetImageFromArray(noise), tmp_path / header, True)
    np.testing.assert_array_equal(read(tmp_path / header).data, noise)
    content = (tmp_path / packed).read_bytes()
    (tmp_path / packed).write_bytes(content[:3000] + bytes(100) + content[3100:])
    assert header in refusal(read, tmp_path / header)
