"""What a TIFF's tags say of its voxel size, and whether the file can hold what they claim."""

from __future__ import annotations

import math
import struct
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from tifffile import COMPRESSION

from adaslic.errors import InputError
from adaslic.storage.formats import limits
from adaslic.storage.formats.units import to_millimetres
from adaslic.storage.location import Location

_SCREEN_DPI = (1, 72, 96)  # what programs write when they know no size
_RESOLUTION_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "um"}
_RATIOS = {
    COMPRESSION.NONE: limits.RAW,
    COMPRESSION.PACKBITS: limits.RUN_LENGTH,
    COMPRESSION.DEFLATE: limits.DEFLATE,
    COMPRESSION.ADOBE_DEFLATE: limits.DEFLATE,
}


def voxel_size(file: tifffile.TiffFile, number: int) -> tuple[list[float], list[str | None]]:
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


def _ome_images(file: tifffile.TiffFile) -> list[dict[str, str]]:
    """The attributes of each image's pixels, in an OME-TIFF."""
    images = ElementTree.fromstring(file.ome_metadata or "<none/>").findall("{*}Image/{*}Pixels")
    return [pixels.attrib for pixels in images]


def check_file(location: Location, file: tifffile.TiffFile) -> None:
    """tifffile makes a list of all that OME claims, and gives one plane if ImageJ claims too many."""
    if _is_truncated(file):
        raise InputError(f"{location} ends before its last page or its metadata: it is truncated.")
    counts = (math.prod(int(image.get(f"Size{axis}", 1)) for axis in "ZCT") for image in _ome_images(file))
    limits.check_planes(location, sum(counts))
    if tags := file.imagej_metadata:
        count = math.prod(tags.get(key, 1) for key in ("slices", "channels", "frames"))
        count, page = max(count, tags.get("images", 1)), file.pages.first
        limits.check_planes(location, count)
        if count > len(file.pages) and not file.is_ome:  # large files list only their first page
            limits.check_length(location, count * page.nbytes, file.filehandle.size)


def check_series(location: Location, file: tifffile.TiffFile, series: Any) -> None:
    """The file must hold one volume. Later time points may be missing, as when a recording was stopped."""
    page = series.keyframe
    plane = math.prod(page.shape)
    limits.check_planes(location, math.prod(series.shape) // plane)
    depth = math.prod(n for axis, n in zip(series.axes, series.shape, strict=True) if axis in "ZQI")
    sparse = 0 in page.databytecounts  # blank tiles may be left out
    ratio = limits.ANY_CODEC if sparse else _RATIOS.get(page.compression, limits.ANY_CODEC)
    claimed = (1 if series.is_multifile else depth) * plane * int(np.min(page.bitspersample)) // 8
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
