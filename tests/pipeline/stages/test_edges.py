import numpy as np
import pytest
from skimage import measure

from adaslic import Canny, Compute
from adaslic.ops.filters import ridge_height
from adaslic.ops.space import Space
from adaslic.pipeline.fields import Field
from adaslic.pipeline.run import running
from adaslic.pipeline.stages.edges import Ridges, hysteresis


@pytest.mark.parametrize("chunks", [8, 64])
def test_hysteresis_follows_weak_ridges_across_blocks(chunks):
    shape, weak, strong = (30, 41, 52), ridge_height(2), ridge_height(5)
    heights = np.random.default_rng(0).choice([weak - 1, weak, strong], shape, p=[0.91, 0.089, 0.001])
    pieces = measure.label(heights >= weak, connectivity=3)
    ridges = Ridges(Field(heights.astype(np.uint8), shape), None)
    with running(Compute(chunks)) as run:
        edges = hysteresis(run, ridges, Space.of(shape, (1, 1, 1)), Canny(low=2, high=5))
    np.testing.assert_array_equal(edges.array, np.isin(pieces, pieces[heights == strong]))
