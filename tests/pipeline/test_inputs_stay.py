"""No output replaces an input, whatever `overwrite` says."""

from pathlib import Path

import dask.array as da
import pytest
import zarr
from phantoms import blobs

import adaslic
from adaslic import InputError, Volume
from adaslic.cli import main

IMAGE = blobs((16, 20, 24))
LABELS = "parts.zarr/labels/supervoxels"


def segment(mask, image="scan.nii", **options):
    return adaslic.segment(image, 4, method="slic", mask=mask, **options)


def contents():
    return {path: path.read_bytes() for path in Path().glob("parts.*/**/*") if path.is_file()} | {
        path: path.read_bytes() for path in Path().glob("parts.*") if path.is_file()
    }


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    """Earlier results, which `overwrite` would replace if they were not inputs."""
    monkeypatch.chdir(tmp_path)
    Volume(IMAGE).save("scan.nii")
    for name in ("parts.nii", "parts.zarr"):
        segment(None).save(name)
    Path("link.nii").symlink_to("parts.nii")
    Path("link.zarr").symlink_to("parts.zarr")


@pytest.mark.parametrize(
    "write",
    [
        lambda: segment("parts.nii").save("parts.nii", True),
        lambda: segment("link.nii").save("parts.nii", True),
        lambda: segment("parts.nii").save("link.nii", True),
        lambda: segment(adaslic.read("parts.nii"), IMAGE).merge(2).save("parts.nii", True),
        lambda: segment("parts.nii", out="new.zarr").save("parts.nii", True),
        lambda: (result := segment("parts.nii")).paint(result.ids, out="parts.nii", overwrite=True),
        lambda: segment("parts.nii").image.save("parts.nii", True),
        lambda: adaslic.from_labels("parts.nii", "scan.nii").image.save("parts.nii", True),
        lambda: segment(LABELS).save("parts.zarr", True),
        lambda: segment(LABELS, out="link.zarr", overwrite=True),
        lambda: segment(LABELS, "parts.zarr", in_place=True, overwrite=True),
        lambda: segment("parts.zarr/0", IMAGE + 1, out="parts.zarr", overwrite=True),
        lambda: segment(adaslic.open("parts.zarr").volume, out="parts.zarr", overwrite=True),
        lambda: segment(adaslic.open("parts.zarr").labels == 2, out="parts.zarr", overwrite=True),
        lambda: segment(da.from_zarr(f"{LABELS}/0") > 1, out="parts.zarr", overwrite=True),
        lambda: segment(zarr.open_group("parts.zarr")["labels/supervoxels/0"]).save("parts.zarr", True),
    ],
)
def test_a_mask_is_never_replaced(write):
    before = contents()
    with pytest.raises(InputError, match="is an input"):
        write()
    assert contents() == before


NRRD = "NRRD0004\ntype: uint16\ndimension: 3\nsizes: 24 20 16\nencoding: raw\nendian: little\nbyte skip: -1\n"
META = "NDims = 3\nDimSize = 24 20 16\nElementType = MET_USHORT\nHeaderSize = -1\n"


@pytest.mark.parametrize(
    ("header", "text"),
    [
        ("mask.nhdr", NRRD + "data file: parts1.nii\n"),
        ("mask.nhdr", NRRD + "data file: LIST 3\nparts1.nii\n"),
        ("mask.nhdr", NRRD + "data file: parts%d.nii 1 1 1 3\n"),
        ("mask.mhd", META + "ElementDataFile = parts1.nii\n"),
    ],
)
def test_nor_the_file_that_holds_a_headers_voxels(header, text):
    before = Path("parts.nii").rename("parts1.nii").read_bytes()
    Path(header).write_text(text)
    with pytest.raises(InputError, match="is an input"):
        segment(header, IMAGE).save("parts1.nii", True)
    assert Path("parts1.nii").read_bytes() == before


@pytest.mark.parametrize("dry_run", [[], ["--dry-run"]])
def test_nor_by_the_command(dry_run):
    before = contents()
    for arguments in (["scan.nii", "parts.zarr"], ["parts.zarr", "--in-place"]):
        assert main(["segment", *arguments, "--mask", LABELS, "--overwrite", *dry_run]) == 2
    assert contents() == before


def test_nor_on_s3(s3):
    segment(None).save("s3://bucket/a.zarr", storage_options=s3)
    array = zarr.open_array("s3://bucket/a.zarr/labels/supervoxels/0", mode="r", storage_options=s3)
    for mask in ("s3a://bucket/a.zarr/labels/supervoxels", array):
        with pytest.raises(InputError, match="is an input"):
            segment(mask, out="s3://bucket/a.zarr", overwrite=True, storage_options=s3)


def test_labels_are_added_beside_those_that_are_their_mask():
    before = {path: data for path, data in contents().items() if path.is_relative_to(LABELS)}
    for overwrite in (False, True):
        segment(LABELS, out="parts.zarr", name="fine", overwrite=overwrite)
        segment(adaslic.open("parts.zarr").volume).save("parts.zarr", overwrite, name="saved")
        segment(LABELS, "parts.zarr", in_place=True, name="added", overwrite=overwrite)
    assert before.items() <= contents().items()
