"""NIfTI-1 and -2, and MGZ. nibabel handles the headers; the voxels go through ISA-L, for speed."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip

from adaslic.errors import InputError
from adaslic.storage.formats import (
    LPS_TO_RAS,
    MARK,
    Choice,
    leaves_plane,
    limits,
    mark_of,
    real_dtype,
    unplaced,
)
from adaslic.storage.formats.units import millimetres
from adaslic.storage.location import Location
from adaslic.storage.planes import Planes, ReadPlanes
from adaslic.storage.stream import slabs
from adaslic.storage.volume import Volume, swap_axes

_GEOMETRY = [
    *("qform_code", "sform_code", "pixdim", "xyzt_units"),
    *(f"quatern_{part}" for part in "bcd"),
    *(f"{field}_{axis}" for field in ("qoffset", "srow") for axis in "xyz"),
]
_MOST_SHEAR = 1e-4  # the cosine between two axes that ITK still accepts


def read(location: Location, choice: Choice) -> Volume:
    choice.pick_series([""])
    choice.pick_level(1)
    with _opened(location) as file:
        header = _header(file, location)
    shape = tuple(int(n) for n in header.get_data_shape())
    if len(shape) < 2 or min(shape) < 1 or math.prod(shape[5:]) > 1:
        raise InputError(f"{choice.name} is not a 2D or 3D image: its header gives the shape {shape}.")
    _check_length(location, header.get_data_offset() + math.prod(shape) * header.get_data_dtype().itemsize)

    frames, components = (*shape[3:5], 1, 1)[:2]
    marked = isinstance(header, nib.Nifti1Header) and MARK.encode() in header["descrip"].item()
    if marked and choice.frame is None:
        frames, components = 1, frames
    frame = choice.pick_frame(frames, components > 1)
    volumes = range(frames) if frame is None else range(frame, frames * components, frames)
    voxels = _Voxels(location, header, shape[:3][::-1], volumes)
    return Volume(**voxels.contents(choice.lazy), **_geometry(header))


def _header(file: Any, location: Location) -> Any:
    if location.path.suffix.lower() in (".mgz", ".mgh"):
        # nibabel's own route seeks to the footer, which would unpack the whole file.
        kind: Any = nib.freesurfer.mghformat.MGHHeader
        return kind(file.read(nib.freesurfer.mghformat.header_dtype.itemsize))
    block = file.read(nib.Nifti2Header.sizeof_hdr)
    for kind in (nib.Nifti1Header, nib.Nifti2Header):
        if kind.may_contain_header(block):
            header = kind(block[: kind.sizeof_hdr], check=False)
            header["vox_offset"] = max(header["vox_offset"], kind.single_vox_offset)
            header.check_fix(logging.Logger("unheard", logging.CRITICAL))  # a fatal fault is raised anyway
            return header
    raise InputError(f"{location} does not start with a NIfTI header: it is damaged, or of another format.")


def _geometry(header: Any) -> dict[str, Any]:
    if not isinstance(header, nib.Nifti1Header):
        return {"affine": swap_axes(header.get_affine()), "unit": "mm"}
    header["xyzt_units"] &= 7  # without the unit of time
    header["pixdim"][4:] = 1
    mm = millimetres(nib.nifti1.unit_codes.label.get(int(header["xyzt_units"])))
    placed = bool(header["qform_code"] or header["sform_code"])
    # With neither form a file has only a spacing. ITK then takes its axes as LPS.
    affine = header.get_best_affine() if placed else LPS_TO_RAS @ np.diag([*header["pixdim"][1:4], 1])
    if len(header.get_data_shape()) == 2 and not affine[:3, 2].any():
        affine[:3, 2] = np.cross(affine[:3, 0], affine[:3, 1])
    return {
        "affine": swap_axes(np.diag([*[mm or 1] * 3, 1]) @ affine),
        "has_geometry": placed,
        "unit": "mm" if mm or placed else None,  # both forms are in mm unless the file says otherwise
        "nifti": {"version": 1 + isinstance(header, nib.Nifti2Header)}
        | {field: np.nan_to_num(header[field]).tolist() for field in _GEOMETRY},
    }


@contextmanager
def _opened(location: Location) -> Iterator[Any]:
    with location.open() as file:
        yield igzip.open(file) if _is_packed(file) else file


def _is_packed(file: Any) -> bool:
    packed = file.read(2) == b"\x1f\x8b"
    file.seek(0)
    return packed


def _check_length(location: Location, needed: int) -> None:
    with location.open() as file:
        ratio = limits.DEFLATE if _is_packed(file) else limits.RAW
        limits.check_length(location, needed, file.seek(0, 2) * ratio)


class _Voxels(Planes):
    """Some of a file's volumes, as channels. The colours of an RGB file are channels too."""

    def __init__(self, location: Location, header: Any, grid: tuple[int, ...], volumes: range) -> None:
        self.location, self.offset, self.raw = location, header.get_data_offset(), header.get_data_dtype()
        self.colours = (self.raw.names or ("",))[:3]
        self.grid, self.volumes = grid, volumes
        slope, intercept = header.get_slope_inter()
        self.scaling = None if slope is None or (slope, intercept) == (1, 0) else (slope, intercept)
        dtype = np.dtype(np.uint8) if self.raw.names else self.raw.newbyteorder("=")
        if self.scaling and self.raw.kind in "iu":
            dtype = real_dtype(np.iinfo(dtype).min, np.iinfo(dtype).max, *self.scaling)
        elif self.scaling and self.raw.kind == "f":
            dtype = np.dtype(np.float64)
        count = len(volumes) * len(self.colours)
        super().__init__(str(location), (count, *grid) if count > 1 else grid, dtype, count > 1)

    @contextmanager
    def opened(self) -> Iterator[ReadPlanes]:
        depth, plane = math.prod(self.grid[:-2]), math.prod(self.grid[-2:]) * self.raw.itemsize

        def read_planes(channel: int, depths: range) -> np.ndarray:
            volume, colour = divmod(channel, len(self.colours))
            file.seek(self.offset + (self.volumes[volume] * depth + depths.start) * plane)
            data = file.read(len(depths) * plane)
            if len(data) < len(depths) * plane:
                raise InputError(f"{self.name} ends before its last voxel: it is truncated.")
            if (
                volume == len(self.volumes) - 1
                and depths[-1] == depth - 1
                and isinstance(file, igzip.IGzipFile)
            ):
                file.seek(0, 2)  # the checksum is tested at the end
            planes = np.frombuffer(data, self.raw).reshape(-1, *self.grid[-2:])
            if self.raw.names:
                return planes[self.colours[colour]]
            return planes * np.float64(self.scaling[0]) + self.scaling[1] if self.scaling else planes

        with _opened(self.location) as file:
            yield read_planes


def write(volume: Volume, path: Path, dtype: np.dtype) -> None:
    geometry = dict(volume.nifti or {})
    wide = geometry.pop("version", 1) == 2 or max(volume.data.shape) >= 2**15
    header = nib.Nifti2Header() if wide else nib.Nifti1Header()
    header.set_data_dtype(dtype)
    size = volume.shape[::-1]
    if not geometry and leaves_plane(volume):
        size = (*size, 1)
    header.set_data_shape(size if volume.channel_axis is None else (*(*size, 1)[:3], volume.n_channels))
    for field, value in geometry.items():
        header[field] = value
    if not geometry:
        _place(header, volume)
    _warn_of_shear(header)
    header["descrip"] = mark_of(volume)
    if volume.labels:
        header.set_intent("label")
    with ExitStack() as stack:
        file: Any = stack.enter_context(path.open("wb"))
        if path.suffix.lower() == ".gz":
            file = stack.enter_context(igzip.IGzipFile("", "wb", 1, file, mtime=0))
        header.write_to(file)
        for _, voxels in slabs(volume):
            file.write(np.ascontiguousarray(voxels, dtype).data.cast("B"))


def _place(header: Any, volume: Volume) -> None:
    affine, code = swap_axes(volume.affine), "scanner" if volume.has_geometry else "aligned"
    header.set_sform(affine, code)
    header.set_qform(affine, code)
    header.set_xyzt_units(volume.unit)
    sides = header["pixdim"][1:4]
    if not np.allclose(header.get_qform(), affine, atol=1e-3 * sides.min()):
        header["qform_code"] = 0  # a quaternion cannot hold a shear
    only_spacing = not volume.has_geometry and np.allclose(
        volume.affine, unplaced(sides[::-1], None)["affine"]
    )
    if only_spacing or not volume.oriented:  # either form would tell viewers which side is the patient's left
        header["sform_code"] = header["qform_code"] = 0


def _warn_of_shear(header: Any) -> None:
    if header["sform_code"] and not header["qform_code"]:
        axes = header.get_sform()[:3, :3]
        lengths = np.linalg.norm(axes, axis=0)
        if (abs(np.triu(axes.T @ axes, 1)) > _MOST_SHEAR * np.outer(lengths, lengths)).any():
            logging.getLogger("adaslic").warning(
                "The grid is sheared, as by gantry tilt. The NIfTI file keeps that, but ITK, ITK-SNAP and "
                "3D Slicer cannot open it: for them, save as NRRD (.nrrd)."
            )
