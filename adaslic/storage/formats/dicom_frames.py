"""From a DICOM header to its frames: where each lies, and what its stored values mean."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydicom.datadict import tag_for_keyword
from pydicom.uid import UID

from adaslic.errors import InputError
from adaslic.storage.formats.dicom_file import frame_count

_MACROS = [
    *("PlanePosition", "PlaneOrientation", "PixelMeasures", "FramePixelDataProperties"),
    *("PixelValueTransformation", "FrameContent", "SegmentIdentification"),
]
_PIXEL_SIZES = ("PixelSpacing", "ImagerPixelSpacing", "ImagePlanePixelSpacing", "NominalScannedPixelSpacing")
_MOMENTS = ("TemporalPositionIndex", "TemporalPositionIdentifier")
# Images with no position are stacked as slices, unless they are of these kinds or have these tags.
VIEWS = {"CR", "DX", "ES", "GM", "IO", "MG", "OP", "PX", "RF", "RG", "RTIMAGE", "SM", "US", "XA", "XC"}
_NOT_SLICES = [
    *("FrameTime", "FrameTimeVector", "CineRate", "RecommendedDisplayFrameRate", "FramePrimaryAngleVector"),
    *("EnergyWindowVector", "DetectorVector", "TimeSlotVector", "TimeSliceVector", "AngularViewVector"),
]
_TISSUE_REGION, _CENTIMETRES = 1, 3  # codes of ultrasound regions


@dataclass(frozen=True, eq=False)
class Frame:
    """One plane of a file. Directions and positions are in LPS mm."""

    path: Path
    index: int
    header: Any
    steps: np.ndarray  # from one row to the next, and from one column to the next
    position: np.ndarray | None  # None for a slice that has only a rank among the others
    separation: float | None  # between slices, where the header states it
    thickness: float | None
    scaling: tuple[float, float]
    moment: tuple[float, ...]  # differs between the volumes of a series
    order: tuple[float, ...]  # among frames at one position
    segment: int | None
    reference: str | None  # the UID of the coordinates that `position` is in
    placed: bool
    sized: bool  # whether the header states the size of a pixel, and how deep the frame lies

    @property
    def normal(self) -> np.ndarray:
        normal = np.cross(self.steps[1], self.steps[0])
        return normal / np.linalg.norm(normal)


@dataclass(frozen=True)
class _Tags:
    """The places where a frame's tags may stand, from the most specific."""

    scopes: Sequence[Any]

    def numbers(self, *keywords: str, default: Any = None) -> Any:
        values = (value for keyword in keywords for value in _values(keyword, self.scopes))
        found = next((value for value in values if value not in (None, "")), default)
        return None if found is None else np.array(found, float, ndmin=1)

    def number(self, *keywords: str) -> float | None:
        """None for 0 too, which writers put where they know no value."""
        return float(self.numbers(*keywords, default=0)[0]) or None


def _values(keyword: str, scopes: Iterable[Any]) -> list[Any]:
    """A tag's value in each dataset that has it. Asking by keyword is slow where the tag is missing."""
    tag = tag_for_keyword(keyword)
    return [scope[tag].value for scope in scopes if tag in scope.keys()]  # noqa: SIM118


def frames_of(header: Any, path: Path) -> list[Frame]:
    """A file's frames. Reports, contours and directories have none."""
    if "BitsAllocated" not in header:
        kind = UID(header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID") or "").name
        if not kind or "Image Storage" in kind:
            raise InputError(f"{path} has no pixels: it is truncated, or is not DICOM.")
        return []
    if "MOSAIC" in (header.get("ImageType") or ()):
        raise InputError(f"{path} is a Siemens mosaic: convert the series with dcm2niix.")
    if any((header.get(f"TotalPixelMatrix{side}") or 0) > header.get(side) for side in ("Rows", "Columns")):
        raise InputError(f"{path} holds the tiles of a slide: convert it to OME-Zarr or OME-TIFF.")
    return [_frame(header, path, index) for index in range(frame_count(header))]


def _frame(header: Any, path: Path, index: int) -> Frame:
    groups = [
        *(header.get("PerFrameFunctionalGroupsSequence") or [])[index : index + 1],
        *(header.get("SharedFunctionalGroupsSequence") or []),
    ]
    nested = [
        item for macro in _MACROS for items in _values(f"{macro}Sequence", groups) for item in items or ()
    ]
    tags = _Tags([*nested, header, *(header.get("DetectorInformationSequence") or ())])

    orientation, position = tags.numbers("ImageOrientationPatient"), tags.numbers("ImagePositionPatient")
    placed = orientation is not None and position is not None
    along_row, along_column = np.eye(3)[:2] if orientation is None else orientation.reshape(2, 3)
    size = _pixel_size(tags, header)
    sized = size is not None
    if size is None:
        height, width = tags.numbers("PixelAspectRatio", default=(1, 1))
        size = (height / width if height > 0 < width else 1.0, 1.0)
    separation, thickness = tags.number("SpacingBetweenSlices"), tags.number("SliceThickness")
    if not _values("ImagePositionPatient", nested):
        depth, stated = _depth(tags, header, index, separation or thickness, position is not None)
        sized &= stated
        if depth is not None and (depth or position is None):
            position = (0 if position is None else position) + np.cross(along_row, along_column) * depth
    *moment, acquisition, echo, instance = (
        tags.number(key) or 0 for key in (*_MOMENTS, "AcquisitionNumber", "EchoNumbers", "InstanceNumber")
    )
    return Frame(
        path=path,
        index=index,
        header=header,
        steps=np.array([along_column * size[0], along_row * size[1]]),
        position=position,
        separation=separation and abs(separation),
        thickness=thickness and abs(thickness),
        scaling=_scaling(tags, header),
        moment=(*moment, echo),
        order=(
            *moment,
            acquisition,
            echo,
            instance,
            *tags.numbers("DimensionIndexValues", default=()),
            index,
        ),
        segment=next(iter(_values("ReferencedSegmentNumber", nested)), None),
        reference=str(header.get("FrameOfReferenceUID") or "") or None,
        placed=placed,
        sized=sized,
    )


def _pixel_size(tags: _Tags, header: Any) -> tuple[float, float] | None:
    """The step from row to row and from column to column, in mm."""
    for keyword in _PIXEL_SIZES:
        if (size := tags.numbers(keyword)) is not None and size.all():
            return size[0], size[-1]
    sizes = {
        (10 * abs(region.PhysicalDeltaY), 10 * abs(region.PhysicalDeltaX))
        for region in header.get("SequenceOfUltrasoundRegions") or ()
        if region.get("RegionSpatialFormat") == _TISSUE_REGION
        and region.get("PhysicalUnitsXDirection") == region.get("PhysicalUnitsYDirection") == _CENTIMETRES
        and region.get("PhysicalDeltaX")
        and region.get("PhysicalDeltaY")
    }
    # Regions that are shown at different scales give the picture no one size.
    return min(sizes) if sizes and np.allclose([*sizes], min(sizes), rtol=1e-3, atol=0) else None


def _depth(tags: _Tags, header: Any, index: int, step: float | None, anchored: bool) -> tuple[Any, bool]:
    """How far a frame lies behind its file's position, or None; and whether the header states that in mm."""
    for keyword in ("GridFrameOffsetVector", "SliceLocationVector"):
        if (offsets := header.get(keyword)) and frame_count(header) > 1:
            return offsets[index] - offsets[0], True
    if (slices := header.get("SliceVector")) and frame_count(header) > 1:
        return (slices[index] - 1) * (step or 1), step is not None
    view = header.get("Modality") in VIEWS and not tags.number("SpacingBetweenSlices")
    beats = 1 < frame_count(header) == tags.number("NumberOfTemporalPositions", "CardiacNumberOfImages")
    if view or beats or any(_values(keyword, [header]) for keyword in _NOT_SLICES):
        return 0, True
    if anchored:
        return index * (step or 1), step is not None or not index
    return None, True


def stored_range(header: Any) -> tuple[float, float]:
    """The least and greatest value of a frame, after any lookup table and before the slope."""
    if "BitsStored" not in header:  # floating-point pixels
        return -np.inf, np.inf
    if header.PhotometricInterpretation == "PALETTE COLOR":
        return 0, 2**16 - 1
    if tables := header.get("ModalityLUTSequence"):
        return 0, 2 ** tables[0].LUTDescriptor[2] - 1
    bits = header.BitsStored
    return (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if header.PixelRepresentation else (0, 2**bits - 1)


def _scaling(tags: _Tags, header: Any) -> tuple[float, float]:
    """The slope and intercept that give real values, in which bright means dense."""
    slope, intercept = tags.number("RescaleSlope", "DoseGridScaling") or 1.0, tags.numbers("RescaleIntercept")
    # Hounsfield units and activities are measurements, however they are shown.
    measured = header.get("Modality") in ("CT", "PT") and intercept is not None
    if header.get("ModalityLUTSequence"):
        slope, intercept = 1.0, None
    offset = 0.0 if intercept is None else float(intercept[0])
    if header.get("PhotometricInterpretation") != "MONOCHROME1" or measured:
        return slope, offset
    return -slope, offset + slope * (sum(stored_range(header)) if "BitsStored" in header else 0)
