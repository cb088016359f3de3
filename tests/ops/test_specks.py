import numpy as np
import pytest
from phantoms import assert_valid, blobs

import adaslic
from adaslic.ops.specks import Graph, Specks

# A chain: two large pieces with five specks between them, all closest in value to the second centre.
SPECKS = Specks(5, np.array([3, 7], np.uint32), np.array([[10], [90]], np.float32))
CHAIN = Graph(
    np.array([3, 7, 3, 7, 3, 7, 3], np.uint32),
    np.array([[50, 500, 0], *[[1, 80, 0]] * 5, [50, 500, 0]]),
    np.array([(k, k + 1) for k in range(6)], np.uint32),
)


def test_specks_take_the_label_that_reaches_them_first_and_then_the_most_similar():
    labels = np.array([3, 7, 3, 7, 3, 3, 7], np.uint32)
    left, became = SPECKS.settle(CHAIN._replace(labels=labels), np.empty(0, int))
    assert became.tolist() == [0, 0, 0, 1, 1, 1, 1]
    assert (left.labels.tolist(), left.sums[:, 0].tolist(), len(left.pairs)) == ([3, 7], [52, 53], 1)


def test_specks_near_a_cut_wait_and_the_rim_keeps_its_round():
    left, became = SPECKS.settle(CHAIN._replace(pairs=CHAIN.pairs[:5]), np.array([5]))
    assert became[0] == became[1]
    assert len(set(became[1:6])) == 5
    assert left.sums[became[1:6], -1].tolist() == [0, 2, 0, 0, 0]


@pytest.mark.parametrize("shape", [(40, 41, 52), (150, 170)])
@pytest.mark.parametrize("noise", [25, 60])
def test_blocks_do_not_show_where_noise_sheds_many_specks(shape, noise):
    image = blobs(shape, noise)
    whole, *split = (
        adaslic.segment(image, size=14, method="slic", compute=adaslic.Compute(side))
        for side in (256, 8, 24, 40)
    )
    for result in split:
        np.testing.assert_array_equal(result.labels, assert_valid(whole))
