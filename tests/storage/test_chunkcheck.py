"""A store that has lost part of itself is never read as zeros."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import zarr
from phantoms import blobs

import adaslic
from adaslic import Compute, Volume, read
from adaslic.storage.location import Location

IMAGE = blobs((20, 24, 140))
MASK = np.indices(IMAGE.shape)[2] < 60
LABELS = "labels/supervoxels"


def segment(out, **options):
    return adaslic.segment(IMAGE, 20, method="adaslic", mask=MASK, out=out, compute=Compute(32), **options)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    segment(out := tmp_path_factory.mktemp("whole") / "a.zarr", keep_stages=True)
    return out


@pytest.fixture
def store(whole, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(whole, tmp_path / "a.zarr")


def test_chunks_outside_the_mask_are_neither_written_nor_missed(store):
    assert len(list(store.glob(f"{LABELS}/0/c/*/*/*"))) == 2
    np.testing.assert_array_equal(adaslic.open(store).labels > 0, MASK)


@pytest.mark.parametrize(
    ("chunk", "use"),
    [
        (f"{LABELS}/0/c/0/0/1", lambda: adaslic.open("a.zarr").labels.compute()),
        (f"{LABELS}/0/c/0/0/1", lambda: adaslic.open("a.zarr").save("copy.zarr")),
        (f"{LABELS}/0/c/0/0/1", lambda: adaslic.from_labels(f"a.zarr/{LABELS}")),
        (f"{LABELS}/0/c/0/0/1", lambda: adaslic.from_labels(zarr.open_group("a.zarr")[f"{LABELS}/0"])),
        (f"{LABELS}/0/c/0/0/1", lambda: adaslic.segment(IMAGE, mask=f"a.zarr/{LABELS}/0")),
        (f"{LABELS}/1/c/0/0/0", lambda: read(f"a.zarr/{LABELS}", level=1).data.compute()),
        (f"{LABELS}/extras-a/edges/c/0/0/0", lambda: adaslic.open("a.zarr").stages["edges"].compute()),
        (f"{LABELS}/extras-a/seeds/c/0/0", lambda: adaslic.open("a.zarr")),
        ("0/c/0/0/0", lambda: adaslic.open("a.zarr").features()),
        ("0/c/0/0/0", lambda: read("a.zarr").save("copy.nii")),
    ],
)
def test_a_missing_chunk_is_refused_by_every_way_in(store, refusal, chunk, use):
    (store / chunk).unlink()
    assert "damaged" in refusal(use)
    assert [path.name for path in Path().iterdir()] == ["a.zarr"]


@pytest.mark.parametrize("array", ["0", f"{LABELS}/0"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-99],
        lambda data: bytes(len(data)),
        lambda data: data[:-9] + bytes(9),
    ],
)
def test_a_chunk_cut_short_or_zeroed_is_refused(store, refusal, array, damage):
    chunk = store / array / "c/0/0/0"
    chunk.write_bytes(damage(chunk.read_bytes()))
    assert "a.zarr" in refusal(adaslic.open(store).features)


def test_a_chunk_lost_after_opening_is_missed(store, refusal):
    result = adaslic.open(store)
    shutil.rmtree(store / LABELS / "0/c")
    assert "damaged" in refusal(result.adjacency)


def test_the_command_says_so_in_one_line(tmp_path):
    adaslic.from_labels(IMAGE).save(tmp_path / "a.zarr", compute=Compute(8))
    (tmp_path / "a.zarr" / LABELS / "0/c/0/0/0").unlink()
    command = [sys.executable, "-m", "adaslic", "preview", "a.zarr", "a.png", "--at", "0,0,0"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2 and "a.zarr" in line and "damaged" in line
    assert not (tmp_path / "a.png").exists()


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_another_tools_blosc_chunk_cut_short_does_not_crash(tmp_path, refusal, zarr_format):
    codec = {"id": "blosc"} if zarr_format == 2 else zarr.codecs.BloscCodec()
    options = {"chunks": IMAGE.shape, "compressors": codec, "zarr_format": zarr_format}
    zarr.create_array(tmp_path / "a.zarr", data=IMAGE, **options)
    np.testing.assert_array_equal(read(tmp_path / "a.zarr").data, IMAGE)
    chunk = tmp_path / "a.zarr" / ("0.0.0" if zarr_format == 2 else "c/0/0/0")
    chunk.write_bytes(chunk.read_bytes()[:1000])
    assert "cut short" in refusal(read(tmp_path / "a.zarr").data.compute)


def test_overwriting_mends_a_damaged_result(store):
    for array in ("0", f"{LABELS}/0"):
        shutil.rmtree(store / array / "c")
    result = segment(store, overwrite=True)
    np.testing.assert_array_equal(result.image.data, IMAGE)
    np.testing.assert_array_equal(result.labels > 0, MASK)


def test_on_s3_and_in_a_saved_image(s3, refusal):
    Volume(IMAGE).save("s3://bucket/a.zarr", storage_options=s3)
    Location("s3://bucket/a.zarr/0/c/0/0/0", s3).remove()
    assert "damaged" in refusal(read("s3://bucket/a.zarr", storage_options=s3).data.compute)


def test_labels_added_to_an_older_ome_zarr(tmp_path, refusal):
    group = zarr.create_group(tmp_path / "a.zarr", zarr_format=2)
    group["0"] = IMAGE
    group.attrs["multiscales"] = [{"version": "0.3", "axes": list("zyx"), "datasets": [{"path": "0"}]}]
    result = adaslic.segment(tmp_path / "a.zarr", 20, method="slic", in_place=True)
    (tmp_path / "a.zarr" / LABELS / "0/0/0/0").unlink()
    assert "damaged" in refusal(result.labels.compute)
