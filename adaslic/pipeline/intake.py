"""Bring an input's voxels to where tasks can read any box of them cheaply, reading the input only once.

A halo that reaches into a compressed chunk costs the whole chunk, a file may be readable only from start to
end, and a Dask array would be computed for each stage anew. So through a store, each input is first copied
to scratch. The copy's checksums also say whether an earlier run had the same voxels.
"""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from isal.isal_zlib import crc32

from adaslic.ops.space import Triple
from adaslic.pipeline.blocks import NONE, Box, Grid, dividing, multiple_of
from adaslic.pipeline.compute import Threads
from adaslic.pipeline.fields import Field, field_of, shape_3d
from adaslic.pipeline.run import Run
from adaslic.storage.boxes import Computed, holder_of
from adaslic.storage.stream import slabs
from adaslic.storage.volume import Volume


def intake(run: Run, volume: Volume, name: str, crop: Box | None = None) -> Any:
    """An array like the volume's. Of a Zarr store, it holds only the part in `crop`."""
    if run.scratch is None and volume.stored is None:
        return run.reachable(volume, name)
    shape = shape_3d(volume.shape)
    grid, unit = run.grid(shape), source_chunks(volume)
    block = grid.block
    if any(side % step and side < length for side, step, length in zip(block, unit, shape, strict=True)):
        grid = Grid(shape, multiple_of(unit, shape, math.prod(map(min, block, shape))))
    lead = (1,) * (volume.channel_axis is not None)
    target: Any
    if run.scratch is None:
        target = np.zeros(volume.data.shape, volume.data.dtype)
    else:
        chunks = dividing(grid, block if run.scratch.folder.local else None)[-len(volume.shape) :]
        target = run.scratch.create(name, volume.data.shape, volume.data.dtype, (*lead, *chunks))
    source = volume.data if isinstance(volume.data, np.ndarray) else volume.stored
    # What only this process holds, or can fetch, must stay out of a cluster's tasks.
    here = source is volume.data or not volume.sources
    if source is None and holder_of(volume.data) not in (None, run.scheduler.client):
        source, here = Computed(volume.data), True
    if volume.planes is not None:
        bare = replace(volume, data=volume.planes)  # without its Dask graph
        (sums,) = run.execute(f"read-{name}", [partial(_stream, bare, target)])
    elif source is not None:
        if here and not run.scheduler.local:
            run = replace(run, scheduler=Threads(1))
        read, written = (field_of(array, volume.shape, volume.n_channels) for array in (source, target))
        boxes = map(grid.box, grid.touching(crop if crop and volume.stored else Box(NONE, shape)))
        sums = run.execute(f"read-{name}", [partial(_copy, read, written, box) for box in boxes])
    else:
        data = volume.data.rechunk((*volume.data.shape[: len(lead)], *grid.block[-len(volume.shape) :]))
        one = np.empty((0,) * data.ndim, np.int64)
        stored = data.map_blocks(partial(_put, target), chunks=(1,) * data.ndim, meta=one)
        run.report(f"read-{name}", 0, 1)
        sums = run.scheduler.compute(stored)[0].ravel().tolist()
    if run.scratch:
        run.scratch.journal.confirm(f"read-{name}", [*target.chunks, *sums])
    return target


def source_chunks(volume: Volume) -> Triple:
    """What is unpacked at once. Tasks read whole ones, so that none is unpacked twice."""
    reader = volume.planes or volume.stored
    chunks = reader.chunks if reader else getattr(volume.data, "chunksize", (1, 1, 1))
    return shape_3d(chunks[-len(volume.shape) :])


def _checksum(voxels: np.ndarray) -> int:
    return crc32(np.ascontiguousarray(voxels).reshape(-1).view(np.uint8).data)


def _copy(source: Field, target: Field, box: Box) -> int:
    voxels = source.read(box)
    target.write(box, voxels)
    return _checksum(voxels)


def _put(target: Any, voxels: np.ndarray, block_info: Any = None) -> np.ndarray:
    voxels = np.asarray(voxels, target.dtype)
    target[tuple(slice(*span) for span in block_info[0]["array-location"])] = voxels
    return np.full((1,) * voxels.ndim, _checksum(voxels))


def _stream(volume: Volume, target: Any) -> list[int]:
    sums = []
    for box, voxels in slabs(volume, target.chunks[-len(volume.shape)]):
        target[box] = voxels
        sums.append(_checksum(voxels))
    return sums
