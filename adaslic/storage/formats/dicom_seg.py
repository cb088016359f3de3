"""DICOM-SEG: named segments that may overlap, each stored only on the slices that it touches."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import highdicom
import numpy as np

from adaslic.errors import InputError
from adaslic.storage.formats import LPS_TO_RAS, limits
from adaslic.storage.formats.dicom_file import frame_count, read_dataset
from adaslic.storage.formats.dicom_frames import Frame
from adaslic.storage.formats.dicom_series import SAME_PLACE, SLACK, geometry_of
from adaslic.storage.volume import Volume

_MOST_SKIPPED = 16  # slices between the nearest two frames, where nothing else gives the step


class Segments:
    """A file's segments, as a bit for each pixel of their frames. `names` is by segment number."""

    def __init__(self, frames: Sequence[Frame]) -> None:
        first, header = frames[0], frames[0].header
        self.name, self.shape = str(first.path), (header.Rows, header.Columns)
        if len(frames) < frame_count(header):
            raise InputError(f"The frames of {self.name} are not parallel: save it on its image's grid.")
        limits.check_memory(self.name, len(frames) * header.Rows * header.Columns // 8)
        self.names = {
            item.SegmentNumber: str(item.get("SegmentLabel") or "")
            for item in header.SegmentSequence
            if item.SegmentNumber  # 0 is a label map's background
        }
        self.placed = all(frame.placed for frame in frames)
        self.positions = np.array([frame.position if self.placed else np.zeros(3) for frame in frames])
        if not self.placed and len({frame.segment for frame in frames}) < len(frames):
            raise InputError(f"{self.name} does not say where its frames lie: export the mask as NIfTI.")
        self.frame = replace(first, header=None)  # this object travels to workers
        self.pieces: list[tuple[int, int, np.ndarray]] = []  # the segment, the frame, and its pixels
        self.sizes: Counter[int] = Counter()
        # pydicom itself cannot pick out a frame of bits that starts within a byte.
        dataset = highdicom.Image.from_dataset(read_dataset(first.path), copy=False)
        for frame in frames:
            for number, inside in _regions(dataset, frame):
                self.pieces.append((number, frame.index, np.packbits(inside)))
                self.sizes[number] += int(np.count_nonzero(inside))

    def volume(self, image: Volume | None = None, numbers: Collection[int] | None = None) -> Volume:
        """Segments as labels, on the slices from the first frame to the last. The smaller one lies on top.

        `image` lends its slice step to a file that states none.
        """
        references = {self.frame.reference, image and image.frame_of_reference} - {None}
        if image and len(references) > 1:
            raise InputError(
                f"{self.name} was drawn on another scan than {image.name or 'the image'}, by its frame of "
                "reference: give that scan, or if the two are aligned, `adaslic convert` it first."
            )
        depths, geometry = self._grid(image)
        dtype = np.min_scalar_type(max(self.sizes, default=0))
        limits.check_memory(self.name, (int(depths.max()) + 1) * math.prod(self.shape) * dtype.itemsize)
        labels = np.zeros((depths.max() + 1, *self.shape), dtype)
        for number, index, bits in sorted(self.pieces, key=lambda piece: (-self.sizes[piece[0]], piece[0])):
            if numbers is None or number in numbers:
                inside = np.unpackbits(bits, count=math.prod(self.shape)).reshape(self.shape)
                np.copyto(labels[depths[index]], number, where=inside.view(bool))
        return Volume(labels if self.placed else labels[0], labels=True, segments=self, **geometry)

    def _grid(self, image: Volume | None) -> tuple[np.ndarray, dict[str, Any]]:
        """The slice of each frame, and the geometry of a grid that has one for every frame."""
        normal = self.frame.normal
        heights = self.positions @ normal
        origin, rise = self.positions[heights.argmin()], np.ptp(heights)
        # With gantry tilt, the slices do not follow each other along their normal.
        slant = (self.positions[heights.argmax()] - origin) / rise if rise > SAME_PLACE else normal
        for step in filter(None, self._steps(heights, image)):
            depths = np.round((heights - heights.min()) / step).astype(int)
            step = rise / depths.max() if depths.any() else step  # headers round it
            misses = np.linalg.norm(self.positions - origin - np.outer(depths * step, slant), axis=1)
            if misses.max() <= SLACK / 2 * step:
                return depths, geometry_of(self.frame, slant * step, origin, self.placed, self.frame.sized)
        raise InputError(f"The frames of {self.name} lie on no even grid: export the mask as NIfTI.")

    def _steps(self, heights: np.ndarray, image: Volume | None) -> Iterator[float | None]:
        """What the step between slices may be, from the surest. A gap between frames may skip slices."""
        gaps, thickness = np.diff(np.sort(heights)), self.frame.thickness
        least = min(gaps[gaps > SAME_PLACE], default=0)
        yield self.frame.separation
        if thickness and abs(least - thickness) < SLACK / 2 * thickness:
            yield thickness
        if image is not None and image.has_geometry and len(image.shape) == 3:
            edges = (LPS_TO_RAS @ image.affine)[:3, :3]
            rises = abs(self.frame.normal @ edges)
            yield rises[(rises / image.voxel_size).argmax()]  # along the image's axis nearest to our normal
        yield thickness
        yield from (least / skipped for skipped in range(1, _MOST_SKIPPED + 1))
        yield None if least else 1.0


def _regions(dataset: Any, frame: Frame) -> Iterator[tuple[int, np.ndarray]]:
    """The segments in a frame, each with its pixels."""
    plane = dataset.get_stored_frame(frame.index, as_index=True)
    if frame.segment is None:  # a label map
        background = (0, dataset.get("PixelPaddingValue"))
        yield from ((int(number), plane == number) for number in np.unique(plane) if number not in background)
    else:
        yield frame.segment, plane > (dataset.get("MaximumFractionalValue") or 1) // 2
