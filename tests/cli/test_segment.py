import nibabel
import numpy as np
import pytest
from phantoms import blobs, names
from PIL import Image

import adaslic
from adaslic.cli import main

AFFINE = np.array([[0, -0.9, 0.2, 30], [1.1, 0, 0, -7], [0, 0.1, 2, 5], [0, 0, 0, 1]])


@pytest.fixture(autouse=True)
def scan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nibabel.save(nibabel.Nifti1Image(blobs().T, AFFINE), "scan.nii.gz")


@pytest.mark.parametrize("out", ["labels.nii.gz", "labels.zarr"])
def test_the_command_gives_the_labels_of_the_api_with_the_scans_geometry(out, capsys):
    assert (
        main(["segment", "scan.nii.gz", out, "--r-min", "5", "--set", "canny.sigma=2", "--chunks", "16"]) == 0
    )
    expected = adaslic.segment("scan.nii.gz", method=adaslic.AdaSLIC(r_min=5, canny=adaslic.Canny(sigma=2)))
    assert capsys.readouterr().out.startswith(f"{expected.n_segments} supervoxels in")
    if out.endswith(".zarr"):
        adaslic.open(out).save(out := "labels.nii.gz")
    saved = nibabel.load(out)
    np.testing.assert_array_equal(np.asarray(saved.dataobj).T, expected.labels)
    np.testing.assert_allclose(saved.affine, AFFINE, atol=1e-6)


def test_several_inputs_are_channels_and_a_mask_label_is_picked():
    nibabel.save(nibabel.Nifti1Image(blobs(seed=1).T, AFFINE), "other.nii")
    nibabel.save(nibabel.Nifti1Image(blobs(noise=0).T, AFFINE), "mask.nii")
    assert (
        main(["segment", "scan.nii.gz", "other.nii", "out.nrrd", "--mask", "mask.nii", "--mask-label", "95"])
        == 0
    )
    expected = adaslic.segment(["scan.nii.gz", "other.nii"], mask=blobs(noise=0) == 95)
    np.testing.assert_array_equal(adaslic.read("out.nrrd").data, expected.labels)


def test_labels_are_added_in_place():
    assert main(["convert", "scan.nii.gz", "scan.zarr"]) == 0
    assert main(["segment", "scan.zarr", "--in-place", "-n", "40"]) == 0
    np.testing.assert_array_equal(adaslic.open("scan.zarr").labels, adaslic.segment("scan.nii.gz", 40).labels)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing.nii.gz out.zarr", "missing.nii.gz"),
        ("broken.nii.gz out.zarr", "broken.nii.gz"),
        ("broken.nii.gz out.nii.gz", "broken.nii.gz"),
        ("scan.nii.gz", "Give an output"),
        ("scan.nii.gz scan.nii.gz --overwrite", "scan.nii.gz"),
        ("scan.nii.gz out.xyz", "out.xyz"),
        ("scan.nii.gz out.zarr -n 0", "--n-segments must"),
        ("scan.nii.gz out.zarr -n many", "--n-segments"),
        ("scan.nii.gz out.zarr -n 999999", "more than"),
        ("scan.nii.gz out.zarr -n 9 --size 4", "--n-segments and --size each"),
        ("scan.nii.gz out.zarr --size nan", "--size must"),
        ("scan.nii.gz out.zarr --method watershed", "watershed"),
        ("scan.nii.gz out.zarr --method slic --r-min 4", "r_min"),
        ("scan.nii.gz out.zarr --method adaslic --set canny.sigma=wide", "sigma"),
        ("scan.nii.gz out.zarr --spacing 1,x,1", "--spacing"),
        ("scan.nii.gz out.zarr --chunks 8,8", "chunks"),
        ("scan.nii.gz out.zarr --size 3 --min-size 9", "--min-size 9.0 is above --size 3.0"),
        ("scan.nii.gz out.zarr --mask-label 2", "give --mask too"),
        ("scan.nii.gz out.zarr --slice-axis 5", "--slice-axis can"),
        ("scan.nii.gz out.zarr --mask=", "path is empty"),
        ("n_segments out.zarr", "/n_segments does not exist"),
        ("scan.nii.gz out.nii --keep-stages", ".zarr"),
    ],
)
def test_a_refusal_is_one_line_and_leaves_nothing(arguments, cause, tmp_path, capsys):
    (tmp_path / "broken.nii.gz").write_bytes((tmp_path / "scan.nii.gz").read_bytes()[:9000])
    assert main(["segment", "--quiet", *arguments.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert sorted(path.name for path in tmp_path.iterdir()) == ["broken.nii.gz", "scan.nii.gz"]


def test_an_ambiguous_file_gets_advice_that_works_on_the_command_line(capsys):
    nibabel.save(nibabel.Nifti1Image(np.stack([blobs(), blobs() // 128]).T, AFFINE), "two.nii")
    assert main(["segment", "two.nii", "out.nii"]) == 2
    assert capsys.readouterr().err.endswith("--frame N, or use them all with --as-channels.\n")
    assert main(["segment", "scan.nii.gz", "out.nii", "--mask", "two.nii"]) == 2
    assert capsys.readouterr().err.endswith("`adaslic convert FILE one.zarr --frame N`.\n")
    assert main(["convert", "two.nii", "one.zarr", "--frame", "1"]) == 0
    assert main(["segment", "scan.nii.gz", "out.nii", "--mask", "one.zarr"]) == 0
    np.testing.assert_array_equal(adaslic.read("out.nii").data > 0, blobs() // 128)


def test_a_store_is_a_mask_only_by_its_labels(capsys):
    assert main(["segment", "scan.nii.gz", "a.zarr", "-n", "9"]) == 0
    assert main(["segment", "scan.nii.gz", "out.nii", "--mask", "a.zarr"]) == 2
    assert "a.zarr/labels/supervoxels" in capsys.readouterr().err
    assert (
        main(
            ["segment", "scan.nii.gz", "out.nii", "--mask", "a.zarr/labels/supervoxels", "--mask-label", "2"]
        )
        == 0
    )
    np.testing.assert_array_equal(adaslic.read("out.nii").data > 0, adaslic.open("a.zarr").labels == 2)


@pytest.mark.parametrize("suffix", ["nii.gz", "nrrd", "mha", "tif"])
def test_a_forgotten_output_does_not_cost_a_converted_channel(suffix):
    adaslic.read("scan.nii.gz").save(f"t2.{suffix}")
    assert main(["segment", "scan.nii.gz", f"t2.{suffix}", "--overwrite"]) == 2
    np.testing.assert_array_equal(adaslic.read(f"t2.{suffix}").data, blobs())
    for count in ("9", "5"):
        assert main(["segment", "scan.nii.gz", f"out.{suffix}", "-n", count, "--overwrite"]) == 0
    assert adaslic.read(f"out.{suffix}").data.max() == 5


def test_a_local_name_is_taken_literally(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/mine").touch()
    for _ in range(2):
        assert main(["segment", "scan.nii.gz", "a::[b] *.zarr", "-n", "9", "--overwrite"]) == 0
    assert names(tmp_path / "a") == ["mine"]


def test_the_demo_writes_a_store_labels_and_a_picture(tmp_path, capsys):
    (tmp_path / "adaslic-demo").mkdir()
    assert main(["demo"]) == 0
    result = adaslic.open("adaslic-demo-2/brain.zarr")
    assert capsys.readouterr().out.startswith(f"{result.n_segments} supervoxels in")
    assert np.asarray(nibabel.load("adaslic-demo-2/labels.nii.gz").dataobj).max() == result.n_segments
    assert Image.open("adaslic-demo-2/demo.png").width > 1000
    assert main(["demo", "adaslic-demo-2"]) == 2
