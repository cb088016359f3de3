import os
import pickle
import tempfile

import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

from adaslic.pipeline.blocks import Box
from adaslic.storage.boxes import tiles
from adaslic.storage.chunkfiles import ChunkFiles
from adaslic.storage.journal import Journal
from adaslic.storage.location import Location

sides = st.tuples(*[st.integers(1, 9)] * 3)


@pytest.mark.filterwarnings("ignore:Numcodecs codecs are not in")
@given(sides, sides, st.tuples(*[st.slices(9)] * 3), st.sampled_from(["", "memory:/"]))
def test_chunk_files_are_a_zarr_array(shape, chunks, box, protocol):
    values = np.arange(np.prod(shape), dtype=np.uint16).reshape(shape)
    with tempfile.TemporaryDirectory() as folder:
        array = ChunkFiles(Location.of(protocol + folder), shape, values.dtype, chunks)
        array.create()
        for block in tiles(shape, np.multiply(chunks, (1, 2, 3))):
            array[block] = values[block]
        np.testing.assert_array_equal(array[box], values[box])
        assert all(map(array.is_intact, array.written()))
        np.testing.assert_array_equal(zarr.open_array(array.location.store(), mode="r")[...], values)


def replay(folder, name="stage"):
    return Journal(Location.of(folder)).recall(name, lambda: "ran again")


def test_summaries_come_back_as_they_were(tmp_path):
    arrays = [np.arange(6.0).reshape(2, 3).T, np.empty((0, 2), np.uint32), np.broadcast_to(True, 3)]
    plain = [None, 3, 0.1, np.float32(0.1), np.True_, (Box((0, 0, 0), (1, 2, 3)), [2**70])]
    Journal(Location.of(tmp_path)).recall("stage", lambda: [arrays, plain])
    found_arrays, found_plain = replay(tmp_path)
    for found, array in zip(found_arrays, arrays, strict=True):
        np.testing.assert_array_equal(found, array, strict=True)
        assert found.flags.writeable
    assert repr(found_plain) == repr(plain)


def test_a_stage_cut_short_is_run_again_with_all_after_it(tmp_path):
    journal = Journal(Location.of(tmp_path))
    for name in "abc":
        journal.recall(name, lambda: [np.arange(1000)])
    os.truncate(tmp_path / "2-b", 500)
    journal = Journal(Location.of(tmp_path))
    assert [len(journal.recall(name, list)) for name in "abc"] == [1, 0, 0]


def test_a_planted_file_runs_no_code(tmp_path):
    class Planted:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "1-stage").write_bytes(pickle.dumps([Planted()]))
    assert replay(tmp_path) == "ran again"
    assert not (tmp_path / "ran").exists()


def test_a_summary_that_could_not_be_replayed_is_a_fault(tmp_path):
    with pytest.raises(TypeError, match="slice"):
        Journal(Location.of(tmp_path)).recall("stage", lambda: [slice(1)])
