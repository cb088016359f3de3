"""Cohorts on real processes, some of which die."""

import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from distributed import Client
from numpy.testing import assert_array_equal

import adaslic


def assert_right(name):
    expected = adaslic.segment(next(Path("scans").glob(f"{name}.*")), method="slic", size=8)
    assert_array_equal(adaslic.from_labels(next(Path("out").glob(f"{name}.*"))).labels, expected.labels)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_case_that_kills_its_process_stops_no_other(scan, run, deadly):
    scan("scans/b.nii"), scan("scans/c.nii", 1)
    dead = deadly("scans/a.nii")
    summary = run(compute=adaslic.Compute(workers=2))
    assert summary["status"].tolist() == ["failed", "done", "done"]
    assert "killed" in summary.at["a", "error"]
    assert len(dead) == 2
    assert_right("c")


def test_on_a_cluster_no_voxel_passes_through_the_client(scan, run, deadly, monkeypatch):
    def split_above(voxels):
        from adaslic.pipeline.cohort import case

        case._MOST_VOXELS = voxels

    scan("scans/small.nii"), scan("scans/large.nii", 1, shape=(20, 30, 22))
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with Client(n_workers=1, threads_per_worker=2, **loopback) as client, monkeypatch.context() as patch:
        patch.setattr("adaslic.storage.formats.nifti._opened", None)  # the client can read no scan
        client.run(split_above, 10_000)
        summary = run(format="nifti", features=True, compute=adaslic.Compute(chunks=16))
        assert summary["status"].tolist() == ["done", "done"]
        stages = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.task_prefixes))
        assert {"case", "number"} <= set(stages)

        dead = deadly("scans/deadly.nii")
        scan("scans/new.zarr", 2)
        summary = run(format="nifti", compute=adaslic.Compute())
    assert summary["status"].tolist() == ["failed", "skipped", "skipped", "done"]
    assert len(dead) == 2
    for name in ("small", "large", "new"):
        assert_right(name)


def test_a_second_run_is_turned_away_and_a_killed_one_is_continued(scan, run, monkeypatch):
    monkeypatch.setattr("adaslic.storage.lock.LEASE", 4)
    scan("scans/a.nii"), scan("scans/c.nii", 1)
    os.mkfifo("scans/b.nii")  # reading it never ends
    arguments = "'scans', 'out', method='slic', size=8, compute=adaslic.Compute(workers=1)"
    Path("unguarded.py").write_text(f"import adaslic; adaslic.batch({arguments})")
    with subprocess.Popen([sys.executable, "unguarded.py"], stderr=subprocess.DEVNULL) as first:
        try:
            wait_until(lambda: len(list(Path("out").glob(".*/cases/*.json"))) == 2)
            with pytest.raises(OSError, match="Another run"):
                run()
            workers = psutil.Process(first.pid).children()
        finally:
            first.kill()

    def ended(worker):
        try:
            return worker.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(lambda: all(map(ended, workers)))
    Path("scans/b.nii").unlink()
    scan("scans/b.nii", 2)
    assert run()["status"].tolist() == ["skipped", "done", "done"]
    for name in "abc":
        assert_right(name)
