"""An image with its place in the world."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from adaslic.errors import InputError

PathLike = str | os.PathLike[str]


@dataclass(frozen=True, eq=False, init=False)
class Volume:
    """Voxels and their geometry.

    Parameters
    ----------
    data : NumPy or Dask array
        (y, x) or (z, y, x), after a channel axis if there is one.
    spacing : sequence of float, optional
        The voxel's size on each spatial axis, in mm when the unit is known. By default the affine's, or 1.
    affine : (4, 4) array, optional
        Takes (z, y, x, 1) to RAS+ mm, with z = 0 in 2D. Files are saved with it, whatever `spacing` says.
    channel_axis : None or 0
        Whether `data` starts with a channel axis.

    Attributes
    ----------
    has_geometry : bool
        Whether the affine came from a file or the caller, and is not a default.
    oriented : bool
        False for another tool's OME-Zarr, whose affine has a scale and an origin but only assumed directions.
    unit : "mm" or None
        "mm" where the source gives the size of a voxel, with a unit, on every axis.
    nifti : mapping or None
        The geometry fields of the source's NIfTI header, form codes included. Saved files repeat them.
    labels : bool
        Whether the values are ids, which are never averaged and are exported as uint16 when they fit.
    name : str or None
        The path it was read from, for messages.
    sources : tuple of str
        The paths it derives from, which `save` never replaces.
    stored : object or None
        For Zarr-backed volumes, a picklable reader of boxes of `data` that needs no Dask graph.
    planes : object or None
        For files opened lazily, a picklable reader that is fast only from first plane to last.
    as_labels : callable or None
        For pictures that mean something else as a mask, such as those with a palette: reads them that way.
    segments : object or None
        For a DICOM-SEG, its segments, which have names and may overlap.
    frame_of_reference : str or None
        The UID of a DICOM source's coordinates, which a DICOM-SEG must share. It is never saved.
    partial_channels : tuple of int
        The channels that cover only part of the grid, and are NaN beyond their own field of view.

    Examples
    --------
    >>> Volume(np.zeros((20, 21, 22)), spacing=(3, 1, 1)).shape
    (20, 21, 22)
    """

    data: Any = field(repr=False)
    spacing: tuple[float, ...]
    affine: np.ndarray = field(repr=False)
    channel_axis: int | None
    has_geometry: bool
    oriented: bool
    unit: str | None
    nifti: Mapping[str, Any] | None = field(repr=False)
    labels: bool
    name: str | None
    sources: tuple[str, ...] = field(repr=False)
    stored: Any = field(repr=False)
    planes: Any = field(repr=False)
    as_labels: Callable[[], Volume] | None = field(repr=False)
    segments: Any = field(repr=False)
    frame_of_reference: str | None = field(repr=False)
    partial_channels: tuple[int, ...] = field(repr=False)

    def __init__(
        self,
        data: Any,
        spacing: Sequence[float] | float | None = None,
        affine: Any = None,
        channel_axis: int | None = None,
        *,
        has_geometry: bool | None = None,
        oriented: bool = True,
        unit: str | None = None,
        nifti: Mapping[str, Any] | None = None,
        labels: bool = False,
        name: str | None = None,
        sources: tuple[str, ...] = (),
        stored: Any = None,
        planes: Any = None,
        as_labels: Callable[[], Volume] | None = None,
        segments: Any = None,
        frame_of_reference: str | None = None,
        partial_channels: tuple[int, ...] = (),
    ) -> None:
        ndim = _spatial_axes(data, channel_axis)
        if has_geometry is None:
            has_geometry = affine is not None
        if affine is None:
            spacing = checked_spacing(1 if spacing is None else spacing, ndim)
            affine = plain_affine(spacing)
        else:
            affine = _checked_affine(affine)
            spacing = checked_spacing(_sides(affine, ndim) if spacing is None else spacing, ndim)
        self.__dict__.update(
            data=data,
            spacing=spacing,
            affine=affine,
            channel_axis=channel_axis,
            has_geometry=has_geometry,
            oriented=oriented,
            unit=unit,
            nifti=nifti,
            labels=labels,
            name=name,
            sources=sources,
            stored=stored,
            planes=planes,
            as_labels=as_labels,
            segments=segments,
            frame_of_reference=frame_of_reference,
            partial_channels=partial_channels,
        )

    @property
    def shape(self) -> tuple[int, ...]:
        """The spatial shape."""
        return tuple(self.data.shape[self.channel_axis is not None :])

    @property
    def n_channels(self) -> int:
        """The number of values per voxel."""
        return 1 if self.channel_axis is None else self.data.shape[0]

    @property
    def voxel_size(self) -> tuple[float, ...]:
        """The spacing by the affine. It differs from `spacing` only where the caller overrode that."""
        return _sides(self.affine, len(self.shape))

    def with_data(self, data: Any, channel_axis: int | None = None, labels: bool = False) -> Volume:
        """Put other voxels on the same grid.

        Examples
        --------
        >>> scan = Volume(np.zeros((4, 5)), spacing=(2, 1))
        >>> scan.with_data(np.ones((4, 5), np.uint32), labels=True).spacing
        (2.0, 1.0)
        """
        if tuple(data.shape[channel_axis is not None :]) != self.shape:
            raise InputError(f"Data of shape {data.shape} does not fit a grid of shape {self.shape}.")
        of_old_voxels: dict[str, Any] = dict.fromkeys(["name", "stored", "planes", "as_labels", "segments"])
        return replace(
            self, data=data, channel_axis=channel_axis, labels=labels, partial_channels=(), **of_old_voxels
        )

    def save(
        self, path: PathLike, overwrite: bool = False, storage_options: Mapping[str, Any] | None = None
    ) -> None:
        """Write NIfTI, NRRD, MetaImage, TIFF or OME-Zarr, as the suffix says.

        The file appears only when it is whole. `overwrite` replaces only what adaslic wrote.

        Examples
        --------
        >>> Volume(np.zeros((4, 5, 6))).save("zeros.nii.gz")  # doctest: +SKIP
        """
        from adaslic.storage.write import save

        save(self, path, overwrite, storage_options)


def check_output(
    path: PathLike,
    overwrite: bool = False,
    sources: Sequence[PathLike | None] = (),
    storage_options: Mapping[str, Any] | None = None,
) -> None:
    """Raise the InputError that `Volume.save` would raise for this path, before any work is done."""
    from adaslic.storage.write import check

    check(path, overwrite, sources, storage_options)


def geometry(volume: Volume) -> dict[str, Any]:
    """What OME-Zarr and TIFF have no place for, as JSON and as arguments of a Volume."""
    return {
        "affine": volume.affine.tolist(),
        "has_geometry": volume.has_geometry,
        "oriented": volume.oriented,
        "unit": volume.unit,
        "nifti": volume.nifti and dict(volume.nifti),
    }


def plain_affine(spacing: Sequence[float], origin: Sequence[float] = ()) -> np.ndarray:
    """The affine of a grid whose x, y and z run along R, A and S. Both arguments are in (z,) y, x order."""
    affine = np.diag([*spacing[::-1], 1.0, 1.0][:4])
    affine[: len(origin), 3] = origin[::-1]
    return swap_axes(affine)


def swap_axes(affine: np.ndarray) -> np.ndarray:
    """Turn an affine of (x, y, z) indices into one of (z, y, x) indices, or back."""
    return affine[:, [2, 1, 0, 3]]


def checked_spacing(spacing: Any, ndim: int) -> tuple[float, ...]:
    """One positive float per axis, from one number or one per axis."""
    try:
        sides = np.asarray(spacing, float)
    except (TypeError, ValueError):
        sides = np.empty(0)
    if sides.shape not in ((), (ndim,)) or not (np.isfinite(sides) & (sides > 0)).all():
        order = ", ".join("zyx"[-ndim:])
        raise InputError(f"spacing must be {ndim} positive numbers, in the order {order}; got {spacing}.")
    return tuple(np.broadcast_to(sides, ndim).tolist())


def _sides(affine: np.ndarray, ndim: int) -> tuple[float, ...]:
    # Headers hold float32, whose eighth digit is noise.
    return tuple(float(f"{side:.7g}") for side in np.linalg.norm(affine[:3, 3 - ndim : 3], axis=0))


def _checked_affine(affine: Any) -> np.ndarray:
    matrix = np.array(affine, float)
    if matrix.shape != (4, 4) or not np.isfinite(matrix).all() or np.linalg.det(matrix[:3, :3]) == 0:
        raise InputError("The affine must be a finite, invertible 4×4 matrix.")
    return matrix


def _spatial_axes(data: Any, channel_axis: int | None) -> int:
    shape = tuple(data.shape)
    if channel_axis not in (None, 0):
        raise InputError("A Volume keeps its channels first: move them there and give channel_axis=0.")
    if np.dtype(data.dtype).kind == "c":
        raise InputError("Complex values cannot be used: take their magnitude first.")
    if np.dtype(data.dtype).kind not in "biuf":
        raise InputError(f"Voxels must be numbers; got {data.dtype}.")
    ndim = len(shape) - (channel_axis is not None)
    if ndim == 4 and channel_axis is None:
        raise InputError(f"An array of shape {shape} has 4 axes: give channel_axis, or pick one frame.")
    if ndim not in (2, 3):
        raise InputError(f"An image needs 2 or 3 spatial axes; shape {shape} has {max(ndim, 0)}.")
    if np.isnan(shape).any():
        raise InputError("The Dask array's shape is unknown: call its compute_chunk_sizes() first.")
    if 0 in shape:
        raise InputError(f"The image is empty: its shape is {shape}.")
    return ndim
