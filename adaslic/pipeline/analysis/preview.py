"""A picture of a result: three planes with outlines, the way a radiologist turns them."""

import io
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from adaslic.errors import InputError
from adaslic.ops.outline import display_range, draw_plane
from adaslic.pipeline.analysis.passes import boxes_of
from adaslic.pipeline.checks import check_count, check_window
from adaslic.pipeline.fields import shape_3d
from adaslic.storage.formats import MARK
from adaslic.storage.volume import Volume

_GAP = 6
_MOST_VOXELS = 2048  # along a side of a plane; more are skipped
_LETTERED = 160  # pixels; smaller pictures have no room for letters


@dataclass(frozen=True)
class Picture:
    """A picture that shows itself in a notebook. `pixels` is (row, column, 3) uint8.

    Examples
    --------
    >>> Picture(np.zeros((4, 6, 3), np.uint8)).png[1:4]
    b'PNG'
    """

    pixels: np.ndarray = field(repr=False)

    @property
    def png(self) -> bytes:
        """The picture as the bytes of a PNG file."""
        notes, file = PngImagePlugin.PngInfo(), io.BytesIO()
        notes.add_text("Software", MARK)
        Image.fromarray(self.pixels).save(file, "PNG", pnginfo=notes, compress_level=3)
        return file.getvalue()

    def _repr_png_(self) -> bytes:
        return self.png


class View(NamedTuple):
    """How a plane is shown. Axes count among the volume's spatial axes."""

    across: int | None  # the axis that is held still; None in 2D
    axes: tuple[int, int]  # down the picture, and to its right
    steps: tuple[int, int]  # -1 where the axis runs the other way
    letters: str  # of the top and the left, where they are known

    def cut(self, array: Any, at: Sequence[int], spans: Sequence[slice] | None = None) -> np.ndarray:
        """Read this plane through the voxel `at`, of an array that may begin with a channel axis."""
        index = [at[a] if a == self.across else spans[a] if spans else slice(None) for a in range(len(at))]
        plane = np.asarray(array[(*[slice(None)] * (len(array.shape) - len(at)), *index)])
        plane = plane.swapaxes(-1, -2) if self.axes[0] > self.axes[1] else plane
        return plane[..., :: self.steps[0], :: self.steps[1]]


def views(volume: Volume) -> list[View]:
    """Axial, coronal and sagittal, with the patient's right or front on the left; else the array's order."""
    skip = 3 - len(volume.shape)
    directions = volume.affine[:3, :3] / np.linalg.norm(volume.affine[:3, :3], axis=0)
    if volume.has_geometry and volume.oriented:
        x, y, z = max(itertools.permutations(range(3)), key=lambda p: abs(directions[[0, 1, 2], p]).sum())
        steps = {axis: -1 if directions[world, axis] > 0 else 1 for world, axis in enumerate((x, y, z))}
        planes = [(z, y, x, "AR"), (y, z, x, "SR"), (x, z, y, "SA")]
    else:
        steps, planes = dict.fromkeys(range(3), 1), [(0, 1, 2, ""), (1, 0, 2, ""), (2, 0, 1, "")]
    shape = shape_3d(volume.shape)
    planes = [p for p in planes if shape[p[1]] > 1 and shape[p[2]] > 1] or [p for p in planes if p[0] == 0]
    return [
        View(None if skip else across, (down - skip, right - skip), (steps[down], steps[right]), letters)
        for across, down, right, letters in planes
    ]


def preview(
    labels: Volume,
    ids: np.ndarray,
    image: Volume | None,
    at: Sequence[int] | None,
    pixels: int,
    window: Sequence[float] | None,
    channel: int | None,
) -> Picture:
    """See `Result.preview`."""
    check_count("pixels", pixels, least=16, most=8192)
    check_count("channel", channel, least=0, most=image.n_channels - 1 if image else 0, optional=True)
    check_window(window)
    shown, array = views(labels), boxes_of(labels)
    voxel = [n // 2 for n in labels.shape] if at is None else _checked_voxel(at, labels.shape)
    spans = [slice(0, n, -(-n // _MOST_VOXELS)) for n in labels.shape]
    planes = [view.cut(array, voxel, spans) for view in shown]
    if at is None and 0 not in ids and not all(plane.any() for plane in planes):
        voxel = _labelled_voxel(labels, ids)
        planes = [view.cut(array, voxel, spans) for view in shown]
    if 0 not in ids and (closer := _close_up(labels, shown, planes, spans)):
        spans, planes = closer, [view.cut(array, voxel, closer) for view in shown]
    backdrops = [
        _backdrop(image, view, voxel, spans, channel, p) for view, p in zip(shown, planes, strict=True)
    ]
    window = display_range(backdrops) if window is None else window

    sides = np.multiply(labels.spacing, [span.step for span in spans])
    extents = [(sides[[*view.axes]] * plane.shape).max() for view, plane in zip(shown, planes, strict=True)]
    panels = [
        draw_plane(backdrop, plane, sides[[*view.axes]], round(pixels * extent / max(extents)), window)
        for view, plane, backdrop, extent in zip(shown, planes, backdrops, extents, strict=True)
    ]
    return _side_by_side(panels, [view.letters if pixels >= _LETTERED else "" for view in shown])


def _checked_voxel(at: Any, shape: tuple[int, ...]) -> list[int]:
    voxel = np.array(at)
    if voxel.shape != (len(shape),) or voxel.dtype.kind not in "iu" or ((voxel < 0) | (voxel >= shape)).any():
        raise InputError(f"at must be the index of a voxel in an image of shape {shape}; got {at}.")
    return voxel.tolist()


def _labelled_voxel(labels: Volume, ids: np.ndarray) -> list[int]:
    """The centre of the most central region. This reads all the labels, so it is the last resort."""
    from adaslic.pipeline.analysis.features import features

    centres = features(labels, ids, None).filter(like="centroid").to_numpy()
    return centres[((centres - centres.mean(axis=0)) ** 2).sum(axis=1).argmin()].round().astype(int).tolist()


def _close_up(
    labels: Volume, shown: Sequence[View], planes: Sequence[np.ndarray], spans: Sequence[slice]
) -> list[slice] | None:
    """A cube around the labels of these planes, if they would otherwise be too small to see."""
    found: list[list[int]] = [[0] if n == 1 else [] for n in labels.shape]
    for view, plane in zip(shown, planes, strict=True):
        for side, (axis, step) in enumerate(zip(view.axes, view.steps, strict=True)):
            found[axis] += (
                np.flatnonzero(np.sum(plane != 0, axis=1 - side)[::step]) * spans[axis].step
            ).tolist()
    if not all(found):
        return None
    low, high = np.array([(min(places), max(places) + 1) for places in found]).T
    side = 2 * ((high - low) * labels.spacing).max()
    if side > 0.75 * np.multiply(labels.shape, labels.spacing).max():
        return None
    reach = np.maximum(side / np.array(labels.spacing), 8)
    starts, stops = (((low + high + sign * reach) / 2).clip(0, labels.shape).astype(int) for sign in (-1, 1))
    return [
        slice(a, b, -(-(b - a) // _MOST_VOXELS)) for a, b in zip(starts.tolist(), stops.tolist(), strict=True)
    ]


def _backdrop(
    image: Volume | None,
    view: View,
    at: Sequence[int],
    spans: Sequence[slice],
    channel: int | None,
    labels: Any,
) -> np.ndarray:
    if image is None:  # a shade for each region
        return np.where(labels != 0, 0.3 + labels.astype(np.uint16) * 0.618 % 1, 0)
    plane = view.cut(boxes_of(image), at, spans)
    photograph = channel is None and plane.shape[:-2] == (3,) and plane.dtype == np.uint8 and not image.nifti
    return plane if plane.ndim == 2 or photograph else plane[channel or 0]


def _side_by_side(panels: Sequence[np.ndarray], letters: Sequence[str]) -> Picture:
    height = max(len(panel) for panel in panels)
    sheet = Image.new("RGB", (sum(panel.shape[1] + _GAP for panel in panels) - _GAP, height))
    left = 0
    for panel, marks in zip(panels, letters, strict=True):
        top = (height - len(panel)) // 2
        sheet.paste(Image.fromarray(panel), (left, top))
        places = (left + panel.shape[1] // 2, top + 10), (left + 9, height // 2)
        for letter, place in zip(marks, places, strict=False):
            ImageDraw.Draw(sheet).text(
                place, letter, "white", ImageFont.load_default(14), "mm", stroke_width=2, stroke_fill="black"
            )
        left += panel.shape[1] + _GAP
    return Picture(np.array(sheet))
