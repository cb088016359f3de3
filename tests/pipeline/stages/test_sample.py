import numpy as np
import pytest
from scipy import ndimage

from adaslic import AdaSLIC, Compute
from adaslic.ops import darts
from adaslic.ops.space import Space
from adaslic.pipeline.fields import Field
from adaslic.pipeline.run import running
from adaslic.pipeline.stages.distance import DistanceMap
from adaslic.pipeline.stages.sample import sample_disks

SHAPE, SPACING, R_MIN, R_MAX, TRIES, SEED = (30, 41, 52), (1.5, 1.0, 1.0), 3.25, 9.0, 5, 4


def sequential_darts(distance):
    """Section 4.3 of the paper, one dart at a time."""
    slope = (R_MAX - R_MIN) / (float(distance.max()) - R_MIN / 2)
    radius = np.where(distance > 0, R_MIN + slope * (distance - R_MIN / 2), 0)
    cells = darts.Cells.of(SHAPE, SPACING, R_MIN, SEED)

    def level(value):
        return np.searchsorted([R_MIN, (R_MIN + R_MAX) / 2], value)

    queue = []
    for index, cell in enumerate(np.ndindex(cells.shape)):
        box = map(slice, cells.first_sample(cell), cells.first_sample(np.add(cell, 1)))
        queue.append((level(radius[*box].mean()), darts.mix.py_func(index ^ darts.mix.py_func(SEED)), index))
    seeds, radii = np.empty((0, 3), int), []
    for turn, _, index in sorted(queue):
        for dart in darts.landings(cells, np.full(TRIES, index), np.arange(TRIES, dtype=np.int8)):
            mine = radius[*dart]
            free = np.linalg.norm((seeds - dart) * SPACING, axis=1) >= np.maximum(mine, radii)
            if mine > 0 and level(mine) == turn and free.all():
                seeds, radii = np.vstack([seeds, dart]), [*radii, mine]
                break
    return seeds


@pytest.mark.parametrize("chunks", [8, 64])
def test_chunked_sampling_matches_sequential_dart_throwing(chunks):
    edges = np.random.default_rng(0).random(SHAPE) < 0.02
    edges[:, :, 20:] = False
    distance = ndimage.distance_transform_edt(~edges, SPACING).clip(max=14).astype(np.float32)
    distances = DistanceMap(Field(distance, SHAPE), (1, 1, 1), 14, 14, 0, 0)
    tasks = []
    with running(Compute(chunks, progress=lambda stage, done, total: tasks.append((stage, total)))) as run:
        disks = sample_disks(run, distances, Space.of(SHAPE, SPACING), AdaSLIC(), SEED, R_MIN, R_MAX)
    assert (max(total for stage, total in tasks if stage == "sample") > 1) == (chunks == 8)
    np.testing.assert_array_equal(disks.positions[np.argsort(disks.order)], sequential_darts(distance))
