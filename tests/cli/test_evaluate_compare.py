import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from phantoms import blobs, names
from PIL import Image

import adaslic
from adaslic.cli import main


@pytest.fixture(autouse=True)
def result(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    adaslic.Volume(blobs()).save("scan.nii.gz")
    adaslic.Volume(blobs(noise=0) // 90).save("truth.nii.gz")
    made = adaslic.segment("scan.nii.gz", 40, method="slic")
    made.save("labels.nii.gz")
    return made


def test_evaluate_prints_a_table_or_json(result, capsys):
    expected = adaslic.evaluate(result, "truth.nii.gz")
    assert main(["evaluate", "labels.nii.gz", "truth.nii.gz", "--image", "scan.nii.gz", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == json.loads(json.dumps(expected))
    assert main(["evaluate", "labels.nii.gz", "truth.nii.gz"]) == 0
    table = dict(line.rsplit(maxsplit=1) for line in capsys.readouterr().out.splitlines())
    assert table["ue"] == f"{expected['ue']:.4f}"
    assert table["achievable_dice 2"] == f"{expected['achievable_dice'][2]:.4f}"


def test_dice_prints_each_class(capsys):
    adaslic.Volume(np.array([0, 1, 3], np.uint8)[blobs(noise=0) // 90]).save("guess.nii.gz")
    assert main(["dice", "guess.nii.gz", "truth.nii.gz", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == {"1": 1, "2": 0, "3": 0}
    assert main(["dice", "guess.nii.gz", "truth.nii.gz"]) == 0
    assert capsys.readouterr().out.split()[:3] == ["dice", "1", "1.0000"]


def test_json_has_null_for_what_is_not_defined(capsys):
    adaslic.Volume(blobs() * 0).save("empty.nii.gz")
    assert main(["evaluate", "labels.nii.gz", "empty.nii.gz", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["ue"] is None


def test_compare_writes_a_table_and_plots_and_replaces_only_those(capsys):
    command = ["compare", "scan.nii.gz", "truth.nii.gz", "--method", "adaslic", "--method", "slic"]
    assert main(command) == 0
    assert "boundary_recall" in capsys.readouterr().out
    assert names(Path("comparison")) == ["adherence.png", "comparison.csv", "count.png", "shape.png"]
    assert Image.open("comparison/adherence.png").width > 1000
    assert main(command) == 2
    assert main([*command, "--size", "5", "--overwrite"]) == 0
    assert set(pd.read_csv("comparison/comparison.csv").r_min) == {5}
    Path("comparison/comparison.csv").write_text("my,own\n")
    assert main([*command, "--overwrite"]) == 2
