import numpy as np
import pytest
from scipy.spatial import cKDTree

from adaslic import Volume

SHAPE = (20, 27, 37)
AFFINE = np.array([[0, 0, -0.5, 30], [0, 0.75, 0, -4], [3, 0, 0, 7], [0, 0, 0, 1]])


@pytest.fixture(scope="session")
def labels():
    """Ids with gaps, some regions in several pieces, and a background."""
    rng = np.random.default_rng(0)
    nearest = cKDTree(rng.random((90, 3)) * SHAPE).query(np.indices(SHAPE).reshape(3, -1).T)[1]
    return (3 * rng.integers(0, 50, 90) * (rng.random(90) > 0.1))[nearest].reshape(SHAPE)


@pytest.fixture(scope="session")
def scan():
    return Volume(np.random.default_rng(1).integers(-1000, 1000, SHAPE, np.int16), affine=AFFINE)
