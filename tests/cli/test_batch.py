from pathlib import Path

import nibabel
import numpy as np
from phantoms import blobs

import adaslic
from adaslic.cli import main


def test_exit_codes_and_plain_lines(tmp_path, monkeypatch, capsys):
    def batch(*arguments):
        code = main(["batch", *arguments, "--method", "slic", "-n", "8", "--scheduler", "threads"])
        out, err = capsys.readouterr()
        return code, out, [line for line in err.splitlines() if "Compiling" not in line]

    monkeypatch.chdir(tmp_path)
    for name in "ab":
        adaslic.Volume(np.zeros((20, 21, 22), "u1")).save(f"scans/{name}.nii.gz")
    code, out, lines = batch("scans/a.nii.gz", "scans/b.nii.gz", "out")
    assert (code, lines[0]) == (0, "2 cases: 2 to do, 0 already finished.")
    assert sorted(line[6:].partition(" in ")[0] for line in lines[1:]) == [
        "a: 8 supervoxels",
        "b: 8 supervoxels",
    ]
    assert out.startswith("2 done, 0 skipped, 0 failed")

    Path("scans/c\x1b[2J.nii").touch()
    code, out, lines = batch("scans", "out", "--quiet")
    assert (code, len(lines)) == (1, 1)
    assert "failed: " in lines[0] and lines[0].isprintable()
    assert out.startswith("0 done, 2 skipped, 1 failed")

    for arguments in (
        ["scans"],
        ["nowhere", "out"],
        ["scans", "out", "--pattern", "x"],
        ["scans", "out", "--no"],
    ):
        code, out, lines = batch(*arguments)
        assert (code, out, len(lines)) == (2, "", 1)


def test_a_4d_mask_gets_advice_that_applies_to_it(tmp_path, capsys):
    scan, mask = tmp_path / "scan.nii", tmp_path / "mask.nii"
    nibabel.save(nibabel.Nifti1Image(blobs(), None), scan)
    nibabel.save(nibabel.Nifti1Image(np.stack([blobs()] * 2, -1), None), mask)
    assert main(["batch", scan, tmp_path / "cohort", "--mask", mask, "--scheduler", "threads"]) == 1
    assert "adaslic convert" in capsys.readouterr().err
