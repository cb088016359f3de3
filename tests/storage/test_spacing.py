"""Sizes and directions that a source leaves out."""

import dicoms
import nibabel as nib
import numpy as np
import pytest
import tifffile
import zarr

from adaslic import Volume, from_labels, read
from adaslic.storage.read import as_volume
from adaslic.storage.resample import onto


def ome_zarr(path, voxels, units, scale=(4, 3, 2)):
    axes = [
        {"name": a, "type": "space"} | ({"unit": u} if u else {}) for a, u in zip("zyx", units, strict=True)
    ]
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": scale}]}
    attributes = {"ome": {"version": "0.5", "multiscales": [{"axes": axes, "datasets": [level]}]}}
    zarr.create_group(path, attributes=attributes).create_array("0", data=voxels)
    return path


@pytest.mark.parametrize(
    ("units", "spacing", "unit"),
    [
        (["decimeter", "nanometer", "foot"], (400, 3e-6, 609.6), "mm"),
        ([None, "micrometer", "micrometer"], (0.004, 0.003, 0.002), None),
        ([None] * 3, (4, 3, 2), None),
    ],
)
def test_units_of_ome_zarr(tmp_path, voxels, units, spacing, unit):
    volume = read(ome_zarr(tmp_path / "a.zarr", voxels, units))
    assert (volume.spacing, volume.unit) == (pytest.approx(spacing), unit)


def slices(folder, voxels):
    for z, plane in enumerate(voxels):
        tifffile.imwrite(folder / f"{z}.tif", plane, resolution=(100, 100), resolutionunit="centimeter")
    return folder


def tiff(**options):
    def write(folder, voxels):
        tifffile.imwrite(folder / "a.tif", voxels, **options)
        return folder / "a.tif"

    return write


def bare_nifti(folder, voxels):
    nib.save(nib.Nifti1Image(voxels.T, None), folder / "a.nii")
    return folder / "a.nii"


def bare_nrrd(folder, voxels):
    header = b"NRRD0004\ntype: short\ndimension: 3\nsizes: 8 7 6\nendian: little\nencoding: raw\n\n"
    (folder / "a.nrrd").write_bytes(header + voxels.tobytes())
    return folder / "a.nrrd"


def converted_slices(folder, voxels):
    read(slices(folder, voxels)).save(folder / "a.zarr")
    return folder / "a.zarr"


def series_with_no_pixel_size(folder, voxels):
    dicoms.write_series(folder, voxels, change=lambda data, z: data.pop("PixelSpacing"))
    return folder


LACKING = {
    "slices": slices,
    "converted": converted_slices,
    "stack": tiff(resolution=(100, 100), resolutionunit="centimeter"),
    "ome-tiff": tiff(ome=True, metadata={"axes": "ZYX", "PhysicalSizeX": 100, "PhysicalSizeY": 100}),
    "imagej": tiff(imagej=True, resolution=(10, 10), metadata={"axes": "ZYX", "unit": "mm"}),
    "nifti": bare_nifti,
    "nrrd": bare_nrrd,
    "frames": lambda folder, voxels: dicoms.write(folder / "a.dcm", voxels, PixelSpacing=[0.1, 0.1]),
    "series": series_with_no_pixel_size,
    "zarr": lambda folder, voxels: ome_zarr(folder / "a.zarr", voxels, [None, "micrometer", "micrometer"]),
}


@pytest.mark.parametrize("kind", LACKING)
def test_a_spacing_that_the_source_lacks_is_saved_and_measured(tmp_path, voxels, kind):
    (folder := tmp_path / "in").mkdir()
    source = LACKING[kind](folder, voxels)
    assert read(source).unit is None
    result = from_labels(np.ones(voxels.shape, int), as_volume(source, spacing=(2, 0.1, 0.1)))
    assert result.features()["world_z"].item() - result.volume.affine[2, 3] == pytest.approx(5)
    for name in ("a.nii", "a.nrrd", "a.tif", "a.zarr"):
        result.save(tmp_path / name)
        labels = tmp_path / name / "labels/supervoxels" if name == "a.zarr" else tmp_path / name
        assert read(labels).spacing == pytest.approx((2, 0.1, 0.1))
    np.testing.assert_array_equal(onto(source, result.volume, labels=True).data, voxels)


@pytest.mark.parametrize("kind", ["zarr", "slices"])
def test_nifti_gets_no_directions_that_its_source_lacks(tmp_path, voxels, kind):
    volume = read(LACKING[kind](tmp_path, voxels))
    volume.save(tmp_path / "a.nii")
    header = nib.load(tmp_path / "a.nii").header
    assert (header["sform_code"], header["qform_code"]) == (0, 0)
    assert header.get_zooms() == pytest.approx(volume.spacing[::-1])
    np.testing.assert_array_equal(onto(tmp_path / "a.nii", volume, labels=True).data, voxels)
    filled = as_volume(volume, spacing=(2, 1, 1))
    filled.save(tmp_path / "b.nii")
    np.testing.assert_array_equal(from_labels(tmp_path / "b.nii", filled).volume.affine, filled.affine)


@pytest.mark.parametrize(("kind", "anatomical"), [("zarr", False), ("slices", False), (None, True)])
def test_nor_does_nrrd(tmp_path, voxels, kind, anatomical):
    volume = read(LACKING[kind](tmp_path, voxels)) if kind else Volume(voxels, affine=np.diag([1, 2, 3, 1]))
    volume.save(tmp_path / "a.nrrd")
    assert (b"left-posterior-superior" in (tmp_path / "a.nrrd").read_bytes()) == anatomical
    np.testing.assert_allclose(read(tmp_path / "a.nrrd").affine, volume.affine)
