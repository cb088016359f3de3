import os
import signal
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

import adaslic


@pytest.fixture
def scan(tmp_path, monkeypatch):
    """Writes a small scan, which differs by seed. Tests run in the folder that it is written to."""
    monkeypatch.chdir(tmp_path)

    def scan(path, seed=0, shape=(20, 21, 22), data=None):
        ball = np.linalg.norm(np.indices(shape) - 9 - seed % 4, axis=0) < 7
        noisy = (200 * ball + np.random.default_rng(seed).integers(0, 40, shape)).astype(np.int16)
        volume = adaslic.Volume(
            noisy if data is None else data, affine=np.diag([1.5, 1.5, 2, 1])[:, [2, 1, 0, 3]]
        )
        volume.save(path, overwrite=True)
        return Path(path)

    return scan


@pytest.fixture
def run():
    """`adaslic.batch` with quick settings and no processes to start. The summary is indexed by id."""

    def run(inputs="scans", out="out", **options):
        quick = {"method": "slic", "size": 8, "compute": adaslic.Compute(scheduler="threads")}
        return adaslic.batch(inputs, out, **quick | options).set_index("id")

    return run


@pytest.fixture
def deadly():
    """Makes a scan that kills each process of this test that reads it, and gives the list of the dead."""
    if not Path("/proc/self/fd").exists():
        pytest.skip("needs /proc")
    over, pipes, dead = threading.Event(), [], []

    def kill_readers(pipe):
        while not over.wait(0.05):
            for child in psutil.Process().children(recursive=True):
                with suppress(OSError):
                    if child.pid not in dead and pipe in map(
                        Path.readlink, Path(f"/proc/{child.pid}/fd").iterdir()
                    ):
                        dead.append(child.pid)
                        os.kill(child.pid, signal.SIGKILL)

    def deadly(path):
        os.mkfifo(path)
        pipes.append(os.open(path, os.O_RDWR))  # readers can open it, and then wait for bytes
        threading.Thread(target=kill_readers, args=[Path(path).resolve()], daemon=True).start()
        return dead

    yield deadly
    over.set()
    for pipe in pipes:
        os.close(pipe)
