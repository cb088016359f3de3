import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from distributed import Client, LocalCluster

import adaslic
from adaslic import Compute, InputError, from_labels
from adaslic.storage.location import Location
from adaslic.storage.lock import Lock


def test_a_saved_result_reopens_whole(scan, tmp_path):
    made = adaslic.segment(scan, 40, method="adaslic", keep_stages=True)
    made.save(tmp_path / "a.zarr")
    adaslic.open(tmp_path / "a.zarr").save(tmp_path / "b.zarr", name="copy")
    opened = from_labels(tmp_path / "b.zarr")
    assert (opened.n_segments, opened.settings["method"]) == (made.n_segments, "adaslic")
    np.testing.assert_array_equal(opened.labels, made.labels)
    np.testing.assert_array_equal(opened.image.data, scan.data)
    np.testing.assert_array_equal(opened.volume.affine, scan.affine)
    assert set(opened.stages) == set(made.stages) > {"seeds", "edges"}
    for name, stage in made.stages.items():
        np.testing.assert_array_equal(opened.stages[name], stage)
    with pytest.raises(InputError, match="overwrite"):
        made.save(tmp_path / "a.zarr")
    with pytest.raises(InputError, match="input"):
        opened.save(tmp_path / "b.zarr", overwrite=True, name="copy")
    adaslic.segment(scan, 9, method="slic").save(tmp_path / "a.zarr", overwrite=True)
    assert adaslic.open(tmp_path / "a.zarr").settings["method"] == "slic"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.zarr", "b.zarr"]


def test_bare_labels_keep_their_ids_in_a_store(labels, tmp_path):
    made = from_labels(labels[3], keep_zero=True)
    made.save(tmp_path / "a.zarr")
    opened = adaslic.open(tmp_path / "a.zarr")
    assert opened.image is None
    pd.testing.assert_frame_equal(opened.features(), made.features())
    with pytest.raises(InputError, match="holds ids from 0"):
        from_labels(-labels).save(tmp_path / "b.zarr")
    assert not (tmp_path / "b.zarr").exists()


def test_blocks_shrink_to_fit_the_memory():
    def tasks(memory):
        totals = []
        result.features(
            compute=Compute(memory=memory, threads=1, progress=lambda *step: totals.append(step[2]))
        )
        return totals[-1]

    result = from_labels(zarr.ones((128, 128, 128), chunks=(64, 64, 64), dtype="u1"))
    assert (tasks("4GiB"), tasks("16MiB")) == (1, 8)


@pytest.fixture(scope="module")
def cluster():
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=2, **loopback) as cluster:
        yield cluster


def test_a_cluster_gives_the_same_answers(cluster, labels, scan, tmp_path):
    local = from_labels(labels, scan)
    local.save(tmp_path / "a.zarr")
    stored, rows = adaslic.open(tmp_path / "a.zarr"), np.outer(local.ids, [0.5, 2])
    with Client(cluster) as client:
        compute = Compute(chunks=24)
        table, pairs = stored.features(quantiles=0.5, compute=compute), stored.adjacency(compute=compute)
        stored.paint(rows, out=tmp_path / "painted.zarr")
        ran = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.task_prefixes))
        pd.testing.assert_frame_equal(table, local.features(quantiles=0.5))
        pd.testing.assert_frame_equal(pairs, local.adjacency())
    assert set(ran) > {"features", "quantiles", "adjacency"}
    np.testing.assert_array_equal(adaslic.read(tmp_path / "painted.zarr").data, local.paint(rows).data)
    assert not isinstance(stored.paint(rows).data, np.ndarray)


def test_workers_that_cannot_see_a_store_never_take_it_for_zeros(cluster, labels, scan, tmp_path):
    for path in (tmp_path / "shared.zarr", "memory://unseen.zarr"):
        from_labels(labels, scan).save(path)
    shared, unseen = adaslic.open(tmp_path / "shared.zarr"), adaslic.open("memory://unseen.zarr")
    calls = [
        unseen.features,
        lambda: shared.save("memory://saved-unseen.zarr"),
        lambda: shared.paint(shared.ids, out="memory://saved-unseen.zarr"),
        lambda: adaslic.segment([shared.image, unseen.image], method="slic", out=tmp_path / "new.zarr"),
    ]
    with Client(cluster):
        for call in calls:
            with pytest.raises(InputError, match=r"cannot see memory://.*unseen\.zarr:"):
                call()
    assert not (tmp_path / "new.zarr").exists()
    with pytest.raises(InputError, match="does not exist"):
        adaslic.open("memory://saved-unseen.zarr")


def test_an_image_that_workers_hold_is_measured(cluster, labels, scan):
    expected = from_labels(labels, scan.data).features()
    with Client(cluster) as client:
        held = client.persist(da.from_array(scan.data, 16) + 0)
        pd.testing.assert_frame_equal(from_labels(labels, held).features(), expected)


@pytest.mark.parametrize("default", [True, False])
def test_arrays_that_workers_hold_are_saved(cluster, labels, scan, tmp_path, default):
    with Client(cluster, set_as_default=default) as client:
        held, image = (client.persist(da.from_array(data, 16) + 0) for data in (labels, scan.data))
        result, floats = from_labels(held, image), from_labels(held.astype(float))
        for overwrite in (False, True):
            result.save(tmp_path / "a.zarr", overwrite)
        result.image.save(tmp_path / "image.zarr")
        result.paint(result.ids * 2.0, out=tmp_path / "painted.zarr")
        floats.save(tmp_path / "floats.zarr")
        if default:
            np.testing.assert_array_equal(result.paint(np.outer(result.ids, [1, 3])).data[1], labels * 3)
        made = [
            adaslic.segment(image, 9, method="slic", out=out, compute=Compute(scheduler="threads")).labels
            for out in (None, tmp_path / "b.zarr")
        ]
    for name in ("a.zarr", "floats.zarr"):
        np.testing.assert_array_equal(adaslic.open(tmp_path / name).labels, labels)
    for name in ("a.zarr", "image.zarr"):
        np.testing.assert_array_equal(adaslic.read(tmp_path / name).data, scan.data)
    np.testing.assert_array_equal(adaslic.read(tmp_path / "painted.zarr").data, labels * 2)
    for found in made:
        np.testing.assert_array_equal(found, adaslic.segment(scan.data, 9, method="slic").labels)


def test_a_store_that_another_run_holds_is_not_painted_into(labels, tmp_path, monkeypatch):
    monkeypatch.setattr("adaslic.storage.lock.LEASE", 1)
    result, out = from_labels(labels), tmp_path / "painted.zarr"
    with Lock(Location.of(out)), pytest.raises(OSError, match="Another run"):
        result.paint(result.ids, out=out)
