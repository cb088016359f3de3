"""How many more supervoxels SLIC needs to match our error, when it is tuned on each scan's ground truth.

    python benchmarks/economy.py DATA [--method NAME] [--cases CASE ...] [--peers FILE]

DATA holds labelled/CASE/{image,labels}.nii.gz. The peers are SimpleITK's and scikit-image's SLIC. For each
scan and size they keep the best of 16 settings; adaslic gets its defaults. Measuring the peers takes some
minutes a scan, so their figures are kept by case, in labelled/peers.json unless --peers names another file.

Each scan is cropped around its labels. Constant padding is not counted, so saving on it earns nothing, and
every tool's labels are counted in face-connected pieces.

error      voxels that are wrong when each supervoxel takes its commonest class, per labelled voxel
roughness  boundary area per voxel, from lines in 13 directions, so that boxes gain nothing
economy    the peers' supervoxels at our error, per supervoxel of ours, from a power law through their runs
"""

import argparse
import itertools
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from peers import scaled
from scipy import ndimage
from skimage import measure
from skimage.segmentation import slic

import adaslic

CROP = 110  # the crop's side; it and the next two are in cubes of one voxel's volume
PEER_SIDES = (5, 7, 10, 14)
OUR_SIDES = (7, 10)
PADDING = 0.05  # an unlabelled value that fills more of the crop is padding
LINES = [line for line in itertools.product((-1, 0, 1), repeat=3) if line > (0, 0, 0)]


@dataclass(frozen=True)
class Scan:
    image: np.ndarray
    truth: np.ndarray  # classes from 0, without gaps
    counted: np.ndarray
    spacing: np.ndarray

    @classmethod
    def read(cls, folder):
        volume = adaslic.read(folder / "image.nii.gz")
        image, truth = np.asarray(volume.data), np.asarray(adaslic.read(folder / "labels.nii.gz").data)
        spacing = np.divide(volume.spacing, np.prod(volume.spacing) ** (1 / 3))
        middle, half = np.argwhere(truth).mean(axis=0), CROP / 2 / spacing
        crop = tuple(map(slice, (middle - half).clip(0).astype(int), (middle + half).astype(int)))
        image, truth = image[crop].copy(), truth[crop]
        truth = np.searchsorted(np.union1d(truth, 0), truth).astype(np.uint16)
        counted = np.ones(image.shape, bool)
        for value, count in zip(*np.unique(image[truth == 0], return_counts=True), strict=True):
            if count > PADDING * image.size:
                counted &= (image != value) | (truth != 0)
        return cls(image, truth, counted, spacing)

    def score(self, pieces):
        """The count, error and roughness of labels that are each one piece."""
        classes, flat = int(self.truth.max()) + 1, pieces.ravel().astype(int)
        overlap = np.bincount(flat * classes + self.truth.ravel(), minlength=(flat.max() + 1) * classes)
        overlap = overlap.reshape(-1, classes)
        wrong = flat.size - overlap.max(axis=1).sum()
        padding = np.bincount(flat[~self.counted.ravel()], minlength=len(overlap))
        count = np.count_nonzero(2 * padding < overlap.sum(axis=1))
        return int(count), float(wrong / np.count_nonzero(self.truth)), self.roughness(pieces)

    def roughness(self, pieces):
        """Cauchy and Crofton: the area in a volume is twice the boundaries that a unit of line meets."""
        met = 0
        for line in LINES:
            starts = tuple(slice(max(-d, 0), n - max(d, 0)) for d, n in zip(line, pieces.shape, strict=True))
            ends = tuple(slice(s.start + d, s.stop + d) for d, s in zip(line, starts, strict=True))
            met += np.count_nonzero((pieces[starts] != pieces[ends]) & self.counted[starts]) / np.linalg.norm(
                line
            )
        return float(2 * met / len(LINES) / np.count_nonzero(self.counted))


def peer_labels(scan, side):
    sharp = scaled(scan.image)
    grid = np.rint(side / scan.spacing[::-1]).clip(1).astype(int).tolist()
    for image in (sharp, ndimage.gaussian_filter(sharp, 0.8 * scan.spacing.min() / scan.spacing)):
        for m in (5, 10, 20, 40, 80):
            labels = sitk.SLIC(sitk.GetImageFromArray(image), grid, m, maximumNumberOfIterations=10)
            yield sitk.GetArrayFromImage(labels).astype(int)
        for m in (10, 20, 40):
            yield slic(image, image.size // side**3, m / 255, spacing=scan.spacing, channel_axis=None)


def best_peer(scan, side):
    """Among runs of about the right count, the lowest error once the count is allowed for."""
    scores = [
        scan.score(measure.label(one, background=-1, connectivity=1)) for one in peer_labels(scan, side)
    ]
    wanted = scan.counted.sum() / side**3
    return min((s for s in scores if 0.5 < s[0] / wanted < 2), key=lambda s: s[1] * s[0] ** 0.25)


def load(given):
    """Each case's scan and its peers' scores, by name."""
    folder = given.data / "labelled"
    file = given.peers or folder / "peers.json"
    known, cases = json.loads(file.read_text()) if file.exists() else {}, {}
    for name in given.cases or sorted(path.name for path in folder.iterdir() if path.is_dir()):
        scan = Scan.read(folder / name)
        if name not in known:
            known[name] = [best_peer(scan, side) for side in PEER_SIDES]
            file.write_text(json.dumps(known))
        cases[name] = scan, known[name]
    return cases


def compare(scan, peers, side, method="refined"):
    """The log ratios of our error and roughness to the peers', and the slope of their log error."""
    logs = np.log(peers)
    slopes, intercepts = np.polyfit(logs[:, 0], logs[:, 1:], 1)
    count, compute = int(scan.counted.sum() // side**3), adaslic.Compute(threads=1)
    result = adaslic.segment(scan.image, count, spacing=tuple(scan.spacing), method=method, compute=compute)
    ours = np.log(scan.score(result.labels))
    return *(ours[1:] - slopes * ours[0] - intercepts), slopes[0]


def table_row(name, rows):
    error, roughness, slope = np.mean(rows, axis=0)
    return f"| {name} | {np.exp(error):.3f} | {np.exp(roughness):.2f} | {np.exp(error / slope):.2f} |"


def parser_for(description):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cases", nargs="+", help="by default, all")
    parser.add_argument("--peers", type=Path, help="where the peers' figures are kept")
    return parser


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--method", default="refined")
    given, rows = parser.parse_args(), []
    print("| Scan | Error, ours / peers' | Roughness, ours / peers' | Economy |\n| --- | --- | --- | --- |")
    for name, case in load(given).items():
        rows += [compare(*case, side, given.method) for side in OUR_SIDES]
        print(table_row(name, rows[-len(OUR_SIDES) :]), flush=True)
    print(table_row("All", rows))


if __name__ == "__main__":
    main()
