import logging

import dask.array as da
import numpy as np
import pytest
import SimpleITK as sitk

from adaslic import Volume, read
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
