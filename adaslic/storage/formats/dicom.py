"""DICOM: one file, enhanced or not, or a folder. Only voxels and geometry leave this module."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import numpy as np
import pydicom
from pydicom import pixels

from adaslic.errors import InputError
from adaslic.storage.formats import Choice, real_dtype
from adaslic.storage.formats.dicom_file import quietly, read_dataset, read_header, stored_plane
from adaslic.storage.formats.dicom_frames import Frame, frames_of, stored_range
from adaslic.storage.formats.dicom_series import describe, group, stack
from adaslic.storage.location import Location
from adaslic.storage.planes import Planes, ReadPlanes
from adaslic.storage.volume import Volume


def files(folder: Path) -> Iterator[Path]:
    """The DICOM files in a folder and below, whatever their names."""
    visible = (
        f for f in folder.rglob("*") if not any(p.startswith(".") for p in f.relative_to(folder).parts)
    )
    return (file for file in visible if file.is_file() and _is_dicom(file))


def _is_dicom(path: Path) -> bool:
    with path.open("rb") as file:
        return looks_like_dicom(file.read(132), path.name)


def looks_like_dicom(head: bytes, name: str) -> bool:
    # Old files have no preamble, and start with a tag of group 8.
    return head[128:] == b"DICM" or head[:2] == b"\x08\x00" or name.lower().endswith(".dcm")


def read(location: Location, choice: Choice) -> Volume:
    choice.pick_level(1)
    paths = sorted(files(location.path)) if location.path.is_dir() else filter(_is_dicom, [location.path])
    frames: list[Frame] = []
    for path in paths:
        with quietly(path):
            frames += frames_of(read_header(path), path)
    if not frames:
        raise InputError(
            f"{location} holds no image that adaslic reads: give NIfTI, MGZ, NRRD, MetaImage, DICOM, TIFF, "
            "PNG, JPEG or Zarr, or use `adaslic batch` for a folder of scans."
        )
    with quietly(location):
        series = group(frames)
        frames = series[choice.pick_series([describe(one) for one in series])]
        header = frames[0].header
        if "SegmentSequence" in header:
            from adaslic.storage.formats.dicom_seg import Segments  # highdicom is slow to import

            choice.pick_frame(1)
            return Segments(frames).volume()
        volumes, geometry = stack(frames)
        coloured = header.get("SamplesPerPixel") == 3 or header.PhotometricInterpretation == "PALETTE COLOR"
        frame = choice.pick_frame(len(volumes), coloured)
        voxels = _Voxels(choice.name, volumes if frame is None else [volumes[frame]], coloured)
    return Volume(**voxels.contents(choice.lazy), **geometry)


def _looked_up(dataset: pydicom.Dataset, index: int) -> np.ndarray:
    plane = stored_plane(dataset, index)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        return pixels.apply_color_lut(plane, dataset)
    if dataset.get("ModalityLUTSequence"):
        return pixels.apply_modality_lut(plane.astype(np.int32), dataset)  # it subtracts in the plane's type
    return plane


class _Voxels(Planes):
    def __init__(self, name: str, volumes: Sequence[Sequence[Frame]], coloured: bool) -> None:
        # Not the headers: this object travels to workers.
        self.volumes = [[(frame.path, frame.index, frame.scaling) for frame in one] for one in volumes]
        self.colours = 3 if coloured else 1
        header, depth = volumes[0][0].header, len(volumes[0])
        if coloured and self.channels_agree(3, depth):
            self.colours = 1
        frames = list(itertools.chain(*volumes))
        dtype = np.result_type(*{real_dtype(*stored_range(frame.header), *frame.scaling) for frame in frames})
        count = len(volumes) * self.colours
        shape = (*[count] * (count > 1), *[depth] * (depth > 1), header.Rows, header.Columns)
        super().__init__(name, shape, dtype, count > 1)

    @contextmanager
    def opened(self) -> Iterator[ReadPlanes]:
        dataset = lru_cache(1)(read_dataset)

        def plane(channel: int, z: int) -> np.ndarray:
            volume, colour = divmod(channel, self.colours)
            path, index, (slope, intercept) = self.volumes[volume][z]
            with quietly(path):
                stored = np.atleast_3d(_looked_up(dataset(path), index))[..., colour]
            return stored if (slope, intercept) == (1, 0) else stored * np.float64(slope) + intercept

        yield lambda channel, depths: np.stack([plane(channel, z) for z in depths])
