"""Public files, each against a reader that shares no code with ours for that format."""

import shutil

import dask.array as da
import ngff_zarr
import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image, ImageSequence

from adaslic import read
from adaslic.storage.resample import onto
from adaslic.storage.store import ResultStore, open_store


@pytest.fixture
def formats(data_folder):
    return data_folder / "formats"


def test_nifti_and_mgz(formats, refusal):
    for path in [*formats.glob("nifti/*"), *formats.glob("mgz/*")]:
        expected = nib.load(path)
        if expected.ndim == 4:
            assert "--frame" in refusal(read, path)
        volume = read(path, channels=True)
        np.testing.assert_array_equal(volume.data, expected.get_fdata().T)
        np.testing.assert_allclose(volume.affine[:, [2, 1, 0, 3]], expected.affine)


@pytest.mark.parametrize("pattern", ["dicom/*series*", "dicom/MR2*", "nrrd/*.n*", "metaimage/*.mh?", "2d/*"])
def test_against_simpleitk(formats, itk_affine, pattern):
    paths = list(formats.glob(pattern))
    assert paths
    for path in paths:
        files = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(path)) if path.is_dir() else path
        expected, volume = sitk.ReadImage(files, sitk.sitkFloat64), read(path)
        np.testing.assert_allclose(volume.data, sitk.GetArrayFromImage(expected).squeeze(), atol=1e-9)
        used = slice(3 - len(volume.shape), None)
        np.testing.assert_allclose(volume.affine[:, used], itk_affine(expected)[:, used], atol=1e-3)


@pytest.mark.parametrize("name", ["emri_small", "emri_small_RLE", "emri_small_big_endian"])
def test_enhanced_mr_without_positions(formats, name):
    volume = read(formats / f"dicom/{name}.dcm")
    expected = sitk.ReadImage(formats / "dicom/emri_small.dcm")
    np.testing.assert_array_equal(volume.data, sitk.GetArrayFromImage(expected))
    assert volume.spacing == (1.2, 1, 1)  # SimpleITK overlooks this file's SpacingBetweenSlices


def test_enhanced_ct_is_in_position_order(formats):
    path = formats / "dicom/eCT_Supplemental.dcm"
    volume = read(path)
    np.testing.assert_array_equal(volume.data, sitk.GetArrayFromImage(sitk.ReadImage(path))[::-1])
    np.testing.assert_allclose(volume.affine @ [1, 0, 0, 1], [-99.5, 301.5, -159, 1])


def test_enhanced_fieldmap_against_dcm2niix(formats, refusal):
    path = formats / "dicom/philips_enhanced_fieldmap.dcm"
    assert "--frame" in refusal(read, path)
    volume = read(path, frame=1)
    expected = onto(formats / "nifti/Philips_fieldmaphz.nii", volume, labels=False)
    np.testing.assert_allclose(volume.data, expected.data, atol=0.01)  # dcm2niix rounds the slope


@pytest.mark.parametrize(
    ("name", "shape", "side"),
    [
        ("mini-t1-head.tif", (32, 32, 32), 1.5),
        ("snemi-train-labels.tif", (32, 160, 160), 1),
        ("z-series.ome.tif", (5, 167, 439), 1),
        ("multi-channel-z-series.ome.tif", (3, 5, 167, 439), 1),
    ],
)
def test_tiff(formats, name, shape, side):
    volume = read(formats / "tiff" / name)
    with Image.open(formats / "tiff" / name) as file:
        pages = np.stack([np.array(page) for page in ImageSequence.Iterator(file)])
    np.testing.assert_array_equal(volume.data, pages.astype(volume.data.dtype).reshape(shape), strict=True)
    assert volume.spacing == pytest.approx([side] * 3, rel=1e-5)


def test_ome_zarr(formats):
    for path in formats.glob("ome-zarr/*"):
        twin = str(path).replace("zarrjava_v0.4", "zarrjava_v0.5")  # ngff-zarr cannot open the first
        expected = ngff_zarr.from_ngff_zarr(twin).images[1]
        if twin != str(path):
            expected.data = da.from_zarr(path / "1")
        volume = read(path, level=1)
        data = expected.data.transpose(
            [expected.dims.index(axis) for axis in "tczyx" if axis in expected.dims]
        )
        data = data.reshape(volume.data.shape)
        np.testing.assert_array_equal(volume.stored[:, :40, :40], data[:, :40, :40])
        mm = 1e-3 if volume.unit else 1
        assert volume.spacing == pytest.approx([expected.scale[axis] * mm for axis in "zyx"])


@pytest.mark.parametrize("name", ["zarrjava_v0.4", "zarrjava_v0.5", "mni152_axial"])
def test_labels_in_place(formats, tmp_path, snapshot, name):
    path = shutil.copytree(
        formats / f"ome-zarr/{name}.ome.zarr", tmp_path / "a.zarr", copy_function=shutil.copyfile
    )
    for folder in (path, *path.rglob("*")):
        folder.chmod(0o755)
    image = {
        file: content
        for file, content in snapshot(path).items()
        if "labels" not in file and "zmeta" not in file
    }
    store = ResultStore(path, read(path), in_place=True)
    store.create_labels((64, 64, 64))[...] = 7
    store.publish({})
    assert (open_store(path).labels.data == 7).all()
    assert image.items() <= snapshot(path).items()
    labels = ngff_zarr.from_ngff_zarr(str(path / "labels/supervoxels")).images
    assert [level.data.shape[-3:] for level in labels] == [s[-3:] for s in read(path).stored.layout.shapes]
    assert (labels[-1].data == 7).all()
