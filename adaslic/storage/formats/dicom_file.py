"""One DICOM file, through pydicom: its header and its stored pixels. No error quotes a tag's value."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import pydicom
from pydicom import encaps, pixels, uid

from adaslic.errors import InputError
from adaslic.storage.formats import limits
from adaslic.storage.location import reading

_MOST_FRAMES = 100_000
_ELEMENT_HEADER = 12  # bytes, before encapsulated pixel data
_RATIOS = {uid.DeflatedExplicitVRLittleEndian: limits.DEFLATE, uid.RLELossless: limits.RUN_LENGTH}


@contextmanager
def quietly(name: object) -> Iterator[None]:
    """pydicom's warnings and errors quote the values that they dislike, which may identify the patient."""
    with reading(name), pydicom.config.disable_value_validation(), warnings.catch_warnings(action="ignore"):
        try:
            yield
        except (InputError, MemoryError):
            raise
        except Exception as error:
            if isinstance(error, OSError) and error.errno:
                raise
            raise InputError(f"Cannot read {name}: it is truncated, damaged or not valid DICOM.") from None


def read_dataset(source: Path | IO[bytes], **options: Any) -> pydicom.Dataset:
    dataset = pydicom.dcmread(source, force=True, **options)
    if not dataset.file_meta.get("TransferSyntaxUID"):
        implicit = dataset.original_encoding[0]
        dataset.file_meta.TransferSyntaxUID = (
            uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
        )
    return dataset


def frame_count(header: pydicom.Dataset) -> int:
    return int(header.get("NumberOfFrames") or 1)


def read_header(path: Path) -> pydicom.Dataset:
    """A file's tags, once it is clear that the file could hold the pixels that they claim."""
    with path.open("rb") as file:
        header = read_dataset(file, stop_before_pixels=True)
        if "BitsAllocated" not in header:
            return header
        syntax, frames = header.file_meta.TransferSyntaxUID, frame_count(header)
        if syntax in uid.MPEGTransferSyntaxes:
            raise InputError(f"{path} is a compressed video: export the frame that you need as a picture.")
        limits.check_planes(path, frames, _MOST_FRAMES)
        if syntax.is_encapsulated and frames > 1:
            file.seek(_ELEMENT_HEADER, 1)
            if frames >= encaps.parse_fragments(file)[0]:  # the first is the table of offsets
                raise InputError(f"{path} lacks some of its {frames:,} frames: it is truncated or damaged.")
    # Colours are not counted, because they may be subsampled.
    claimed = frames * header.Rows * header.Columns * header.BitsAllocated // 8
    ratio = _RATIOS.get(syntax, limits.ANY_CODEC if syntax.is_encapsulated else limits.RAW)
    limits.check_length(path, claimed, path.stat().st_size * ratio)
    return header


def stored_plane(dataset: pydicom.Dataset, index: int) -> np.ndarray:
    """A frame before any lookup table or slope, as (y, x) or as (y, x, RGB)."""
    plugin = ""
    if dataset.file_meta.TransferSyntaxUID.is_encapsulated:
        from adaslic.storage.formats.dicom_codecs import plugin_for

        plugin = plugin_for(dataset)
    return pixels.pixel_array(dataset, index=index, decoding_plugin=plugin)
