"""A mask, channel or truth on another volume's grid."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from adaslic.errors import InputError
from adaslic.storage import tensors
from adaslic.storage.boxes import Box, BoxReader
from adaslic.storage.formats import LPS_TO_RAS
from adaslic.storage.read import as_labels, as_volume
from adaslic.storage.volume import Volume, plain_affine

log = logging.getLogger("adaslic")

_TOLERANCE = 0.01  # voxels; headers round their geometry
_EAGER_VOXELS = 1 << 28


def onto(volume_like: Any, target: Volume, labels: bool) -> Volume:
    """Put an image on the grid of `target`, through the two affines if the grids differ.

    Labels take the nearest voxel and are 0 outside their own grid. Images are interpolated linearly and are
    NaN outside, unless they fall short by less than a voxel. Flips and permutations are exact.
    The result is lazy if either volume is.

    Examples
    --------
    >>> fine = Volume(np.zeros((2, 4)), affine=np.eye(4))
    >>> coarse = Volume(np.array([[1, 2], [3, 4]]), affine=np.diag([1, 1, 3, 1]))
    >>> onto(coarse, fine, labels=True).data.tolist()
    [[1, 1, 2, 2], [3, 3, 4, 4]]
    """
    volume = as_volume(volume_like)
    if labels:
        _check_not_backdrop(volume)
        volume = as_labels(volume, target)
    if len(volume.shape) != len(target.shape) and (1, *volume.shape)[-3] == (1, *target.shape)[-3] == 1:
        # One slice, saved once as 2D and once as 3D.
        shape = (*volume.data.shape[: -len(volume.shape)], *(1, *volume.shape)[-len(target.shape) :])
        spacing = (1.0, *volume.spacing)[-len(target.shape) :]
        volume = replace(volume, data=volume.data.reshape(shape), spacing=spacing, stored=None, planes=None)
    name, other = volume.name or "An array", target.name or "the image"
    placed = volume.has_geometry and target.has_geometry
    _check_axis_order(volume, target)
    _check_axis_order(target, volume)
    if volume.shape == target.shape and not placed:
        return volume
    if obstacle := _obstacle(volume, target):
        raise InputError(
            f"{name} has shape {volume.shape} but {other} has {target.shape}, and {obstacle}: "
            "give both on one grid."
        )
    mapping = _Mapping.between(volume, target, labels)
    if volume.shape == target.shape and mapping.is_identity:
        return volume
    if lost_its_place(volume, target) or lost_its_place(target, volume):
        log.info("%s and %s were matched voxel for voxel, since one does not say where it lies.", name, other)
        return volume
    low, high = mapping.reach(_whole(target))
    if (high < -0.5).any() or (low > np.subtract(volume.shape, 0.5)).any():
        raise InputError(f"{name} and {other} do not overlap in space: register them first.")

    in_memory = isinstance(volume.data, np.ndarray)
    stored = None
    if in_memory or volume.stored is not None:
        source = volume.data if in_memory else volume.stored
        reader = _Resampled(source, mapping, target.shape)
        if in_memory and (isinstance(target.data, np.ndarray) or np.prod(target.shape) < _EAGER_VOXELS):
            data = reader[...]
            if labels and source.any() and not data.any():
                raise InputError(f"All that {name} marks lies outside {other}: register them first.")
        else:
            data, stored = reader.to_dask(), reader
    else:
        from dask_image.ndinterp import affine_transform

        transform = partial(affine_transform, output_chunks=_chunks(len(target.shape), 4))
        data = mapping.apply(transform, volume.data, mapping.offset, target.shape)
    log.info("%s lies on another grid than %s, and was resampled onto it through the affines.", name, other)
    moved = target.with_data(data, volume.channel_axis, labels)
    short = tuple(range(volume.n_channels)) if np.isnan(mapping.fill) else ()
    return replace(moved, name=volume.name, sources=volume.sources, stored=stored, partial_channels=short)


def channel_onto(channel: Volume, first: Volume) -> Volume:
    """Put a channel on the grid of the first, and say so if their fields of view differ."""
    moved = onto(channel, first, labels=False)
    name, other = channel.name or "A channel", first.name or "the first channel"
    if moved.data is channel.data or len(channel.shape) != len(first.shape):
        return moved
    if moved.partial_channels:
        message = "%s covers only %d%% of %s. The rest is segmented by the other channels."
        log.warning(message, name, 100 * _share_within(channel, first), other)
    if not covers(first, channel):
        message = "Labels are on the grid of %s, which covers only %d%% of %s."
        log.warning(message, other, 100 * _share_within(first, channel), channel.name or "another channel")
    return moved


def index_map(volume: Volume, other: Volume) -> np.ndarray:
    """Takes a voxel's indices in `volume`, followed by 1, to its indices in `other`."""
    skip = 3 - len(volume.shape)
    return (np.linalg.inv(other.affine) @ volume.affine)[skip:3, skip:]


def within(volume: Volume, matrix: np.ndarray, voxels: np.ndarray) -> np.ndarray:
    """Which voxels `matrix` takes to less than a voxel from one of the volume's."""
    places = voxels @ matrix[:, :-1].T + matrix[:, -1]
    return ((places > _TOLERANCE - 1) & (places < np.subtract(volume.shape, _TOLERANCE))).all(axis=1)


def covers(volume: Volume, other: Volume) -> bool:
    return _share_within(volume, other, samples=2) == 1


def _share_within(volume: Volume, other: Volume, samples: int = 50) -> float:
    """The share of `other` that lies in `volume`, on a lattice that includes its corners."""
    lattice = np.meshgrid(*(np.linspace(0, n - 1, min(n, samples)) for n in other.shape))
    return within(volume, index_map(other, volume), np.reshape(lattice, (len(other.shape), -1)).T).mean()


def lost_its_place(volume: Volume, other: Volume) -> bool:
    """Whether `volume` has the voxels of `other`'s grid, saved without their geometry.

    OME-Zarr drops the directions, and nibabel and SimpleITK users often save an array with the identity.
    """
    if volume.shape != other.shape or not (volume.has_geometry and other.has_geometry):
        return False
    if other.oriented and not volume.oriented:
        return True
    identity = plain_affine([1, 1, 1])
    if not any(np.array_equal(volume.affine, default) for default in (identity, LPS_TO_RAS @ identity)):
        return False
    low, high = _Mapping.between(volume, other, labels=True).reach(_whole(other))
    return bool(low.any() or (high + 1 != volume.shape).any())  # else `other` is a flip of a true identity


def _obstacle(volume: Volume, target: Volume) -> str | None:
    """Why the affines cannot relate two grids."""
    if len(volume.shape) != len(target.shape):
        return "a slice cannot be aligned with a volume"
    if not (volume.has_geometry and target.has_geometry):
        return "there is no geometry to align them by"
    if volume.shape != target.shape and volume.oriented != target.oriented:
        oriented = volume if volume.oriented else target
        assumed = plain_affine(oriented.voxel_size)
        if not np.allclose(oriented.affine[:3, :3], assumed[:3, :3], atol=1e-3 * min(oriented.voxel_size)):
            return "OME-Zarr gives no directions to align them by"
    return None


def _check_not_backdrop(volume: Volume) -> None:
    """A store with labels reads as its image, which is not the mask or truth that was meant."""
    if hasattr(volume.stored, "layout") and not volume.labels:
        from adaslic.storage.ngff import label_names

        root = volume.stored.root
        if paths := [str(root / "labels" / name) for name in label_names(root)]:
            raise InputError(f"{root} is an image with labels: name the labels, as {' or '.join(paths)}.")


def _check_axis_order(bare: Volume, scan: Volume) -> None:
    """nibabel's arrays are (x, y, z). Where the shape cannot tell, their memory order gives them away."""
    if bare.sources or bare.has_geometry or bare.name == tensors.NAME or bare.shape != scan.shape[::-1]:
        return
    if scan.name == tensors.NAME:
        raise InputError(
            f"An array of shape {bare.shape} may be in the tensor's order, (x, y, z), or in adaslic's, "
            "(z, y, x): give it as a tensor of the same kind."
        )
    if not (scan.sources and scan.has_geometry):
        return
    fix = "give its file instead, or array.T"
    if bare.shape != scan.shape:
        raise InputError(f"An array of shape {bare.shape} is (x, y, z), and adaslic takes (z, y, x): {fix}.")
    if isinstance(bare.data, np.ndarray) and np.isfortran(bare.data):
        raise InputError(
            f"An array in Fortran order may be nibabel's (x, y, z), and adaslic takes (z, y, x): {fix}. "
            "If it is (z, y, x) already, give array.copy()."
        )


def _whole(volume: Volume) -> list[slice]:
    return [slice(0, n) for n in volume.shape]


def _chunks(ndim: int, times: int = 1) -> tuple[int, ...]:
    return (times * (64 if ndim == 3 else 512),) * ndim


@dataclass(frozen=True)
class _Mapping:
    """Takes the target's voxel indices to the source's."""

    matrix: np.ndarray
    offset: np.ndarray
    order: int
    fill: float  # NaN where an image does not cover the target
    dtype: np.dtype

    @classmethod
    def between(cls, volume: Volume, target: Volume, labels: bool) -> _Mapping:
        exact = index_map(target, volume)
        whole = np.round(exact)
        aligned = (abs(exact - whole) @ [*target.shape, 1] < _TOLERANCE).all()
        # Multiples of 2⁻³⁰ add up without rounding, so the answer is the same for any blocks.
        both = whole if aligned else np.round(exact * 2**30) / 2**30
        dtype = np.dtype(volume.data.dtype).newbyteorder("=")
        floating = np.result_type(dtype, np.float32)
        mapping = cls(both[:, :-1], both[:, -1], 0, 0, floating if dtype == np.float16 else dtype)
        low, high = mapping.reach(_whole(target))
        if labels or (aligned and (low >= 0).all() and (high < volume.shape).all()):
            return mapping
        fill = 0 if covers(volume, target) else np.nan
        return replace(mapping, order=int(not aligned), fill=fill, dtype=floating)

    @property
    def is_identity(self) -> bool:
        return np.array_equal(self.matrix, np.eye(len(self.offset))) and not self.offset.any()

    def reach(self, box: Any) -> tuple[np.ndarray, np.ndarray]:
        """The least and greatest source coordinates of a box's voxels."""
        corners = np.array(list(itertools.product(*((part.start, part.stop - 1) for part in box))))
        corners = corners @ self.matrix.T + self.offset
        return corners.min(0), corners.max(0)

    def apply(self, transform: Callable[..., Any], data: Any, offset: np.ndarray, shape: Any) -> Any:
        """Resample with SciPy's `affine_transform` or dask-image's."""
        if data.ndim > len(shape):
            return np.stack([self.apply(transform, channel, offset, shape) for channel in data])
        move = partial(transform, matrix=self.matrix, offset=offset, output_shape=tuple(shape))
        data = data.astype(self.dtype)
        if self.order == 0:
            return move(data, order=0, mode="grid-constant", cval=self.fill)
        moved = move(data, order=1, mode="nearest")
        if not np.isnan(self.fill):
            return moved
        inside = move(np.ones_like(data, np.uint8), order=0, mode="grid-constant")
        return np.where(inside, moved, self.dtype.type(self.fill))


class _Resampled(BoxReader):
    def __init__(self, source: Any, mapping: _Mapping, grid: tuple[int, ...]) -> None:
        self.source, self.mapping, self.dtype = source, mapping, mapping.dtype
        self.shape = (*source.shape[: -len(grid)], *grid)
        self.chunks = (1, *_chunks(len(grid)))[-len(self.shape) :]

    def read(self, box: Box) -> np.ndarray:
        from scipy.ndimage import affine_transform

        ndim = len(self.mapping.offset)
        channels, box = box[:-ndim], box[-ndim:]
        last = np.subtract(self.source.shape[-ndim:], 1)
        low, high = self.mapping.reach(box)
        low, high = (np.clip(np.floor(x), 0, last).astype(int) for x in (low - 1, high + 2))
        data = self.source[(*channels, *map(slice, low.tolist(), (high + 1).tolist()))]
        offset = self.mapping.offset + self.mapping.matrix @ [part.start for part in box] - low
        moved = self.mapping.apply(affine_transform, data, offset, [part.stop - part.start for part in box])
        return moved[(..., *(slice(None, None, part.step) for part in box))]
