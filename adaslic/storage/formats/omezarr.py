"""Reading OME-Zarr, and plain Zarr arrays."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import zarr

from adaslic.errors import InputError
from adaslic.storage import ngff
from adaslic.storage.boxes import ZarrView
from adaslic.storage.formats import Choice
from adaslic.storage.formats.units import to_millimetres
from adaslic.storage.location import Location
from adaslic.storage.volume import Volume, plain_affine

_MOST_VOXELS = 10**14
_TYPES = {"t": "time", "c": "channel", "z": "space", "y": "space", "x": "space"}
_TYPES |= {"time": "time", "frame": "time", "channel": "channel"}


def read(location: Location, choice: Choice) -> Volume:
    node = ngff.open_node(location)
    if node is None:
        raise InputError(f"{location} is not a Zarr store, or cannot be reached.")
    if isinstance(node, zarr.Array):
        return _read_array(node, choice)
    attrs = node.attrs.asdict()
    if ngff.own(attrs, location).get("unfinished"):
        raise InputError(f"{location} is unfinished: run the command that was writing it again.")
    if "multiscales" in ngff.ome(attrs):
        return _read_image(location, attrs, node.metadata.zarr_format, choice)
    members = sorted((name for name in node if name not in ("OME", "labels")), key=lambda n: (len(n), n))
    if not members:
        raise InputError(f"{location} is a Zarr group with no image in it.")
    return read(location / members[choice.pick_series(members)], replace(choice, series=None))


def _read_array(array: Any, choice: Choice) -> Volume:
    choice.pick_series([""])
    choice.pick_level(1)
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    if not (names and {"y", "x"} <= {str(name).lower() for name in names} <= set(_TYPES)):
        names = {4: "tzyx"}.get(array.ndim, "tczyx"[-array.ndim :])
    axes, fixed, spatial = _arrange(_axes(names, array.ndim), array.shape, choice)
    return _volume(ZarrView(array, choice.name, axes, fixed), len(spatial))


def _read_image(root: Location, attrs: Mapping[str, Any], zarr_format: int, choice: Choice) -> Volume:
    multiscales = ngff.ome(attrs)["multiscales"]
    multiscale = multiscales[0 if choice.series is None else choice.pick_series([""] * len(multiscales))]
    if "coordinateSystems" in multiscale:
        raise InputError(f"{root} is newer than OME-Zarr 0.5: save it as 0.4 or 0.5.")
    level = choice.pick_level(len(multiscale["datasets"]))
    datasets = multiscale["datasets"][level:]
    arrays = [ngff.open_node(root / dataset["path"]) for dataset in datasets]
    if None in arrays:
        raise InputError(f"{root} lacks the array {datasets[arrays.index(None)]['path']}: it is incomplete.")
    described = _axes(multiscale.get("axes", "tczyx"), arrays[0].ndim)
    axes, fixed, spatial = _arrange(described, arrays[0].shape, choice)
    layout = ngff.Layout(
        {**multiscale, "datasets": datasets}, [array.shape for array in arrays], axes, fixed, zarr_format
    )

    mm, unit = to_millimetres([described[axis].get("unit") for axis in spatial])

    def affine_of(dataset: Mapping[str, Any]) -> np.ndarray:
        scale, origin = ngff.scale_and_origin([dataset, multiscale], len(described))
        return plain_affine((scale[spatial] * mm).tolist(), (origin[spatial] * mm).tolist())

    record = ngff.own(attrs, root)
    geometry = dict(record.get("geometry", {}))
    if not geometry:
        affine = affine_of(datasets[0])
        placed = bool(unit) or not np.array_equal(affine, plain_affine([1, 1, 1]))
        geometry = {"affine": affine, "has_geometry": placed, "oriented": False, "unit": unit}
    elif level:
        shrink = np.linalg.inv(affine_of(multiscale["datasets"][0])) @ affine_of(datasets[0])
        geometry |= {"affine": geometry["affine"] @ shrink, "nifti": None}
    labels = "image-label" in ngff.ome(attrs) or record.get("labels", False)
    return _volume(ngff.LevelView(root, layout), len(spatial), labels=labels, **geometry)


def _axes(axes: Sequence[Any], ndim: int) -> list[dict[str, Any]]:
    """Axes as dictionaries with a type. Before 0.4 they were bare names."""
    named = [{"name": axis} if isinstance(axis, str) else axis for axis in axes]
    if len(named) != ndim:
        raise InputError(f"An array with {ndim} axes cannot be read as an image with axes {axes}.")
    return [{**axis, "type": axis.get("type") or _TYPES.get(axis["name"].lower())} for axis in named]


def _arrange(
    described: Sequence[Mapping[str, Any]], shape: Sequence[int], choice: Choice
) -> tuple[list[int], list[int], list[int]]:
    """A ZarrView's `axes` and `fixed`, and the spatial axes among the first."""
    spatial = [i for i, axis in enumerate(described) if axis["type"] == "space"]
    if {described[i]["name"].lower() for i in spatial} <= set("zyx"):
        spatial.sort(key=lambda i: described[i]["name"].lower(), reverse=True)
    others = [i for i, n in enumerate(shape) if i not in spatial and n > 1]
    channel = [i for i in others if described[i]["type"] != "time"][-1:]
    time = [i for i in others if i not in channel]
    if len(time) > 1:
        raise InputError(f"Only one time axis and one channel axis can be read; the shape is {shape}.")
    frame = choice.pick_frame(shape[time[0]] if time else 1, bool(channel))
    fixed = [frame if frame and i in time else 0 for i in range(len(shape))]
    return (time if frame is None else channel) + spatial, fixed, spatial


def _volume(view: ZarrView, spatial: int, **fields: Any) -> Volume:
    if math.prod(view.shape) > _MOST_VOXELS:
        raise InputError(f"The shape {view.shape} is beyond any real image: the metadata is damaged.")
    checked = Volume(view, channel_axis=0 if view.ndim > spatial else None, **fields)
    return replace(checked, data=view.to_dask(), stored=view)
