"""Both papers' experiments, as the Markdown tables of docs/results.md.

    python benchmarks/papers.py DATA

DATA holds labelled/CASE/{image,labels}.nii.gz. Cases named *_t2 also give the slices.
"""

import argparse
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import adaslic
from adaslic import AdaSLIC, LTriDP

R_MINS = np.array([2.5, 3.5, 5, 7, 10, 14])  # voxels
BASELINES = ("slic", "dbscan")
COUNTS = ("n_segments_in_truth", "n_segments")
KNEE_UE = 0.26
SLICES, SIDE = 11, 8
FULL = LTriDP(subsample=False)
COLUMNS = {
    "SLIC": replace(FULL, reconstruct=False, gamma=1, alpha=None, texture=False),
    "+ reconstruction, gamma": replace(FULL, alpha=None, texture=False),
    "+ α update": replace(FULL, texture=False),
    "+ texture": FULL,
}
METRICS = ["ue_any_overlap", "ue_corrected", "boundary_match", "boundary_recall", "n_segments"]


def print_table(header, rows):
    for row in [header, ["---"] * len(header), *rows]:
        print("|", " | ".join(row), "|")
    print()


def sweep(image, truth):
    """Each method's runs, from coarse to fine."""
    sizes = R_MINS * math.prod(image.spacing) ** (1 / 3)
    table = adaslic.compare(image, truth, methods=[AdaSLIC(max_distance=None), *BASELINES], sizes=sizes)
    return dict(iter(table.query("sweep == 'size'").sort_values("n_segments").groupby("method")))


def needed(runs, count, errors):
    """The count at which a method first reaches each UE, interpolated on log scales. NaN out of range."""
    best = runs[runs.ue == runs.ue.cummin()][::-1]
    return np.exp(np.interp(np.log(errors), np.log(best.ue), np.log(best[count]), np.nan, np.nan))


def shared_errors(a, b):
    return np.geomspace(max(a.ue.min(), b.ue.min()), min(a.ue.iloc[0], b.ue.iloc[0]), 22)[1:-1]


def saving(curves, baseline, count):
    """How many times more supervoxels the baseline needs, over the range of UE that both cover."""
    errors = shared_errors(curves["adaslic"], curves[baseline])
    ratios = needed(curves[baseline], count, errors) / needed(curves["adaslic"], count, errors)
    return float(np.exp(np.log(ratios).mean()))


def adaslic_tables(cases):
    curves = {name: sweep(*case) for name, case in cases.items()}
    columns = [(baseline, count) for count in COUNTS for baseline in BASELINES]
    ratios = np.array([[saving(runs, *column) for column in columns] for runs in curves.values()])
    rows = []
    for (name, runs), values in zip(curves.items(), ratios, strict=True):
        errors = shared_errors(runs["adaslic"], runs["slic"])
        rows.append([name, f"{errors[0]:.2f} to {errors[-1]:.2f}", *(f"{value:.2f}" for value in values)])
    means = np.exp(np.nanmean(np.log(ratios), axis=0))
    rows.append(["**geometric mean**", "", *(f"**{mean:.2f}**" for mean in means)])
    places = [
        f"`{baseline}`, {place}" for place in ("labelled region", "whole scan") for baseline in BASELINES
    ]
    print_table(["Case", "UE against `slic`", *places], rows)

    methods = ["adaslic", *BASELINES]
    for name in (name for name in curves if "knee" in name):
        counts = [f"{needed(curves[name][method], COUNTS[0], KNEE_UE):,.0f}" for method in methods]
        print_table([f"At UE {KNEE_UE}", *(f"`{method}`" for method in methods)], [[name, *counts]])
    shown = ["ue", "asa", "boundary_recall", "compactness", "contour_density"]
    means = {method: pd.concat(runs[method] for runs in curves.values())[shown].mean() for method in methods}
    rows = [[f"`{method}`", *(f"{value:.3f}" for value in row)] for method, row in means.items()]
    print_table(["At equal counts", *(f"`{name}`" for name in shown)], rows)


def slices(image, truth):
    """Across the thickest axis, spread over the middle 80% of the labelled voxels."""
    axis = int(np.argmax(np.round(image.spacing, 4)))
    picked = np.quantile(np.nonzero(truth.data)[axis], np.linspace(0.1, 0.9, SLICES), method="nearest")
    return [(image.data.take(at, axis), truth.data.take(at, axis)) for at in np.unique(picked)]


def wang_table(cases):
    rows = []
    for name in (name for name in cases if name.endswith("_t2")):
        pairs, means = slices(*cases[name]), []
        for method in COLUMNS.values():
            scores = [adaslic.evaluate(adaslic.segment(a, size=SIDE, method=method), b) for a, b in pairs]
            means.append(pd.DataFrame(scores)[METRICS].mean())
        for metric in METRICS:
            case = f"{name}, {len(pairs)} slices" if metric == METRICS[0] else ""
            digits = 0 if metric == "n_segments" else 4 if metric == "ue_corrected" else 3
            rows.append([case, f"`{metric}`", *(f"{mean[metric]:.{digits}f}" for mean in means)])
    print_table(["Case", "Mean of", *COLUMNS], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    cases = {
        image.parent.name: (adaslic.read(image), adaslic.read(image.with_name("labels.nii.gz")))
        for image in sorted(parser.parse_args().data.glob("labelled/*/image.nii.gz"))
    }
    if not cases:
        parser.error("DATA holds no labelled/CASE/image.nii.gz")
    adaslic_tables(cases)
    wang_table(cases)


if __name__ == "__main__":
    main()
