"""How many more supervoxels SLIC needs to match our error, when it is tuned on each scan's ground truth.

    python benchmarks/economy.py DATA [--method NAME] [--noise SHARE] [--cache FILE] [--cases CASE ...]

DATA holds labelled/CASE/{image,labels}.nii.gz. The peers are SimpleITK's and scikit-image's SLIC. For each
scan and size they keep the best of 16 settings; adaslic gets its defaults. Measuring the peers takes some
minutes a scan, so their figures are cached by the scan's content.

Each scan is cropped around its labels. Constant padding is not counted, so saving on it earns nothing, and
every tool's labels are counted in face-connected pieces.

error      voxels that are wrong when each supervoxel takes its commonest class, per labelled voxel
roughness  faces between two supervoxels, per voxel
economy    the peers' supervoxels at our error, per supervoxel of ours, from a power law through their runs
"""

import argparse
import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import platformdirs
import SimpleITK as sitk
from peers import scaled
from scipy import ndimage, sparse
from skimage import measure
from skimage.segmentation import slic

import adaslic

CROP = 110  # the crop's side; it and the next two are in cubes of one voxel's volume
PEER_SIDES = (5, 7, 10, 14)
OUR_SIDES = (7, 10)
PADDING = 0.05  # an unlabelled value that fills more of the crop is padding


@dataclass(frozen=True)
class Scan:
    image: np.ndarray
    truth: np.ndarray
    counted: np.ndarray
    spacing: np.ndarray

    @classmethod
    def read(cls, folder, noise):
        volume = adaslic.read(folder / "image.nii.gz")
        image, truth = np.asarray(volume.data), np.asarray(adaslic.read(folder / "labels.nii.gz").data)
        spacing = np.divide(volume.spacing, np.cbrt(np.prod(volume.spacing)))
        middle, half = np.argwhere(truth).mean(axis=0), CROP / 2 / spacing
        crop = tuple(map(slice, (middle - half).clip(0).astype(int), (middle + half).astype(int)))
        image, truth = image[crop].copy(), truth[crop].astype(int)
        counted = np.ones(image.shape, bool)
        for value, count in zip(*np.unique(image[truth == 0], return_counts=True), strict=True):
            if count > PADDING * image.size:
                counted &= (image != value) | (truth != 0)
        if noise:
            deviation = noise * np.ptp(np.percentile(image, [0.5, 99.5]))
            image = image + counted * np.random.default_rng(0).normal(0, deviation, image.shape)
        return cls(image, truth, counted, spacing)

    def score(self, labels):
        """The count, error and roughness."""
        pieces = measure.label(labels, background=-1, connectivity=1)
        ones = np.ones(pieces.size, int)
        overlap = sparse.csr_array((ones, (pieces.ravel(), self.truth.ravel())))
        wrong = pieces.size - overlap.max(axis=1).sum()
        votes = np.bincount(pieces.ravel(), np.where(self.counted, 1, -1).ravel())
        faces = 0
        for axis in range(3):
            planes, counted = np.moveaxis(pieces, axis, 0), np.moveaxis(self.counted, axis, 0)
            faces += ((planes[1:] != planes[:-1]) & counted[1:]).sum()
        return (
            int((votes > 0).sum()),
            float(wrong / (self.truth > 0).sum()),
            float(faces / self.counted.sum()),
        )


def best_peer(scan, side):
    """Among runs of about the right count, the lowest error once the count is allowed for."""
    sharp, scores = scaled(scan.image), []
    grid = np.rint(side / scan.spacing[::-1]).clip(1).astype(int).tolist()
    for image in (sharp, ndimage.gaussian_filter(sharp, 0.8 * scan.spacing.min() / scan.spacing)):
        for m in (5, 10, 20, 40, 80):
            labels = sitk.SLIC(sitk.GetImageFromArray(image), grid, m, maximumNumberOfIterations=10)
            scores.append(scan.score(sitk.GetArrayFromImage(labels).astype(int)))
        for m in (10, 20, 40):
            labels = slic(image, image.size // side**3, m / 255, spacing=scan.spacing, channel_axis=None)
            scores.append(scan.score(labels))
    wanted = scan.counted.sum() / side**3
    return min((s for s in scores if 0.5 < s[0] / wanted < 2), key=lambda s: s[1] * s[0] ** 0.25)


def peer_scores(scan, cache):
    known = json.loads(cache.read_text()) if cache.exists() else {}
    parts = scan.image, scan.truth, scan.spacing, np.array(PEER_SIDES)
    key = hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()
    if key not in known:
        known[key] = [best_peer(scan, side) for side in PEER_SIDES]
        cache.parent.mkdir(parents=True, exist_ok=True)
        cache.write_text(json.dumps(known))
    return known[key]


def compare(scan, peers, method):
    """For each of our sizes: the log ratios of error and roughness, and the slope of the peers' log error."""
    logs = np.log(peers)
    slopes, intercepts = np.polyfit(logs[:, 0], logs[:, 1:], 1)
    for side in OUR_SIDES:
        count = int(scan.counted.sum()) // side**3
        result = adaslic.segment(scan.image, count, spacing=tuple(scan.spacing), method=method)
        ours = np.log(scan.score(result.labels.astype(int)))
        yield *(ours[1:] - slopes * ours[0] - intercepts), slopes[0]


def report(name, rows):
    error, roughness, slope = np.mean(rows, axis=0)
    print(
        f"| {name} | {np.exp(error):.2f} | {np.exp(roughness):.2f} | {np.exp(error / slope):.2f} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--method", default="refined")
    parser.add_argument("--cases", nargs="+", help="by default, all")
    parser.add_argument("--noise", type=float, default=0, help="add Gaussian noise, as a share of the range")
    parser.add_argument("--cache", type=Path, default=platformdirs.user_cache_path("adaslic") / "peers.json")
    given = parser.parse_args()
    folder, rows = given.data / "labelled", []
    print("| Scan | Error, ours / peers' | Roughness, ours / peers' | Economy |\n| --- | --- | --- | --- |")
    for name in given.cases or sorted(path.name for path in folder.iterdir() if path.is_dir()):
        scan = Scan.read(folder / name, given.noise)
        rows += compare(scan, peer_scores(scan, given.cache), given.method)
        report(name, rows[-len(OUR_SIDES) :])
    report("All", rows)


if __name__ == "__main__":
    main()
