import dask.array as da
import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import zarr

from adaslic import InputError, Volume, from_labels

FORMS = {
    "uint8": lambda ids: ids.astype("u1"),
    "big-endian Fortran": lambda ids: np.asfortranarray(ids, ">i2"),
    "float": lambda ids: ids.astype("f4"),
    "huge": lambda ids: ids * 2**50 + (ids > 0),
    "beyond int64": lambda ids: np.where(ids > 0, np.uint64(2**64 - 200) + ids.astype("u8"), 0),
    "negative": lambda ids: np.where(ids > 0, ids - 70, 0),
    "Dask float": lambda ids: da.from_array(ids.astype(float), chunks=11),
    "Zarr": lambda ids: zarr.array(ids, chunks=(8, 8, 8)),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_ids_are_kept_whatever_their_type(labels, scan, form):
    given, plain = form(labels), from_labels(labels, scan)
    result, values = from_labels(given, scan), np.asarray(given)
    assert result.labels.dtype.kind in "iu"
    assert result.ids.tolist() == result.features().index.tolist() == np.unique(values[values != 0]).tolist()
    assert result.adjacency()["label_a"].iloc[0] == result.ids[0]
    np.testing.assert_array_equal(result.features(quantiles=0.5), plain.features(quantiles=0.5))
    np.testing.assert_array_equal(result.edge_index(), plain.edge_index())
    np.testing.assert_array_equal(result.paint(pd.Series(plain.ids, result.ids)).data, labels)
    np.testing.assert_array_equal(result.preview().pixels, plain.preview().pixels)


@pytest.mark.parametrize("shift", [0, -3])
def test_zero_can_be_a_region(labels, shift):
    result = from_labels(labels + shift, keep_zero=True)
    assert result.features()["voxels"].to_dict() == pd.Series(labels.ravel() + shift).value_counts().to_dict()
    assert 0 in result.adjacency()["label_a"].to_numpy()
    np.testing.assert_array_equal(result.paint(result.ids + 9).data, labels + shift + 9)


def test_a_saved_nifti_with_an_image_stored_the_other_way_round(labels, scan, tmp_path):
    nib.save(nib.Nifti1Image(labels.T.astype("f4"), scan.affine[:, [2, 1, 0, 3]]), tmp_path / "labels.nii.gz")
    flip = np.diag([1, 1, -1, 1])
    flip[2, 3] = labels.shape[2] - 1
    Volume(scan.data[..., ::-1], affine=scan.affine @ flip).save(tmp_path / "scan.nii.gz")
    result = from_labels(tmp_path / "labels.nii.gz", tmp_path / "scan.nii.gz")
    pd.testing.assert_frame_equal(result.features(), from_labels(labels, scan).features())
    with pytest.raises(InputError, match="is an input"):
        result.paint(result.ids / 2).save(tmp_path / "scan.nii.gz", overwrite=True)


def test_another_tools_store_gives_its_labels_and_its_image(labels, scan, tmp_path):
    root = tmp_path / "theirs.zarr"
    from_labels(labels, scan).save(root, name="cells")
    del zarr.open_group(root / "labels/cells").attrs["adaslic"]
    table = from_labels(root).features()
    np.testing.assert_allclose(
        table[["volume", "mean"]], from_labels(labels, scan).features()[["volume", "mean"]]
    )
    with pytest.raises(InputError, match=r"has the labels \[cells\]"):
        from_labels(root, name="nuclei")


def test_real_stores_with_labels(data_folder):
    stores = [labels.parent for labels in data_folder.glob("formats/ome-zarr/zarrjava*/labels")]
    assert stores
    for store in stores:
        result = from_labels(store)
        inside = np.asarray(result.labels) == result.ids[0]
        assert result.features()["max_1"].iloc[0] == np.asarray(result.image.data)[1][inside].max()


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (np.zeros((4, 5)), "only 0"),
        (np.full((4, 5), 1.5), "holds 1.5"),
        (np.full((4, 5), np.nan), "holds nan"),
        (Volume(np.ones((2, 4, 5)), channel_axis=0), "2 channels"),
        (np.ones((4, 6)), "no geometry"),
        ("missing.nii.gz", "does not exist"),
    ],
)
def test_refusals(labels, cause):
    with pytest.raises(InputError, match=cause):
        from_labels(labels, np.ones((4, 5)))
