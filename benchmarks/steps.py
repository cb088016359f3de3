"""What the default method loses when each of its steps is switched off.

    python benchmarks/steps.py DATA [--cases CASE ...] [--peers FILE]

DATA and the scores are as for economy.py, at four sizes.
"""

import multiprocessing
from unittest import mock

import numpy as np
from economy import compare, load, parser_for, table_row

from adaslic import Diffusion, Refined
from adaslic.ops import tuning

SIDES = (7, 8, 9, 10)
# Settings of the method, and tuned constants.
CHANGES = {
    "Nothing": ({}, {}),
    "Smoothing": ({"diffusion": Diffusion(0)}, {}),
    "A fine start (`oversegment=2`)": ({"oversegment": 2}, {}),
    "Contrast that does not saturate": ({}, {"CONTRAST_VARIANCE": 1e20}),
    "Less weight in the dark, in merges": ({}, {"MERGE_DARK_LEVEL": 0}),
    "Distance, in merges": ({}, {"MERGE_DISTANCE_WEIGHT": 0.0}),
    "The price on size": ({}, {"LARGE_SIZE": 1e6}),
    "Cheap air": ({}, {"AIR_COST": 1.0}),
    "Refinement": ({"passes": 0}, {}),
    "Its second pass": ({"passes": 1}, {}),
    "Less weight in the dark, in refinement": ({}, {"BORDER_DARK_LEVEL": 0}),
    "Less weight in uneven regions": ({}, {"OWN_VARIANCE": 0.0}),
    "Distance, in refinement": ({}, {"BORDER_DISTANCE_WEIGHT": 1e-20}),
}


def measure(case, settings, constants):
    with mock.patch.dict(vars(tuning), constants):
        return np.mean([compare(*case, side, Refined(**settings)) for side in SIDES], axis=0)


def main():
    cases = load(parser_for(__doc__).parse_args()).values()
    print(
        "| Switched off | Error | Roughness | Economy | Worst error | Worst roughness |\n"
        + "| --- " * 6
        + "|"
    )
    with multiprocessing.Pool() as pool:
        for name, change in CHANGES.items():
            rows = pool.starmap(measure, [(case, *change) for case in cases], chunksize=1)
            error, roughness, _ = np.exp(np.max(rows, axis=0))
            print(f"{table_row(name, rows)} {error:.2f} | {roughness:.2f} |", flush=True)


if __name__ == "__main__":
    main()
