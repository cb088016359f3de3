import numpy as np
import pandas as pd
import pytest

from adaslic import Compute, InputError, from_labels


def brute_force(labels, image, spacing):
    faces = []
    for axis, side in enumerate(spacing):
        ids, values = np.moveaxis(labels, axis, 0), np.moveaxis(image.astype(float), axis, 0)
        ends = np.sort([ids[:-1].ravel(), ids[1:].ravel()], axis=0)
        step = abs(values[1:] - values[:-1]).ravel()
        faces.append(
            pd.DataFrame({"a": ends[0], "b": ends[1], "area": np.prod(spacing) / side, "step": step})
        )
    faces = pd.concat(faces).query("a != b and a != 0")
    faces = faces.assign(weighted=faces.area * faces.step, known=faces.area * faces.step.notna())
    sums = faces.groupby(["a", "b"])[["area", "weighted", "known"]].sum()
    counts = faces.groupby(["a", "b"]).size()
    return pd.concat([counts, sums.area, sums.weighted / sums.known], axis=1).reset_index()


@pytest.mark.parametrize("chunks", ["auto", 8])
@pytest.mark.parametrize("planar", [False, True])
def test_agrees_with_brute_force(labels, scan, chunks, planar):
    image = np.where(scan.data > 900, np.nan, scan.data)
    labels, image = (labels[7], image[7]) if planar else (labels, image)
    spacing = (3, 0.75, 0.5)[-labels.ndim :]
    table = from_labels(labels, image, spacing=spacing).adjacency(compute=Compute(chunks))
    assert list(table) == ["label_a", "label_b", "faces", "area", "contrast"]
    np.testing.assert_allclose(table, brute_force(labels, image, spacing))


def test_long_rows_of_noise_with_two_channels():
    rng = np.random.default_rng(0)
    labels, image = rng.integers(0, 3000, (9, 20, 150)), rng.normal(size=(2, 9, 20, 150))
    table = from_labels(labels, image, channel_axis=0).adjacency()
    np.testing.assert_allclose(table.drop(columns="contrast_0"), brute_force(labels, image[1], (1, 1, 1)))


def test_graph_forms_follow_the_feature_rows(labels, scan):
    result = from_labels(labels, scan)
    ids, pairs = result.features().index.to_numpy(), result.adjacency()
    edges, ends = result.edge_index(), pairs[["label_a", "label_b"]].to_numpy().T
    assert edges.dtype == np.int64
    np.testing.assert_array_equal(ids[edges], np.hstack([ends, ends[::-1]]))
    matrix = result.adjacency_matrix(weight="contrast")
    assert matrix.shape == (len(ids), len(ids))
    assert matrix.nnz == 2 * len(pairs)
    np.testing.assert_array_equal(matrix[*edges], np.tile(pairs["contrast"], 2))
    assert result.edge_index(pairs[:3]).shape == (2, 6)
    with pytest.raises(InputError, match="faces, area, contrast"):
        result.adjacency_matrix(pairs, "size")
    with pytest.raises(InputError, match="lacks"):
        result.edge_index(pairs + 1)


def test_regions_that_touch_nothing():
    result = from_labels(np.array([[1, 0], [0, 2]]), np.ones((2, 2)))
    assert result.adjacency().shape == (0, 5)
    assert result.edge_index().shape == (2, 0)
    assert result.adjacency_matrix().toarray().tolist() == [[0, 0], [0, 0]]
