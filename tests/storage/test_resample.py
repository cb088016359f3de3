import logging

import dask.array as da
import ngff_zarr
import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

from adaslic import Volume, from_labels, read
from adaslic.storage.boxes import tiles
from adaslic.storage.read import as_volume
from adaslic.storage.resample import onto


def test_the_same_grid_is_untouched(scan, caplog):
    caplog.set_level(logging.INFO, "adaslic")
    rounded = Volume(scan.data, affine=scan.affine.astype("f4"))
    assert onto(rounded, scan, labels=True) is rounded
    assert onto(scan.data, scan, labels=True).data is scan.data
    assert not caplog.text


@pytest.mark.parametrize("labels", [True, False])
def test_flips_and_permutations_are_exact(scan, caplog, labels):
    caplog.set_level(logging.INFO, "adaslic")
    to_scan = np.array([[0, -1, 0, 5], [0, 0, 1, 0], [1, 0, 0, 0], [0, 0, 0, 1]])
    turned = Volume(scan.data[::-1].transpose(2, 0, 1), affine=(scan.affine @ to_scan).astype("f4"))
    back = onto(turned, scan, labels)
    np.testing.assert_array_equal(back.data, scan.data, strict=True)
    assert "resampled" in caplog.text


@pytest.fixture
def other_grid(scan):
    to_scan = np.array(
        [[0.41, 0.05, 0, -1.303], [0, 0.63, 0.1, -0.704], [0.02, 0, 0.77, 0.205], [0, 0, 0, 1]]
    )
    return Volume(np.zeros((19, 14, 12), "u1"), affine=scan.affine @ to_scan)


@pytest.mark.parametrize(
    ("labels", "interpolator", "outside"),
    [(True, sitk.sitkNearestNeighbor, 0), (False, sitk.sitkLinear, np.nan)],
)
def test_agrees_with_simpleitk(tmp_path, scan, other_grid, labels, interpolator, outside):
    scan.save(tmp_path / "scan.mha")
    other_grid.save(tmp_path / "grid.mha")
    moving, grid = (sitk.ReadImage(tmp_path / name) for name in ("scan.mha", "grid.mha"))
    expected = sitk.Resample(moving, grid, sitk.Transform(), interpolator, outside, sitk.sitkFloat32)
    np.testing.assert_allclose(
        onto(scan, other_grid, labels).data, sitk.GetArrayFromImage(expected), atol=1e-3
    )


@pytest.mark.parametrize("labels", [True, False])
def test_lazy_and_eager_agree_bit_for_bit(tmp_path, scan, other_grid, labels):
    both = scan.with_data(np.stack([scan.data, scan.data[::-1]]), 0)
    eager = onto(both, other_grid, labels).data
    graph = onto(both.with_data(da.from_array(both.data, 3), 0), other_grid, labels)
    np.testing.assert_array_equal(graph.data.compute(), eager, strict=True)
    both.save(tmp_path / "scan.zarr")
    stored = onto(tmp_path / "scan.zarr", other_grid, labels).stored
    for box in tiles(eager.shape, (1, 7, 9, 5)):
        np.testing.assert_array_equal(stored[box], eager[box], strict=True)


def test_channels_from_another_grid_are_nan_outside_it(tmp_path, scan):
    scan.save(tmp_path / "t1.nii")
    Volume(scan.data[:3], affine=scan.affine).save(tmp_path / "t2.nrrd")
    volume = as_volume([tmp_path / "t1.nii", tmp_path / "t2.nrrd"])
    np.testing.assert_array_equal(volume.data[1, :3], scan.data[:3])
    assert np.isnan(volume.data[1, 3:]).all()
    assert len(volume.sources) == 2


def test_a_slice_saved_one_voxel_deep_fits_its_2d_source(tmp_path, scan):
    plane = Volume(scan.data[0], affine=scan.affine)
    plane.save(tmp_path / "mask.nrrd")
    assert read(tmp_path / "mask.nrrd").shape == (1, 7, 8)
    np.testing.assert_array_equal(onto(tmp_path / "mask.nrrd", plane, True).data, plane.data, strict=True)


def test_refusals(refusal, scan):
    assert "no geometry" in refusal(onto, scan.data[1:], scan, True)
    far = scan.affine.copy()
    far[:3, 3] += 1000
    assert "do not overlap" in refusal(onto, Volume(scan.data, affine=far), scan, True)
    assert "a slice" in refusal(onto, Volume(scan.data[0], affine=scan.affine), scan, True)
    corner = np.zeros(scan.shape, bool)
    corner[-1, -1, -1] = True
    assert "lies outside" in refusal(
        onto, scan.with_data(corner), Volume(scan.data[:3], None, scan.affine), True
    )


@pytest.mark.parametrize("name", ["mask.nii", "mask.nrrd"])
def test_an_array_saved_with_the_identity_is_matched_voxel_for_voxel(tmp_path, scan, name):
    if name.endswith(".nii"):
        nib.save(nib.Nifti1Image(scan.data.T, np.eye(4)), tmp_path / name)
    else:
        sitk.WriteImage(sitk.GetImageFromArray(scan.data), tmp_path / name)
    np.testing.assert_array_equal(onto(tmp_path / name, scan, True).data, scan.data)
    np.testing.assert_array_equal(onto(scan, read(tmp_path / name), False).data, scan.data)
    np.testing.assert_array_equal(from_labels(tmp_path / name, scan).volume.affine, scan.affine)


def test_a_true_identity_still_follows_its_flipped_twin(tmp_path, voxels):
    plain = nib.Nifti1Image(voxels.T, np.eye(4))
    nib.save(plain, tmp_path / "plain.nii")
    nib.save(plain.as_reoriented([[0, -1], [1, 1], [2, 1]]), tmp_path / "flipped.nii")
    np.testing.assert_array_equal(
        onto(tmp_path / "flipped.nii", read(tmp_path / "plain.nii"), True).data, voxels
    )


def test_the_directions_that_ome_zarr_lacks_are_not_guessed(tmp_path, refusal, scan):
    image = ngff_zarr.to_ngff_image(scan.data, "zyx", dict(zip("zyx", scan.spacing, strict=True)))
    ngff_zarr.to_ngff_zarr(str(tmp_path / "a.zarr"), ngff_zarr.to_multiscales(image, []))
    store = read(tmp_path / "a.zarr")
    np.testing.assert_array_equal(onto(scan, store, True).data, scan.data)
    assert "no directions" in refusal(onto, Volume(scan.data[:3], affine=scan.affine), store, True)
    np.testing.assert_array_equal(
        onto(Volume(scan.data[:3], None, store.affine), store, True).data[:3], scan.data[:3]
    )


@pytest.mark.parametrize("width", [6, 8])
def test_an_array_from_nibabel_is_not_laid_on_a_file_transposed(tmp_path, refusal, voxels, oblique, width):
    nib.save(nib.Nifti1Image(voxels[..., :width].T, oblique), path := tmp_path / "scan.nii")
    mask = nib.load(path).get_fdata() > 500
    assert "array.T" in refusal(onto, mask, read(path), True)
    assert "array.T" in refusal(from_labels, mask, path)
    np.testing.assert_array_equal(onto(mask.T, read(path), True).data, voxels[..., :width] > 500)
