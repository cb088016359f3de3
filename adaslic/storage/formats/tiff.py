"""Plain TIFF, ImageJ TIFF and OME-TIFF."""

from __future__ import annotations

import json
import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from adaslic.errors import InputError
from adaslic.storage.formats import MARK, TRANSPOSING, Choice, drawn, mark_of, unplaced, upright
from adaslic.storage.formats.tiff_header import check_file, check_series, voxel_size
from adaslic.storage.formats.units import to_millimetres
from adaslic.storage.location import Location
from adaslic.storage.planes import Planes, ReadPlanes
from adaslic.storage.stream import slabs
from adaslic.storage.volume import Volume, geometry

# A damaged file gets one refusal from us, without tifffile's running commentary.
logging.getLogger("tifffile").addHandler(logging.NullHandler())

_JPEG = (tifffile.COMPRESSION.JPEG, tifffile.COMPRESSION.OJPEG)


def read(location: Location, choice: Choice) -> Volume:
    with _open(location.url) as file:
        check_file(location, file)
        number = choice.pick_series([f"{series.axes} {series.shape}" for series in file.series])
        levels = file.series[number].levels
        series = levels[choice.pick_level(len(levels))]
        check_series(location, file, series)
        own = _own_record(file)
        voxels = _Voxels(location, number, series, choice, own.pop("ndim", 0) == 3)
        sides, units = voxel_size(file, number)
        shrink = levels[0].keyframe.imagewidth / series.keyframe.imagewidth
    axes = [0, 2, 1] if voxels.orientation in TRANSPOSING else [0, 1, 2]
    axes = axes[-(voxels.ndim - voxels.channels) :]
    mm, unit = to_millimetres([units[axis] for axis in axes])
    spacing = (np.multiply(sides, (1, shrink, shrink))[axes] * mm).tolist()
    as_labels = choice.as_labels if voxels.samples.drawn or voxels.samples.black else None
    return Volume(**voxels.contents(choice.lazy), **(own or unplaced(spacing, unit)), as_labels=as_labels)


def _open(path: str) -> tifffile.TiffFile:
    file = tifffile.TiffFile(path)
    if file.is_shaped and len(file.series) > 1 and len({series.shape for series in file.series}) == 1:
        file.close()  # a stack that was written a page at a time
        return tifffile.TiffFile(path, is_shaped=False)
    return file


def _own_record(file: tifffile.TiffFile) -> dict[str, Any]:
    if MARK not in file.pages.first.software or not file.ome_metadata:
        return {}
    return json.loads(ElementTree.fromstring(file.ome_metadata).findtext("{*}Image/{*}Description", "{}"))


@dataclass(frozen=True)
class _Samples:
    """What a page's stored values mean."""

    rgb: bool
    alpha: bool
    lossy: bool
    drawn: bool  # whether a mask's labels have to be worked out from its colours
    black: int | None  # the stored value of black, where 0 is white

    @classmethod
    def of(cls, page: Any) -> _Samples:
        several, unsigned = page.samplesperpixel > 1, page.dtype.kind == "u"
        rgb = several and page.photometric in (tifffile.PHOTOMETRIC.RGB, tifffile.PHOTOMETRIC.YCBCR)
        alpha = several and page.extrasamples[-1:] in ((1,), (2,))
        lossy = page.compression in _JPEG and page.bitspersample == 8
        # ImageJ's inverted palette is only a way to show the values.
        negative = unsigned and page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and not page.is_imagej
        black = 2**page.bitspersample - 1 if negative else None
        return cls(rgb, alpha, lossy, unsigned and (rgb or alpha or lossy), black)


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
        self.name, self.samples = choice.name, _Samples.of(page)
        self.drawn = choice.labels and self.samples.drawn
        self.black = None if choice.labels else self.samples.black
        colours = 3 if self.samples.rgb else page.samplesperpixel - self.samples.alpha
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
        if self.samples.rgb and not self.drawn and self.channels_agree(len(self.volumes), math.prod(depth)):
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
            samples = range(series.keyframe.samplesperpixel)
            bands = np.stack([stored(at | {series.axes.find("S"): sample}) for sample in samples])
            colours, alpha = (bands[:-1], bands[-1]) if self.samples.alpha else (bands, None)
            return drawn.from_colours(self.name, colours[:3], alpha, self.samples.lossy)

        def read_planes(channel: int, depths: range) -> np.ndarray:
            planes = np.stack([plane(self.volumes[channel] | {self.z: z}) for z in depths])
            planes = planes if self.black is None else self.black - planes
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
