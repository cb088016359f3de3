import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from adaslic import Compute, InputError, from_labels


@pytest.fixture
def result(labels, scan):
    return from_labels(labels, scan)


def test_a_series_is_matched_by_label_and_an_array_by_row(result, labels):
    halves = pd.Series(result.ids / 2, result.ids)
    for values in (halves.sample(frac=1, random_state=0), halves.to_numpy(), list(halves), halves.to_dict()):
        np.testing.assert_array_equal(result.paint(values, compute=Compute(chunks=8)).data, labels / 2)


def test_rows_become_channels(result, labels):
    table = pd.DataFrame({"id": result.ids, "even": result.ids % 2 == 0}, result.ids)[::-1]
    painted = result.paint(table, fill=np.nan)
    assert painted.channel_axis == 0
    np.testing.assert_array_equal(painted.data, np.where(labels, [labels, labels % 2 == 0], np.nan))


@pytest.mark.parametrize(("value", "fill", "dtype"), [(True, 0, "u1"), (3, -1, "i2"), (2**40 + 1, 0, "i8")])
def test_whole_numbers_stay_exact_in_a_narrow_type(result, labels, value, fill, dtype):
    painted = result.paint([value] * result.n_segments, fill).data
    assert painted.dtype == dtype
    np.testing.assert_array_equal(painted, np.where(labels, value, fill))


def test_pandas_own_types_are_numbers_too(result, labels):
    for dtype in ("Int64", "category"):
        np.testing.assert_array_equal(result.paint(pd.Series(result.ids, result.ids, dtype)).data, labels)


def test_it_saves_with_the_sources_geometry(result, labels, scan, tmp_path):
    result.paint(result.ids / 2).save(tmp_path / "half.nii.gz")
    saved = nib.load(tmp_path / "half.nii.gz")
    np.testing.assert_array_equal(saved.get_fdata().T, labels / 2)
    np.testing.assert_allclose(saved.affine, scan.affine[:, [2, 1, 0, 3]])


def test_refusals(result):
    ids = result.ids
    for values, cause in [
        (np.ones(len(ids) + 1), f"each of {len(ids)} supervoxels"),
        (1.5, "each of"),
        (pd.Series(np.ones(len(ids))), "matched by label"),
        (pd.Series(1, ids[1:]), f"label {ids[0]} has no value"),
        (pd.Series(1, [*ids, 1]), "there is no label 1"),
        (pd.Series(1, [*ids, ids[0]]), "more than one row"),
        (pd.Series("liver", ids), "needs numbers"),
    ]:
        with pytest.raises(InputError, match=cause):
            result.paint(values)


def test_labels_that_were_edited_are_noticed():
    result = from_labels(labels := np.array([[1, 2]]))
    labels[0, 0] = 10**9
    with pytest.raises(InputError, match="have changed"):
        result.paint([1, 2])
