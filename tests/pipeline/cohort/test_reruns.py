"""A rerun reports each case's own files, whatever has happened to them or to the folder's state."""

import json
import os
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import adaslic
from adaslic.pipeline.cohort.batch import _chosen
from adaslic.pipeline.cohort.upgrade import old_recipe
from adaslic.pipeline.segment import request_for
from adaslic.storage import files
from adaslic.storage.location import Location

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
@pytest.mark.parametrize("damaged", [False, True])
def test_what_the_first_release_made_is_kept_when_it_is_redone(run, monkeypatch, damaged):
    monkeypatch.setattr(adaslic, "__version__", "99")
    old = {name: Path("out", name).read_bytes() for name in ("kept.nii.gz", "renamed.nii.gz", "features.csv")}
    for file in STATE.glob("cases/*.json"):
        if damaged and json.loads(file.read_text())["id"] == "renamed":
            file.write_text("")
    kept, summary = Path("out/earlier-releases/0.1.0"), pd.read_csv("out/summary.csv")
    for inputs, size in (("scans", 20), (".", 8)):
        assert run(inputs, format="nifti", size=size)["status"].tolist() == ["done", "done"]
        assert {file.name for file in kept.iterdir()} == {*old, "summary.csv"}
        assert {name: (kept / name).read_bytes() for name in old} == old
    assert Path("out/kept.nii.gz").read_bytes() != old["kept.nii.gz"]
    pd.testing.assert_frame_equal(pd.read_csv(kept / "summary.csv"), summary.drop(columns="error"))
    assert b"ACC4711" not in (kept / "summary.csv").read_bytes()


def contents(place):
    names = [f"/{name}" for name in place.files()] if place.is_folder() else [""]
    return {name: files.read(replace(place, url=place.url + name)) for name in names}


@pytest.mark.parametrize("output", ["a.zarr", "a.nii.gz"])
@pytest.mark.parametrize("remote", [False, True])
def test_an_upgrade_that_is_killed_while_it_copies_loses_nothing(
    scan, run, monkeypatch, request, remote, output
):
    options = request.getfixturevalue("s3") if remote else None
    out = Location.of("s3://bucket/out[1]" if remote else "out[1]", options)
    kept, copy_to = out / "earlier-releases" / adaslic.__version__, Location.copy_to
    again = partial(run, out=out.url, pattern="{id}" + output[1:], features=True, storage_options=options)

    def killed(source, target):
        if source.name != output:
            return copy_to(source, target)
        if source.is_folder():
            copy_to(source / "0", target / "0")
        raise KeyboardInterrupt

    scan("scans/a.nii")
    again()
    old = {name: contents(out / name) for name in (output, "features.csv")}
    monkeypatch.setattr(adaslic, "__version__", "99")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Location, "copy_to", killed)
        again(size=5)
    with pytest.raises(adaslic.InputError):
        adaslic.read((kept / output).url, storage_options=options)
    assert again(size=5).at["a", "status"] == "done"
    assert {name: contents(kept / name) for name in old} == old
    assert all(contents(out / name) != old[name] for name in old)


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
