"""`segment`: check what the caller gave, and run it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from adaslic.errors import InputError
from adaslic.pipeline.checks import Window, check_window_unambiguous, checked_window
from adaslic.pipeline.compute import Compute, Threads, scheduler_for, threads_per_worker
from adaslic.pipeline.job import Job, Request
from adaslic.pipeline.methods import DEFAULT, settings_for
from adaslic.pipeline.plan import Guard, Plan, Planner, is_tiny
from adaslic.pipeline.result import Result, open
from adaslic.pipeline.run import running
from adaslic.pipeline.settings import Settings
from adaslic.storage.masks import mask_on
from adaslic.storage.read import as_volume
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
    mask_label: int | str | Sequence[int | str] | None = None,
    channel_axis: int | None = None,
    window: Window | None = None,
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
    mask_label : int, str or a sequence of them, optional
        Use only these labels of the mask. The segments of a DICOM-SEG can be named.
    channel_axis : int, optional
        The array's axis of channels. Without it, an array is grey.
    window : (low, high), or a list of them, optional
        The range of values that matters, such as (-160, 240) for soft tissue in CT. By default, the
        0.5th to 99.5th percentile, less padding and far outliers. Contrast beyond it is compressed. A list
        has a window, or None for the default, for each channel in order. Separate images need such a list.
    seed : int
        For the random darts of `adaslic`.
    per_slice : bool or int
        Segment each slice on its own: True cuts across the thickest axis, or give the axis.
    out : path or URL, optional
        An OME-Zarr store to run through and keep the result in. Memory then stays bounded, the work can
        go to a cluster, and the same call continues a run that was interrupted.
    name : str
        The labels go under labels/NAME in the store.
    overwrite : bool
        Replace an earlier result of that name, once the new one is whole.
    in_place : bool
        Add the labels to the OME-Zarr store that `image` comes from.
    keep_stages : bool
        Keep the method's steps in `Result.stages`.
    storage_options : mapping, optional
        For fsspec, to reach URLs.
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
    job = _job(
        image,
        n_segments,
        size=size,
        method=method,
        compactness=compactness,
        min_size=min_size,
        spacing=spacing,
        mask=mask,
        mask_label=mask_label,
        channel_axis=channel_axis,
        window=window,
        seed=seed,
        per_slice=per_slice,
        keep_stages=keep_stages,
        storage_options=storage_options,
        lazy=True if out is not None and not isinstance(image, list | tuple) else None,
    )
    compute = compute or Compute()
    if in_place and out is None and (out := job.image.name) is None:
        raise InputError("in_place adds labels to the input, which must be an OME-Zarr store.")
    if out is None:
        return _in_memory(job, compute)

    from adaslic.pipeline.stored import run_stored
    from adaslic.storage.store import ResultStore

    source = replace(job.image, sources=job.sources)
    store_for = partial(ResultStore, out, source, name, in_place=in_place, storage_options=storage_options)
    root = run_stored(job, compute, store_for, overwrite, storage_options)
    result = open(root.url, name, root.options)
    assert result.image is not None
    labels, backdrop = (
        replace(volume, sources=(*volume.sources, *job.sources)) for volume in (result.volume, result.image)
    )
    return replace(result, volume=labels, image=backdrop)


def _in_memory(job: Job, compute: Compute) -> Result:
    with running(compute) as run:
        if is_tiny(job, compute):
            return job.in_memory(run)
        guard = Guard(Planner.of(job, compute, run.scheduler).in_memory, run.scheduler)
        guard.admit(*job.least_extent)
        return job.in_memory(replace(run, watch=guard.watch), guard.admit)


def plan(
    image: Any,
    n_segments: int | None = None,
    *,
    out: PathLike | None = None,
    name: str = "supervoxels",
    overwrite: bool = False,
    in_place: bool = False,
    compute: Compute | None = None,
    **settings: Any,
) -> Plan:
    """Work out what `segment` would take, from the same arguments, without writing anything.

    It reads the mask, and tries the method on a sample of under a million voxels, since noise costs memory.
    An image that has no `out` and does not fit in memory gets the plan of a run through a store.

    Examples
    --------
    >>> import dask.array as da
    >>> huge = da.zeros((2048, 2048, 2048), dtype="uint16")
    >>> planned = plan(huge, size=20, out="result.zarr", compute=Compute(memory="64GiB", threads=2))
    >>> planned.block, planned.fits
    ((128, 256, 256), True)
    """
    from adaslic.pipeline.forecast import Forecast

    job, compute = _job(image, n_segments, **settings), compute or Compute()
    forecast = Forecast(job, compute)
    extent = forecast.space, forecast.voxels
    if out is None and not in_place:
        with scheduler_for(compute, stored=False) as threads:
            in_memory = Planner.of(job, compute, threads).in_memory(*extent, forecast.islands)
        if (in_memory := forecast.allowing_for_image(in_memory)).fits:
            return in_memory
    if compute.workers:
        planner = Planner.of(job, compute, Threads(compute.workers * threads_per_worker(compute)))
    else:
        with scheduler_for(compute, stored=True) as scheduler:
            planner = Planner.of(job, compute, scheduler)
    return forecast.allowing_for_image(planner.stored(*extent, planner.blocking(), forecast.islands))


def request_for(
    n_segments: int | None = None,
    *,
    size: float | None = None,
    method: str | Settings = DEFAULT,
    compactness: float | None = None,
    min_size: float | None = None,
    mask_label: int | str | Sequence[int | str] | None = None,
    window: Window | None = None,
    seed: int = 0,
    per_slice: bool | int = False,
    keep_stages: bool = False,
    auto_mask: bool = False,
) -> Request:
    """Check those of `segment`'s arguments that need no image."""
    picked = np.array(mask_label, object, ndmin=1)  # as objects, so that numbers stay numbers beside names
    labels = None if mask_label is None else tuple(np.asarray(label).tolist() for label in picked)
    settings = settings_for(method, {} if compactness is None else {"compactness": compactness})
    window = checked_window(window)
    return Request(
        settings, n_segments, size, min_size, labels, window, seed, per_slice, bool(keep_stages), auto_mask
    )


def _job(
    image: Any,
    n_segments: int | None,
    *,
    spacing: Sequence[float] | float | None = None,
    mask: Any = None,
    channel_axis: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
    lazy: bool | None = None,
    **settings: Any,
) -> Job:
    auto = isinstance(mask, str) and mask == "auto"
    request = request_for(n_segments, **settings, auto_mask=auto)
    check_window_unambiguous(request.window, len(image) if isinstance(image, list | tuple) else 1)
    volume = as_volume(image, spacing, channel_axis, storage_options, lazy)
    if mask is None or auto:
        return Job(request, volume, None)
    mask = as_volume(mask, storage_options=storage_options, lazy=None)
    mask, numbers = mask_on(mask, volume, request.mask_label)
    return Job(replace(request, mask_label=numbers), volume, mask)
