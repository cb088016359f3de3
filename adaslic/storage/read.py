"""Whatever a user brings, as a Volume."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from adaslic.errors import InputError
from adaslic.storage.boxes import Stacked, ZarrView, sources_of
from adaslic.storage.formats import Ambiguous, Choice
from adaslic.storage.location import Location, reading
from adaslic.storage.planes import StackedPlanes
from adaslic.storage.tensors import from_tensor, has_affine
from adaslic.storage.volume import PathLike, Volume, checked_spacing

# Suffix → module of adaslic.storage.formats
READERS = {
    **dict.fromkeys([".nii", ".nii.gz", ".mgz", ".mgh"], "nifti"),
    **dict.fromkeys([".nrrd", ".nhdr", ".mha", ".mhd"], "itk"),
    **dict.fromkeys([".tif", ".tiff"], "tiff"),
    **dict.fromkeys([".png", ".jpg", ".jpeg", ".bmp"], "picture"),
    ".dcm": "dicom",
    ".zarr": "omezarr",
}


def read(
    path: PathLike,
    frame: int | None = None,
    series: int | str | None = None,
    level: int = 0,
    channels: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    lazy: bool | None = False,
) -> Volume:
    """Read an image and its geometry.

    Parameters
    ----------
    path : path or URL
        NIfTI, MGZ, NRRD, MetaImage, DICOM (a file or a folder), TIFF, PNG, JPEG, a folder of slices,
        Zarr or OME-Zarr.
    frame : int, optional
        Which time point to read, from 0, where there are several.
    series : int, optional
        Which image to read, from 0, where a file or folder holds several. The refusal lists them.
    level : int
        The pyramid level; 0 is the finest.
    channels : bool
        Read all time points, as channels.
    storage_options : mapping, optional
        Passed to fsspec for a URL.
    lazy : bool or None
        Leave the voxels of NIfTI, MGZ, DICOM, TIFF and slices on disk. None does so if they are large.
        Zarr is always lazy.

    Examples
    --------
    >>> scan = read("knee.nii.gz")  # doctest: +SKIP
    >>> scan.shape, scan.spacing  # doctest: +SKIP
    ((143, 256, 256), (0.7, 0.7, 0.7))
    """
    if channels and frame is not None:
        raise InputError("Give --frame or --as-channels, not both.")
    location = Location.of(path, storage_options)
    choice = Choice(str(location), frame, series, level, channels, lazy)
    again = partial(_named, location, replace(choice, labels=True))
    return _named(location, replace(choice, as_labels=again))


def _named(location: Location, choice: Choice) -> Volume:
    """Read a file, so that the Volume and any refusal name it."""
    with reading(location):
        try:
            volume = _read(location, choice)
        except InputError as error:
            if choice.name in str(error):
                raise
            raise InputError(f"{location}: {error}") from error
    return replace(volume, name=choice.name, sources=(location.url, *volume.sources))


def format_of(location: Location) -> str:
    """The module that reads a file or folder."""
    folder = location.path.is_dir() if location.local else None
    by_suffix = next((kind for end, kind in READERS.items() if str(location).lower().endswith(end)), None)
    if by_suffix and not folder:
        return by_suffix
    if by_suffix == "omezarr" or location.is_zarr():
        return "omezarr"
    from adaslic.storage.formats import slices

    return "slices" if folder and slices.are_in(location.path) else "dicom"


def _read(location: Location, choice: Choice) -> Volume:
    kind = format_of(location)
    if (location.local or kind != "omezarr") and not location.exists():
        raise InputError(f"{location} does not exist{'' if location.local else ', or cannot be reached'}.")
    if location.path.suffix.lower() in (".raw", ".zraw"):
        raise InputError(f"{location} holds bare voxels: name the .mhd or .nhdr header that goes with it.")
    if location.local or kind in ("nifti", "omezarr"):
        return import_module(f"adaslic.storage.formats.{kind}").read(location, choice)
    with tempfile.TemporaryDirectory() as folder:  # the other libraries read only local files
        return _read(location.download(folder), replace(choice, lazy=False))


def as_volume(
    image: Any,
    spacing: Sequence[float] | float | None = None,
    channel_axis: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
    lazy: bool | None = False,
) -> Volume:
    """Make a Volume of a NumPy, Dask or Zarr array, a tensor, a Volume, a path or URL, or a list of them.

    A list gives channels, on the grid of its first entry. A NumPy array is neither copied nor changed, so
    it keeps its memory order and byte order. `spacing` replaces a file's for the algorithms, while saved
    results keep the file's geometry, unless the file does not state its spacing in full.
    `lazy` and `storage_options` go to `read`.

    Examples
    --------
    >>> as_volume(np.zeros((5, 6, 3)), channel_axis=-1).data.shape
    (3, 5, 6)
    """
    if isinstance(image, list | tuple):
        volume = _stack([as_volume(part, None, channel_axis, storage_options, lazy) for part in image])
    elif isinstance(image, str | os.PathLike):
        channels = channel_axis is not None
        try:
            volume = read(image, channels=channels, storage_options=storage_options, lazy=lazy)
        except Ambiguous as error:  # the caller has no such option for this file
            raise InputError(
                f"{error.cause}: take one out first, with `adaslic convert FILE one.zarr --{error.option} N` "
                f"or adaslic.read(FILE, {error.option}=N){error.otherwise and ', or all with channels=True'}."
            ) from None
        volume = _with_channels(volume, channel_axis)
    elif isinstance(image, Volume):
        volume = _with_channels(image, channel_axis)
    elif has_affine(image):
        volume = from_tensor(image, channel_axis)
    else:
        volume = _from_array(image, channel_axis)
    if spacing is None:
        return volume
    sides = checked_spacing(spacing, len(volume.shape))
    if volume.unit or (volume.has_geometry and volume.oriented):
        return replace(volume, spacing=sides)
    # The source lacks a size or a unit, so the spacing becomes its geometry. Other files' affines, which
    # lack the same, then no longer relate to it.
    stretch = np.ones(4)
    stretch[3 - len(sides) : 3] = np.divide(sides, volume.voxel_size)
    return replace(volume, spacing=sides, affine=volume.affine * stretch, has_geometry=False, nifti=None)


def as_labels(volume: Volume, image: Volume | None = None, numbers: Collection[int] | None = None) -> Volume:
    """A Volume as a mask or truth for `image`. Of segments that may overlap, only `numbers` are drawn."""
    if volume.segments is not None:
        drawn = volume.segments.volume(image, numbers)
        return replace(drawn, name=volume.name, sources=volume.sources, segments=None)
    if volume.as_labels is not None:
        drawn = volume.as_labels()
        kept = volume.with_data(drawn.data, drawn.channel_axis)
        return replace(kept, name=volume.name, planes=drawn.planes)
    return volume


def _is_instance(value: Any, module: str, name: str) -> bool:
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def _from_array(array: Any, channel_axis: int | None) -> Volume:
    if not hasattr(array, "__array__"):
        raise InputError(
            f"An image is an array, a Volume, a path or a list of them; got {type(array).__name__}."
        )
    is_zarr = _is_instance(array, "zarr", "Array")
    if _is_instance(array, "numpy.ma", "MaskedArray"):
        array = np.where(array.mask, np.float32("nan"), array.data)
    elif not is_zarr and not _is_instance(array, "dask.array", "Array"):
        array = np.asarray(array)
    axes = list(range(array.ndim))
    if channel_axis is not None:
        if not isinstance(channel_axis, int | np.integer) or not -array.ndim <= channel_axis < array.ndim:
            raise InputError(
                f"channel_axis={channel_axis} is not an axis of an array of shape {array.shape}."
            )
        axes.insert(0, axes.pop(channel_axis))
        channel_axis = 0
    if not is_zarr:
        data = array if channel_axis is None else array.transpose(axes)
        return Volume(data, channel_axis=channel_axis, sources=sources_of(array))
    if _is_instance(array.store, "zarr.storage", "LocalStore"):  # workers start in other folders
        import zarr

        store = Location.of(array.store.root).store(read_only=True)
        array = zarr.open_array(store, path=array.path, mode="r", zarr_format=array.metadata.zarr_format)
    view = ZarrView(array, str(array.store_path), axes)
    volume = Volume(view, channel_axis=channel_axis, sources=sources_of(view))
    return replace(volume, data=view.to_dask(), stored=view)


def _with_channels(volume: Volume, channel_axis: int | None) -> Volume:
    """A Volume knows its channels, unless it is a bare array that was read from a file."""
    if channel_axis is None or (channel_axis == 0 and volume.channel_axis == 0):
        return volume
    bare_zarr = type(volume.stored) is ZarrView
    if volume.has_geometry or volume.unit or (volume.channel_axis is not None and not bare_zarr):
        raise InputError(f"{volume.name or 'The Volume'} has its own axes: leave out channel_axis.")
    array = volume.stored.array if bare_zarr else volume.data
    return replace(_from_array(array, channel_axis), name=volume.name, sources=volume.sources)


def _stack(parts: list[Volume]) -> Volume:
    from adaslic.storage.resample import channel_onto

    if not parts:
        raise InputError("The list of channels is empty.")
    first = parts[0]
    if len(parts) == 1:
        return first
    parts = [channel_onto(part, first) for part in parts]
    starts = np.cumsum([0, *(part.n_channels for part in parts)]).tolist()
    short = tuple(
        start + c for start, part in zip(starts, parts, strict=False) for c in part.partial_channels
    )
    stored = planes = None
    if all(part.stored is not None for part in parts):
        stored = Stacked([part.stored for part in parts], len(first.shape))
        data = stored.to_dask()
    else:  # NumPy hands this to Dask if any part is lazy
        data = np.concatenate([part.data[None] if part.channel_axis is None else part.data for part in parts])
    if all(part.planes is not None for part in parts):
        planes = StackedPlanes([part.planes for part in parts], data.shape, data.dtype)
    sources = tuple(source for part in parts for source in part.sources)
    fields: dict[str, Any] = {"name": first.name, "sources": sources, "stored": stored, "planes": planes}
    return replace(first.with_data(data, 0), partial_channels=short, **fields)
