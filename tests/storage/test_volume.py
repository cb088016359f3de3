import pickle

import dask.array as da
import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

from adaslic import Volume, read
from adaslic.storage.read import as_volume


def test_default_affine_follows_the_spacing():
    volume = Volume(np.zeros((4, 5, 6)), spacing=(3, 2, 1))
    assert (volume.affine @ [1, 1, 1, 1]).tolist() == [1, 2, 3, 1]
    assert not volume.has_geometry
    assert (Volume(np.zeros((4, 5)), spacing=(3, 2)).affine @ [0, 1, 1, 1]).tolist() == [2, 3, 0, 1]


def test_spacing_comes_from_the_affine(scan):
    assert scan.spacing == (3, 0.75, 0.5)
    assert scan.has_geometry


@pytest.mark.parametrize(
    ("image", "options", "cause"),
    [
        (np.zeros((4, 4), complex), {}, "Complex"),
        (np.zeros(4), {}, "2 or 3 spatial axes"),
        (np.zeros((2, 3, 4, 5)), {}, "channel_axis"),
        (np.zeros((0, 4)), {}, "empty"),
        (np.full((4, 4), "a"), {}, "numbers"),
        (np.zeros((4, 4)), {"channel_axis": 0}, "2 or 3 spatial axes"),
        (np.zeros((4, 4, 4)), {"channel_axis": 3}, "not an axis"),
        (np.zeros((4, 4)), {"spacing": (1, 1, 1)}, "spacing"),
        (np.zeros((4, 4)), {"spacing": (1, 0)}, "spacing"),
        (np.zeros((4, 4)), {"spacing": (1, np.nan)}, "spacing"),
        (np.zeros((4, 4)), {"spacing": "wide"}, "spacing"),
        ([], {}, "empty"),
        (None, {}, "NoneType"),
        ([np.zeros((4, 4)), np.zeros((4, 5))], {}, "no geometry"),
    ],
)
def test_bad_arrays_are_refused(refusal, image, options, cause):
    assert cause in refusal(as_volume, image, **options)


def test_numpy_input_is_neither_copied_nor_guessed_at():
    array = np.asfortranarray(np.zeros((8, 9, 3)))
    array.flags.writeable = False
    assert as_volume(array).data is array
    assert as_volume(array).shape == (8, 9, 3)
    colour = as_volume(array, channel_axis=-1)
    assert colour.shape == (8, 9)
    assert np.shares_memory(colour.data, array)


def test_masked_entries_become_nan():
    assert np.isnan(as_volume(np.ma.masked_equal([[1, 2], [3, 4]], 2)).data).tolist() == [[0, 1], [0, 0]]


def test_spacing_override_leaves_the_file_geometry(tmp_path, scan):
    scan.save(tmp_path / "scan.nii")
    volume = as_volume(tmp_path / "scan.nii", spacing=(1, 1, 1))
    assert volume.spacing == (1, 1, 1)
    for name in ("labels.nii", "labels.zarr", "labels.nrrd", "labels.tif"):
        volume.with_data(scan.data, labels=True).save(tmp_path / name)
        np.testing.assert_allclose(read(tmp_path / name).affine, scan.affine, atol=1e-5)


def test_spacing_becomes_the_geometry_of_a_bare_array(voxels):
    assert as_volume(voxels, spacing=(3, 2, 1)).voxel_size == (3, 2, 1)


INDEX = st.integers(-4, 3) | st.slices(6)


@given(st.tuples(INDEX, INDEX, INDEX))
def test_stored_reader_indexes_like_numpy(index):
    data = np.arange(4 * 5 * 6, dtype=">u2").reshape(4, 5, 6)
    volume = as_volume(zarr.create_array({}, data=data, chunks=(2, 2, 2), zarr_format=2), channel_axis=2)
    box = pickle.loads(pickle.dumps(volume.stored))[index]
    np.testing.assert_array_equal(box, np.moveaxis(data, 2, 0)[index])
    assert box.dtype.isnative


def test_a_list_is_channels_and_stays_lazy(voxels):
    stored = as_volume([zarr.array(voxels), zarr.array(voxels.astype("f4") / 2)])
    assert stored.channel_axis == 0
    assert isinstance(stored.data, da.Array)
    np.testing.assert_array_equal(stored.stored[:, 1:3], np.stack([voxels, voxels / 2])[:, 1:3])
    mixed = as_volume([voxels, da.from_array(voxels)])
    assert isinstance(mixed.data, da.Array)
    assert as_volume([voxels, voxels]).data.shape == (2, 6, 7, 8)


def test_named_axes_of_a_plain_zarr_array_are_not_taken_as_z(tmp_path, refusal, voxels):
    zarr.create_array(tmp_path / "a.zarr", data=voxels, dimension_names=["time", "Y", "X"])
    assert "6 frames" in refusal(read, tmp_path / "a.zarr")
    zarr.create_array(tmp_path / "b.zarr", data=voxels, dimension_names=["y", "x", "channel"])
    assert read(tmp_path / "b.zarr").data.shape == (8, 6, 7)


def test_channel_axis_applies_to_a_bare_zarr_path_but_not_to_a_scan(tmp_path, refusal, scan):
    zarr.save(tmp_path / "a.zarr", np.stack([scan.data, scan.data + 1], axis=-1))
    np.testing.assert_array_equal(as_volume(tmp_path / "a.zarr", channel_axis=-1).stored[1], scan.data + 1)
    scan.save(tmp_path / "a.nii")
    assert "its own axes" in refusal(as_volume, tmp_path / "a.nii", channel_axis=-1)
