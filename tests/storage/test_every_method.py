"""A file of each kind, written by another library, gives every method the labels of its bare voxels."""

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
import zarr
from phantoms import METHODS, assert_valid, ball, blobs
from PIL import Image
from pydicom import Dataset, FileMetaDataset, uid

import adaslic

VOXELS, SPACING = blobs((11, 20, 23)), (2, 0.75, 0.5)
MASK = ball(VOXELS.shape, (5, 9, 12), 8)
AFFINE = np.array([[0, -0.75, 0, 30], [0.3, 0, -1.6, -7], [0.4, 0, 1.2, 5], [0, 0, 0, 1]])
# A name, and the spacing to give where the file has none.
FILES = dict.fromkeys(["SCAN é.NII.GZ", "a.mgz", "a.nhdr", "a.mha", "dicom", "a.ome.tif", "ome.zarr"])
FILES |= dict.fromkeys(["slices", "plain.zarr"], SPACING)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("my scans")
    scaled = nib.Nifti1Image(VOXELS.T.astype(">i2"), AFFINE, nib.Nifti1Header(endianness=">"), dtype=">i2")
    scaled.header.set_slope_inter(4, -1024)
    nib.save(scaled, folder / "a.nii.gz")
    (folder / "a.nii.gz").rename(folder / "SCAN é.NII.GZ")
    nib.save(nib.MGHImage(VOXELS.T, AFFINE), folder / "a.mgz")
    nib.save(nib.as_closest_canonical(nib.Nifti1Image(MASK.T.astype("u1"), AFFINE)), folder / "mask.nii")
    image = sitk.GetImageFromArray(VOXELS)
    image.SetSpacing(SPACING[::-1])
    for name in ("a.nhdr", "a.mha"):
        sitk.WriteImage(image, folder / name)
    sizes = {f"PhysicalSize{axis}": side for axis, side in zip("ZYX", SPACING, strict=True)}
    tifffile.imwrite(folder / "a.ome.tif", VOXELS, metadata={"axes": "ZYX", **sizes})
    zarr.create_array(folder / "plain.zarr", data=VOXELS, chunks=(4, 8, 8), shards=(8, 16, 16))
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": SPACING[::-1]}]}
    multiscale = {"version": "0.4", "axes": [{"name": name} for name in "xyz"], "datasets": [level]}
    group = zarr.create_group(folder / "ome.zarr", zarr_format=2, attributes={"multiscales": [multiscale]})
    group.create_array("0", data=VOXELS.T.copy())
    for name in ("dicom", "slices"):
        (folder / name).mkdir()
    for z, plane in enumerate(VOXELS):
        Image.fromarray(plane).convert("RGBA").save(folder / f"slices/{z + 1}.png")
        data = Dataset()
        data.file_meta = FileMetaDataset()
        data.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        data.set_pixel_data(plane, "MONOCHROME2", 8)
        data.SOPClassUID, data.PixelSpacing = uid.MRImageStorage, list(SPACING[1:])
        data.ImagePositionPatient, data.ImageOrientationPatient = [0, 0, 2 * z], [1, 0, 0, 0, 1, 0]
        data.save_as(folder / f"dicom/IM{z * 5 % 11}", enforce_file_format=True)
    return folder


@pytest.mark.parametrize("method", METHODS)
def test_each_kind_of_file(folder, tmp_path, method):
    expected = assert_valid(adaslic.segment(VOXELS, 30, spacing=SPACING, method=method))
    for name, spacing in FILES.items():
        result = adaslic.segment(folder / name, 30, spacing=spacing, method=method)
        result.save(tmp_path / f"{name}.nii")
        saved = nib.load(tmp_path / f"{name}.nii")
        np.testing.assert_array_equal(np.asarray(saved.dataobj).T, expected, name)
        if name not in ("a.ome.tif", "ome.zarr", "slices"):
            np.testing.assert_allclose(saved.affine[:, [2, 1, 0, 3]], result.image.affine, atol=1e-5)
        else:  # ITK lays a file that has only a spacing over the TIFF or pictures that it came from
            assert (saved.header["sform_code"], saved.header["qform_code"]) == (0, 0)
            shown = sitk.ReadImage(tmp_path / f"{name}.nii")
            np.testing.assert_allclose(shown.GetSpacing()[::-1], result.image.spacing, rtol=1e-6)
            assert (shown.GetDirection(), shown.GetOrigin()) == (tuple(np.eye(3).flat), (0, 0, 0))


@pytest.mark.parametrize("method", METHODS)
def test_channels_and_a_reoriented_mask_through_a_store(folder, tmp_path, method):
    expected = adaslic.segment([VOXELS, VOXELS], 12, spacing=SPACING, mask=MASK, method=method)
    files = [folder / "SCAN é.NII.GZ", folder / "a.mgz"]
    result = adaslic.segment(files, 12, mask=folder / "mask.nii", method=method, out=tmp_path / "a.zarr")
    np.testing.assert_array_equal(assert_valid(result, MASK), expected.labels)
