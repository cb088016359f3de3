"""One answer, and valid labels, for every method."""

from collections import Counter

import numpy as np
import pytest
from distributed import Client, LocalCluster
from hypothesis import example, given, settings
from hypothesis import strategies as st
from phantoms import METHODS, assert_valid, ball, blobs

import adaslic
from adaslic import Compute

every_method = pytest.mark.parametrize("method", METHODS)
LONE = Compute(chunks=1024, scheduler="synchronous")


class Tasks(Counter):
    """The most tasks that each stage had."""

    def __call__(self, stage, done, total):
        self[stage] = max(self[stage], total)


@st.composite
def jobs(draw):
    ndim = draw(st.sampled_from([2, 3, 3]))
    shape = tuple(draw(st.integers(17, 44 if ndim == 3 else 150)) for _ in range(ndim))
    seed = draw(st.integers(0, 100))
    channels = [
        blobs(shape, draw(st.sampled_from([0, 6, 30])), seed + k) for k in range(draw(st.integers(1, 2)))
    ]
    image = np.stack(channels).astype(np.float32)
    if draw(st.booleans()):
        image[0][blobs(shape, 20, seed + 7) > 210] = np.nan
    options = {
        "channel_axis": 0,
        "mask": blobs(shape, 10, seed + 9) > 60 if draw(st.booleans()) else None,
        "spacing": draw(st.sampled_from([(1, 1, 1), (3, 0.7, 0.7), (1, 1.3, 4)]))[-ndim:],
        "per_slice": draw(st.sampled_from([False, False, False, True, 1])),
        "seed": seed,
        **draw(st.sampled_from([{}, {"n_segments": 12}, {"n_segments": 70}, {"size": 6}, {"min_size": 4}])),
    }
    chunks = (draw(st.sampled_from([8, 16])), *(draw(st.integers(1, 40)) for _ in range(ndim - 1)))
    return image, options, chunks


@every_method
@given(jobs())
def test_chunks_do_not_change_the_labels(method, job):
    image, options, chunks = job
    whole = adaslic.segment(image, method=method, compute=LONE, **options)
    valid = np.isfinite(image[0]) & (True if options["mask"] is None else options["mask"])
    assert_valid(whole, valid)
    tasks = Tasks()
    split = adaslic.segment(image, method=method, compute=Compute(chunks, progress=tasks), **options)
    assert tasks["survey"] > 1
    np.testing.assert_array_equal(split.labels, whole.labels)


@st.composite
def thin_jobs(draw):
    """Lines, single slices and slabs, whose last block may be one voxel long."""
    short = draw(st.lists(st.sampled_from([1, 1, 2, 3, 9]), min_size=1, max_size=2))
    shape = draw(st.permutations([*short, draw(st.sampled_from([1, 2, 9, 17, 41, 64, 130]))]))
    random = np.random.default_rng(draw(st.integers(0, 100)))
    valid = random.random(shape) < draw(st.sampled_from([1, 1, 0.9, 0.3]))
    valid.flat[0] = True
    voxels = int(valid.sum())
    options = {
        "mask": valid,
        "spacing": draw(st.sampled_from([(1, 1, 1), (3, 0.7, 0.7), (1, 30, 1)]))[-len(shape) :],
        "per_slice": draw(st.sampled_from([False, False, True])),
        "n_segments": draw(st.sampled_from([None, 1, voxels // 5 + 1, voxels])),
    }
    return random.normal(size=shape), options, draw(st.sampled_from([8, 16, 56]))


@every_method
@settings(max_examples=40)
@given(thin_jobs())
@example((np.random.default_rng(0).normal(size=(1, 64)), {"mask": None, "n_segments": 64}, 56))
def test_chunks_do_not_change_the_labels_of_a_thin_image(method, job):
    image, options, chunks = job
    whole = adaslic.segment(image, method=method, compute=LONE, **options)
    assert_valid(whole, options["mask"])
    split = adaslic.segment(image, method=method, compute=Compute(chunks), **options)
    np.testing.assert_array_equal(split.labels, whole.labels)


@pytest.mark.parametrize("max_distance", ["auto", None])
def test_every_stage_of_adaslic_runs_in_several_blocks(max_distance):
    image, tasks = blobs((70, 71, 90)), Tasks()
    image[:, :, 50:] = 0
    options = {"method": adaslic.AdaSLIC(max_distance=max_distance), "keep_stages": True}
    whole = adaslic.segment(image, 600, compute=LONE, **options)
    split = adaslic.segment(image, 600, compute=Compute((8, 32, 48), progress=tasks), **options)
    assert {"filter", "edges", "distance", "sample", "cluster", "pieces"} <= tasks.keys()
    assert min(tasks.values()) > 1
    np.testing.assert_array_equal(split.labels, whole.labels)
    for name, stage in whole.stages.items():
        np.testing.assert_array_equal(split.stages[name], stage)


@every_method
def test_threads_do_not_change_the_labels(method):
    image, tasks = blobs((96, 100, 112)), Tasks()
    one = adaslic.segment(image, method=method, compute=Compute(threads=1))
    many = adaslic.segment(image, method=method, compute=Compute(threads=5, progress=tasks))
    assert tasks["survey"] > 1
    np.testing.assert_array_equal(many.labels, one.labels)


@every_method
@pytest.mark.parametrize("shape", [(30, 41, 52), (70, 90)])
def test_a_store_gives_the_labels_of_memory(method, shape, tmp_path):
    image, tasks = blobs(shape), Tasks()
    options = {
        "method": method,
        "mask": ball(shape, np.array(shape) * 0.6, shape[1] * 0.45),
        "keep_stages": True,
    }
    memory = adaslic.segment(image, 60, **options)
    stored = adaslic.segment(
        image, 60, out=tmp_path / "a.zarr", compute=Compute(24, progress=tasks), **options
    )
    assert tasks["number"] > 1
    np.testing.assert_array_equal(stored.labels, memory.labels)
    assert stored.stages.keys() == memory.stages.keys()
    for name, stage in memory.stages.items():
        np.testing.assert_array_equal(stored.stages[name], stage)
    assert [path.name for path in tmp_path.iterdir()] == ["a.zarr"]


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@every_method
def test_a_cluster_gives_the_labels_of_threads(method, client, tmp_path):
    def executed(dask_worker):
        return dask_worker.state.executed_count

    image, before = blobs(), client.run(executed)
    stored = adaslic.segment(
        image, 60, method=method, out=tmp_path / "a.zarr", compute=Compute(32, scheduler=client)
    )
    assert all(count > before[worker] for worker, count in client.run(executed).items())
    np.testing.assert_array_equal(stored.labels, adaslic.segment(image, 60, method=method).labels)


@every_method
def test_a_numpy_input_works_with_a_client_open(method, client):
    image = blobs()
    expected = adaslic.segment(image, 60, method=method).labels
    with Client(client.scheduler.address):
        result = adaslic.segment(image, 60, method=method, compute=Compute(16))
    assert isinstance(result.labels, np.ndarray)
    np.testing.assert_array_equal(result.labels, expected)
