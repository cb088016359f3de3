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
from adaslic.storage.formats import MARK, TRANSPOSING, Choice, drawn, limits, mark_of, unplaced, upright
from adaslic.storage.formats.units import to_millimetres
from adaslic.storage.location import Location
from adaslic.storage.planes import Planes, ReadPlanes
from adaslic.storage.stream import slabs
from adaslic.storage.volume import Volume, geometry

# A damaged file gets one refusal from us, without tifffile's running commentary.
logging.getLogger("tifffile").addHandler(logging.NullHandler())

_SCREEN_DPI = (1, 72, 96)  # what programs write when they know no size
_RESOLUTION_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "um"}
_JPEG = (tifffile.COMPRESSION.JPEG, tifffile.COMPRESSION.OJPEG)


def read(location: Location, choice: Choice) -> Volume:
    with _open(location.url) as file:
        if _is_truncated(file):
            raise InputError(f"{location} ends before its last page or its metadata: it is truncated.")
        _check_planes(location, file)
        number = choice.pick_series([f"{series.axes} {series.shape}" for series in file.series])
        levels = file.series[number].levels
        series = levels[choice.pick_level(len(levels))]
        _check_size(location, file, series)
        own = _own_record(file)
        voxels = _Voxels(location, number, series, choice, own.pop("ndim", 0) == 3)
        sides, units = _voxel_size(file, number)
        shrink = levels[0].keyframe.imagewidth / series.keyframe.imagewidth
    axes = [0, 2, 1] if voxels.orientation in TRANSPOSING else [0, 1, 2]
    axes = axes[-(voxels.ndim - voxels.channels) :]
    mm, unit = to_millimetres([units[axis] for axis in axes])
    spacing = (np.multiply(sides, (1, shrink, shrink))[axes] * mm).tolist()
    as_labels = choice.as_labels if voxels.differs_as_labels else None
    return Volume(**voxels.contents(choice.lazy), **(own or unplaced(spacing, unit)), as_labels=as_labels)


def _open(path: str) -> tifffile.TiffFile:
    file = tifffile.TiffFile(path)
    if file.is_shaped and len(file.series) > 1 and len({series.shape for series in file.series}) == 1:
        file.close()  # a stack that was written a page at a time
        return tifffile.TiffFile(path, is_shaped=False)
    return file


def _ome_images(file: tifffile.TiffFile) -> list[dict[str, str]]:
    """The attributes of each image's pixels, in an OME-TIFF."""
    images = ElementTree.fromstring(file.ome_metadata or "<none/>").findall("{*}Image/{*}Pixels")
    return [pixels.attrib for pixels in images]


def _check_planes(location: Location, file: tifffile.TiffFile) -> None:
    """tifffile makes a list of all that OME claims, and gives one plane if ImageJ claims too many."""
    counts = (math.prod(int(image.get(f"Size{axis}", 1)) for axis in "ZCT") for image in _ome_images(file))
    limits.check_planes(location, sum(counts))
    if tags := file.imagej_metadata:
        count = math.prod(tags.get(key, 1) for key in ("slices", "channels", "frames"))
        count, page = max(count, tags.get("images", 1)), file.pages.first
        limits.check_planes(location, count)
        if count > len(file.pages) and not file.is_ome:  # large files list only their first page
            limits.check_length(location, count * page.nbytes, file.filehandle.size)


def _check_size(location: Location, file: tifffile.TiffFile, series: Any) -> None:
    page = series.keyframe
    plane = math.prod(page.shape)
    count = math.prod(series.shape) // plane
    limits.check_planes(location, count)
    ratios = {tifffile.COMPRESSION.NONE: limits.RAW, tifffile.COMPRESSION.PACKBITS: limits.RUN_LENGTH}
    ratios |= dict.fromkeys(
        [tifffile.COMPRESSION.DEFLATE, tifffile.COMPRESSION.ADOBE_DEFLATE], limits.DEFLATE
    )
    sparse = 0 in page.databytecounts  # blank tiles may be left out
    ratio = limits.ANY_CODEC if sparse else ratios.get(page.compression, limits.ANY_CODEC)
    claimed = (1 if series.is_multifile else count) * plane * int(np.min(page.bitspersample)) // 8
    limits.check_length(location, claimed, file.filehandle.size * ratio)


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


def _voxel_size(file: tifffile.TiffFile, number: int) -> tuple[list[float], list[str | None]]:
    """A series' (z, y, x) sides, and the unit of each side that the file states. Others are x's."""
    if images := _ome_images(file):
        pixels = images[number]
        stated = [float(pixels.get(f"PhysicalSize{axis}", 0)) for axis in "ZYX"]
        units = [pixels.get(f"PhysicalSize{axis}Unit", "µm") for axis in "ZYX"]
        return (
            [side or stated[2] or 1.0 for side in stated],
            [unit if side else None for side, unit in zip(stated, units, strict=True)],
        )
    page = file.series[number].keyframe
    y, x = (1 / dots if dots else 1.0 for dots in page.resolution[::-1])
    unit = _RESOLUTION_UNITS.get(page.resolutionunit)
    dpi = round(25.4 / (x * to_millimetres([unit])[0].item()), 1)
    if dpi in _SCREEN_DPI or (x == 1 and unit == "cm"):
        unit = None
    if tags := file.imagej_metadata:
        unit = tags.get("unit", unit)
        z_unit = tags.get("zunit", unit) if tags.get("spacing") else None
        return [abs(tags.get("spacing") or 1.0), y, x], [z_unit, tags.get("yunit", unit), unit]
    return ([x, y, x] if unit else [1.0] * 3), [None, unit, unit]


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
        self.name, self.lossy = choice.name, page.compression in _JPEG and page.bitspersample == 8
        # Some writers put white at 0 to show a mask in black, and ImageJ does so only to show the values.
        negative = page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and page.dtype.kind == "u"
        negative &= not page.is_imagej
        coloured = (rgb or alpha or self.lossy) and page.dtype.kind == "u"
        self.differs_as_labels = coloured or negative
        self.white = 2**page.bitspersample - 1 if negative and not choice.labels else None
        self.drawn, self.alpha = choice.labels and coloured, alpha
        self.samples = axes.find("S")
        colours = (3 if rgb else sizes[self.samples] - alpha) if "S" in axes else 1
        counts = [(1 if self.drawn else colours) if axes[i] == "S" else sizes[i] for i in colour]
        self.volumes = [
            moment | dict(zip(colour, at, strict=True))
            for moment in (frames if frame is None else [frames[frame]])
            for at in np.ndindex(*counts)
        ]
        self.greys = _grey_palette(page)
        self.orientation = page.tags.valueof("Orientation", 1)
        depth = [1] * deep if self.z is None else [sizes[self.z]]
        grid = (*depth, *(page.imagelength, page.imagewidth)[:: -1 if self.orientation in TRANSPOSING else 1])
        if rgb and not self.drawn and self.channels_agree(len(self.volumes), math.prod(depth)):
            self.volumes = self.volumes[:1]
        count = len(self.volumes)
        dtype = np.dtype(np.uint32) if self.drawn else series.dtype
        super().__init__(choice.name, (*[count] * (count > 1), *grid), dtype, count > 1)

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

        def stored(at: dict[Any, int]) -> np.ndarray:
            index: Any = tuple(
                slice(None) if axis in "YX" else at.get(i, 0) for i, axis in enumerate(series.axes)
            )
            if series.dataoffset is None:
                return page(index[:lead])[index[lead:]]
            # Large ImageJ files list only their first page. A new map for each plane keeps memory flat.
            return np.memmap(self.path, file.byteorder + series.dtype.char, "r", series.dataoffset, shape)[
                index
            ]

        def plane(at: dict[Any, int]) -> np.ndarray:
            if not self.drawn:
                return np.array(stored(at))
            count = shape[self.samples] if "S" in series.axes else 1
            bands = np.stack([stored(at | {self.samples: sample}) for sample in range(count)])
            colours, alpha = (bands[:-1], bands[-1]) if self.alpha else (bands, None)
            return drawn.from_colours(self.name, colours[:3], alpha, self.lossy)

        def read_planes(channel: int, depths: range) -> np.ndarray:
            planes = np.stack([plane(self.volumes[channel] | {self.z: z}) for z in depths])
            planes = planes if self.white is None else self.white - planes
            return upright(planes if self.greys is None else self.greys[planes], self.orientation)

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
