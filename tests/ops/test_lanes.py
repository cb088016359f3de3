import numba
import numpy as np

from adaslic.ops.lanes import WIDTH, gather, load, log, store


def test_gather_gives_the_columns_of_each_lanes_row():
    @numba.njit
    def gathered(table, rows, out):
        for column, lanes in enumerate(gather(table, load(rows, 0))):
            store(out, column * WIDTH, lanes)

    random = np.random.default_rng(0)
    table, rows = random.random((50, 4), np.float32), random.integers(0, 50, WIDTH, np.uint32)
    gathered(table, rows, out := np.empty((4, WIDTH), np.float32))
    np.testing.assert_array_equal(out, table[rows].T)


def test_log_is_as_close_as_float32_allows():
    @numba.njit
    def logs(values, out):
        for at in range(0, values.size, WIDTH):
            store(out, at, log(load(values, at)))

    values = np.r_[np.linspace(1, 3, 160), np.geomspace(1e-20, 1e20, 160)].astype(np.float32)
    logs(values, out := np.empty_like(values))
    np.testing.assert_allclose(out, np.log(values.astype(float)), rtol=5e-7, atol=1e-9)
