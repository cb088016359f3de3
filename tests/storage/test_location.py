"""Names are plain names, on disk and on S3."""

import io

import numpy as np
import pytest
import tifffile

import adaslic
from adaslic import Compute, Volume, read
from adaslic.storage import files
from adaslic.storage.location import Location

PATTERNS = ["case[1]", "case*", "case?"]


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path):
    if request.param == "disk":
        return Location.of(tmp_path)
    return Location("s3://bucket/study", request.getfixturevalue("s3"))


def contents(folder):
    return {name: files.read(folder / name) for name in folder.files()}


@pytest.mark.parametrize("name", PATTERNS)
def test_a_store_is_made_replaced_and_given_up_without_touching_its_namesake(folder, voxels, name):
    out, options = (folder / f"{name}.zarr").url, {"storage_options": folder.options}
    Volume(voxels).save((folder / "case1.zarr").url, **options)
    before = contents(folder)

    def fail(stage, done, total):
        if stage == "publish":
            raise adaslic.InputError

    with pytest.raises(adaslic.InputError):
        adaslic.segment(voxels, 4, method="slic", out=out, compute=Compute(progress=fail), **options)
    assert contents(folder) == before

    adaslic.from_labels(voxels).save(out, **options)
    adaslic.from_labels(voxels + 1).save(out, overwrite=True, **options)
    np.testing.assert_array_equal(adaslic.open(out, **options).labels, voxels + 1)
    assert not [file for file in folder.files() if ".adaslic" in file or "next-" in file]
    Location.of(out, folder.options).remove()
    assert contents(folder) == before


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha", ".tif"])
def test_files_are_saved_and_read_by_their_own_names(folder, voxels, suffix):
    paths = [(folder / f"{name}{suffix}").url for name in ("case1", *PATTERNS)]
    for number, path in enumerate(paths):
        Volume(voxels + number).save(path, storage_options=folder.options)
    for number, path in enumerate(paths):
        np.testing.assert_array_equal(read(path, storage_options=folder.options).data, voxels + number)


def test_a_folder_of_slices_is_read_by_its_own_name(folder, voxels):
    for number, name in enumerate(("case1", *PATTERNS)):
        for z, plane in enumerate(voxels[:2] + number):
            with files.create(folder / f"{name}/[{z}].tif") as file:
                tifffile.imwrite(content := io.BytesIO(), plane)
                file.write(content.getvalue())
    for number, name in enumerate(PATTERNS, 1):
        found = read((folder / name).url, storage_options=folder.options)
        np.testing.assert_array_equal(found.data, voxels[:2] + number)


def test_a_cohort_in_a_folder_named_like_a_pattern(folder, voxels):
    options = {"storage_options": folder.options}
    for path in ("site[1]/a.nii", "site1/b.nii"):
        Volume(voxels).save((folder / path).url, **options)
    settings = {"method": "slic", "format": "nifti", "compute": Compute(scheduler="threads"), **options}
    for status in ("done", "skipped"):
        summary = adaslic.batch((folder / "site[1]/*.nii").url, (folder / "out?").url, 4, **settings)
        assert summary[["id", "status"]].to_numpy().tolist() == [["a", status]]


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("s3://bucket/what?.zarr", "s3://bucket/what?.zarr"),
        ("s3://bucket/a.nii?versionId=7", "s3://bucket/a.nii"),
        ("https://me:secret@example.org/a.nii?signature=secret", "https://example.org/a.nii"),
    ],
)
def test_messages_show_the_whole_name_and_no_secret(url, shown):
    assert str(Location.of(url)) == shown


def test_other_spellings_name_the_same_place(tmp_path):
    for url in ("s3a://bucket/a.zarr/0", "simplecache::s3://bucket/a.zarr", "s3:///bucket/a.zarr"):
        assert Location.of("s3://bucket/a.zarr").holds(Location.of(url))
    assert not Location.of("s3://bucket/a").holds(Location.of("s3://bucket/a.zarr"))
    assert Location.of(f"local://{tmp_path}").holds(Location.of(tmp_path / "a.nii"))
