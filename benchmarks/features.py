"""Time features, adjacency and paint beside scikit-image and NumPy, warm, and print a Markdown table.

    python benchmarks/features.py

The input is made up: 10 Mvoxels of textured int16, cut by `slic` into 10,000 supervoxels.
"""

import time

import numpy as np
from scipy.ndimage import zoom
from skimage.measure import regionprops_table

import adaslic

SHAPE, LABELS, TARGET = (200, 224, 224), 10_000, 10
STATISTICS = ("mean", "std", "min", "max")
PROPERTIES = ("label", "num_pixels", "area", "centroid", "bbox", *(f"intensity_{s}" for s in STATISTICS))


def best_time(call, repeats):
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return min(times)


def touching_pairs(labels):
    """The usual NumPy idiom. It counts faces, and measures no contrast."""
    pairs = []
    for axis in range(labels.ndim):
        moved = np.moveaxis(labels, axis, 0)
        differ = moved[1:] != moved[:-1]
        a, b = moved[1:][differ].astype(np.int64), moved[:-1][differ].astype(np.int64)
        pairs.append(np.minimum(a, b) << 32 | np.maximum(a, b))
    return np.unique(np.concatenate(pairs), return_counts=True)


def main():
    rng = np.random.default_rng(0)
    texture = zoom(rng.normal(1000, 300, np.floor_divide(SHAPE, 8)), 8, order=1)
    image = (texture + rng.normal(0, 20, SHAPE)).astype(np.int16)
    result = adaslic.segment(image, LABELS, method="slic")
    labels, values = result.labels, rng.random(result.n_segments + 1, np.float32)

    ours, theirs = result.features(), regionprops_table(labels, image, PROPERTIES)
    for name in STATISTICS:
        np.testing.assert_allclose(ours[name], theirs[f"intensity_{name}"])
    np.testing.assert_array_equal(result.adjacency()["faces"], touching_pairs(labels)[1])

    jobs = {
        "features": (
            result.features,
            "`regionprops_table`",
            lambda: regionprops_table(labels, image, PROPERTIES),
        ),
        "adjacency": (result.adjacency, "`np.unique` of pairs", lambda: touching_pairs(labels)),
        "paint": (lambda **how: result.paint(values[1:], **how), "`values[labels]`", lambda: values[labels]),
    }
    print(f"{labels.size / 1e6:.1f} Mvoxels, {result.n_segments} labels\n")
    print(
        "| Call | One thread | All cores | Peer, one thread | Its time | Ratio on one thread |\n"
        + "|---" * 6
        + "|"
    )
    ratios = {}
    for name, (call, peer, peers_call) in jobs.items():
        one, every = (
            best_time(lambda call=call, n=n: call(compute=adaslic.Compute(threads=n)), 7) for n in (1, None)
        )
        other = best_time(peers_call, 3)
        ratios[name] = other / one
        times = [f"{1000 * seconds:.0f} ms" for seconds in (one, every, other)]
        print(f"| `{name}` | {times[0]} | {times[1]} | {peer} | {times[2]} | {ratios[name]:.1f}× |")
    if ratios["features"] < TARGET:
        raise SystemExit(f"features missed its target of {TARGET}×.")


if __name__ == "__main__":
    main()
