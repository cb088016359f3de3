"""Time adaslic beside its peers, warm, in one run, and print Markdown tables.

    python benchmarks/speed.py DATA [headline] [cells] [doors] [start] [memory] [subsampling]

DATA holds labelled/CASE/{image,labels}.nii.gz and formats/. Use an otherwise idle machine.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import peers

import adaslic

SCANS = ("knee_mr", "brain_t1", "brain_template")
METHODS = ("slic", "adaslic", "refined", "ltridp", "dbscan")
# No default was tuned on these.
INPUTS = {
    "256² slice": ("2d/r16slice.jpg", np.s_[:]),
    "1024² slice": ("dicom/MR2_J2KR.dcm", np.s_[:]),
    "64³ crop": ("mgz/brain.mgz", np.s_[96:160, 96:160, 96:160]),
    "thick slices": ("nrrd/brain1_image.nrrd", np.s_[:]),
    "clinical volume": ("dicom/mr_series_t1_sts013", np.s_[:]),
}
SIMPLEITK_SCRIPT = """
import sys, SimpleITK as sitk
image = sitk.RescaleIntensity(sitk.ReadImage(sys.argv[1], sitk.sitkFloat32), 0, 255)
sitk.WriteImage(sitk.SLIC(image, [10, 10, 10], 20), sys.argv[2])
"""
PEAK_SCRIPT = """
import sys, numpy as np, adaslic
def status(key): return next(int(line.split()[1]) * 1024 for line in open("/proc/self/status") if key in line)
image = np.tile(adaslic.read(sys.argv[1]).data, (int(sys.argv[3]), 1, 1))
adaslic.segment(image[40:100, 90:160, 90:160], method=sys.argv[2])
open("/proc/self/clear_refs", "w").write("5")
before = status("VmRSS")
adaslic.segment(image, image.size // 1000, method=sys.argv[2])
print((status("VmHWM") - before) / image.size)
"""


def seconds(call, budget=1.0):
    """The best of as many calls as fit the budget. A call that takes over two seconds is timed once."""
    times = []
    while not times or (len(times) < 3 and times[0] < 2) or (sum(times) < budget and len(times) < 30):
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return min(times)


def table(header, rows):
    print("\n|", " | ".join(header), "|\n|" + " --- |" * len(header))
    for row in rows:
        print("|", " | ".join(row), "|", flush=True)


def ms(time):
    return f"{time * 1000:,.{int(time < 0.01)}f}"


def warm():
    for method in METHODS:
        for dtype in (np.uint8, np.int16, np.uint16, np.float32):
            adaslic.segment(
                np.random.default_rng(0).uniform(0, 255, (60, 60, 60)).astype(dtype), method=method
            )


def headline(data):
    """Milliseconds, and how many times faster than SimpleITK, at 1,000 voxels per supervoxel."""

    def row(name):
        scan = load(data, name) if name in INPUTS else adaslic.read(data / "labelled" / name / "image.nii.gz")
        calls = peers.calls(scan.data[None], scan.spacing, 1000 ** (1 / len(scan.shape)))
        theirs = [seconds(calls[peer]) for peer in ("SimpleITK", "scikit-image")]
        ours = [seconds(partial(adaslic.segment, scan, scan.data.size // 1000, method=m)) for m in METHODS]
        cells = [name, *map(ms, theirs), *(f"{ms(time)} ({theirs[0] / time:.1f}×)" for time in ours)]
        if name in INPUTS:
            return [*cells, ""]
        truth = adaslic.read(data / "labelled" / name / "labels.nii.gz")
        return [*cells, ms(seconds(partial(adaslic.evaluate, adaslic.segment(scan, method="slic"), truth)))]

    table(["Input", "SimpleITK", "scikit-image", *METHODS, "evaluate"], map(row, [*SCANS, "1024² slice"]))


def load(data, name):
    path, part = INPUTS[name]
    volume = adaslic.read(data / "formats" / path)
    return adaslic.Volume(np.ascontiguousarray(volume.data[part]), volume.spacing)


def cells(data):
    """Milliseconds in memory, and how many times faster than the fastest peer other than fast-slic."""

    def rows():
        for name in INPUTS:
            volume = load(data, name)
            image, ndim = volume.data, len(volume.shape)
            ellipse = np.linalg.norm(np.indices(image.shape).T / image.shape - 0.5, axis=-1).T < 0.5
            four = np.stack([np.roll(image, shift, axis=-1) for shift in range(4)])
            variants = [(f"side {side}", image[None], None, side) for side in (4, 10, 40)]
            variants += [("mask", image[None], ellipse, 10), ("4 channels", four, None, 10)]
            for variant, channels, mask, side in variants:
                theirs = {
                    k: seconds(call, 0.3) for k, call in peers.calls(channels, volume.spacing, side).items()
                }
                fast = theirs.pop("fast-slic", None)
                peer = min(theirs, key=theirs.get)
                count = round((image.size if mask is None else mask.sum()) / side**ndim)
                run = partial(
                    adaslic.segment, channels, count, spacing=volume.spacing, mask=mask, channel_axis=0
                )
                ours = [seconds(partial(run, method=method), 0.3) for method in METHODS]
                ratios = (f"{ms(time)} ({theirs[peer] / time:.1f}×)" for time in ours)
                yield [name, variant, f"{ms(theirs[peer])} {peer}", ms(fast) if fast else "", *ratios]

    table(["Input", "Variant", "Fastest peer", "fast-slic", *METHODS], rows())


def command(*arguments, **options):
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True, **options)


def doors(data):
    """Milliseconds for the default method, and for what follows it, through each interface."""

    def row(name):
        volume = load(data, name)
        with tempfile.TemporaryDirectory() as temporary:
            folder, runs = Path(temporary), iter(range(10**6))
            (folder / "cohort").mkdir()
            for case in range(8):
                volume.save(scan := folder / "cohort" / f"{case}.nii.gz")
            memory = adaslic.segment(volume)
            stored = adaslic.segment(volume, out=folder / "kept.zarr")
            values, truth = np.arange(memory.n_segments, dtype=np.float32), memory.merge(20).labels
            times = [
                seconds(partial(adaslic.segment, volume)),
                seconds(lambda: adaslic.segment(volume, out=folder / f"{next(runs)}.zarr")),
                seconds(lambda: command("-m", "adaslic", "segment", scan, folder / f"{next(runs)}.nii.gz")),
                seconds(lambda: command("-m", "adaslic", "segment", scan, folder / f"{next(runs)}.zarr")),
                seconds(lambda: command("-m", "adaslic", "batch", scan.parent, folder / str(next(runs)))) / 8,
            ]
            steps = [
                lambda result: result.features(),
                lambda result: result.adjacency(),
                lambda result: np.asarray(result.paint(values).data),
                lambda result: np.asarray(result.merge(20).labels),
                lambda result: result.preview(),
                lambda result: adaslic.evaluate(result, truth),
            ]
            pairs = (
                " / ".join(ms(seconds(partial(step, r), 0.2)) for r in (memory, stored)) for step in steps
            )
            return [name, *map(ms, times), *pairs]

    entrances = ["Python", "Python, store", "Command", "Command, store", "batch, per scan of 8"]
    table(
        ["Input", *entrances, "features", "adjacency", "paint", "merge", "preview", "evaluate"],
        map(row, INPUTS),
    )


def start(data):
    """Seconds for whole processes."""
    knee = data / "labelled" / SCANS[0] / "image.nii.gz"
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)

        def segment(method, **options):
            arguments = knee, folder / "ours.nii.gz", "-n", 9371, "--method", method, "--overwrite"
            command("-m", "adaslic", "segment", *arguments, **options)

        jobs = {
            "`import adaslic`": partial(command, "-c", "import adaslic"),
            "`adaslic --help`": partial(command, "-m", "adaslic", "--help"),
            "A SimpleITK script, knee": partial(command, "-c", SIMPLEITK_SCRIPT, knee, folder / "itk.nii.gz"),
        }
        for method in METHODS[:3]:
            cold = {**os.environ, "NUMBA_CACHE_DIR": str(folder / method)}
            jobs[f"`adaslic segment`, knee, {method}"] = partial(segment, method)
            jobs[f"The same, compiling {method}"] = partial(segment, method, env=cold)
        table(["Command", "Seconds"], ([name, f"{seconds(job):.2f}"] for name, job in jobs.items()))


def memory(data):
    """Peak resident bytes per voxel beyond the input, labels included. Linux only."""
    knee = data / "labelled" / SCANS[0] / "image.nii.gz"

    def peak(method, copies):
        return float(subprocess.check_output([sys.executable, "-c", PEAK_SCRIPT, knee, method, str(copies)]))

    rows = ([f"{copies} × knee", *(f"{peak(m, copies):.1f}" for m in METHODS)] for copies in (1, 8))
    table(["Input", *METHODS], rows)


def subsampling(data):
    """Error (1 − ASA) with subsampled iterations, over error with full ones. adaslic: mean of 5 seeds."""

    def row(name):
        scan, truth = (
            adaslic.read(data / "labelled" / name / f"{part}.nii.gz") for part in ("image", "labels")
        )

        def error(settings, seeds):
            runs = (
                adaslic.segment(scan, scan.data.size // 1000, method=settings, seed=s) for s in range(seeds)
            )
            return np.mean([1 - adaslic.evaluate(result, truth)["asa"] for result in runs])

        kinds = (adaslic.SLIC, 1), (adaslic.AdaSLIC, 5)
        return [name, *(f"{error(kind(), n) / error(kind(subsample=False), n):.3f}" for kind, n in kinds)]

    table(["Scan", "slic", "adaslic"], map(row, SCANS))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (headline, cells, doors, start, memory, subsampling)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    arguments = parser.parse_args()
    warm()
    for name in arguments.parts:
        print(f"\n## {name}\n\n{parts[name].__doc__}")
        parts[name](arguments.data)
