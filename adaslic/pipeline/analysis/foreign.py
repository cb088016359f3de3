"""Any tool's labels, as a result."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from adaslic.errors import InputError
from adaslic.pipeline.analysis.ids import find_ids
from adaslic.pipeline.analysis.passes import Mapped
from adaslic.pipeline.compute import Compute
from adaslic.pipeline.result import Result, open
from adaslic.storage.location import Location, reading
from adaslic.storage.read import as_labels, as_volume, format_of, read
from adaslic.storage.resample import lost_its_place, onto
from adaslic.storage.volume import PathLike, Volume


def from_labels(
    labels: Any,
    image: Any = None,
    *,
    keep_zero: bool = False,
    spacing: Sequence[float] | float | None = None,
    channel_axis: int | None = None,
    name: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    compute: Compute | None = None,
) -> Result:
    """Treat any tool's labels as a result, to measure, connect, paint and preview them.

    Ids are kept as they are: they may have gaps, be negative or huge, and a region may be in pieces.

    Parameters
    ----------
    labels : array, Volume, path or URL
        Whole numbers, of any type. An OME-Zarr image with labels gives both the labels and the image.
    image : array, Volume, path, URL or list of them, optional
        What the labels describe. It is resampled if it lies on another grid, and lends its geometry to
        labels that have none. Without it, tables have no intensity columns.
    keep_zero : bool
        Count 0 as a region, as `slic(start_label=0)` and OpenCV do. By default it is the background.
    spacing : sequence of float, optional
        The voxel's size along each spatial axis. By default the files', or 1.
    channel_axis : int, optional
        The image array's axis of channels.
    name : str, optional
        Which labels to take from an OME-Zarr image that has several.
    storage_options : mapping, optional
        For fsspec, to reach a URL.
    compute : Compute, optional
        How to run the pass that finds the ids.

    Examples
    --------
    >>> result = from_labels(np.array([[0, 7, 7], [40, 40, 7]]), np.arange(6).reshape(2, 3))
    >>> result.features()["mean"].round(1).to_dict()
    {7: 2.7, 40: 3.5}
    """
    if isinstance(labels, str | os.PathLike) and (found := _in_store(labels, name, storage_options)):
        name, ours = found
        if not ours:
            parent, labels = (
                read(path, storage_options=storage_options) for path in (labels, f"{labels}/labels/{name}")
            )
            labels = _placed(labels, parent) if labels.shape == parent.shape else labels
            image = parent if image is None else image
        else:
            result = open(labels, name, storage_options)
            if image is None and spacing is None and not keep_zero:
                return result
            labels, image = result.volume, result.image if image is None else image
    if isinstance(labels, list | tuple):
        raise InputError("labels must be one array, Volume or path; got a list.")
    image = None if image is None else as_volume(image, spacing, channel_axis, storage_options)
    volume = as_volume(as_labels(as_volume(labels, storage_options=storage_options), image), spacing)
    if image is not None:
        volume, image = _on_one_grid(volume, image)
    ids = find_ids(volume, compute)
    volume = _as_integers(volume, ids)
    ids = ids if keep_zero else ids[ids != 0]
    if not ids.size:
        raise InputError(f"{volume.name or 'The label array'} holds only 0, so there is no region.")
    return Result(volume, image, len(ids), tables={"ids": ids})


def _in_store(path: PathLike, name: str | None, options: Mapping[str, Any] | None) -> tuple[str, bool] | None:
    """The name of the labels to take from an OME-Zarr image that has some, and whether adaslic made them."""
    root = Location.of(path, options)
    with reading(root):
        if format_of(root) != "omezarr":
            return None
        from adaslic.storage import ngff

        names = ngff.label_names(root)
        if not names and name is None:
            return None
        name = name or (names[0] if len(names) == 1 else "supervoxels")
        if name not in names:
            raise InputError(
                f"{root} has the labels [{', '.join(names)}]: pick one with --name NAME (name=NAME)."
            )
        return name, bool(ngff.own(ngff.attributes(root / "labels" / name), root))


def _on_one_grid(labels: Volume, image: Volume) -> tuple[Volume, Volume]:
    image = onto(image, labels, labels=False)
    adds_nothing = set(labels.spacing) == {1} or labels.spacing == image.spacing
    bare = not labels.has_geometry and (image.has_geometry or image.unit or adds_nothing)
    if bare or lost_its_place(labels, image):
        labels = _placed(labels, image)
    return (
        replace(labels, sources=(*labels.sources, *image.sources)),
        replace(image, sources=(*image.sources, *labels.sources)),
    )


def _placed(labels: Volume, image: Volume) -> Volume:
    """The labels, with the image's geometry."""
    placed = image.with_data(labels.data, labels.channel_axis)
    return replace(placed, name=labels.name, sources=labels.sources, stored=labels.stored)


def _as_integers(labels: Volume, ids: np.ndarray) -> Volume:
    if labels.channel_axis is not None:
        labels = replace(labels, data=labels.data[0], channel_axis=None, stored=None, planes=None)
    if labels.data.dtype.kind in "iu":
        return replace(labels, labels=True)
    dtype = np.uint32 if ids[0] >= 0 and ids[-1] < 2**32 else np.int64
    if isinstance(labels.data, np.ndarray):
        return replace(labels, data=labels.data.astype(dtype), labels=True)
    reader = Mapped(labels, partial(np.asarray, dtype=dtype), dtype, None)
    stored = reader if labels.stored or labels.planes else None
    return replace(labels, data=reader.to_dask(), labels=True, stored=stored, planes=None)
