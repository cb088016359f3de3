"""From DICOM headers to series, slice order and an affine."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from adaslic.errors import InputError
from adaslic.storage.formats import LPS_TO_RAS
from adaslic.storage.formats.dicom_frames import VIEWS, Frame

SAME_PLACE = 0.005  # mm
SLACK = 0.2  # of a slice step; some scanners round positions to 0.1 mm
_MODALITIES = VIEWS | {"CT", "MR", "NM", "OCT", "OPT", "OT", "PT", "RTDOSE", "SEG"}
_IMAGE_TYPES = ("LOCALIZER", "DERIVED", "ADC")


def group(frames: Sequence[Frame]) -> list[list[Frame]]:
    """Split frames into series of one grid, by series number. UIDs alone will not do: they may be empty."""
    keys = ("SeriesInstanceUID", "SeriesNumber", "SeriesDescription", "Modality", "Rows", "Columns")
    series: dict[tuple[Any, ...], list[list[Frame]]] = {}
    seen = set()
    for frame in frames:
        key: tuple[Any, ...] = tuple(str(frame.header.get(keyword)) for keyword in keys)
        key += (frame.path,) * ("SegmentSequence" in frame.header)  # each has its own list of segments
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
    """Enough to choose by, from measurements and fixed words. Free text could identify the patient."""
    first, header = series[0], series[0].header
    kinds, number = header.get("ImageType") or (), int(header.get("SeriesNumber") or 0)
    words = [modality for modality in _MODALITIES if modality == header.get("Modality")]
    words += [kind.lower() for kind in _IMAGE_TYPES if kind in kinds]
    words += [("sagittal", "coronal", "axial")[abs(first.normal).argmax()]] * first.placed
    words += [f"{len(series)} images of {header.Rows}×{header.Columns}"]
    parts = [" ".join(words)]
    parts += [f"{first.thickness:.3g} mm thick"] if first.thickness else []
    for keyword, name in (("RepetitionTime", "TR"), ("EchoTime", "TE"), ("InversionTime", "TI")):
        parts += [f"{name} {time:.4g} ms"] if isinstance(time := header.get(keyword), float) and time else []
    parts += ["with contrast"] * bool(header.get("ContrastBolusVolume"))
    parts += [f"series number {number}"] * (0 < number < 100_000)  # a longer one may be a date or an id
    return ", ".join(parts)


def stack(series: Sequence[Frame]) -> tuple[list[list[Frame]], dict[str, Any]]:
    """The series' volumes, each in slice order, and the geometry arguments of their Volume."""
    first, normal = series[0], series[0].normal
    stated = first.separation or first.thickness
    step, origin, sized = normal * (stated or 1), np.zeros(3), all(frame.sized for frame in series)
    if any(frame.position is None for frame in series):
        volumes = _by_rank(series)
        sized &= bool(stated) or len(volumes[0]) == 1
    else:
        positions = np.array([frame.position for frame in series])
        ranked = np.argsort(positions @ normal, kind="stable")
        piles = np.split(ranked, np.flatnonzero(np.diff(positions[ranked] @ normal) > SAME_PLACE) + 1)
        places = positions[[pile[0] for pile in piles]]
        counts = [len(pile) for pile in piles]
        if min(counts) < max(counts):
            raise InputError(
                f"The series has {max(counts)} images at some positions but {min(counts)} at "
                f"{places[np.argmin(counts)] @ normal:.2f} mm: add the missing files, or remove extras."
            )
        extent = np.linalg.norm(first.steps, axis=1) * (first.header.Rows, first.header.Columns)
        if np.ptp(positions[piles[0]], axis=0).max() > extent.min() / 2:
            raise InputError("The series' images lie side by side, as tiles: stitch them into one first.")
        in_order = [sorted((series[i] for i in pile), key=lambda frame: frame.order) for pile in piles]
        volumes = [list(volume) for volume in zip(*in_order, strict=True)]
        origin = places[0]
        if len(places) > 1:
            step = _even_step(places, normal)
    return volumes, geometry_of(first, step, origin, all(frame.placed for frame in series), sized)


def geometry_of(frame: Frame, step: Any, origin: Any, placed: bool, sized: bool) -> dict[str, Any]:
    """The geometry arguments of a Volume of such frames, `step` apart."""
    lps = np.vstack([np.column_stack([step, *frame.steps, origin]), [0, 0, 0, 1]])
    return {
        "affine": LPS_TO_RAS @ lps,
        "has_geometry": placed and sized,
        "unit": "mm" if sized else None,
        "frame_of_reference": frame.reference,
    }


def _by_rank(series: Sequence[Frame]) -> list[list[Frame]]:
    """Volumes of slices that have no position. A new moment, or a return to a location, starts another."""
    volumes: dict[Any, list[Frame]] = {}
    visits: Counter[Any] = Counter()
    for frame in sorted(series, key=lambda frame: frame.order):
        location = frame.header.get("SliceLocation")
        place = (frame.moment, frame.index, location)
        visits[place] += location not in (None, "")
        volumes.setdefault((frame.moment, visits[place]), []).append(frame)
    if len({len(volume) for volume in volumes.values()}) > 1:
        raise InputError(
            "The series' time points or echoes have different numbers of slices: add the missing files, "
            "or remove extras."
        )
    return list(volumes.values())


def _even_step(places: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """The step between slices. With gantry tilt it is not along the normal, and the affine keeps that."""
    step = (places[-1] - places[0]) / (len(places) - 1)
    expected = places[0] + np.outer(np.arange(len(places)), step)
    if np.linalg.norm(places - expected, axis=1).max() <= SLACK * (step @ normal):
        return step
    gaps = np.linalg.norm(np.diff(places, axis=0), axis=1)
    usual = np.sort(gaps)[(len(gaps) - 1) // 2]
    worst = np.abs(gaps - usual).argmax()
    low, high = places[worst : worst + 2] @ normal
    raise InputError(
        f"There is a gap of {gaps[worst]:.4g} mm between the slices at {low:.2f} and {high:.2f} mm, where "
        f"most are {usual:.4g} mm apart: add the missing slice, or resample the series."
    )
