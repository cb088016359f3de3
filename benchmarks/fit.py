"""Fit the default method's constants, and measure its economy on scans that the fit did not see.

    python benchmarks/fit.py DATA [--runs N] [--cases CASE ...] [--peers FILE]

DATA and the scores are as for economy.py. Each scan is segmented with random constants from the ranges below,
at random sizes. A response surface through those runs predicts each scan's error and roughness, and the fit
is the best point on it. For the out-of-fold figure, each scan is segmented with a fit to all the others.
"""

import multiprocessing

import numpy as np
from economy import OUR_SIDES, compare, load, parser_for, table_row
from scipy import optimize

from adaslic.ops import tuning

RANGES = {
    "CONDUCTANCE": (0.4, 0.9),
    "LEAST_VARIANCE": (3, 16),
    "CONTRAST_VARIANCE": (150, 1000),
    "MERGE_DARK_LEVEL": (40, 140),
    "MERGE_DISTANCE_WEIGHT": (0.04, 0.4),
    "LARGE_SIZE": (7, 20),
    "BORDER_VARIANCE": (50, 250),
    "OWN_VARIANCE": (0.7, 4),
    "BORDER_DARK_LEVEL": (80, 240),
    "BORDER_DISTANCE_WEIGHT": (0.1, 0.5),
}
LIMIT = 1.17  # no scan's error or roughness should be more times the peers'
ROUGHNESS_PRICE = 0.02  # in error
LEAST_CURVATURE = 0.004  # keeps a constant that hardly matters near the middle of its range
cases = {}


def constants(point):
    """From -1..1 for each constant, on a logarithmic scale."""
    low, high = np.log(list(RANGES.values())).T
    values = np.exp(low + (np.asarray(point) + 1) / 2 * (high - low))
    return {name: float(f"{value:.2g}") for name, value in zip(RANGES, values, strict=True)}


def share(loaded):
    cases.update(loaded)


def measure(name, side, point):
    vars(tuning).update(constants(point))
    return compare(*cases[name], side)


def surface(points, sides, scores):
    """One scan's log error and roughness: at the middle, then the slopes, then the curvatures."""
    columns = np.column_stack([np.ones(len(points)), points, points**2, np.log(sides) - np.log(sides).mean()])
    return np.linalg.lstsq(columns, scores[:, :2], rcond=None)[0][:-1]


def fit(surfaces):
    """Each scan keeps its own slopes. Curvature is harder to measure, so the scans share it."""
    count = len(RANGES)
    slopes, curvatures = surfaces[:, 1 : 1 + count], surfaces[:, 1 + count :]
    shared = curvatures.mean(axis=0).clip((LEAST_CURVATURE, 0))
    middles = surfaces[:, 0] + (curvatures - shared).sum(axis=1) / 3  # a square's mean over -1..1 is 1/3

    def loss(point):
        scores = middles + point @ slopes + point**2 @ shared
        return scores.mean(axis=0) @ (1, ROUGHNESS_PRICE) + 10 * np.sum((scores - np.log(LIMIT)).clip(0) ** 2)

    return optimize.minimize(loss, np.zeros(count), bounds=[(-1, 1)] * count).x


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--runs", type=int, default=100, help="for each scan")
    given, random = parser.parse_args(), np.random.default_rng(0)
    cases.update(load(given))
    with multiprocessing.Pool(initializer=share, initargs=[cases]) as pool:
        surfaces = []
        for name in cases:
            points = random.uniform(-1, 1, (given.runs, len(RANGES)))
            sides = random.uniform(*OUR_SIDES, given.runs)
            scores = pool.starmap(measure, [(name, *run) for run in zip(sides, points, strict=True)])
            surfaces.append(surface(points, sides, np.array(scores)))
        rows = []
        print("| Scan, out of fold | Error | Roughness | Economy |\n| --- | --- | --- | --- |")
        for number, name in enumerate(cases):
            point = fit(np.delete(surfaces, number, axis=0))
            rows += pool.starmap(measure, [(name, side, point) for side in OUR_SIDES])
            print(table_row(name, rows[-len(OUR_SIDES) :]), flush=True)
    print(table_row("All", rows), "\n\nFitted to all, for adaslic/ops/tuning.py:")
    for name, value in constants(fit(np.array(surfaces))).items():
        print(f"{name} = {value}")


if __name__ == "__main__":
    main()
