import gzip
import subprocess
import sys

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

from adaslic import Volume, read


@pytest.mark.parametrize(
    "kind", ["oblique", "sheared", "big-endian", "scaled", "nifti2", "4th", "qform", "none"]
)
def test_labels_overlay_the_source_exactly(tmp_path, voxels, oblique, kind):
    if kind == "sheared":
        oblique[0, 2] += 0.7
    cls = nib.Nifti2Image if kind == "nifti2" else nib.Nifti1Image
    header = cls.header_class(endianness=">" if kind == "big-endian" else "<")
    image = cls(voxels.T[..., None] if kind == "4th" else voxels.T, oblique, header, dtype="i2")
    image.set_qform(oblique, 0 if kind == "none" else 1)
    image.set_sform(oblique, 0 if kind in ("qform", "none") else 4)
    image.header["cal_max"], image.header["descrip"] = 900, "Jane Doe"
    if kind == "scaled":
        image.header.set_slope_inter(0.3, -7)
    nib.save(image, tmp_path / "scan.nii.gz")
    source = nib.load(tmp_path / "scan.nii.gz")

    volume = read(tmp_path / "scan.nii.gz")
    np.testing.assert_array_equal(volume.data, source.get_fdata().squeeze().T)
    assert volume.data.dtype.isnative
    assert volume.data.flags.c_contiguous
    assert volume.has_geometry == (kind != "none")
    if volume.has_geometry:
        np.testing.assert_array_equal(volume.affine[:, [2, 1, 0, 3]], source.affine)

    volume.with_data(voxels.astype("u4"), labels=True).save(tmp_path / "labels.nii.gz")
    labels = nib.load(tmp_path / "labels.nii.gz")
    np.testing.assert_array_equal(labels.dataobj, voxels.T.astype("u2"), strict=True)
    np.testing.assert_array_equal(labels.affine, source.affine)
    np.testing.assert_array_equal(labels.get_qform(), source.get_qform())
    assert [labels.header[f] for f in ("qform_code", "sform_code")] == [
        source.header[f] for f in ("qform_code", "sform_code")
    ]
    assert labels.header["cal_max"] == 0
    assert b"Jane" not in gzip.decompress((tmp_path / "labels.nii.gz").read_bytes())


def test_nan_survives_and_metres_become_millimetres(tmp_path):
    data = np.ones((3, 4, 5), "f4")
    data[1, 2, 3] = np.nan
    image = nib.Nifti1Image(data, np.diag([0.001, 0.002, 0.003, 1]))
    image.header.set_xyzt_units("meter", "sec")
    nib.save(image, tmp_path / "scan.nii")
    volume = read(tmp_path / "scan.nii")
    np.testing.assert_array_equal(volume.data, data.T)
    assert volume.spacing == (3, 2, 1)
    volume.save(tmp_path / "copy.nii")
    assert nib.load(tmp_path / "copy.nii").header.get_xyzt_units()[0] == "meter"


def test_4d_needs_a_choice(tmp_path, refusal, voxels):
    frames = np.stack([voxels, voxels + 1, voxels + 2])
    path = tmp_path / "bold.nii.gz"
    nib.save(nib.Nifti1Image(frames.T, np.eye(4)), path)
    assert all(word in refusal(read, path) for word in ("3 frames", "--frame", "--as-channels"))
    np.testing.assert_array_equal(read(path, frame=1).data, frames[1])
    np.testing.assert_array_equal(read(path, channels=True).data, frames)
    assert "from 0 to 2" in refusal(read, path, frame=3)
    assert "from 0 to 2" in refusal(read, path, frame=-1)
    assert "not both" in refusal(read, path, frame=0, channels=True)
    assert "--level" in refusal(read, path, frame=0, level=1)


def test_vector_and_rgb_files_have_channels(tmp_path, voxels):
    colours = np.stack([voxels, voxels // 2, voxels // 3]).astype("u1")
    nib.save(nib.Nifti1Image(colours.T[:, :, :, None], np.eye(4)), tmp_path / "vector.nii")
    packed = np.ascontiguousarray(colours.T).view([(c, "u1") for c in "RGB"])[..., 0]
    nib.save(nib.Nifti1Image(packed, np.eye(4)), tmp_path / "rgb.nii")
    for name in ("vector.nii", "rgb.nii"):
        np.testing.assert_array_equal(read(tmp_path / name).data, colours, strict=True)


def test_mgz(tmp_path, voxels, oblique):
    nib.save(nib.MGHImage(voxels.T, oblique), tmp_path / "brain.mgz")
    volume = read(tmp_path / "brain.mgz")
    np.testing.assert_array_equal(volume.data, voxels, strict=True)
    np.testing.assert_allclose(volume.affine[:, [2, 1, 0, 3]], oblique, atol=1e-4)


def test_a_flipped_bit_is_caught_by_the_checksum(tmp_path, refusal, voxels):
    packed = bytearray(gzip.compress(nib.Nifti1Image(np.tile(voxels, (9, 9, 9)), np.eye(4)).to_bytes(), 0))
    packed[2000] ^= 1
    (tmp_path / "scan.nii.gz").write_bytes(packed)
    assert "scan.nii.gz" in refusal(read, tmp_path / "scan.nii.gz")


def test_nifti_needs_no_heavy_import(tmp_path, scan):
    scan.save(tmp_path / "in.nii.gz")
    script = (
        "import sys, adaslic; adaslic.read('in.nii.gz').save('out.nii.gz');"
        "print(*{'zarr', 'dask', 'fsspec', 'SimpleITK', 'pandas', 'scipy.ndimage'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).strip() == ""


def test_a_sagittal_slice_opens_in_itk(tmp_path, voxels, itk_affine):
    affine = np.array([[3, 0, 0, 10], [0, 0, -0.5, 20], [0, -0.75, 0, 30], [0, 0, 0, 1]])
    Volume(voxels[0], affine=affine).save(tmp_path / "slice.nii")
    np.testing.assert_allclose(itk_affine(sitk.ReadImage(tmp_path / "slice.nii")), affine, atol=1e-6)


@pytest.mark.parametrize("labels", [False, True])
def test_our_own_fourth_axis_comes_back_as_channels(tmp_path, scan, labels):
    both = scan.with_data(np.stack([scan.data, scan.data + 1]), 0, labels)
    both.save(tmp_path / "both.nii")
    np.testing.assert_array_equal(read(tmp_path / "both.nii").data, both.data)


def test_a_sheared_grid_is_saved_with_a_word_on_itk(tmp_path, scan, caplog):
    scan.save(tmp_path / "oblique.nii")
    assert not caplog.text
    tilted = Volume(scan.data, affine=[[0, 0, 1, 0], [1, 1, 0, 0], [3, 0, 0, 0], [0, 0, 0, 1]])
    tilted.save(tmp_path / "tilted.nii")
    assert all(word in caplog.text for word in ("ITK", "NRRD"))
    with pytest.raises(RuntimeError, match="orthonormal"):
        sitk.ReadImage(tmp_path / "tilted.nii")
    tilted.save(tmp_path / "tilted.nrrd")
    assert sitk.ReadImage(tmp_path / "tilted.nrrd").GetSize() == (8, 7, 6)
