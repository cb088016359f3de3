from pathlib import Path

import numpy as np
import pytest
from pydicom import Dataset, FileMetaDataset, uid

from adaslic import InputError
from adaslic.pipeline.cohort import members
from adaslic.storage.ledger import Record
from adaslic.storage.location import Location
from adaslic.storage.manifest import Case


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def touch(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"x")


def dicom(path, series, z=0):
    data = Dataset()
    data.file_meta = FileMetaDataset()
    data.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    data.set_pixel_data(np.random.default_rng(z).integers(0, 99, (20, 21), "i2"), "MONOCHROME2", 16)
    data.update({"SOPClassUID": uid.CTImageStorage, "SeriesInstanceUID": series, "PatientName": "Doe^Jane"})
    data.update({"PatientID": "MRN4711", "StudyDate": "20240506", "SeriesDescription": "Doe follow-up"})
    data.update({"ImagePositionPatient": [0, 0, z], "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]})
    touch(path)
    data.save_as(path, enforce_file_format=True)


def named(inputs, earlier=(), out="out"):
    records = [Record(case.id, str(case.source), "", "") for case in earlier]
    return members.with_ids(members.find_cases(inputs, Location.of(out), None, None), records)


def ids(*arguments, **options):
    return [case.id for case in named(*arguments, **options)]


def test_an_untidy_folder():
    scans = [
        "A.NII.GZ",
        "b.mhd",
        "c.png",
        "d.zarr/zarr.json",
        "plain/.zarray",
        "s1/anat/image.nrrd",
        "s2/image.tif",
    ]
    strays = ["A.json", "A.png", "b.raw", "notes.txt", "README", "._A.NII.GZ", ".git/x.nii", "__MACOSX/x.nii"]
    others = ["d.zarr/labels/x/zarr.json", "ct/thumb.jpg", "out/x.nii", "old/.adaslic-batch/x", "old/x.nii"]
    touch(*(f"scans/{name}" for name in scans + strays + others))
    for z in range(3):
        dicom(f"scans/ct/IM{z}", "1.2", z)
        dicom(f"scans/xrays/{z}.dcm", f"1.{z}")
    Path("scans/s1/up").symlink_to("..")
    expected = [
        "A",
        "b",
        "c",
        "ct",
        "d",
        "plain",
        "s1/anat/image",
        "s2/image",
        "xrays/0",
        "xrays/1",
        "xrays/2",
    ]
    assert sorted(ids("scans", out="scans/out")) == expected
    Path("scans/s1/up").unlink()
    touch("scans/s2/e.nii")
    assert ids("scans/**/*.nii", out="scans/out") == ["s2/e"]


def test_dicom_patients_stay_out_of_outputs_and_logs(run, caplog):
    for z in range(4):
        dicom(f"scans/good/IM{z}", "1.2", z)
        dicom(f"scans/two/IM{z}", f"1.{z // 2}", z)
    with caplog.at_level("INFO"):
        summary = run(size=4, features=True)
    assert summary["status"].to_dict() == {"good": "done", "two": "failed"}
    assert "--series" in summary.at["two", "error"]
    written = b"".join(file.read_bytes() for file in Path("out").rglob("*") if file.is_file())
    for private in (b"Doe^", b"Doe follow", b"MRN4711", b"20240506"):
        assert private not in written + caplog.text.encode()


@pytest.mark.parametrize("inputs", ["data", "data/*/*/image.nii.gz"])
def test_ids_do_not_depend_on_the_other_matches(inputs):
    touch("data/site1/a/image.nii.gz")
    assert ids(inputs) == ["site1/a/image"]
    touch("data/site2/a/image.nii.gz")
    assert ids(inputs) == ["site1/a/image", "site2/a/image"]


def test_a_newcomer_never_takes_an_id():
    touch("a/image.nii", "b/image.nii", "a/image.nrrd")
    assert ids(["a/image.nii", "b/image.nii"]) == ["a/image", "b/image"]
    first = named(["a/image.nii"])
    assert ids(["b/image.nii", "a/image.nii"], first) == ["b/image", "image"]
    assert ids("a", first) == ["image", "image.nrrd"]
    assert ids("b", first) == ["image.nii"]


def test_a_moved_folder_keeps_its_ids():
    touch("a/x.nii")
    first = named("a")
    Path("a").rename("b")
    assert ids("b", first) == ["x"]


def test_outputs_are_distinct_and_inside_the_folder():
    awkward = [
        "a",
        "A",
        "../x",
        "_x",
        "/etc/x",
        "a/b",
        "a_b",
        "..",
        "=1+1",
        "<b>",
        "é",
        "e\u0301",
        "x" * 300,
        "x" * 301,
    ]
    cases = [Case(id_, (Location.of("x.nii"),)) for id_ in [*awkward, "summary.csv"]]
    paths = members.outputs(cases, "{id}/labels.nii", "slic", [], ["summary.csv"])
    folders = {path.casefold().removesuffix("/labels.nii") for path in paths}
    assert len(folders - {"summary.csv"}) == len(cases)
    assert not any("/" in name or name.startswith(".") or len(name) > 200 for name in folders)
    records = [Record(case.id, "", path, "") for case, path in zip(cases, paths, strict=True)]
    assert members.outputs(cases[::-1], "{id}/labels.nii", "slic", records, ["summary.csv"]) == paths[::-1]


@pytest.mark.parametrize(
    "pattern", ["labels", "{method}", "{age}", "{id", "{id.real}", "../{id}", "/tmp/{id}"]
)
def test_a_bad_pattern_is_refused(pattern):
    with pytest.raises(InputError, match="pattern"):
        members.checked_pattern(pattern, None)
