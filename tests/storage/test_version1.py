"""Stores that adaslic 0.1.0 wrote. version1_stores.py made them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import adaslic
from adaslic import read

LABELS = "labels/supervoxels"


@pytest.fixture(autouse=True)
def expected(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name("version1_stores.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)
    return dict(np.load("expected.npz"))


def read_all(store):
    result = adaslic.open(store)
    return [np.asarray(data) for data in (result.labels, result.image.data, *result.stages.values())]


@pytest.mark.parametrize("name", ["wide", "small", "level"])
def test_a_result_opens_whole(expected, name):
    result = adaslic.open(f"{name}.zarr")
    np.testing.assert_array_equal(result.labels, expected[f"{name}_labels"])
    np.testing.assert_array_equal(result.image.data, expected[f"{name}_image"])
    assert result.features()["voxels"].sum() == np.count_nonzero(expected[f"{name}_labels"])
    assert result.merge(2).n_segments == 2


def test_stages_and_coarser_levels_open_whole(expected):
    np.testing.assert_array_equal(adaslic.open("small.zarr").stages["edges"], expected["small_edges"])
    for level in range(8):
        labels, step = read(f"wide.zarr/{LABELS}", level=level), 2**level
        np.testing.assert_array_equal(labels.data, expected["wide_labels"][::step, ::step])
        assert read("wide.zarr", level=level).data.max().compute() > 60


@pytest.mark.parametrize(
    "lost",
    [
        "wide.zarr/0/c",
        "wide.zarr/0/c/0/2",
        f"wide.zarr/{LABELS}/*/c",
        f"wide.zarr/{LABELS}/0/c/1/1",
        f"wide.zarr/{LABELS}/0/c/*/3",
        f"wide.zarr/{LABELS}/0/c/1",
        "small.zarr/0/c/1",
        f"small.zarr/{LABELS}/0/c/0/0/0/1",
        f"small.zarr/{LABELS}/extras-a/edges/c",
        f"small.zarr/{LABELS}/extras-a/seeds/c",
    ],
)
def test_lost_chunks_are_missed(refusal, lost):
    for path in list(Path().glob(lost)):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert "damaged" in refusal(read_all, lost.partition("/")[0])


def test_a_lost_chunk_of_the_coarsest_level_is_missed(refusal):
    Path("wide.zarr/7/c/0/0").unlink()
    assert "damaged" in refusal(read("wide.zarr", level=7).data.compute)


def test_an_image_chunk_cut_short_is_refused(refusal):
    chunk = Path("wide.zarr/0/c/0/0")
    chunk.write_bytes(chunk.read_bytes()[:1000])
    assert "damaged" in refusal(read_all, "wide.zarr")


def test_new_labels_join_a_result_and_replace_it_only_when_asked(expected, refusal):
    image = adaslic.Volume(expected["small_image"], (2, 1, 1), channel_axis=0)
    assert "--overwrite" in refusal(adaslic.segment, image, 4, out="small.zarr")
    new = adaslic.segment(image, 4, method="slic", out="small.zarr", name="new")
    np.testing.assert_array_equal(adaslic.open("small.zarr").labels, expected["small_labels"])
    replaced = adaslic.segment(image, 4, method="slic", out="small.zarr", overwrite=True)
    np.testing.assert_array_equal(replaced.labels, new.labels)


def test_new_labels_join_a_result_that_took_its_sizes_for_mm(expected):
    root = json.loads((file := Path("small.zarr/zarr.json")).read_text())
    root["attributes"]["adaslic"]["geometry"]["unit"] = "mm"
    file.write_text(json.dumps(root))
    image = adaslic.Volume(expected["small_image"], (2, 1, 1), channel_axis=0)
    new = adaslic.segment(image, 4, method="slic", out="small.zarr", name="new")
    np.testing.assert_array_equal(new.labels, adaslic.segment(image, 4, method="slic").labels)
    np.testing.assert_array_equal(adaslic.open("small.zarr").labels, expected["small_labels"])
