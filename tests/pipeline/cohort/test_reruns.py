"""A rerun reports each case's own files, whatever has happened to them or to the folder's state."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import adaslic
from adaslic.pipeline.cohort.batch import _chosen
from adaslic.pipeline.cohort.upgrade import old_recipe
from adaslic.pipeline.segment import request_for

HEADER = "id,image,channel:pet,mask,truth"
STATE = Path("out/.adaslic-batch")


@pytest.fixture
def twins(scan):
    """Two label images that can play any role, with the same size and time."""
    for name, axis in (("a.nii", 0), ("b.nii", 1)):
        scan(name, data=(np.indices((20, 21, 22))[axis] // 5).astype("u1"))
        os.utime(name, (1_700_000_000, 1_700_000_000))


def assert_as_new(run, inputs):
    again, new = (run(inputs, out, format="nifti", features=True) for out in ("out", "new"))
    pd.testing.assert_frame_equal(again.drop(columns="seconds"), new.drop(columns="seconds"))
    assert Path("out/features.csv").read_bytes() == Path("new/features.csv").read_bytes()


@pytest.mark.usefixtures("twins")
@pytest.mark.parametrize("column", range(4))
def test_a_row_that_names_another_file_of_the_same_size_and_time_is_redone(run, column):
    row = ["a.nii"] * 4
    Path("m.csv").write_text(f"{HEADER}\np,{','.join(row)}")
    assert run("m.csv", format="nifti", features=True).at["p", "status"] == "done"
    row[column] = "b.nii"
    Path("m.csv").write_text(f"{HEADER}\np,{','.join(row)}")
    assert_as_new(run, "m.csv")


def relink(other, path):
    Path(path).unlink()
    Path(path).symlink_to(other)


@pytest.mark.usefixtures("twins")
@pytest.mark.parametrize("put_in_place", [shutil.copy2, os.replace, relink])
@pytest.mark.parametrize("largest_read", [2**31, 0])
def test_another_file_under_the_same_name_is_noticed(run, put_in_place, largest_read, monkeypatch):
    monkeypatch.setattr("adaslic.storage.stamps._LARGEST_READ", largest_read)
    assert [run(["a.nii"], format="nifti").at["a", "status"] for _ in range(2)] == ["done", "skipped"]
    put_in_place("b.nii", "a.nii")
    assert_as_new(run, ["a.nii"])


@pytest.mark.usefixtures("twins")
def test_a_twin_does_not_push_an_earlier_case_out_of_the_reports(run):
    run(["a.nii"], format="nifti")
    assert run(["b.nii"], format="nifti")["status"].to_dict() == {"b": "done", "a": "earlier"}


def test_a_copied_cohort_is_read_once_and_not_redone(scan, run, monkeypatch):
    scan("scans/a.nii"), scan("scans/b.zarr", 1)
    run(format="nifti")
    shutil.copytree("scans", "moved")
    shutil.rmtree("scans")
    assert run("moved", format="nifti")["status"].tolist() == ["skipped", "skipped"]
    monkeypatch.setattr("adaslic.storage.stamps._checksum", None)
    assert run("moved", format="nifti")["status"].tolist() == ["skipped", "skipped"]


def change_a_digit(file):
    file.write_bytes(
        file.read_bytes().replace(b'"mask_share": 1', b'"mask_share": 3').replace(b"\1\0", b"\3\0")
    )


def make_a_folder(file):
    file.unlink()
    file.mkdir()


@pytest.mark.parametrize("pattern", ["*.json", "*.parquet", "*.jpg", "reports/*"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda file: file.write_bytes(file.read_bytes()[:99]),
        lambda file: file.write_text("[]"),
        change_a_digit,
        Path.unlink,
        make_a_folder,
    ],
)
def test_damaged_state_is_made_again(scan, run, pattern, damage):
    def reports():
        pictures = [line for line in Path("out/report.html").read_text().splitlines() if "<img" in line]
        return pictures, Path("out/features.csv").read_text(), Path("out/edges.csv").read_text()

    scan("scans/a.nii")
    options = {"format": "nifti", "features": True, "edges": True}
    first, before = run(**options), reports()
    for file in list(STATE.rglob(pattern)):
        damage(file)
    pd.testing.assert_frame_equal(*(s.drop(columns=["seconds", "status"]) for s in (run(**options), first)))
    assert reports() == before
    assert run(**options).at["a", "status"] == "skipped"


def test_damaged_state_gives_no_claim_to_someone_elses_result(scan, run):
    scan("scans/a.nii")
    theirs = adaslic.segment("scans/a.nii", 3, method="slic")
    theirs.save("out/a.nii.gz")
    for _ in range(2):
        assert run(format="nifti").at["a", "status"] == "failed"
        for file in STATE.glob("*/*"):
            file.write_bytes(b"")
    assert_array_equal(adaslic.read("out/a.nii.gz").data, theirs.labels)


def test_an_earlier_cases_damaged_table_is_named_and_stops_nothing(scan, run):
    scan("monday/a.nii"), scan("tuesday/b.nii", 1)
    run("monday", format="nifti", features=True)
    next(STATE.rglob("*.parquet")).write_bytes(b"")
    summary = run("tuesday", format="nifti")
    assert summary["status"].to_dict() == {"b": "done", "a": "earlier"}
    assert "features are damaged" in summary.at["a", "notes"]
    assert set(pd.read_csv("out/features.csv")["id"]) == {"b"}


def test_a_new_release_redoes_its_inputs_and_keeps_the_earlier_cases(scan, run, monkeypatch):
    scan("monday/a.nii"), scan("tuesday/b.nii", 1)
    run("monday", format="nifti"), run("tuesday", format="nifti")
    note = f"Made by adaslic {adaslic.__version__}."
    monkeypatch.setattr(adaslic, "__version__", "99")
    summary = run("tuesday", format="nifti")
    assert summary[["status", "notes"]].to_numpy().tolist() == [["done", ""], ["earlier", note]]


@pytest.fixture
def old_folder(scan):
    """As 0.1.0 left it after these runs of the default method, with --format nifti:

    1. coarse, at size 30.
    2. At size 20, with --features: kept and gone, which had a truth and the same size and time; misnamed;
       and two, which failed with its DICOM series' descriptions in the message.
    3. The same, with misnamed now called renamed.
    """
    shutil.copytree(Path(__file__).with_name("release_0_1_0"), "out")
    for file in STATE.glob("cases/*.json"):
        file.write_text(file.read_text().replace("STUDY", json.dumps(Path.cwd().as_posix())[1:-1]))
    scan("scans/kept.nii"), scan("scans/renamed.nii", 3)


@pytest.mark.usefixtures("old_folder")
def test_a_folder_of_the_first_release_loses_nothing(run):
    old, rows = (
        pd.read_csv("out/summary.csv", index_col="id"),
        pd.read_csv("out/features.csv", index_col="id"),
    )
    untouched = {name: Path(f"out/{name}.nii.gz").read_bytes() for name in ("gone", "coarse", "misnamed")}
    for status in ("done", "skipped"):
        summary = run(format="nifti", method="refined", size=20)
        assert summary["status"].to_dict() == {"kept": status, "renamed": status, "gone": "earlier"}
    assert summary.at["gone", "mean_achievable_dice"] == pytest.approx(old.at["gone", "mean_dice"])
    assert "mean_dice" not in summary
    features = pd.read_csv("out/features.csv", index_col="id")
    pd.testing.assert_frame_equal(features.loc["gone", rows.columns], rows.loc["gone"], check_dtype=False)
    assert untouched == {name: Path(f"out/{name}.nii.gz").read_bytes() for name in untouched}
    assert_array_equal(
        adaslic.read("out/kept.nii.gz").data, adaslic.segment("scans/kept.nii", size=20).labels
    )
    assert Path("out/report.html").read_text().count("base64,/9j/") == 3
    assert not [
        file for file in Path("out").rglob("*.*") if file.is_file() and b"ACC4711" in file.read_bytes()
    ]


@pytest.mark.usefixtures("old_folder")
def test_cases_of_the_first_release_count_only_under_their_own_settings(run):
    for size, others in ((25, []), (30, ["coarse"]), (20, ["gone"])):
        assert run(format="nifti", method="refined", size=size).index.tolist()[2:] == others


@pytest.mark.parametrize(
    ("settings", "recipe"),
    [
        ({"method": "slic", "n_segments": 50, "window": (-160, 240)}, "6d7dd398eed372bd3b85e66a"),
        ({"method": adaslic.AdaSLIC(canny=adaslic.Canny(sigma=2))}, "408bf5c7d55580e24afdd5d6"),
        ({"method": "ltridp", "per_slice": True}, "4d5886bcdfcc9168bcf6bd24"),
        ({"method": "dbscan", "size": 8}, "0258747d1c153686fd237790"),
        ({"compactness": 5, "mask_label": 2}, "587e1e311c23f3e3cc2d0942"),
    ],
)
def test_the_settings_of_the_first_release_are_recognised(settings, recipe):
    assert old_recipe(_chosen(request_for(**settings).describe()), "{id}.zarr", "supervoxels") == recipe
