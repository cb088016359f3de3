import numpy as np
import pandas as pd
import pytest
from PIL import Image

import adaslic
from adaslic.cli import main

LABELS = np.kron(np.arange(12).reshape(2, 2, 3) * 5, np.ones((4, 5, 6), int))


@pytest.fixture(autouse=True)
def result(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scan = adaslic.Volume(np.random.default_rng(0).random(LABELS.shape), affine=np.diag([2, 1, 1, 1]))
    scan.save("scan.nii.gz")
    made = adaslic.from_labels(LABELS, scan)
    made.save("labels.nii.gz")
    return made


@pytest.mark.parametrize(("suffix", "read"), [("csv", pd.read_csv), ("parquet", pd.read_parquet)])
def test_features_writes_both_tables_and_paint_takes_a_column(result, suffix, read):
    command = (
        f"features labels.nii.gz t.{suffix} --image scan.nii.gz --measure adc=scan.nii.gz --quantile 0.5"
    )
    assert main([*command.split(), "--truth", "labels.nii.gz"]) == 0
    expected = result.features({"adc": "scan.nii.gz"}, quantiles=0.5, truth=LABELS)
    pd.testing.assert_frame_equal(read(f"t.{suffix}"), expected.reset_index())
    pd.testing.assert_frame_equal(read(f"t-edges.{suffix}"), result.adjacency())
    assert main(command.split()) == 2
    assert main([*command.split(), "--overwrite"]) == 0
    assert main(["paint", "labels.nii.gz", f"t.{suffix}", "mean.nii.gz", "-c", "mean"]) == 0
    np.testing.assert_allclose(adaslic.read("mean.nii.gz").data, result.paint(expected["mean"]).data, 1e-15)


def test_a_store_needs_no_image(result):
    result.save("a.zarr")
    assert main(["features", "a.zarr", "t.csv", "--edges", "e.parquet"]) == 0
    np.testing.assert_allclose(pd.read_csv("t.csv")["mean"], result.features()["mean"])
    assert main(["paint", "a.zarr", "t.csv", "p.zarr", "-c", "label", "-c", "voxels"]) == 0
    np.testing.assert_array_equal(adaslic.read("p.zarr").data, [LABELS, 120 * (LABELS > 0)])
    assert main(["preview", "a.zarr", "look.png", "--at", "1,2,3", "--pixels", "90"]) == 0
    np.testing.assert_array_equal(Image.open("look.png"), result.preview(at=(1, 2, 3), pixels=90).pixels)


def test_paint_reads_a_table_as_a_spreadsheet_saves_it(tmp_path):
    rows = "".join(f"{label};{label},5\r\n" for label in range(55, -1, -5))
    (tmp_path / "t.csv").write_bytes(f"\ufeffLabel;Größe \r\n{rows};\r\n\r\n".encode())
    assert main(["paint", "labels.nii.gz", "t.csv", "p.nrrd", "-c", "Größe", "--keep-zero"]) == 0
    np.testing.assert_array_equal(adaslic.read("p.nrrd").data, LABELS + 0.5)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("features labels.nii.gz t.xlsx", ".csv or .parquet"),
        ("features labels.nii.gz mine.csv --overwrite", "never replaced"),
        ("features labels.nii.gz t.csv --edges t.csv", "its own file"),
        ("features labels.nii.gz t.csv --measure scan.nii.gz", "adc=adc.nii.gz"),
        ("features labels.nii.gz t.csv --quantile 0.5", "need an image"),
        ("features labels.nii.gz t.csv --level 1", "apply to --image"),
        ("features scan.nii.gz t.csv", "whole numbers"),
        ("paint labels.nii.gz mine.csv p.nii.gz -c size", "it has label, grade"),
        ("paint labels.nii.gz mine.csv p.nii.gz -c grade", "label 10 has no value"),
        ("paint labels.nii.gz none.csv p.nii.gz -c grade", "none.csv"),
        ("paint labels.nii.gz mine.csv labels.nii.gz -c grade --overwrite", "is an input"),
        ("preview labels.nii.gz look.png --at 1,2", "index of a voxel"),
    ],
)
def test_a_refusal_is_one_line_and_leaves_nothing(tmp_path, capsys, command, cause):
    (tmp_path / "mine.csv").write_text("label,grade\n5,1\n")
    before = set(tmp_path.iterdir())
    assert main([*command.split(), *["-q"] * (not command.startswith("preview"))]) == 2
    assert cause in capsys.readouterr().err.splitlines()[-1]
    assert set(tmp_path.iterdir()) == before
