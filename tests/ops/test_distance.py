import numpy as np
import pytest
from scipy import ndimage

from adaslic.ops.distance import distance_to


@pytest.mark.parametrize("spacing", [(1.0, 1.0, 1.0), (4.0, 1.0, 1.375)])
@pytest.mark.parametrize("cap", [4.5, 1000.0])
@pytest.mark.parametrize(("first", "stride"), [((0, 0, 0), (1, 1, 1)), ((3, 1, 5), (2, 4, 2))])
def test_distances_match_scipy_up_to_the_cap(spacing, cap, first, stride):
    edges = np.random.default_rng(0).random((20, 21, 47)) < 0.001
    slow = np.minimum(ndimage.distance_transform_edt(~edges, spacing), cap)[
        *map(slice, first, [None] * 3, stride)
    ]
    distance_to(edges.view(np.uint8), spacing, cap, first, stride, fast := np.empty(slow.shape, np.float32))
    np.testing.assert_allclose(fast, slow, rtol=1e-6)
