import numpy as np
import pytest

from adaslic.ops.air import Air

RANDOM = np.random.default_rng(0)
TISSUE = RANDOM.uniform(40, 255, 2000)


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ([np.zeros(9000)], [1]),
        ([np.full(900, 300.0)], [1]),
        ([RANDOM.normal(8, 1.5, 9000)], [1]),
        ([np.full(900, -200.0), RANDOM.normal(8, 1.5, 900)], [1, 1]),
        ([RANDOM.normal(2, 0.3, 900), RANDOM.normal(22, 5, 1500)], [1, 0]),
        ([RANDOM.normal(22, 5, 1500)], [0]),
        ([RANDOM.uniform(0, 40, 400)], [0]),
    ],
    ids=["padding", "bright padding", "air", "padded air", "air and lungs", "lungs", "dark tissue"],
)
def test_air_and_padding_are_told_from_tissue(parts, expected):
    air = Air.of(np.concatenate([*parts, TISSUE])[:, None])
    shares = [air.holds(part[:, None]).mean() for part in [*parts, TISSUE]]
    assert shares == pytest.approx([*expected, 0], abs=0.01)


def test_air_is_dark_in_every_channel():
    dark = RANDOM.normal(5, 1, (3, 2000))
    air = Air.of(np.c_[np.r_[dark[0], TISSUE, TISSUE], np.r_[dark[1], dark[2], TISSUE]])
    assert air.holds(np.array([[5, 5], [100, 5], [5, 100]])).tolist() == [True, False, False]
