"""One writer at a time for a store, on a local disk, a shared one or S3.

A run puts a file of its own into the store, and then looks for those of others. Of two that start at once,
at least one sees the other. A holder keeps rewriting its file, so one that stays the same is a dead run's.
No clocks are compared.
"""

import hashlib
import logging
import os
import random
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Self
from uuid import uuid4

import psutil

from adaslic.storage import files
from adaslic.storage.location import Location

log = logging.getLogger("adaslic")

LEASE = 30.0  # seconds of silence after which a run counts as dead
_BEATS_PER_LEASE = 20
_PREFIX = ".adaslic-lock-"


class Lock:
    """Holds a store for as long as it is entered. A store that a live run holds raises OSError."""

    def __init__(self, root: Location) -> None:
        self.root = root
        self.file = root / f"{_PREFIX}{_machine()}-{os.getpid()}-{uuid4().hex[:8]}"
        self._made = files.missing_folders(root)
        self._released = threading.Event()
        self._heart = threading.Thread(target=self._keep_beating, daemon=True)

    def __enter__(self) -> Self:
        try:
            # Runs that wait keep no file, so that only a holder looks alive.
            while True:
                for rival in self._rivals():
                    self._outwait(rival)
                self._beat()
                if not self._rivals():
                    break
                self.file.remove()
                time.sleep(random.random() * LEASE / _BEATS_PER_LEASE)
        except BaseException:
            self._release()
            raise
        self._heart.start()
        return self

    def __exit__(self, *_: Any) -> None:
        self._released.set()
        self._heart.join()
        self._release()

    def check(self) -> None:
        """Raise if this run was silent for so long, asleep or cut off, that another took the store."""
        if time.time() - self._beaten > LEASE / 2 and not self.file.exists():
            raise OSError(f"Another run took over {self.root} while this one was silent.")

    def _release(self) -> None:
        self.file.remove()
        files.remove_empty(self._made)

    def _rivals(self) -> list[Location]:
        found = [self.root / name for name in self.root.names() if name.startswith(_PREFIX)]
        return [file for file in found if file != self.file]

    def _beat(self) -> None:
        files.write(self.file, f"{socket.gethostname()} {uuid4().hex}".encode())
        self._beaten = time.time()

    def _keep_beating(self) -> None:
        while not self._released.wait(LEASE / _BEATS_PER_LEASE):
            with suppress(Exception):  # a full disk or a lost connection; the run will meet it too
                if self.file.exists():
                    self._beat()

    def _outwait(self, rival: Location) -> None:
        machine, _, rest = rival.path.name.removeprefix(_PREFIX).partition("-")
        pid = rest.partition("-")[0]
        status = _status(int(pid)) if machine == _machine() and pid.isdecimal() else None
        with suppress(FileNotFoundError):  # it has finished
            if status not in (psutil.STATUS_DEAD, psutil.STATUS_ZOMBIE):
                seen = files.read(rival)
                host = seen.decode(errors="replace").partition(" ")[0]
                log.info(
                    "%s is locked. Waiting up to %g s for a sign of life from %s.", self.root, LEASE, host
                )
                for _ in range(2 * _BEATS_PER_LEASE):
                    time.sleep(LEASE / _BEATS_PER_LEASE / 2)
                    if status == psutil.STATUS_STOPPED or files.read(rival) != seen:
                        raise OSError(
                            f"Another run (process {pid} on {host}) is writing {self.root}: "
                            "let it finish, or choose another output."
                        )
            rival.remove()


def _status(pid: int) -> str:
    try:
        return psutil.Process(pid).status()
    except psutil.NoSuchProcess:
        return psutil.STATUS_DEAD


def _machine() -> str:
    """The same for processes that can see each other's ids. Containers on one host cannot."""
    identity = socket.gethostname()
    with suppress(OSError):
        identity += Path("/proc/sys/kernel/random/boot_id").read_text()
        identity += str(Path("/proc/self/ns/pid").readlink())
    return hashlib.sha256(identity.encode()).hexdigest()[:12]
