"""Plans, limits on memory, and refusals."""

import subprocess
import sys
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
import zarr
from phantoms import METHODS, ball, blobs, names

import adaslic
from adaslic import Compute, InputError, Volume
from adaslic.cli import main
from adaslic.pipeline.memory import cgroup_room
from adaslic.pipeline.plan import COSTS, PROCESS
from adaslic.storage.scratch import Scratch

GIB = 2**30


@pytest.fixture
def huge(tmp_path):
    zarr.create_array(tmp_path / "huge.zarr", shape=(5120,) * 3, chunks=(64,) * 3, dtype="u2")
    return tmp_path / "huge.zarr"


def peak_of(**job):
    tracemalloc.start()
    try:
        adaslic.segment(**job)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_every_method_has_its_costs():
    assert set(COSTS) >= set(METHODS)


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("method", METHODS)
def test_a_run_takes_no_more_than_its_plan(method, stored, tmp_path, monkeypatch):
    image, tasks, sizes, clear = np.tile(blobs((50, 56, 64), noise=10), (2, 2, 2)), [], [], Scratch.clear
    adaslic.segment(image[:40, :40, :40], method=method, out=tmp_path / "warm.zarr", compute=Compute(24))

    def measure_and_clear(self):
        sizes.append(sum(file.stat().st_size for file in self.home.path.rglob("*") if file.is_file()))
        clear(self)

    monkeypatch.setattr(Scratch, "clear", measure_and_clear)
    compute = Compute((56, 56, 64), threads=2, progress=lambda stage, done, total: tasks.append(done > 0))
    job = {"method": method, "out": tmp_path / "a.zarr" if stored else None, "compute": compute}
    plan = adaslic.plan(image, **job)
    peak = peak_of(image=image, **job)
    assert peak < plan.memory - PROCESS < 6 * peak
    assert max(sizes, default=0) <= plan.scratch <= 3 * max(sizes, default=0)
    assert plan.tasks / 3 < sum(tasks) < plan.tasks * 3


def test_blocks_shrink_and_threads_go_as_memory_does():
    image = zarr.zeros((768,) * 3, chunks=(32,) * 3, dtype="u2")
    plans = [
        adaslic.plan(image, method="adaslic", out="a.zarr", compute=Compute(memory=memory, threads=16))
        for memory in ("16GiB", "2GiB", "760MiB")
    ]
    assert all(plan.fits for plan in plans)
    assert plans[0].block == (128, 256, 256)
    assert plans[0].task_memory > plans[1].task_memory > plans[2].task_memory
    assert plans[0].threads == 16 > plans[2].threads


def test_a_job_that_cannot_fit_is_refused_with_both_figures_and_a_way_out(huge, tmp_path):
    compute = Compute(memory="2GiB")
    with pytest.raises(InputError, match=r"needs [\d.]+ .iB of memory, and 2 GiB is available: .*out="):
        adaslic.segment(huge, compute=compute)
    with pytest.raises(InputError, match=r"needs [\d.]+ .iB of memory, and 2 GiB is available: .*larger"):
        adaslic.segment(huge, out=tmp_path / "a.zarr", compute=compute)
    assert names(tmp_path) == ["huge.zarr"]


def test_a_small_mask_fits_where_the_whole_image_does_not(tmp_path):
    image = np.tile(blobs(), (6, 4, 4))
    mask, compute = ball(image.shape, (30, 30, 30), 14), Compute(memory=PROCESS + 14 * image.size)
    with pytest.raises(InputError, match="of memory"):
        adaslic.segment(image, compute=compute)
    with pytest.raises(InputError, match="of memory"):
        adaslic.segment(image, mask=~mask, compute=compute)
    assert adaslic.segment(image, mask=mask, compute=compute).n_segments > 10


def test_an_image_that_outgrows_its_plan_is_stopped_within_the_limit(tmp_path):
    noise = np.random.default_rng(0).integers(0, 255, (128,) * 3, np.uint8)
    job = {"method": "slic", "out": tmp_path / "a.zarr", "compute": Compute(32, PROCESS + 30 * noise.size)}
    assert not adaslic.plan(noise, **job).fits
    with pytest.raises(InputError, match=r"noisier than most. This job needs .* of memory, and"):
        adaslic.segment(noise, **job)
    assert not names(tmp_path)
    tissue = np.tile(blobs((64,) * 3), (2, 2, 2))
    assert adaslic.plan(tissue, **job).fits
    assert adaslic.segment(tissue, **job).n_segments


@pytest.mark.parametrize("method", ["refined", "slic"])
@pytest.mark.parametrize("shape", [(70, 110, 120), (900, 1000)])
def test_a_noisy_image_runs_in_the_memory_that_its_plan_names(method, shape, tmp_path):
    noise = np.random.default_rng(0).integers(0, 255, shape, np.uint8)
    job = {"method": method, "out": tmp_path / "a.zarr"}
    chunks = 40 if len(shape) == 3 else 200
    needed = adaslic.plan(noise, **job, compute=Compute(chunks, "1TiB", threads=1)).memory
    short = adaslic.plan(noise, **job, compute=Compute(chunks, needed - 1, threads=1))
    assert (short.memory, short.fits) == (needed, False)
    assert adaslic.segment(noise, **job, compute=Compute(chunks, needed, threads=1)).n_segments


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("holes", ["mask", "nan"])
def test_a_checkerboard_is_planned_for_or_refused(method, holes):
    image = blobs((48, 50, 52)).astype(np.float32)
    inside = np.indices(image.shape).sum(axis=0) % 2 == 0
    plain = adaslic.plan(image, method=method).memory
    masked = (
        {"image": image, "mask": inside} if holes == "mask" else {"image": np.where(inside, image, np.nan)}
    )
    job = {**masked, "method": method}
    adaslic.segment(**job)
    peak = peak_of(**job)
    assert peak < adaslic.plan(**job).memory - PROCESS < 4 * peak
    with pytest.raises(InputError, match="of memory"):
        adaslic.segment(**job, compute=Compute(memory=max(plain, PROCESS + peak - 1)))


def test_a_dry_run_refuses_what_the_run_would(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    image = np.tile(blobs(), (2, 2, 2))
    Volume(image).save("scan.nii.gz")
    masks = {"ball": ball(image.shape, (30, 30, 30), 14), "dots": np.indices(image.shape).sum(axis=0) % 2}
    for name, mask in {**masks, "empty": 0 * image}.items():
        Volume(mask.astype(np.uint8)).save(f"{name}.nii")
    command = ["segment", "scan.nii.gz", "a.zarr", "--memory", PROCESS + 30 * image.size, "--mask"]
    for mask, code in (("dots", 2), ("empty", 2), ("ball", 0), ("ball", 2)):  # by then, the output exists
        assert [main([*command, f"{mask}.nii", *dry]) for dry in (["--dry-run"], [])] == [code, code]


def test_a_dry_run_prints_the_plan_and_writes_nothing(huge, tmp_path, capsys, monkeypatch):
    command = ["segment", huge, tmp_path / "a.zarr", "--size", 40, "--dry-run", "--threads", 8]
    assert main([*command, "--memory", "4TiB", "--scratch", "memory://roomy"]) == 0
    lines = dict(line.split("  ", 1) for line in capsys.readouterr().out.splitlines() if "  " in line)
    assert "128 x 256 x 256" in lines["blocks"] and "TiB" in lines["scratch"] and "about" in lines["tasks"]
    assert main([*command, "--memory", "1GiB"]) == 2
    assert "1 GiB is available" in capsys.readouterr().err
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=GIB))
    assert main([*command, "--memory", "4TiB"]) == 2
    assert "of scratch" in capsys.readouterr().err
    assert names(tmp_path) == ["huge.zarr"]


def test_a_label_file_goes_through_a_store_if_memory_is_short(tmp_path, capsys):
    image = np.tile(blobs(), (4, 3, 3))
    Volume(image).save(tmp_path / "scan.nii.gz")
    command = ["segment", tmp_path / "scan.nii.gz", tmp_path / "labels.nii.gz", "--method", "adaslic"]
    assert main([*command, "--memory", PROCESS + 12 * image.size]) == 0
    assert "publish" in capsys.readouterr().err
    labels = adaslic.read(tmp_path / "labels.nii.gz").data
    np.testing.assert_array_equal(labels, adaslic.segment(image, method="adaslic").labels)
    assert names(tmp_path) == ["labels.nii.gz", "scan.nii.gz"]


def test_a_large_file_is_left_on_disk_until_it_is_known_to_fit(tmp_path, monkeypatch):
    monkeypatch.setattr("adaslic.storage.planes._LARGE", 0)
    Volume(blobs()).save(tmp_path / "scan.nii")
    result = adaslic.segment(tmp_path / "scan.nii", 30)
    assert isinstance(result.labels, np.ndarray) and isinstance(result.image.data, np.ndarray)
    np.testing.assert_array_equal(result.labels, adaslic.segment(blobs(), 30).labels)


def test_a_run_between_files_imports_neither_zarr_nor_distributed(tmp_path):
    Volume(np.tile(blobs(), (4, 3, 3))).save(tmp_path / "scan.nii.gz")
    code = "import sys, adaslic.cli; adaslic.cli.main(sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", code, "segment", "scan.nii.gz", "labels.nii.gz"]
    modules = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout.split()
    assert (tmp_path / "labels.nii.gz").exists()
    assert not {"zarr", "distributed", "dask.array", "fsspec"} & set(modules)


@pytest.mark.parametrize(
    "options",
    [
        {"memory": "lots"},
        {"memory": 4},
        {"memory": "-1GB"},
        {"workers": 0},
        {"workers": 2, "scheduler": "a:1"},
    ],
)
def test_bad_ways_to_compute_are_refused(options):
    with pytest.raises(InputError):
        Compute(**options)


@pytest.mark.parametrize(
    ("line", "mount", "limit", "used"),
    [
        ("0::/job/step", "", "memory.max", "anon"),
        ("4:memory:/job/step", "memory", "memory.limit_in_bytes", "total_rss"),
    ],
)
def test_the_limit_of_an_enclosing_cgroup_counts(line, mount, limit, used, tmp_path):
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text(f"3:cpu:/\n{line}\n")
    for group, most in (("job", 4 * GIB), ("job/step", "max")):
        (folder := tmp_path / "sys/fs/cgroup" / mount / group).mkdir(parents=True)
        (folder / limit).write_text(f"{most}\n")
        (folder / "memory.stat").write_text(f"file {2 * GIB}\n{used} {GIB}\n")
    assert list(cgroup_room(tmp_path)) == [3 * GIB]
