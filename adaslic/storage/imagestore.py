"""Writing a Volume as an OME-Zarr 0.5 image, and replacing a multiscale group without a gap."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from adaslic.errors import InputError
from adaslic.storage import ngff, pyramid
from adaslic.storage.chunkcheck import record_chunks
from adaslic.storage.location import Location
from adaslic.storage.volume import Volume, geometry
from adaslic.storage.write import refuse_existing, refuse_labels_over_scan

# Levels are called 0, 1, ... Those that will replace them wait under this prefix.
_NEXT = "next-"
_STREAM_BYTES = 1 << 28


def is_vacant(location: Location) -> bool:
    """Whether nothing is there but what a killed write, or our own lock and scratch, leave."""
    return all(name.endswith(".partial") or name.startswith(".adaslic") for name in location.names())


def free_prefix(attrs: Mapping[str, Any]) -> str:
    """Where a group's new levels can go without touching those in use."""
    return _NEXT if "0" in ngff.level_paths(attrs) else ""


def remove_levels(group: Location, prefix: str) -> None:
    for name in group.names():
        if name.startswith(prefix) and name.removeprefix(prefix).isdecimal():
            (group / name).remove()


def settle(group: Location, count: int, point_at: Callable[[str], None]) -> None:
    """Leave a just-published group with its levels at 0, 1, ..., where people look for them.

    S3 has no rename, so they are copied. `point_at` rewrites the metadata for a prefix.
    """
    if free_prefix(ngff.attributes(group)) != _NEXT:
        remove_levels(group, "")
        for level in range(count):
            (group / f"{_NEXT}{level}").copy_to(group / str(level))
        point_at("")
    remove_levels(group, _NEXT)


def layout_for(volume: Volume) -> ngff.Layout:
    """Axes and levels for a volume. They depend on its shape and affine alone."""
    ndim, lead = len(volume.shape), volume.channel_axis is not None
    size = np.array(volume.voxel_size)
    origin = volume.affine[:ndim, 3][::-1]
    unit = {"unit": "millimeter"} if volume.unit else {}
    axes = [{"name": "c", "type": "channel"}] * lead + [
        {"name": name, "type": "space", **unit} for name in "zyx"[-ndim:]
    ]
    datasets, shapes = [], []
    for factor in pyramid.level_factors(volume.shape, volume.voxel_size):
        steps = [
            {"type": "scale", "scale": [1.0] * lead + (size * factor).tolist()},
            {
                "type": "translation",
                "translation": [0.0] * lead + (origin + size * (factor - 1) / 2).tolist(),
            },
        ]
        datasets.append({"coordinateTransformations": steps})
        shapes.append((*volume.data.shape[:lead], *(-(-np.array(volume.shape) // factor)).tolist()))
    multiscale = {"name": "image", "axes": axes, "datasets": datasets}
    return ngff.Layout(multiscale, shapes, range(len(axes)), [0] * len(axes))


def write_levels(volume: Volume, root: Location, prefix: str, compute: pyramid.Compute) -> None:
    layout, lead = layout_for(volume), volume.channel_axis is not None
    dtype = np.dtype(np.uint8 if volume.data.dtype == bool else volume.data.dtype)
    chunks = pyramid.chunks_for(volume.shape)
    if volume.planes is not None and len(volume.shape) == 3:  # a stream holds one layer of chunks
        fitting = max(1, _STREAM_BYTES // (math.prod(volume.shape[1:]) * dtype.itemsize))
        chunks = pyramid.chunks_for(volume.shape, deepest=1 << fitting.bit_length() - 1)
    remove_levels(root, prefix)
    levels = [
        layout.create_level(root / f"{prefix}{i}", i, dtype, (1,) * lead + chunks, volume.labels)
        for i in range(len(layout.shapes))
    ]
    pyramid.fill(volume, levels, compute)
    for level in levels:
        record_chunks(level.array)


def put_image(volume: Volume, root: Location, prefix: str, role: str) -> None:
    """Publish written levels. `role` is "image", or "result" where the image is only a result's backdrop."""
    multiscales = {"multiscales": [layout_for(volume).with_paths(prefix)]}
    record = ngff.stamp(role=role, labels=volume.labels, geometry=geometry(volume))
    ngff.put_attributes(root, ngff.wrapped(multiscales, 3) | record)


def check_replaceable(out: Location, overwrite: bool) -> None:
    """Refuse to save an image over anything but an image that we saved."""
    if is_vacant(out):
        return
    record = ngff.own(ngff.attributes(out), out)
    if not record.get("unfinished"):
        refuse_existing(out, bool(record), overwrite)
    if names := ngff.label_names(out):
        raise InputError(
            f"{out} holds labels ({', '.join(names)}) that would be lost: choose another output."
        )


def save_image(volume: Volume, out: Location, compute: pyramid.Compute = pyramid.on_threads) -> None:
    attrs = ngff.attributes(out)
    prefix, fresh = free_prefix(attrs), not ngff.level_paths(attrs)
    if volume.labels and not fresh and not attrs["adaslic"]["labels"]:
        refuse_labels_over_scan(out)
    try:
        if fresh:
            ngff.put_attributes(out, ngff.stamp(unfinished=True))
        write_levels(volume, out, prefix, compute)
    except BaseException:
        out.remove() if fresh else remove_levels(out, prefix)
        raise
    put_image(volume, out, prefix, "image")
    settle(out, len(layout_for(volume).shapes), lambda final: put_image(volume, out, final, "image"))
