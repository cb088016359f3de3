import ntpath
import os
from types import SimpleNamespace

import pytest

from adaslic.storage.location import Location
from adaslic.storage.manifest import _path, read_manifest

CLEAN = "id,image,mask\n007,scans/a.nii.gz,masks/a.nii.gz\nJosé,scans/b c.nii.gz,\n"


def cases(folder, content):
    (folder / "m.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_manifest(Location.of(folder / "m.csv"))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace(",", ";").replace("\n", "\r\n"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t").replace("\n", "\r"),
        "Knee study, 2024\n\n" + CLEAN.replace("\n", "\n,,\n\n"),
        CLEAN.replace("id,image,mask", ' ID , "Image",MASK ').replace("007,", "007\xa0, "),
        CLEAN.replace("/", "\\").replace("scans", ".\\x\\..\\scans"),
        CLEAN.replace(",\n", "\n"),
        CLEAN.replace("mask\n", "mask,age,#old,,\n").replace("gz\n", "gz,61,old.nii.gz,,\n"),
        CLEAN.replace("mask\n", "mask,note\n").replace("gz\n", 'gz,"tall, 5"" scar\nwas old.nii then"\n'),
        CLEAN.replace("mask\n", "mask,note\n").replace("gz\n", 'gz,a 5" scar\n').rstrip(),
        CLEAN.replace("José", "id,image,mask\nJosé"),
    ],
)
def test_a_spreadsheets_ways_give_the_same_cohort(tmp_path, content):
    assert [
        (case.id, case.source.path, case.mask and case.mask.path) for case in cases(tmp_path, content)
    ] == [
        ("007", tmp_path / "scans/a.nii.gz", tmp_path / "masks/a.nii.gz"),
        ("José", tmp_path / "scans/b c.nii.gz", None),
    ]


def test_channels_truth_and_urls(tmp_path):
    (case,) = cases(tmp_path, "Channel T1,channel:flair,truth,mask\n/data/t1.nii,s3://b/f.nii,t.nii,Auto\n")
    assert case.channels == ("T1", "flair")
    assert [image.url for image in case.images] == ["/data/t1.nii", "s3://b/f.nii"]
    assert (case.truth.path, case.mask) == (tmp_path / "t.nii", "auto")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no column named image"),
        ("a.nii\nb.nii\n", "no column named image"),
        (CLEAN.encode("cp1252"), "CSV UTF-8"),
        (CLEAN.encode("utf-16"), "CSV UTF-8"),
        ("id,image\n1,a.nii\n\n1,b.nii\n", "Lines 2 and 4"),
        ("image,mask\na.nii,l.nii\na.nii,r.nii\n", "its own id"),
        ("image,mask\n,l.nii\n", "Line 2"),
        ("id,image\n1,a,b.nii\n", "more cells than the header"),
        ("image,Image\na.nii,b.nii\n", "two columns"),
        ('id,image,note\na,a.nii,"5 inch\nb,b.nii,ok\n', "Line 2 of"),
        ('id;image;note\ra;a;ok\rb;b;"5 inch\rc;c;ok', "Line 3 of"),
        ('id,image,note\na,a.nii,"5 inch\nb,b.nii,"ok"\nc,c.nii,\n', "quote"),
        ('id,note,image\na,"5 inch,a.nii\nb,7",b.nii\n', "quote"),
        ('id,image,note\na,a.nii,"5 inch\nb,s3://study/series,7"\n', "quote"),
        ('id,image,"note\na,a.nii,ok\n', "quote"),
        ('"Knees\nid,image\na,a.nii\n', "quote"),
        pytest.param('id,image,note\na,a,"5 inch\n' + "b,b,ok\n" * 20_000, "Line 2 of", id="long"),
        ("image,seg\na.nii,b.nii\n", "'channel:seg'"),
    ],
)
def test_an_ambiguous_manifest_is_refused(tmp_path, refusal, content, cause):
    assert cause in refusal(cases, tmp_path, content)


def test_two_stray_quotes_do_not_hide_a_folder_of_slices(tmp_path, refusal):
    (tmp_path / "series").mkdir()
    assert "quote" in refusal(cases, tmp_path, 'id,image,note\na,a.nii,"5 inch\nb,series,7"\n')


@pytest.mark.parametrize(
    ("manifest", "cell", "expected"),
    [
        (r"C:\study\m.csv", r"scans\a.nii", "C:/study/scans/a.nii"),
        (r"C:\study\lists\m.csv", "../a.nii", "C:/study/a.nii"),
        (r"C:\m.csv", r"..\a.nii", "C:/a.nii"),
        (r"C:\study\m.csv", r"D:\scans\a.nii", "D:/scans/a.nii"),
        (r"\\server\share\m.csv", "a.nii", "//server/share/a.nii"),
        (r"C:\study\m.csv", r"\\server\share\a.nii", "//server/share/a.nii"),
        ("s3://study/lists/m.csv", r"..\scans\a.nii", "s3://study/scans/a.nii"),
    ],
)
def test_paths_by_the_rules_of_windows(manifest, cell, expected, monkeypatch):
    windows = SimpleNamespace(path=ntpath, sep="\\", fspath=os.fspath)
    monkeypatch.setattr("adaslic.storage.location.os", windows)
    assert _path(Location.of(manifest), cell, None).url == expected
