import ngff_zarr
import nibabel as nib
import numpy as np
import pytest

from adaslic import read
from adaslic.cli import main

FRAMES = np.arange(2 * 3 * 140 * 5, dtype="i2").reshape(2, 3, 140, 5)


@pytest.fixture
def bold(tmp_path):
    nib.save(nib.Nifti1Image(FRAMES.T, np.diag([-0.5, 0.5, 4, 1])), tmp_path / "bold.nii.gz")
    return tmp_path / "bold.nii.gz"


def test_info_shows_how_a_file_is_understood(bold, capsys):
    assert main(["info", bold, "--frame", "1"]) == 0
    text = capsys.readouterr().out
    assert "3 × 140 × 5 (z, y, x)" in text
    assert "int16, from 2100 to 4199" in text
    assert "4 × 0.5 × 0.5 mm" in text
    assert "z to superior, y to anterior, x to left" in text


@pytest.mark.parametrize("command", ["info", "convert"])
def test_an_ambiguous_file_names_the_options(bold, tmp_path, capsys, command):
    assert main([command, bold, *[tmp_path / "a.zarr"] * (command == "convert")]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "--frame" in line
    assert "--as-channels" in line
    assert list(tmp_path.iterdir()) == [bold]


def test_convert_makes_a_pyramid(bold, tmp_path, capsys):
    out = tmp_path / "a.ome.zarr"
    assert main(["convert", bold, out, "--as-channels"]) == 0
    levels = ngff_zarr.from_ngff_zarr(str(out)).images
    np.testing.assert_array_equal(levels[0].data, FRAMES)
    assert levels[1].data.shape == (2, 3, 70, 3)
    np.testing.assert_array_equal(read(out).affine, read(bold, frame=0).affine)

    assert main(["convert", bold, out, "--frame", "0"]) == 2
    assert main(["convert", bold, tmp_path / "a.nii", "--frame", "0"]) == 2
    assert main(["convert", bold, out, "--frame", "0", "--overwrite"]) == 0
    np.testing.assert_array_equal(read(out).data, FRAMES[0])
    assert main(["info", out]) == 0
    assert "levels      2" in capsys.readouterr().out


def test_convert_leaves_nothing_when_the_file_ends_early(bold, tmp_path, capsys):
    bold.write_bytes(bold.read_bytes()[:-500])
    assert main(["convert", bold, tmp_path / "a.zarr", "--as-channels"]) == 2
    assert "bold.nii.gz" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [bold]
