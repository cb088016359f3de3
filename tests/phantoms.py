"""Made-up images, and the check that labels are valid."""

import numpy as np
from scipy import ndimage
from skimage import measure

from adaslic.pipeline import methods

METHODS = [settings.name for settings in methods.METHODS]


def blobs(shape=(30, 41, 52), noise=6, seed=0):
    """Four tissues with smooth borders, as whole numbers in 0..255."""
    random = np.random.default_rng(seed)
    smooth = ndimage.gaussian_filter(random.normal(size=shape), 4)
    tissue = np.digitize(smooth, np.quantile(smooth, [0.3, 0.6, 0.85]))
    return (40 + 55 * tissue + random.normal(0, noise, shape)).clip(0, 255).astype(np.uint8)


def ball(shape, centre, radius):
    return radius > np.linalg.norm(np.indices(shape).T - centre, axis=-1).T


def majority_error(labels, truth):
    """The voxels that are wrong when each supervoxel takes its commonest class."""
    overlap = np.zeros((labels.max() + 1, int(truth.max()) + 1), int)
    np.add.at(overlap, (labels, truth.astype(int)), 1)
    return labels.size - overlap.max(axis=1).sum()


def assert_valid(result, valid=None):
    """1..N by first voxel, each one face-connected piece, and 0 exactly where not valid."""
    labels = np.asarray(result.labels)
    assert labels.dtype == np.uint32
    np.testing.assert_array_equal(labels > 0, np.ones(labels.shape, bool) if valid is None else valid)
    ids, first = np.unique(labels[labels > 0], return_index=True)
    np.testing.assert_array_equal(ids, np.arange(1, result.n_segments + 1))
    assert (np.diff(first) > 0).all()
    assert measure.label(labels, connectivity=1).max() == result.n_segments
    return labels


def names(folder):
    return sorted(path.name for path in folder.iterdir())


SHAPE = (56, 61, 66)
BALL = ball(SHAPE, (27, 33, 30), 24)
SPECK = np.zeros(SHAPE)
SPECK[20, 30, 40] = 1
CASES = {
    "tissue": (blobs(SHAPE), {}),
    "noisy": (blobs(SHAPE, noise=40), {}),
    "noise": (np.random.default_rng(0).normal(size=SHAPE), {}),
    "air": (blobs(SHAPE) * BALL, {}),
    "constant": (np.zeros(SHAPE), {}),
    "speck": (SPECK, {}),
    "masked": (blobs(SHAPE), {"mask": BALL & (blobs(SHAPE, seed=5) > 60)}),
    "thick": (blobs((7, 150, 160)), {"spacing": (6, 0.5, 0.5)}),
    "thin": (blobs((3, 200, 210)), {}),
    "slice": (blobs((300, 310)), {}),
}
