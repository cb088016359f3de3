import json
import os
import subprocess
import sys

import pytest

# The parent uses a store in every way, and then a forked worker does the same with what it inherited.
SCRIPT = """
import contextlib, json, multiprocessing, sys
import numpy as np
import adaslic

folder, options, cluster = sys.argv[1], json.loads(sys.argv[2]), sys.argv[3] == "cluster"

def job(name):
    result = adaslic.segment(scan, 20, method="slic", compute=adaslic.Compute(threads=2, chunks=16))
    result.save(f"{name}.nii.gz")
    result.image.save(f"{name}-image.zarr")
    result.save(f"{folder}/{name}.zarr", storage_options=options)
    return np.asarray(adaslic.open(f"{folder}/{name}.zarr", storage_options=options).labels)

image = np.random.default_rng(0).random((8, 16, 140))
adaslic.Volume(image).save(f"{folder}/scan.zarr", storage_options=options)
scan = adaslic.read(f"{folder}/scan.zarr", storage_options=options)
with contextlib.ExitStack() as stack:
    if cluster:
        from distributed import Client
        stack.enter_context(Client(n_workers=1, host="127.0.0.1", dashboard_address=None))
    labels = job("parent")
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert np.array_equal(pool.apply_async(job, ["child"]).get(60), labels)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("parent", ["disk", "s3", "cluster"])
def test_a_forked_worker_uses_stores_after_its_parent(parent, tmp_path, request):
    folder, options = ("s3://bucket", request.getfixturevalue("s3")) if parent == "s3" else (".", None)
    command = [sys.executable, "-c", SCRIPT, folder, json.dumps(options), parent]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
