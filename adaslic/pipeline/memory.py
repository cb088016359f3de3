"""How much memory this process may take."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# By version of cgroups: the controller's name, the limit's file, and the statistic of what cannot be dropped.
_CGROUPS = {"": ("memory.max", "anon"), "memory": ("memory.limit_in_bytes", "total_rss")}


def available() -> int:
    """Free bytes, within the limits that a container, SLURM or systemd has set."""
    import psutil

    return max(min([psutil.virtual_memory().available, *cgroup_room(Path("/"))]), 0)


def give_back() -> None:
    """glibc keeps what one thread has freed from the others, and so a stage's tables from the next stage."""
    import ctypes
    import platform

    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def cgroup_room(root: Path) -> Iterator[int]:
    """What is left under each limit, from this process's own group up."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            if controller not in _CGROUPS:
                continue
            limit, used = _CGROUPS[controller]
            own = Path(group.lstrip("/"))
            for folder in (root / "sys/fs/cgroup" / controller / level for level in (own, *own.parents)):
                with suppress(OSError, ValueError):  # not mounted here, or "max"
                    statistics = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                    yield int((folder / limit).read_text()) - int(statistics.get(used, 0))
