"""Plain TIFF, ImageJ TIFF and OME-TIFF."""

from __future__ import annotations

import json
import logging
import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from adaslic.errors import InputError
from adaslic.storage.formats import MARK, MILLIMETRES, Choice, mark_of, unplaced
from adaslic.storage.location import Location
from adaslic.storage.planes import Planes, ReadPlanes
from adaslic.storage.stream import slabs
from adaslic.storage.volume import Volume, geometry

# A damaged file gets one refusal from us, without tifffile's running commentary.
logging.getLogger("tifffile").addHandler(logging.NullHandler())

_SCREEN_DPI = (1, 72, 96)  # what programs write when they know no size


def read(location: Location, choice: Choice) -> Volume:
    with _open(location.url) as file:
        if _is_truncated(file):
            raise InputError(f"{location} ends before its last page or its metadata: it is truncated.")
        number = choice.pick_series([f"{series.axes} {series.shape}" for series in file.series])
        levels = file.series[number].levels
        series = levels[choice.pick_level(len(levels))]
        shrink = levels[0].keyframe.imagewidth / series.keyframe.imagewidth
        own = _own_record(file)
        voxels = _Voxels(location, number, series, choice, own.pop("ndim", 0) == 3)
        spacing, unit = _spacing(file, number)
    spacing = (spacing[0], spacing[1] * shrink, spacing[2] * shrink)[-(voxels.ndim - voxels.channels) :]
    return Volume(**voxels.contents(choice.lazy), **(own or unplaced(spacing, unit)))


def _open(path: str) -> tifffile.TiffFile:
    file = tifffile.TiffFile(path)
    if file.is_shaped and len(file.series) > 1 and len({series.shape for series in file.series}) == 1:
        file.close()  # a stack that was written a page at a time
        return tifffile.TiffFile(path, is_shaped=False)
    return file


def _is_truncated(file: Any) -> bool:
    """tifffile passes over pages and tags beyond the end, and would give a shorter or plainer image."""

    def number_at(offset: int, form: str) -> int:
        file.filehandle.seek(offset)
        return struct.unpack(form, file.filehandle.read(struct.calcsize(form)))[0]

    first = file.pages.first
    lost_tags = number_at(first.offset, file.tiff.tagnoformat) > len(first.tags)
    return (lost_tags and not first.description) or number_at(
        file.pages.next_page_offset, file.tiff.offsetformat
    ) > 0


def _own_record(file: tifffile.TiffFile) -> dict[str, Any]:
    if MARK not in file.pages.first.software or not file.ome_metadata:
        return {}
    return json.loads(ElementTree.fromstring(file.ome_metadata).findtext("{*}Image/{*}Description", "{}"))


def _spacing(file: tifffile.TiffFile, number: int) -> tuple[tuple[float, ...], str | None]:
    """The (z, y, x) spacing and its unit. A missing z is taken to equal x."""
    page = file.pages.first
    y, x = (1 / dots if dots else 1.0 for dots in page.resolution[::-1])
    if file.ome_metadata:
        pixels = ElementTree.fromstring(file.ome_metadata).findall("{*}Image/{*}Pixels")[number].attrib
        sides = {
            axis: float(pixels[key]) * MILLIMETRES.get(pixels.get(f"{key}Unit", "µm"), 1)
            for axis in "ZYX"
            if float(pixels.get(key := f"PhysicalSize{axis}", 0))
        }
        return tuple(sides.get(axis, sides.get("X", 1.0)) for axis in "ZYX"), "mm" if sides else None
    if file.imagej_metadata:
        tags = file.imagej_metadata
        mm = [MILLIMETRES.get(tags.get(f"{axis}unit", tags.get("unit")), 0) for axis in ("z", "y", "")]
        sides = {"Z": abs(tags.get("spacing", 1.0)), "Y": y, "X": x}
        spacing = tuple(side * (m or 1) for side, m in zip(sides.values(), mm, strict=True))
        return spacing, "mm" if all(mm) else None
    per_unit = {2: 25.4, 3: 10.0}.get(page.resolutionunit)
    if per_unit is None or x == 1 or round(25.4 / (x * per_unit), 1) in _SCREEN_DPI:
        return (1.0, 1.0, 1.0), None
    return (x * per_unit, y * per_unit, x * per_unit), "mm"


class _Voxels(Planes):
    """`volumes` holds, for each of our channels, its index on the series' axes other than z, y and x."""

    def __init__(self, location: Location, number: int, series: Any, choice: Choice, deep: bool) -> None:
        self.path, self.number, self.level = location.url, number, choice.level
        axes, sizes, page = series.axes, series.shape, series.keyframe
        others = [i for i, axis in enumerate(axes) if axis not in "YX" and sizes[i] > 1]
        colour = [i for i in others if axes[i] in "CS"]
        # Q and I are what tifffile calls axes that the file does not name.
        self.z = next((i for named in ("Z", "QI") for i in reversed(others) if axes[i] in named), None)
        time = [i for i in others if i not in colour and i != self.z]
        frames = [dict(zip(time, at, strict=True)) for at in np.ndindex(*(sizes[i] for i in time))]
        frame = choice.pick_frame(len(frames), bool(colour))
        rgb = "S" in axes and page.photometric in (tifffile.PHOTOMETRIC.RGB, tifffile.PHOTOMETRIC.YCBCR)
        alpha = "S" in axes and page.extrasamples[-1:] in ((1,), (2,))
        counts = [(3 if rgb else sizes[i] - alpha) if axes[i] == "S" else sizes[i] for i in colour]
        self.volumes = [
            moment | dict(zip(colour, at, strict=True))
            for moment in (frames if frame is None else [frames[frame]])
            for at in np.ndindex(*counts)
        ]
        self.greys = _grey_palette(page)
        depth = [1] * deep if self.z is None else [sizes[self.z]]
        grid = (*depth, page.imagelength, page.imagewidth)
        if rgb and self.channels_agree(len(self.volumes), math.prod(depth)):
            self.volumes = self.volumes[:1]
        count = len(self.volumes)
        super().__init__(choice.name, (*[count] * (count > 1), *grid), series.dtype, count > 1)

    @contextmanager
    def opened(self) -> Iterator[ReadPlanes]:
        @lru_cache(1)
        def page(at: tuple[int, ...]) -> np.ndarray:
            key = int(np.ravel_multi_index(at, shape[:lead])) if lead else 0
            if series[key] is None:
                raise InputError(
                    f"{self.path} lacks plane {key}: it is truncated, or part of a set of files."
                )
            return file.asarray(key, series=series).reshape(shape[lead:])

        def plane(channel: int, z: int) -> np.ndarray:
            at = self.volumes[channel] | {self.z: z}
            index: Any = tuple(
                slice(None) if axis in "YX" else at.get(i, 0) for i, axis in enumerate(series.axes)
            )
            if series.dataoffset is None:
                return page(index[:lead])[index[lead:]]
            # Large ImageJ files list only their first page. A new map for each plane keeps memory flat.
            return np.memmap(self.path, file.byteorder + series.dtype.char, "r", series.dataoffset, shape)[
                index
            ]

        def read_planes(channel: int, depths: range) -> np.ndarray:
            planes = np.stack([np.array(plane(channel, z)) for z in depths])
            return planes if self.greys is None else self.greys[planes]

        with _open(self.path) as file:
            series = file.series[self.number].levels[self.level]
            shape = series.shape
            lead = next(i for i in range(len(shape)) if math.prod(shape[i:]) == series.keyframe.size)
            yield read_planes


def _grey_palette(page: Any) -> np.ndarray | None:
    """The grey of each index. ImageJ's palettes, and coloured ones, are only a way to show the values."""
    palette = page.colormap
    if palette is None or page.is_imagej or page.dtype != np.uint8 or (palette != palette[0]).any():
        return None
    return palette[0] >> 8 if palette.max() > 255 else palette[0]


def write(volume: Volume, path: Path, dtype: np.dtype) -> None:
    if dtype.kind in "iu" and dtype.itemsize == 8:
        raise InputError("TIFF cannot hold 64-bit integers: save as NIfTI, NRRD or OME-Zarr.")
    ndim = len(volume.shape)
    metadata: dict[str, Any] = {
        "axes": "C" * (volume.channel_axis is not None) + "ZYX"[-ndim:],
        "Name": "image",
        "Description": json.dumps(geometry(volume) | {"ndim": ndim}),
    }
    sized = volume.unit is not None or set(volume.voxel_size) != {1}
    for axis, side in zip("ZYX"[-ndim:], volume.voxel_size, strict=True):
        metadata |= {f"PhysicalSize{axis}": side, f"PhysicalSize{axis}Unit": "mm"} if sized else {}
    tifffile.imwrite(
        path,
        (plane for _, slab in slabs(volume) for plane in slab.astype(dtype).reshape(-1, *slab.shape[-2:])),
        shape=volume.data.shape,
        dtype=dtype,
        ome=True,
        bigtiff=math.prod(volume.data.shape) * dtype.itemsize > 2**31,
        photometric="minisblack",
        compression="zlib",
        compressionargs={"level": 1},
        resolution=(10 / volume.voxel_size[-1], 10 / volume.voxel_size[-2]),
        resolutionunit="centimeter",
        software=mark_of(volume),
        metadata=metadata,
    )
