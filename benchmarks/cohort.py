"""Time `adaslic batch` on a cohort of real scans, and say how busy it keeps the cores.

    python benchmarks/cohort.py DATA [--cases 100] [options of adaslic batch]

DATA holds labelled/CASE/image.nii.gz, which are repeated to make up the cohort. Use an otherwise idle
machine. The exit code is 1 if the cores were less than 85% busy.
"""

import argparse
import itertools
import math
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nibabel
from dask.system import CPU_COUNT

TARGET = 0.85


def batch(inputs: Path, out: Path, options: list[str]) -> tuple[float, float]:
    """Seconds on the clock and on the CPU, for the whole command and its workers."""

    def used() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    command = [sys.executable, "-m", "adaslic", "batch", inputs, out, "--quiet", *options]
    began, before = time.perf_counter(), used()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began, used() - before


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cases", type=int, default=100)
    wanted, options = parser.parse_known_args()
    scans = sorted(wanted.data.glob("labelled/*/image.nii.gz"))
    cohort = list(itertools.islice(itertools.cycle(scans), wanted.cases))
    voxels = sum(math.prod(nibabel.load(scan).shape) for scan in cohort)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for part, members in (("warm", scans), ("scans", cohort)):
            (folder / part).mkdir()
            for number, scan in enumerate(members):
                shutil.copy(scan, folder / part / f"{number:04}.nii.gz")
        batch(folder / "warm", folder / "warmed", options)  # compiles the kernels
        clock, cpu = batch(folder / "scans", folder / "out", options)
        again, _ = batch(folder / "scans", folder / "out", options)
    busy = cpu / clock / CPU_COUNT
    print("| Cases | Mvoxels | Cores | Seconds | Cores busy | CPU ns a voxel | Rerun, seconds |")
    print("|---" * 7 + "|")
    print(
        f"| {len(cohort)} | {voxels / 1e6:.0f} | {CPU_COUNT} | {clock:.1f} | {busy:.0%} "
        f"| {cpu / voxels * 1e9:.0f} | {again:.1f} |"
    )
    return int(busy < TARGET)


if __name__ == "__main__":
    sys.exit(main())
