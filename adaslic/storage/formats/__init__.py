"""One module per file format. Each has `read(location, choice)`, and some `write(volume, path)`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from adaslic.errors import InputError
from adaslic.storage.volume import Volume, plain_affine

# Stands in the header of every file that we write. Only such files are ever overwritten.
MARK = "written by adaslic"
LABELS_MARK = f"labels {MARK}"

# ITK and DICOM count x to the left and y to the back. The matrix is its own inverse.
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])

TRANSPOSING = (5, 6, 7, 8)  # values of the Orientation tag


def mark_of(volume: Volume) -> str:
    return LABELS_MARK if volume.labels else MARK


def unplaced(spacing: Sequence[float], unit: str | None) -> dict[str, Any]:
    """A Volume's geometry for a file with no orientation. ITK-SNAP and 3D Slicer take such files as LPS."""
    return {"affine": LPS_TO_RAS @ plain_affine(spacing), "has_geometry": False, "unit": unit}


def upright(planes: np.ndarray, orientation: int) -> np.ndarray:
    """(..., y, x) pixels as a viewer shows them, given the Orientation tag of EXIF and TIFF."""
    if orientation in TRANSPOSING:
        planes = planes.swapaxes(-1, -2)
    down, right = (-1 if orientation in flipping else 1 for flipping in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return planes[..., ::down, ::right]


def leaves_plane(volume: Volume) -> bool:
    """Whether it is a slice outside z = 0. ITK cannot place that in 2D, so it is saved one voxel deep."""
    return len(volume.shape) == 2 and bool(volume.affine[2, 1:].any())


def real_dtype(low: float, high: float, slope: float, intercept: float) -> np.dtype:
    """The narrowest type that holds stored values from `low` to `high` exactly once they are rescaled."""
    ends = (low * slope + intercept, high * slope + intercept)
    if float(slope).is_integer() and float(intercept).is_integer():
        for dtype in (np.uint8, np.int16, np.uint16, np.int32):
            if np.iinfo(dtype).min <= min(ends) and max(ends) <= np.iinfo(dtype).max:
                return np.dtype(dtype)
    return np.dtype(np.float64)


class Ambiguous(InputError):
    """A file holds several images, and `option` picks one."""

    def __init__(self, cause: str, option: str, otherwise: str = "") -> None:
        super().__init__(f"{cause}: pick one with --{option} N ({option}=N){otherwise}.")
        self.cause, self.option, self.otherwise = cause, option, otherwise

    def __reduce__(self) -> tuple[Any, ...]:
        return Ambiguous, (self.cause, self.option, self.otherwise)


@dataclass(frozen=True)
class Choice:
    """Which part of a file to read, and how.

    With `labels`, a picture is read as a mask. A reader that would then give other values hands
    `as_labels` on to its Volume.
    """

    name: str
    frame: int | None = None
    series: int | str | None = None
    level: int = 0
    channels: bool = False
    lazy: bool | None = False
    labels: bool = False
    as_labels: Callable[[], Volume] | None = None

    def pick_frame(self, count: int, has_channels: bool = False) -> int | None:
        """The frame to read, or None for all of them as channels."""
        if self.frame is not None:
            return self._index("frame", self.frame, count)
        if count == 1:
            return 0
        if has_channels:
            raise Ambiguous(f"{self.name} has {count} frames, each with channels", "frame")
        if not self.channels:
            otherwise = ", or use them all with --as-channels (channels=True)"
            raise Ambiguous(f"{self.name} has {count} frames", "frame", otherwise)
        return None

    def pick_series(self, descriptions: Sequence[str]) -> int:
        if self.series is None and len(descriptions) > 1:
            listing = "; ".join(f"{i}: {text}" for i, text in enumerate(descriptions[:20]))
            raise Ambiguous(f"{self.name} holds {len(descriptions)} series ({listing})", "series")
        return self._index("series", self.series or 0, len(descriptions))

    def pick_level(self, count: int) -> int:
        return self._index("level", self.level, count)

    def _index(self, option: str, value: object, count: int) -> int:
        if isinstance(value, str) and value.isdecimal():
            value = int(value)
        if not isinstance(value, Integral) or not 0 <= int(value) < count:
            valid = "0" if count == 1 else f"from 0 to {count - 1}"
            raise InputError(f"{self.name} has no {option} {value}: --{option} must be {valid}.")
        return int(value)
