import csv
import shutil
from functools import partial
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pytest
from moto.server import ThreadedMotoServer
from numpy.testing import assert_array_equal

import adaslic
from adaslic import InputError


def direct(image, **settings):
    return adaslic.segment(image, **{"method": "slic", "size": 8} | settings)


def files(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def test_each_case_gets_the_labels_of_segment(scan, run):
    scan("scans/a.nii.gz"), scan("scans/s1/b.zarr", 1), scan("scans/c.nrrd", 2)
    Path("scans/broken.nii.gz").write_bytes(b"not a scan")
    summary = run()
    assert summary["status"].to_dict() == {"a": "done", "broken": "failed", "c": "done", "s1/b": "done"}
    assert "broken.nii.gz" in summary.at["broken", "error"]
    assert {path.name for path in Path("out").glob("[!.]*")} == {
        *("a.zarr", "c.zarr", "s1_b.zarr", "summary.csv", "report.html")
    }
    for _, row in summary.query("status == 'done'").iterrows():
        expected = direct(row["image"])
        assert_array_equal(adaslic.open(f"out/{row['output']}").labels, expected.labels)
        sides = (np.bincount(np.asarray(expected.labels).ravel())[1:] * 4.5) ** (1 / 3)
        assert (row["n_segments"], row["mask_share"]) == (expected.n_segments, 1)
        assert row["size_p25"] == pytest.approx(np.percentile(sides, 25))


def test_a_manifest_with_channels_masks_truth_and_tables(scan, run):
    t1, t2 = scan("study/t1.nii"), scan("study/t2.nii", 1)
    half = scan("study/half.nii", data=(np.indices((20, 21, 22))[0] < 10).astype("u1"))
    scan("study/three.nii", data=(np.indices((20, 21, 22))[0] // 7).astype("u1"))
    rows = ["007;t1.nii;t2.nii;half.nii;half.nii", "=1+1;t2.nii;t1.nii;;three.nii", "no t2;t1.nii;;;"]
    Path("study/m.csv").write_text("\n".join(["ID;channel:t1;channel:t2;Mask;truth", *rows]))
    summary = run("study/m.csv", pattern="{id}/{method}", format="nifti", features=True, edges=True)
    expected = direct([t1, t2], mask=half)
    assert_array_equal(adaslic.read("out/007/slic.nii.gz").data, expected.labels)
    assert summary["mask_share"].tolist()[:2] == [0.5, 1]
    assert "no t2:" in summary.at["no t2", "error"]
    scores = adaslic.evaluate(expected, half)
    del scores["achievable_dice"]
    np.testing.assert_allclose([summary.at["007", name] for name in scores], list(scores.values()))

    for report in ("summary", "features", "edges"):
        with Path(f"out/{report}.csv").open(encoding="utf-8-sig") as file:
            assert {row["id"] for row in csv.DictReader(file)} - {"no t2"} == {"007", "'=1+1"}
    features, edges = (
        pd.read_csv(f"out/{t}.csv", dtype={"id": str}).query("id == '007'") for t in ("features", "edges")
    )
    assert np.allclose(features["mean_t2"], expected.features()["mean_1"])
    assert (features["fraction_2"] == 0).all()
    assert np.allclose(edges["contrast_t1"], expected.adjacency()["contrast_0"])


def test_a_rerun_does_only_what_is_new_or_changed(scan, run):
    def redone(**options):
        summary = run("m.csv", format="nifti", **options)
        assert set(summary["status"]) <= {"done", "skipped"}
        return "".join(summary.query("status == 'done'").index)

    scan("a.nii"), scan("b.nii", 1), scan("mask.nii", data=np.ones((20, 21, 22), "u1"))
    Path("m.csv").write_text("image,mask\na.nii,\nb.nii,mask.nii\n")
    assert redone(features=True) == "ab"
    assert redone(compute=adaslic.Compute(chunks=8, scheduler="synchronous")) == ""
    scan("a.nii", 2)
    assert redone() == "a"
    scan("mask.nii", data=(np.indices((20, 21, 22))[1] < 9).astype("u1"))
    assert redone() == "b"
    Path("out/a.nii.gz").unlink()
    assert redone() == "a"
    scan("c.nii", 3)
    Path("m.csv").write_text("image,mask\nc.nii,\na.nii,\nb.nii,mask.nii\n")
    assert redone() == "c"
    assert redone(size=6) == "cab"
    assert redone(size=6, overwrite=True) == "cab"
    assert_array_equal(adaslic.read("out/a.nii.gz").data, direct("a.nii", size=6).labels)
    counts = pd.read_csv("out/summary.csv", index_col="id")["n_segments"]
    assert pd.read_csv("out/features.csv").value_counts("id").to_dict() == counts.to_dict()


@pytest.mark.parametrize("format", ["zarr", "nifti"])
def test_a_later_table_needs_no_new_labels(scan, run, format):
    expected = direct(scan("scans/a.nii")).features()
    output = Path("out", run(format=format).at["a", "output"])
    written = output.stat().st_mtime_ns
    run(format=format, features=True, table_format="parquet")
    assert output.stat().st_mtime_ns == written
    table = pd.read_parquet("out/features.parquet").drop(columns="id").set_index("label")
    pd.testing.assert_frame_equal(table, expected)


def test_changes_behind_a_header_or_inside_a_store_are_noticed(scan, run):
    import SimpleITK as sitk
    import zarr

    sitk.WriteImage(sitk.ReadImage(scan("a.nii")), scan("scans/b.zarr").with_name("a.mhd"))
    run()
    Path("scans/a.raw").write_bytes(Path("scans/a.raw").read_bytes()[::-1])
    zarr.open_array("scans/b.zarr/0")[:9] = 7
    assert run()["status"].tolist() == ["done", "done"]
    for name in ("a.mhd", "b.zarr"):
        assert_array_equal(adaslic.open(f"out/{name[0]}.zarr").labels, direct(f"scans/{name}").labels)


def test_reports_cover_earlier_cases_of_the_same_settings(scan, run):
    scan("monday/a.nii"), scan("tuesday/b.nii", 1)
    run("monday", format="nifti", features=True)
    assert run("tuesday", format="nifti")["status"].to_dict() == {"b": "done", "a": "earlier"}
    assert set(pd.read_csv("out/features.csv")["id"]) == {"a", "b"}
    assert Path("out/report.html").read_text().count("<figure") == 2
    Path("tuesday/b.nii").rename("tuesday/c.nii")
    assert run("tuesday", format="nifti").index.tolist() == ["c", "a"]
    Path("m.csv").write_text("image\ntuesday/c.nii\n")
    assert run("m.csv", format="nifti")["status"].to_dict() == {"c": "skipped"}
    Path("tuesday/c.nii").rename("tuesday/b.nii")
    assert run("tuesday", format="nifti", size=6).index.tolist() == ["b"]
    assert Path("out/a.nii.gz").exists()


def test_only_a_batchs_own_results_are_replaced(scan, run):
    for name in "abc":
        scan(f"scans/{name}.nii")
    direct("scans/a.nii", size=6).save("out/a.nii.gz")
    Path("out/b.nii.gz").write_bytes(b"someone's file")
    before = files("out")
    for _ in range(2):
        assert run(format="nifti")["status"].eq("failed").tolist() == [True, True, False]
    assert before.items() <= files("out").items()
    assert run(format="nifti", overwrite=True)["status"].tolist() == ["done", "failed", "done"]
    assert Path("out/b.nii.gz").read_bytes() == b"someone's file"


def test_a_failed_redo_keeps_the_earlier_output(scan, run):
    shutil.copy(scan("scans/a.nii"), "whole.nii")
    run()
    before = files("out/a.zarr")
    Path("scans/a.nii").write_bytes(b"cut short")
    assert run().loc["a", ["status", "output"]].tolist() == ["failed", ""]
    assert files("out/a.zarr") == before
    shutil.copy("whole.nii", "scans/a.nii")
    assert run().at["a", "status"] == "done"


@pytest.mark.parametrize("format", ["zarr", "nifti"])
def test_a_large_case_is_split_after_the_small_ones(scan, run, monkeypatch, format):
    monkeypatch.setattr("adaslic.pipeline.cohort.case._MOST_VOXELS", 10_000)
    large, _ = scan("scans/a.nii.gz", shape=(20, 30, 22)), scan("scans/b.nii.gz")
    stores = []
    segment = adaslic.segment
    monkeypatch.setattr(adaslic, "segment", lambda *a, **k: stores.append(k.get("out")) or segment(*a, **k))
    summary = run(format=format, edges=True, compute=adaslic.Compute(chunks=16, scheduler="threads"))
    assert [bool(store) for store in stores] == [False, True]
    assert_array_equal(adaslic.from_labels(f"out/{summary.at['a', 'output']}").labels, direct(large).labels)
    assert len(list(Path("out").rglob("*.zarr"))) == 2 * (format == "zarr")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"inputs": "nowhere"}, "does not exist"),
        ({"inputs": "scans/*.mha"}, "no scans"),
        ({"inputs": [np.zeros((4, 4))]}, "list of paths"),
        ({"out": "scans"}, "is an input"),
        ({"out": "."}, "is an input"),
        ({"out": "scans/b.zarr/out"}, "inside the input"),
        ({"out": "theirs"}, "no batch made it"),
        ({"out": "theirs/summary.csv"}, "not a folder"),
        ({"size": -1}, "size must be"),
        ({"spacing": (1, 0, 1)}, "spacing must be"),
        ({"compute": adaslic.Compute(memory="100MiB")}, "needs more than"),
        ({"n_segments": 5}, "only one"),
        ({"mask": "nowhere.nii"}, "does not exist"),
        ({"name": "../x"}, "cannot name"),
        ({"format": "png"}, "format must be"),
        ({"format": "nifti", "keep_stages": True}, "needs a store"),
    ],
)
def test_bad_usage_is_refused_before_anything_is_written(scan, run, options, cause):
    scan("scans/a.nii"), scan("scans/b.zarr")
    Path("theirs").mkdir()
    Path("theirs/summary.csv").write_text("mine")
    before = sorted(Path().rglob("*"))
    with pytest.raises(InputError, match=cause):
        run(**options)
    assert sorted(Path().rglob("*")) == before


def test_a_bucket_in_and_out_with_storage_options(scan, run, monkeypatch):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    options = {"key": "test", "secret": "test", "endpoint_url": endpoint}
    bucket = fsspec.filesystem("s3", **options)
    remote = partial(run, out="s3://study/out", format="nifti", storage_options=options)
    try:
        bucket.mkdir("study")
        bucket.put(str(scan("a.nii")), "study/s1/a.nii")
        assert remote("s3://study/s?/*.nii")["status"].to_dict() == {"s1/a": "done"}
        assert remote("s3://study")["status"].to_dict() == {"s1/a": "skipped"}
        bucket.put(str(scan("a.nii", 1)), "study/s1/a.nii")
        Path("m.csv").write_text("image\ns3://study/s1/a.nii\n")
        assert remote("m.csv")["status"].to_dict() == {"s1/a": "done"}
        labels = adaslic.read("s3://study/out/s1_a.nii.gz", storage_options=options)
        assert_array_equal(labels.data, direct("a.nii").labels)
    finally:
        server.stop()


def test_another_name_adds_labels_to_the_stores(scan, run):
    scan("scans/a.nii")
    sizes = {"fine": 6, "coarse": 12}
    for status in ("done", "skipped"):
        for name, size in sizes.items():
            assert run(name=name, size=size)["status"].tolist() == [status]
    for name, size in sizes.items():
        assert_array_equal(adaslic.open("out/a.zarr", name).labels, direct("scans/a.nii", size=size).labels)
    statuses = [run(out="files", format="nifti", name=name).at["a", "status"] for name in sizes]
    assert statuses == ["done", "skipped"]


def test_labels_that_are_reused_are_reported_as_new_ones_are(scan, run):
    scan("a.nii"), scan("mask.nii", data=np.uint8(np.indices((20, 21, 22))[0] > 5))
    options = {"format": "nifti", "window": (0, 40)}
    Path("m.csv").write_text("image,mask\na.nii,mask.nii\n")
    run("m.csv", "reused", **options)
    Path("m.csv").write_text("image,mask,truth\na.nii,mask.nii,mask.nii\n")
    new, reused = (run("m.csv", out, **options).drop(columns="seconds") for out in ("new", "reused"))
    pd.testing.assert_frame_equal(reused, new)
    assert len({picture.read_bytes() for picture in Path().glob("*/.*/cases/*.jpg")}) == 1
