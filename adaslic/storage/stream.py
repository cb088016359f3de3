"""One pass over a volume, with bounded memory."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from adaslic.storage.boxes import Box, tiles
from adaslic.storage.location import reading
from adaslic.storage.volume import Volume

SLAB_VOXELS = 1 << 23
_MOST_VOXELS = 1 << 25  # beyond this, reading chunks again is the lesser cost


def slabs(volume: Volume, multiple: int = 1) -> Iterator[tuple[Box, np.ndarray]]:
    """Boxes of whole planes and their voxels, in C order. All but the last are `multiple` planes deep."""
    depth = volume.shape[0]
    if len(volume.shape) == 3:
        # A slab thinner than the source's chunks would read each of them again and again.
        chunks = volume.stored.chunks if volume.stored else getattr(volume.data, "chunksize", (1, 1, 1))
        plane = math.prod(volume.shape[1:])
        wanted = max(1 if volume.planes else min(chunks[-3], _MOST_VOXELS // plane), SLAB_VOXELS // plane, 1)
        depth = multiple * math.ceil(wanted / multiple)
    boxes = tiles(volume.data.shape, (1, depth, *volume.shape[1:])[-volume.data.ndim :])
    if volume.planes is not None:
        with reading(volume.planes.name), volume.planes.opened() as read_planes:
            for box in boxes:
                yield box, volume.planes.read_with(read_planes, box)
    else:
        source = volume.data if volume.stored is None else volume.stored
        for box in boxes:
            yield box, np.asarray(source[box])


def stream(volume: Volume, target: Any) -> None:
    """Copy a volume into a chunked array of the same shape, reading it once from start to end.

    Memory holds one layer of the target's chunks, so give very wide volumes shallow chunks. Both
    arguments can be pickled, and the call can run as a task on a worker.

    Examples
    --------
    >>> import zarr
    >>> target = zarr.zeros((6, 5, 4), chunks=(2, 5, 4))
    >>> stream(Volume(np.ones((6, 5, 4))), target)
    >>> float(target[:].sum())
    120.0
    """
    for box, voxels in slabs(volume, target.chunks[-len(volume.shape)]):
        target[box] = voxels
