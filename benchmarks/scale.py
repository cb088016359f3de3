"""Time and memory through a store, on cubes made by tiling a real scan.

    python benchmarks/scale.py DATA WORK [--sides 464 1024] [--methods adaslic refined] [--workers] [--stages]

DATA holds labelled/SCAN/image.nii.gz. WORK keeps the tiled stores, and needs about 20 bytes a voxel. Each run
has a process of its own, warmed up on a small cube. The run in memory is on the smallest side.
"""

import argparse
import multiprocessing
import resource
import shutil
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import zarr

import adaslic

GIB = 2**30
MOST_MEMORY = {"adaslic": 2 * GIB, "refined": 4 * GIB}


def tiled(scan: Path, side: int, work: Path) -> Path:
    """A uint16 store of the scan and its mirror images, so that it has no false edges."""
    path = work / f"{scan.parent.name}-{side}.zarr"
    if not path.exists():
        voxels = adaslic.read(scan).data.astype(float)
        voxels = np.rint((voxels - voxels.min()) / np.ptp(voxels) * 4095).astype(np.uint16)
        z, y, x = (np.pad(np.arange(n), (0, side), "symmetric")[:side] for n in voxels.shape)
        draft = path.with_suffix(".partial")
        store = zarr.create_array(draft, shape=(side,) * 3, dtype=np.uint16, chunks=(64,) * 3, overwrite=True)
        for start in range(0, side, 64):
            store[start : start + 64] = voxels[np.ix_(z[start : start + 64], y, x)]
        draft.rename(path)
    return path


def measure(source: Path, method: str, size: float | None, out: Path | None, workers: int) -> dict:
    stages, last = Counter(), ["start", time.process_time()]

    def progress(stage: str, done: int, total: int) -> None:
        if not done:
            stages[last[0]] += time.process_time() - last[1]
            last[:] = stage, time.process_time()

    with ExitStack() as stack:
        if workers:
            from distributed import Client, LocalCluster

            cluster = LocalCluster(
                n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
            )
            stack.enter_context(Client(stack.enter_context(cluster)))
        image = zarr.open_array(source, mode="r")
        settings = {"method": method, "size": size, "out": out, "overwrite": True}
        adaslic.segment(image[:128, :128, :128], **settings, compute=adaslic.Compute(chunks=64))
        if out:
            shutil.rmtree(out)
        else:
            image = image[...]
        plan = adaslic.plan(image, **settings)
        last[1], began, began_cpu = time.process_time(), time.perf_counter(), time.process_time()
        result = adaslic.segment(image, **settings, compute=adaslic.Compute(progress=progress))
        seconds, cpu = time.perf_counter() - began, time.process_time() - began_cpu
        progress("end", 0, 0)
    if out:
        shutil.rmtree(out)
    return {
        "time": seconds / image.size * 1e9,
        "cpu": cpu / image.size * 1e9,
        "peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
        "planned": plan.memory,
        "count": result.n_segments,
        "stages": {stage: cpu / image.size * 1e9 for stage, cpu in stages.items()},
    }


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--scan", default="knee_mr")
    parser.add_argument("--sides", type=int, nargs="+", default=[464, 1024])
    parser.add_argument("--methods", nargs="+", default=["adaslic", "refined"])
    parser.add_argument("--size", type=float, help="of a supervoxel, in voxels")
    parser.add_argument("--workers", action="store_true", help="compare two worker processes with one")
    parser.add_argument("--stages", action="store_true", help="print each stage's CPU time")
    given = parser.parse_args()
    given.work.mkdir(parents=True, exist_ok=True)
    scan, out = given.data / "labelled" / given.scan / "image.nii.gz", given.work / "result.zarr"
    sources = {side: apart(tiled, scan, side, given.work) for side in sorted(given.sides)}
    small, large = min(sources), max(sources)

    def row(method: str, side: int, where: str, out: Path | None, workers: int = 0) -> dict:
        found = apart(measure, sources[side], method, given.size, out, workers)
        print(
            f"{method:<8} {side:>5} {where:<10} {found['count']:>11,} {found['time']:>8.1f}"
            f" {found['cpu']:>8.1f} {found['peak'] / GIB:>8.2f} {found['planned'] / GIB:>8.2f}",
            flush=True,
        )
        if given.stages:
            print("    " + ", ".join(f"{stage} {cpu:.1f}" for stage, cpu in found["stages"].items()))
        return found

    print("method    side where      supervoxels ns/voxel  CPU (ns) peak GiB  planned")
    for method in given.methods:
        in_memory = row(method, small, "memory", None)
        stored = {side: row(method, side, "store", out) for side in sources}
        print(f"  store / memory: {stored[large]['time'] / in_memory['time']:.2f} (at most 3)")
        if large > small:
            print(f"  {large}³ / {small}³: {stored[large]['time'] / stored[small]['time']:.2f} (at most 1.2)")
        if method in MOST_MEMORY:
            print(f"  peak: {stored[large]['peak'] / GIB:.2f} GiB (at most {MOST_MEMORY[method] // GIB})")
        if given.workers:
            one, two = (row(method, large, f"{n} worker{'s' * (n > 1)}", out, n) for n in (1, 2))
            print(f"  one worker / two: {one['time'] / two['time']:.2f} (at least 1.5)")

    huge = zarr.create_array(
        given.work / "empty.zarr", shape=(5120,) * 3, dtype=np.uint16, chunks=(64,) * 3, overwrite=True
    )
    began = time.perf_counter()
    plan = adaslic.plan(huge, method=given.methods[0], size=20, out=out)
    print(f"\nPlanning 5120³ at size 20 took {time.perf_counter() - began:.2f} s:\n{plan}")


if __name__ == "__main__":
    main()
