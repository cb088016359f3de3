"""From DICOM headers to series, slice order and an affine."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydicom.uid import UID

from adaslic.errors import InputError
from adaslic.storage.formats import LPS_TO_RAS

_SAME_PLACE = 0.005  # mm
_SLACK = 0.2  # of a slice step; some scanners round positions to 0.1 mm
_MACROS = ("PlanePosition", "PlaneOrientation", "PixelMeasures", "PixelValueTransformation", "FrameContent")


@dataclass(frozen=True, eq=False)
class Frame:
    """One plane of a file. Directions and positions are in LPS mm."""

    path: Path
    index: int
    header: Any
    steps: np.ndarray  # from one row to the next, and from one column to the next
    position: np.ndarray | None
    thickness: float
    scaling: tuple[float, float]
    order: tuple[float, ...]  # among frames at one position
    placed: bool

    @property
    def stored_range(self) -> tuple[float, float]:
        header = self.header
        if "BitsStored" not in header:  # floating-point pixels
            return -np.inf, np.inf
        bits = header.BitsStored
        if "ModalityLUTSequence" in header or header.PhotometricInterpretation == "PALETTE COLOR":
            return 0, 2**16 - 1
        return (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if header.PixelRepresentation else (0, 2**bits - 1)


def frames_of(header: Any, path: Path) -> list[Frame]:
    """A file's frames. Reports, contours and directories have none."""
    if "BitsAllocated" not in header:
        kind = UID(header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID") or "").name
        if not kind or "Image Storage" in kind:
            raise InputError(f"{path} has no pixels: it is truncated, or is not DICOM.")
        return []
    if "MOSAIC" in (header.get("ImageType") or ()):
        raise InputError(f"{path} is a Siemens mosaic: convert the series with dcm2niix.")
    return [_frame(header, path, index) for index in range(int(header.get("NumberOfFrames") or 1))]


def _frame(header: Any, path: Path, index: int) -> Frame:
    groups = [
        *(header.get("PerFrameFunctionalGroupsSequence") or [])[index : index + 1],
        *(header.get("SharedFunctionalGroupsSequence") or []),
    ]
    nested = [item for group in groups for macro in _MACROS for item in group.get(f"{macro}Sequence") or ()]
    scopes = [*nested, header, *(header.get("DetectorInformationSequence") or ())]

    def numbers(*keywords: str, default: Any = None) -> Any:
        values = (scope.get(keyword) for keyword in keywords for scope in scopes)
        found = next((value for value in values if value not in (None, "")), default)
        return None if found is None else np.array(found, float)

    orientation, position = numbers("ImageOrientationPatient"), numbers("ImagePositionPatient")
    placed = orientation is not None and position is not None
    along_row, along_column = np.eye(3)[:2] if orientation is None else orientation.reshape(2, 3)
    spacing = numbers("PixelSpacing", "ImagerPixelSpacing", default=(1, 1))
    thickness = float(numbers("SpacingBetweenSlices", "SliceThickness", default=1)) or 1.0
    if "FrameTime" in header or "FrameTimeVector" in header:  # a film of one plane
        position = np.zeros(3) if position is None else position
    elif position is not None and not any("ImagePositionPatient" in item for item in nested):
        offsets = np.atleast_1d(numbers("GridFrameOffsetVector", default=np.arange(index + 1) * thickness))
        position = position + np.cross(along_row, along_column) * (offsets[index] - offsets[0])
    keys = ("TemporalPositionIndex", "TemporalPositionIdentifier", "AcquisitionNumber", "EchoNumbers")
    order = [numbers(key, default=0).flat[0] for key in (*keys, "InstanceNumber")]
    return Frame(
        path=path,
        index=index,
        header=header,
        steps=np.array([along_column * spacing[0], along_row * spacing[1]]),
        position=position,
        thickness=abs(thickness),
        scaling=(
            float(numbers("RescaleSlope", "DoseGridScaling", default=1)) or 1.0,
            float(numbers("RescaleIntercept", default=0)),
        ),
        order=(*order, *numbers("DimensionIndexValues", default=()).flat, index),
        placed=placed,
    )


def group(frames: Sequence[Frame]) -> list[list[Frame]]:
    """Split frames into series of one grid, by series number. UIDs alone will not do: they may be empty."""
    keys = ("SeriesInstanceUID", "SeriesNumber", "SeriesDescription", "Modality", "Rows", "Columns")
    series: dict[tuple[Any, ...], list[list[Frame]]] = {}
    seen = set()
    for frame in frames:
        key = tuple(str(frame.header.get(keyword)) for keyword in keys)
        instance = (key, frame.header.get("SOPInstanceUID") or frame.path, frame.order, str(frame.position))
        if instance in seen:  # a copy of a file
            continue
        seen.add(instance)
        grids = series.setdefault(key, [])
        slack = 1e-3 * np.abs(frame.steps).max()
        match = next((grid for grid in grids if np.abs(grid[0].steps - frame.steps).max() <= slack), None)
        grids.append([frame]) if match is None else match.append(frame)
    found = [grid for grids in series.values() for grid in grids]
    return sorted(found, key=lambda grid: int(grid[0].header.get("SeriesNumber") or 0))


def describe(series: Sequence[Frame]) -> str:
    """Enough to choose by. The description is free text, so anything that could identify is struck out."""
    header = series[0].header
    private = [*re.findall(r"\w{2,}", str(header.get("PatientName", ""))), header.get("PatientID")]
    pattern = "|".join([*(re.escape(word) for word in private if word), r"\d[\d./-]{5,}"])
    text = re.sub(pattern, "…", header.get("SeriesDescription") or "", flags=re.IGNORECASE)
    size = f"{len(series)} images of {header.Rows}×{header.Columns}"
    return " ".join(filter(None, [header.get("Modality"), text and repr(text), size]))


def stack(series: Sequence[Frame]) -> tuple[list[list[Frame]], dict[str, Any]]:
    """The series' volumes, each in slice order, and the geometry arguments of their Volume."""
    first = series[0]
    normal = np.cross(first.steps[1], first.steps[0])
    normal /= np.linalg.norm(normal)
    step, origin = normal * first.thickness, np.zeros(3)
    if any(frame.position is None for frame in series):
        volumes = [sorted(series, key=lambda frame: frame.order)]
    else:
        positions = np.array([frame.position for frame in series])
        ranked = np.argsort(positions @ normal, kind="stable")
        piles = np.split(ranked, np.flatnonzero(np.diff(positions[ranked] @ normal) > _SAME_PLACE) + 1)
        places = positions[[pile[0] for pile in piles]]
        counts = [len(pile) for pile in piles]
        if min(counts) < max(counts):
            raise InputError(
                f"The series has {max(counts)} images at some positions but {min(counts)} at "
                f"{places[np.argmin(counts)] @ normal:.2f} mm: add the missing files, or remove extras."
            )
        in_order = [sorted((series[i] for i in pile), key=lambda frame: frame.order) for pile in piles]
        volumes = [list(volume) for volume in zip(*in_order, strict=True)]
        origin = places[0]
        if len(places) > 1:
            step = _even_step(places, normal)
    lps = np.vstack([np.column_stack([step, *first.steps, origin]), [0, 0, 0, 1]])
    return volumes, {"affine": LPS_TO_RAS @ lps, "has_geometry": all(f.placed for f in series), "unit": "mm"}


def _even_step(places: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """The step between slices. With gantry tilt it is not along the normal, and the affine keeps that."""
    step = (places[-1] - places[0]) / (len(places) - 1)
    expected = places[0] + np.outer(np.arange(len(places)), step)
    if np.linalg.norm(places - expected, axis=1).max() <= _SLACK * (step @ normal):
        return step
    gaps = np.linalg.norm(np.diff(places, axis=0), axis=1)
    usual = np.sort(gaps)[(len(gaps) - 1) // 2]
    worst = np.abs(gaps - usual).argmax()
    low, high = places[worst : worst + 2] @ normal
    raise InputError(
        f"There is a gap of {gaps[worst]:.4g} mm between the slices at {low:.2f} and {high:.2f} mm, where "
        f"most are {usual:.4g} mm apart: add the missing slice, or resample the series."
    )
