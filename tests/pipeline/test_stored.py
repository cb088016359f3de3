"""A run through a store: resuming, locking, and what it leaves behind."""

import errno
import shutil
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import zarr
from phantoms import METHODS, ball, blobs, names

import adaslic
from adaslic import Compute, InputError, Volume
from adaslic.cli import main
from adaslic.pipeline import memory
from adaslic.pipeline.stored import temporary_store

IMAGE = blobs((40, 50, 140))  # wide enough for a pyramid


class Interrupt(Exception):
    pass


class Stages(list):
    """A progress callback that lists the stages that run, and can stop the run within one."""

    def __init__(self, stop_at=None):
        self.stop_at = stop_at

    def __call__(self, stage, done, total):
        if not done:
            self.append(stage)
        if self.stop_at in (stage, len(self) - 1) and (done or stage == "publish"):
            raise Interrupt


def segment(out, stop_at=None, image=IMAGE, n=80, method="adaslic", compute=(), **settings):
    """The labels, unless it is stopped, and the stages that ran."""
    stages = Stages(stop_at)
    compute = Compute(**{"chunks": (24, 32, 72), "progress": stages, **dict(compute)})
    if stop_at is not None:
        with pytest.raises(Interrupt):
            adaslic.segment(image, n, method=method, out=out, compute=compute, **settings)
        return None, stages
    return np.asarray(
        adaslic.segment(image, n, method=method, out=out, compute=compute, **settings).labels
    ), stages


def expected(image=IMAGE, n=80, method="adaslic", **settings):
    return adaslic.segment(image, n, method=method, **settings).labels


def litter(folder):
    return [
        path for path in folder.rglob("*") if path.name.startswith(".adaslic") or path.suffix == ".partial"
    ]


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("method", METHODS)
def test_a_run_stopped_in_stage_after_stage_repeats_no_finished_one(method, tmp_path):
    options = {"method": method, "mask": ball(IMAGE.shape, (20, 25, 40), 30)}
    _, whole = segment(tmp_path / "whole.zarr", **options)
    out, kept = tmp_path / "a.zarr", [stage for stage in whole if not stage.startswith("read-")]
    kept = kept[: kept.index("number")]
    for stop in dict.fromkeys(kept[1:]):
        _, ran = segment(out, stop, **options)
        assert "crop" not in ran or stop == kept[1]
        with pytest.raises(InputError, match="unfinished"):
            adaslic.open(out)
    segment(out, "publish", **options)
    labels, ran = segment(out, **options)
    assert set(ran) == {"read-mask", "read-image", "number", "publish"}
    np.testing.assert_array_equal(labels, expected(**options))
    assert not litter(tmp_path)


@pytest.mark.parametrize("change", ["voxel", "mask", "settings", "chunks", "format", "release"])
def test_scratch_of_another_job_is_never_resumed(change, tmp_path, monkeypatch):
    mask = np.ones(IMAGE.shape, bool)
    segment(tmp_path / "a.zarr", "number", mask=mask)
    options, compute = {"image": IMAGE.copy(), "mask": mask}, {}
    if change == "voxel":
        options["image"][33, 17, 101] ^= 0x80
    elif change == "mask":
        mask[3, 3, 3] = False
    elif change == "settings":
        options["seed"] = 1
    elif change == "chunks":
        compute["chunks"] = 40
    elif change == "format":
        monkeypatch.setattr("adaslic.storage.scratch._FORMAT", 0)
    else:
        monkeypatch.setattr(adaslic, "__version__", "99")
    labels, ran = segment(tmp_path / "a.zarr", compute=compute, **options)
    assert {"survey", "filter", "pieces"} <= set(ran)
    np.testing.assert_array_equal(labels, expected(**options))
    assert not litter(tmp_path)


def test_another_release_never_takes_a_finished_result_for_its_own_draft(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(adaslic, "__version__", "0.0.1")
        patch.setattr("adaslic.storage.scratch.Scratch.clear", lambda self: None)  # as if killed just before
        old, _ = segment(tmp_path / "a.zarr")
    with pytest.raises(InputError, match="--overwrite"):
        segment(tmp_path / "a.zarr")
    np.testing.assert_array_equal(adaslic.open(tmp_path / "a.zarr").labels, old)


def test_a_run_resumes_with_less_memory_and_other_threads(tmp_path, monkeypatch):
    image = np.tile(IMAGE, (2, 2, 1))
    segment(tmp_path / "a.zarr", "pieces", image, compute={"chunks": "auto", "threads": 4})
    monkeypatch.setattr(memory, "available", lambda: 0)
    with pytest.raises(InputError, match="of memory"):  # which must not cost the work so far
        segment(tmp_path / "a.zarr", image=image, compute={"chunks": "auto"})
    monkeypatch.setattr(memory, "available", lambda: 20 * 2**20)
    labels, ran = segment(tmp_path / "a.zarr", image=image, compute={"chunks": "auto", "threads": 1})
    assert ran[:2] == ["read-image", "pieces"]
    np.testing.assert_array_equal(labels, expected(image))


# Runs the command, and sends it a signal at a moment: within a stage, or before a method is called.
DYING = """
import os, sys
from adaslic.cli import main
from adaslic.pipeline import progress
from adaslic.storage.scratch import Scratch
from adaslic.storage.store import ResultStore

moment, number, *arguments = sys.argv[1:]
sent = []

def die(*_):
    if not sent:
        sent.append(os.kill(os.getpid(), int(number)))

progress._log_lines = lambda: lambda stage, done, total: stage == moment and done and die()
if "." in moment:
    owner, _, name = moment.partition(".")
    setattr(globals()[owner], name, die)
sys.exit(main(arguments))
"""


@pytest.mark.parametrize(
    ("moment", "sent", "in_place"),
    [
        ("read-image", signal.SIGKILL, False),
        ("cluster", signal.SIGKILL, False),
        ("number", signal.SIGKILL, True),
        ("ResultStore._list_name", signal.SIGKILL, False),
        ("Scratch.clear", signal.SIGKILL, True),
        ("pieces", signal.SIGTERM, False),
        ("number", signal.SIGINT, False),
    ],
)
def test_the_same_command_finishes_what_a_killed_one_began(moment, sent, in_place, tmp_path, capsys):
    scan = tmp_path / ("scan.zarr" if in_place else "scan.nii.gz")
    Volume(IMAGE).save(scan)
    out, before = scan if in_place else tmp_path / "out.zarr", files(tmp_path)
    command = ["segment", scan, "--in-place" if in_place else out, "-n", 80, "--method", "adaslic"]
    command = [*map(str, command), "--chunks", "24,32,72"]
    died = subprocess.run(
        [sys.executable, "-c", DYING, moment, str(int(sent)), *command], capture_output=True
    )
    assert died.returncode == (-sent if sent == signal.SIGKILL else 128 + sent)
    assert b"Traceback" not in died.stderr
    assert bool(list(out.glob(".adaslic-lock*"))) == (sent == signal.SIGKILL)
    if moment != "Scratch.clear":
        with pytest.raises(InputError, match="unfinished"):
            adaslic.open(out)
    np.testing.assert_array_equal(adaslic.read(scan).data, IMAGE)

    assert main(command) == 0
    assert ("filter:" in capsys.readouterr().err) == (moment == "read-image")
    np.testing.assert_array_equal(adaslic.open(out).labels, expected())
    np.testing.assert_array_equal(adaslic.open(out).image.data, IMAGE)
    assert before.items() <= files(tmp_path).items()
    assert not litter(tmp_path)
    assert main(command) == 2  # it is finished now, and so is not replaced unasked


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_keeps_the_finished_stages(tmp_path):
    def fill_disk(stage, done, total):
        if stage == "edges" and not done:
            (journal,) = tmp_path.rglob("journal")
            (journal / f"{len(names(journal)) + 1}-edges").symlink_to("/dev/full")

    with pytest.raises(OSError) as caught:
        segment(tmp_path / "a.zarr", compute={"progress": fill_disk})
    assert caught.value.errno == errno.ENOSPC
    next(tmp_path.rglob("journal/*[0-9]-edges")).unlink()
    labels, ran = segment(tmp_path / "a.zarr")
    assert ran[:2] == ["read-image", "edges"]
    np.testing.assert_array_equal(labels, expected())


def test_a_run_that_dies_while_it_exports_a_file_resumes(tmp_path):
    with pytest.raises(Interrupt), temporary_store(tmp_path / "labels.nii", Compute()) as store:
        segment(store)
        raise Interrupt
    with temporary_store(tmp_path / "labels.nii", Compute()) as store:
        labels, stages = segment(store, overwrite=True)
    assert "cluster" not in stages
    np.testing.assert_array_equal(labels, expected())
    assert not list(tmp_path.iterdir())


def test_a_job_without_room_for_its_scratch_is_refused(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=2**20)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(InputError, match=r"needs [\d.]+ MiB of scratch.* 1 MiB free: give --scratch"):
        segment(tmp_path / "a.zarr")
    assert not names(tmp_path)


def test_scratch_that_lost_a_chunk_is_never_read_as_zeros(tmp_path):
    segment(tmp_path / "a.zarr", "pieces")
    next(tmp_path.rglob("*-filtered/c.*")).unlink()
    np.testing.assert_array_equal(segment(tmp_path / "a.zarr")[0], expected())


DAMAGE = {
    "zeroed": lambda data: bytes(len(data)),
    "emptied": lambda data: b"",
    "halved": lambda data: data[: len(data) // 2],
    "holed": lambda data: data[: len(data) // 2] + bytes(64) + data[len(data) // 2 + 64 :],
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(
    ("pattern", "stage"),
    [("*-pieces/c.0.0.0", "pieces"), ("journal/*-pieces", "pieces"), ("*-filtered/c.0.0.0.0", "filter")],
)
def test_a_power_cut_costs_only_the_stages_from_the_damaged_one_on(damage, pattern, stage, tmp_path):
    segment(tmp_path / "a.zarr", "number")
    (file,) = tmp_path.rglob(pattern)
    file.write_bytes(DAMAGE[damage](file.read_bytes()))
    labels, ran = segment(tmp_path / "a.zarr")
    assert ran[:2] == ["read-image", stage]
    np.testing.assert_array_equal(labels, expected())


def test_a_second_run_on_one_output_is_turned_away(tmp_path, monkeypatch):
    monkeypatch.setattr("adaslic.storage.lock.LEASE", 4)
    refusals = []

    def intrude(stage, done, total):
        if stage in ("filter", "number") and not done:
            with pytest.raises(OSError, match="Another run") as caught:
                segment(tmp_path / "a.zarr", n=20, overwrite=True)
            refusals.append(caught.value)

    labels, _ = segment(tmp_path / "a.zarr", compute={"progress": intrude})
    assert len(refusals) == 2
    np.testing.assert_array_equal(labels, expected())


def test_an_old_result_stands_until_the_new_one_is_whole(tmp_path):
    old, _ = segment(tmp_path / "a.zarr", n=20)
    segment(tmp_path / "a.zarr", "publish", overwrite=True)
    np.testing.assert_array_equal(adaslic.open(tmp_path / "a.zarr").labels, old)
    with pytest.raises(InputError, match="--overwrite"):
        segment(tmp_path / "a.zarr")
    labels, ran = segment(tmp_path / "a.zarr", overwrite=True)
    assert "filter" not in ran
    np.testing.assert_array_equal(labels, expected())


def test_a_scratch_folder_keeps_what_it_held_and_gains_nothing(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/notes.txt").write_text("keep")
    segment(tmp_path / "a.zarr", "filter")  # the default scratch of a run that is never resumed
    segment(tmp_path / "a.zarr", "pieces", compute={"scratch": tmp_path / "mine"})
    assert list((tmp_path / "mine").rglob("*-filtered/zarr.json"))
    segment(tmp_path / "a.zarr", compute={"scratch": tmp_path / "mine"})
    segment(tmp_path / "b.zarr", compute={"scratch": tmp_path / "new/deep"})
    assert names(tmp_path) == ["a.zarr", "b.zarr", "mine"]
    assert names(tmp_path / "mine") == ["notes.txt"]
    assert not litter(tmp_path)


def test_labels_in_place_write_nothing_outside_the_store(tmp_path):
    Volume(IMAGE).save(tmp_path / "scan.zarr")
    seen = set()
    compute = Compute(progress=lambda *_: seen.update(names(tmp_path)))
    adaslic.segment(tmp_path / "scan.zarr", 80, in_place=True, compute=compute)
    assert seen == {"scan.zarr"}


@pytest.mark.parametrize("fault", ["mask", "chunk"])
def test_what_a_rerun_cannot_fix_leaves_nothing(fault, tmp_path):
    stored = zarr.create_array(tmp_path / "scan.zarr", data=IMAGE, chunks=(16, 16, 16))
    if fault == "chunk":
        (tmp_path / "scan.zarr/c/1/1/1").write_bytes(b"damaged")
    with pytest.raises(InputError):
        mask = np.full(IMAGE.shape, fault != "mask")
        segment(tmp_path / "new/a.zarr", image=stored, mask=mask, compute={"scratch": tmp_path / "scratch"})
    assert names(tmp_path) == ["scan.zarr"]


@pytest.mark.parametrize("stored", [False, True])
def test_a_dask_input_is_computed_once(stored, tmp_path):
    computed = []

    def note(block, block_id=None):
        computed.append(block_id)
        return block

    lazy = da.from_array(IMAGE, ((3, 30, 7), 17, 64)).map_blocks(note, meta=IMAGE[:0, :0, :0])
    labels, _ = segment(tmp_path / "a.zarr" if stored else None, image=lazy)
    assert set(Counter(computed).values()) == {1} and len(computed) == lazy.npartitions
    np.testing.assert_array_equal(labels, expected())


@pytest.mark.parametrize("name", ["scan.nii.gz", "scan.tif"])
def test_a_file_is_read_once_as_a_stream(name, tmp_path, monkeypatch):
    Volume(IMAGE).save(tmp_path / name)
    volume, planes = adaslic.read(tmp_path / name, lazy=True), []
    read_with = type(volume.planes).read_with

    def note(self, read_planes, box):
        planes.append(range(len(IMAGE))[box[0]])
        return read_with(self, read_planes, box)

    monkeypatch.setattr(type(volume.planes), "read_with", note)
    monkeypatch.setattr("adaslic.storage.stream.SLAB_VOXELS", 1)
    labels, _ = segment(tmp_path / "a.zarr", image=tmp_path / name)
    assert len(planes) > 1 and [z for run in planes for z in run] == list(range(len(IMAGE)))
    np.testing.assert_array_equal(labels, expected())
    np.testing.assert_array_equal(adaslic.open(tmp_path / "a.zarr").image.data, IMAGE)


def test_only_the_chunks_under_a_mask_are_read_to_add_labels(tmp_path):
    Volume(IMAGE).save(tmp_path / "scan.zarr")
    (tmp_path / "scan.zarr/0/c/0/0/2").write_bytes(b"never read")
    mask = ball(IMAGE.shape, (20, 25, 20), 12)
    labels, _ = segment(None, image=tmp_path / "scan.zarr", n=10, mask=mask, in_place=True)
    np.testing.assert_array_equal(labels, expected(n=10, mask=mask))


@pytest.mark.parametrize(
    ("image", "channel_axis"),
    [(IMAGE[0] > 90, None), (IMAGE.astype(">f4"), None), (IMAGE[:3], 0), (np.stack([IMAGE, ~IMAGE], -1), -1)],
)
def test_any_array_passes_through_scratch_unchanged(image, channel_axis, tmp_path):
    options = {"image": image, "n": 20, "channel_axis": channel_axis}
    labels, _ = segment(tmp_path / "a.zarr", compute={"chunks": 24}, **options)
    np.testing.assert_array_equal(labels, expected(**options))
    first = image if channel_axis is None else np.moveaxis(image, channel_axis, 0)
    np.testing.assert_array_equal(adaslic.open(tmp_path / "a.zarr").image.data, first)
