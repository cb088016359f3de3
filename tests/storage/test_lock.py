import os
import subprocess
import sys
import threading
import time

import pytest

from adaslic.storage import files, lock
from adaslic.storage.location import Location
from adaslic.storage.lock import Lock


@pytest.fixture(params=["disk", "s3"])
def root(request, tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "LEASE", 1.5)
    if request.param == "disk":
        return Location.of(tmp_path / "new/a.zarr")
    return Location("s3://bucket/a.zarr", request.getfixturevalue("s3"))


def test_of_runs_that_start_at_once_exactly_one_holds_the_store(root):
    start, ended, outcomes = threading.Barrier(4), threading.Barrier(4), []

    def contend():
        start.wait()
        try:
            with Lock(root):
                outcomes.append("held")
                ended.wait(30)
        except OSError as error:
            outcomes.append(str(error))
            ended.wait(30)

    threads = [threading.Thread(target=contend) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert outcomes.count("held") == 1
    assert sum(f"process {os.getpid()}" in outcome for outcome in outcomes) == 3
    assert not root.names()


def test_a_silent_run_on_another_host_loses_the_store_and_learns_of_it(root, monkeypatch):
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(lock, "_machine", lambda: "elsewhere")
        elsewhere.setattr(Lock, "_keep_beating", lambda self: None)
        asleep = Lock(root).__enter__()
    began = time.monotonic()
    with Lock(root) as holder:
        assert time.monotonic() - began >= lock.LEASE
        holder.check()
        with pytest.raises(OSError, match="took over"):
            asleep.check()


def test_a_dead_process_on_this_machine_is_not_waited_for(root, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda seconds: pytest.fail("it waited"))
    dead = subprocess.Popen([sys.executable, "-c", ""])
    os.waitpid(dead.pid, 0)
    files.write(root / f".adaslic-lock-{lock._machine()}-{dead.pid}-0", b"")
    with Lock(root) as held:
        assert root.names() == [held.file.name]


def test_it_leaves_no_folder_that_it_made(tmp_path):
    with Lock(Location.of(tmp_path / "new/a.zarr")):
        assert (tmp_path / "new/a.zarr").is_dir()
    assert tmp_path.is_dir() and not any(tmp_path.iterdir())
