"""`segment`: check what the caller gave, and run it."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from adaslic.errors import InputError
from adaslic.pipeline.compute import Compute
from adaslic.pipeline.job import Job, Request
from adaslic.pipeline.methods import DEFAULT, settings_for
from adaslic.pipeline.result import Result, open
from adaslic.pipeline.run import running
from adaslic.pipeline.settings import Settings
from adaslic.storage.read import as_volume
from adaslic.storage.resample import onto
from adaslic.storage.volume import PathLike


def segment(
    image: Any,
    n_segments: int | None = None,
    *,
    size: float | None = None,
    method: str | Settings = DEFAULT,
    compactness: float | None = None,
    min_size: float | None = None,
    spacing: Sequence[float] | float | None = None,
    mask: Any = None,
    mask_label: int | Sequence[int] | None = None,
    channel_axis: int | None = None,
    window: tuple[float, float] | None = None,
    seed: int = 0,
    per_slice: bool | int = False,
    out: PathLike | None = None,
    name: str = "supervoxels",
    overwrite: bool = False,
    in_place: bool = False,
    keep_stages: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    compute: Compute | None = None,
) -> Result:
    """Cut a 2D or 3D image into supervoxels.

    The same voxels, settings and seed give the same labels, however the work is split or scheduled.

    Parameters
    ----------
    image : NumPy, Dask or Zarr array, Volume, path or URL
        Axes are (z, y, x) or (y, x). A list of images is read as channels, each scaled on its own.
    n_segments : int, optional
        How many supervoxels to make, inside the mask.
    size : float, optional
        Or, the mean side of a supervoxel in tissue, in the spacing's units. With neither, 10 voxels.
    method : str or settings object
        "refined", "adaslic", "slic", "ltridp" or "dbscan"; or an object such as `AdaSLIC(r_min=7)`.
    compactness : float, optional
        The papers' m, on a 0..255 intensity scale. Higher gives more regular shapes.
    min_size : float, optional
        Supervoxels smaller than a cube of this side, in the spacing's units, are merged away. It wins over
        `n_segments`.
    spacing : sequence of float, optional
        The voxel's size along each spatial axis. By default the file's, or 1.
    mask : array, Volume, path or "auto", optional
        Only voxels where it is not 0 are segmented, and the others have no effect on them. "auto" leaves
        out the air around the body.
    mask_label : int or sequence of int, optional
        Use only these labels of the mask.
    channel_axis : int, optional
        The array's axis of channels. Without it, an array is grey.
    window : (low, high), optional
        The range of values that matters, such as (-160, 240) for soft tissue in CT. By default, the
        0.5th to 99.5th percentile. Contrast beyond it is compressed.
    seed : int
        For the random darts of `adaslic`.
    per_slice : bool or int
        Segment each slice on its own: True cuts across the thickest axis, or give the axis.
    out : path or URL, optional
        An OME-Zarr store to run through and keep the result in. Memory then stays bounded.
    name : str
        The labels go under labels/NAME in the store.
    overwrite : bool
        Replace an earlier result of that name, once the new one is whole.
    in_place : bool
        Add the labels to the OME-Zarr store that `image` comes from.
    keep_stages : bool
        Keep the method's steps in `Result.stages`.
    storage_options : mapping, optional
        For fsspec, to reach `out`.
    compute : Compute, optional
        How to run. It never changes the labels.

    Returns
    -------
    Result

    Examples
    --------
    >>> ball = np.linalg.norm(np.indices((40, 41, 42)) - 18, axis=0) < 12
    >>> result = segment(ball, 50)
    >>> result.labels.shape
    (40, 41, 42)
    """
    labels = None if mask_label is None else tuple(np.atleast_1d(mask_label).tolist())
    settings = settings_for(method, {} if compactness is None else {"compactness": compactness})
    auto = isinstance(mask, str) and mask == "auto"
    request = Request(
        settings, n_segments, size, min_size, labels, window, seed, per_slice, bool(keep_stages), auto
    )
    volume = as_volume(image, spacing, channel_axis)
    job = Job(request, volume, None if mask is None or auto else onto(mask, volume, labels=True))
    if in_place and out is None and (out := volume.name) is None:
        raise InputError("in_place adds labels to the input, which must be an OME-Zarr store.")
    if out is None:
        with running(compute) as run:
            return job.in_memory(run)

    from adaslic.storage.scratch import Scratch
    from adaslic.storage.store import ResultStore

    store = ResultStore(out, volume, name, overwrite, in_place, storage_options)
    token = hashlib.sha256(store.group.url.encode()).hexdigest()[:12]
    chosen = compute and compute.scratch
    scratch = Scratch(
        f"{chosen}/adaslic-{token}" if chosen else f"{store.root.url}.scratch-{token}", storage_options
    )
    try:
        with running(compute, scratch) as run:
            job.through(run, store)
    finally:
        store.discard()
        scratch.clear()
    return open(store.root.url, name, storage_options)
