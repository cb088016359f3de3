"""Real `dask scheduler` and `dask worker` processes, and a real S3 server, all on loopback."""

import json
import os
import socket
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import zarr
from dask.utils import key_split
from distributed import Client
from phantoms import blobs, names

import adaslic
from adaslic import Compute, InputError, Volume
from adaslic.cli import main
from adaslic.pipeline import workers
from adaslic.storage.location import Location

IMAGE = blobs((64, 80, 136))
CHUNKS = (32, 40, 72)
SETTINGS = {"n_segments": 100, "method": "adaslic"}
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture(scope="module")
def expected():
    return adaslic.segment(IMAGE, **SETTINGS).labels


class Processes:
    def __init__(self, folder):
        self.folder, self.started = folder, []
        file = folder / "scheduler.json"
        self.start("scheduler", "--port", "0", "--scheduler-file", file)
        deadline = time.monotonic() + 60
        while not (file.exists() and file.read_text().endswith("}")) and time.monotonic() < deadline:
            time.sleep(0.05)
        self.address = json.loads(file.read_text())["address"]
        self.client = Client(self.address, set_as_default=False)

    def start(self, *arguments):
        command = [sys.executable, "-m", "dask", *map(str, arguments), *LOOPBACK]
        environment = {**os.environ, "AWS_EC2_METADATA_DISABLED": "true"}
        self.started.append(
            subprocess.Popen(command, cwd=self.folder, env=environment, stderr=subprocess.DEVNULL)
        )

    def add_worker(self):
        self.start("worker", self.address, "--no-nanny", "--nthreads", 1, "--memory-limit", "4GiB")

    def with_workers(self, count):
        for _ in range(count - sum(process.poll() is None for process in self.started[1:])):
            self.add_worker()
        self.client.wait_for_workers(count, timeout=60)
        return self

    def close(self):
        self.client.close()
        for process in self.started:
            process.kill()
            process.wait()


@pytest.fixture(scope="module")
def processes(tmp_path_factory):
    processes = Processes(tmp_path_factory.mktemp("elsewhere"))
    yield processes
    processes.close()


@pytest.fixture
def cluster(processes):
    return processes.with_workers(2)


def run(cluster, image, out, progress=None, scratch=None, **options):
    compute = Compute(CHUNKS, scratch=scratch, scheduler=cluster.address, progress=progress)
    return adaslic.segment(image, **SETTINGS, out=out, compute=compute, **options)


def test_a_cluster_with_no_workers_yet_is_waited_for(processes, expected, tmp_path, caplog):
    if processes.started[1:]:
        pytest.skip("another test has started the workers")
    late = threading.Timer(0.5, processes.add_worker)
    late.start()
    np.testing.assert_array_equal(run(processes, IMAGE, tmp_path / "a.zarr").labels, expected)
    assert "no workers yet" in caplog.text


@pytest.mark.parametrize("given", ["option", "environment"])
def test_the_command_runs_on_a_scheduler_with_relative_paths(given, cluster, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Volume(IMAGE).save("scan.nii.gz")
    command = ["segment", "scan.nii.gz", "-n", "100", "--method", "adaslic", "--chunks", "32,40,72"]
    if given == "environment":
        monkeypatch.setenv("DASK_SCHEDULER_ADDRESS", cluster.address)
    else:
        command += ["--scheduler", cluster.address, "--scratch", "work"]
    cluster.client.get_task_stream()  # the first call starts the record
    began = time.time()
    assert main([*command, "labels.nii.gz"]) == 0
    np.testing.assert_array_equal(adaslic.read("labels.nii.gz").data, expected)
    assert names(tmp_path) == ["labels.nii.gz", "scan.nii.gz"]
    shown = {key_split(task["key"]) for task in cluster.client.get_task_stream(start=began)}
    assert {"read-image", "filter", "distance", "cluster", "pieces", "number", "image-pyramid"} <= shown


@pytest.mark.parametrize("kind", ["zarr", "numpy"])
def test_no_voxels_pass_through_the_scheduler(kind, cluster, tmp_path, monkeypatch):
    from distributed.comm.tcp import TCP

    monkeypatch.chdir(tmp_path)
    image = np.kron(blobs((16, 16, 16), noise=0), np.ones((12, 12, 12)))  # 54 MiB, as float64
    source = image if kind == "numpy" else zarr.create_array("scan.zarr", data=image)
    sent, write = [], TCP.write

    async def counted(self, *arguments, **options):
        sent.append(await write(self, *arguments, **options))
        return sent[-1]

    monkeypatch.setattr(TCP, "write", counted)
    cluster.client.get_task_stream()
    began = time.time()
    with Client(cluster.address):  # the active client
        result = adaslic.segment(source, **SETTINGS, out="a.zarr", compute=Compute(96))
    returned = [task["nbytes"] for task in cluster.client.get_task_stream(start=began)]
    assert len(returned) > 50
    assert sum(sent) + sum(returned) < image.size / 2  # under half a byte for each voxel
    np.testing.assert_array_equal(result.volume.stored[...], adaslic.segment(image, **SETTINGS).labels)


def test_a_call_inside_a_task_runs_in_that_task(cluster, expected, tmp_path):
    cluster.client.get_task_stream()
    began, out = time.time(), tmp_path / "a.zarr"
    task = cluster.client.submit(adaslic.segment, IMAGE, **SETTINGS, out=out, compute=Compute(CHUNKS))
    assert task.exception() is None
    assert len(cluster.client.get_task_stream(start=began)) == 1
    np.testing.assert_array_equal(adaslic.open(out).labels, expected)


def test_workers_that_cannot_see_the_store_are_reported_first(cluster, tmp_path):
    stages = []
    with pytest.raises(InputError, match=r"worker at tcp://127.0.0.1:\d+ cannot see memory://mine.zarr:"):
        run(cluster, IMAGE, "memory://mine.zarr", lambda *stage: stages.append(stage))
    with pytest.raises(InputError, match="cannot see memory://work"):
        run(cluster, IMAGE, tmp_path / "a.zarr", scratch="memory://work")
    assert not stages and not names(tmp_path) and not Location.of("memory://mine.zarr").names()


def test_workers_of_another_release_are_reported_first(cluster, tmp_path, monkeypatch):
    theirs = adaslic.__version__
    monkeypatch.setattr(adaslic, "__version__", "99")
    with pytest.raises(InputError, match=f"has adaslic {theirs}: install adaslic 99"):
        run(cluster, IMAGE, tmp_path / "a.zarr")


def test_the_plan_keeps_within_the_workers_limits(cluster):
    huge = zarr.zeros((4096,) * 3, chunks=(64,) * 3, dtype="u2")
    compute = Compute(1024, memory="1TiB", scheduler=cluster.client)
    plan = adaslic.plan(huge, size=30, out="a.zarr", compute=compute)
    assert plan.threads == 2 and plan.worker_available < 4 * 2**30 < plan.task_memory
    assert not plan.fits and "give workers more memory" in plan.refusal


def test_s3_holds_input_output_and_scratch_and_a_run_resumes_there(cluster, expected, s3):
    Volume(IMAGE).save("s3://bucket/scan.zarr", storage_options=s3)
    stages = []

    def stop(stage, done, total):
        if stage == "pieces" and done:
            raise KeyboardInterrupt

    places = "s3://bucket/scan.zarr", "s3://bucket/out.zarr"
    options = {"scratch": "s3://bucket/work", "storage_options": s3}
    with pytest.raises(KeyboardInterrupt):
        run(cluster, *places, stop, **options)
    assert Location("s3://bucket/work", s3).names()
    result = run(cluster, *places, lambda stage, *_: stages.append(stage), **options)
    assert "filter" not in stages and "pieces" in stages
    np.testing.assert_array_equal(result.labels, expected)
    assert not [key for key in Location("s3://", s3).filesystem[0].find("bucket") if ".adaslic" in key]


def test_workers_that_cannot_find_an_input_on_s3_are_refused(cluster, s3, tmp_path):
    Volume(IMAGE).save("s3://bucket/scan.zarr", storage_options=s3)
    scan = adaslic.read("s3://bucket/scan.zarr", storage_options=s3)
    Location("s3://bucket/scan.zarr", s3).remove()
    with pytest.raises(adaslic.InputError, match=r"s3://bucket/scan\.zarr"):
        run(cluster, scan, tmp_path / "a.zarr")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("stage", ["filter", "number"])
def test_a_worker_killed_within_a_stage_changes_nothing(stage, cluster, expected, tmp_path):
    victim = next(process for process in cluster.started[1:] if process.poll() is None)

    def kill(name, done, total):
        if (name, done) == (stage, 2):
            victim.kill()

    np.testing.assert_array_equal(run(cluster, IMAGE, tmp_path / "a.zarr", kill).labels, expected)
    assert victim.wait() < 0


def test_workers_can_be_started_here(expected, tmp_path):
    result = adaslic.segment(IMAGE, **SETTINGS, out=tmp_path / "a.zarr", compute=Compute(CHUNKS, workers=2))
    np.testing.assert_array_equal(result.labels, expected)


def test_an_unreachable_scheduler_is_one_line(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(workers, "_CONNECT_SECONDS", 0.3)
    Volume(IMAGE).save(tmp_path / "scan.nii")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        assert main(["segment", tmp_path / "scan.nii", tmp_path / "a.zarr", "--scheduler", address]) == 1
    (line,) = capfd.readouterr().err.splitlines()
    assert f"No Dask scheduler answers at {address}" in line
    assert names(tmp_path) == ["scan.nii"]
