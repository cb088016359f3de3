"""DICOM: one file, enhanced or not, or a folder. Only voxels and geometry leave this module."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import encaps, pixels, uid

from adaslic.errors import InputError
from adaslic.storage.formats import Choice, real_dtype
from adaslic.storage.formats.dicom_series import Frame, describe, frames_of, group, stack
from adaslic.storage.location import Location, reading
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
        with _quietly(path):
            frames += frames_of(_dataset(path, stop_before_pixels=True), path)
    if not frames:
        raise InputError(
            f"{location} holds no image that adaslic reads: give NIfTI, MGZ, NRRD, MetaImage, DICOM, TIFF, "
            "PNG, JPEG or Zarr, or use `adaslic batch` for a folder of scans."
        )
    with _quietly(location):
        series = group(frames)
        volumes, geometry = stack(series[choice.pick_series([describe(one) for one in series])])
        header = volumes[0][0].header
        coloured = header.get("SamplesPerPixel") == 3 or header.PhotometricInterpretation == "PALETTE COLOR"
        frame = choice.pick_frame(len(volumes), coloured)
        voxels = _Voxels(choice.name, volumes if frame is None else [volumes[frame]], coloured)
    return Volume(**voxels.contents(choice.lazy), **geometry)


@contextmanager
def _quietly(name: object) -> Iterator[None]:
    """pydicom's warnings quote the values that they dislike, and those may identify the patient."""
    with reading(name), pydicom.config.disable_value_validation(), warnings.catch_warnings(action="ignore"):
        yield


def _dataset(path: Path, **options: Any) -> pydicom.Dataset:
    dataset = pydicom.dcmread(path, force=True, **options)
    if not dataset.file_meta.get("TransferSyntaxUID"):
        implicit = dataset.original_encoding[0]
        dataset.file_meta.TransferSyntaxUID = (
            uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
        )
    return dataset


def _decode(dataset: pydicom.Dataset, index: int) -> np.ndarray:
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax in uid.JPEGTransferSyntaxes + uid.JPEGLSTransferSyntaxes and dataset.SamplesPerPixel == 1:
        import imagecodecs  # pydicom's own plugins for lossless JPEG are copyleft

        codec = imagecodecs.jpegls_decode if syntax in uid.JPEGLSTransferSyntaxes else imagecodecs.jpeg_decode
        count = int(dataset.get("NumberOfFrames") or 1)
        plane = codec(encaps.get_frame(dataset.PixelData, index, number_of_frames=count)).astype(np.int32)
        spare = 32 - dataset.BitsStored
        return plane << spare >> spare if dataset.PixelRepresentation else plane
    plane = pixels.pixel_array(dataset, index=index)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        return pixels.apply_color_lut(plane, dataset)
    return pixels.apply_modality_lut(plane, dataset) if "ModalityLUTSequence" in dataset else plane


class _Voxels(Planes):
    def __init__(self, name: str, volumes: Sequence[Sequence[Frame]], coloured: bool) -> None:
        # Not the headers: this object travels to workers.
        self.volumes = [[(frame.path, frame.index, frame.scaling) for frame in one] for one in volumes]
        self.colours = 3 if coloured else 1
        header, depth = volumes[0][0].header, len(volumes[0])
        if coloured and self.channels_agree(3, depth):
            self.colours = 1
        frames = list(itertools.chain(*volumes))
        dtype = np.result_type(*{real_dtype(*frame.stored_range, *frame.scaling) for frame in frames})
        count = len(volumes) * self.colours
        shape = (*[count] * (count > 1), *[depth] * (depth > 1), header.Rows, header.Columns)
        super().__init__(name, shape, dtype, count > 1)

    @contextmanager
    def opened(self) -> Iterator[ReadPlanes]:
        dataset = lru_cache(1)(_dataset)

        def plane(channel: int, z: int) -> np.ndarray:
            volume, colour = divmod(channel, self.colours)
            path, index, (slope, intercept) = self.volumes[volume][z]
            with _quietly(path):
                stored = np.atleast_3d(_decode(dataset(path), index))[..., colour]
            return stored if (slope, intercept) == (1, 0) else stored * np.float64(slope) + intercept

        yield lambda channel, depths: np.stack([plane(channel, z) for z in depths])
