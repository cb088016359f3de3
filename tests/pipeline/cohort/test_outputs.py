"""What a batch may replace, and what it must."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import adaslic
from adaslic import InputError


@pytest.mark.parametrize(
    ("format", "mask"), [("nifti", "out/a.nii.gz"), ("zarr", "out/a.zarr/labels/supervoxels")]
)
def test_one_cases_output_never_replaces_anothers_mask(scan, run, format, mask):
    scan("a.nii"), scan("b.nii", 1)
    run(["a.nii"], format=format)
    before = np.array(adaslic.read(mask).data)
    Path("m.csv").write_text(f"id,image,mask\na,a.nii,\nb,b.nii,{mask}\n")
    summary = run("m.csv", format=format, size=5)
    assert summary["status"].to_dict() == {"a": "failed", "b": "done"}
    assert "is an input" in summary.at["a", "error"]
    assert_array_equal(adaslic.read(mask).data, before)


def test_a_summary_that_serves_as_the_manifest_is_not_replaced(scan, run):
    scan("scans/a.nii")
    run()
    Path("out/summary.csv").write_text(text := "id,image,note\na,../scans/a.nii,mine\n")
    with pytest.raises(InputError, match="is an input"):
        run("out/summary.csv")
    assert Path("out/summary.csv").read_text() == text


@pytest.mark.parametrize("array", ["0", "labels/supervoxels/0"])
def test_a_store_that_lost_chunks_is_made_again(scan, run, array):
    scan("scans/a.nii")
    run()
    table = adaslic.open("out/a.zarr").features()
    shutil.rmtree(f"out/a.zarr/{array}/c")
    assert [run().at["a", "status"] for _ in range(2)] == ["done", "skipped"]
    assert adaslic.open("out/a.zarr").features().equals(table)


def test_channels_take_a_window_each(scan, run):
    images, windows = [scan("ct.nii"), scan("pet.nii", 1)], [(0, 100), None]
    Path("m.csv").write_text("id,channel:ct,channel:pet\na,ct.nii,pet.nii\n")
    with pytest.raises(InputError, match="ambiguous"):
        run("m.csv", window=(0, 100))
    assert not Path("out").exists()
    for features in (False, True):  # the second run reuses the labels
        assert run("m.csv", window=windows, format="nifti", features=features).at["a", "status"] == "done"
    expected = adaslic.segment(images, method="slic", size=8, window=windows)
    assert_array_equal(adaslic.read("out/a.nii.gz").data, expected.labels)
