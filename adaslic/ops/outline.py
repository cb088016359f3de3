"""One plane, drawn with the outlines of its labels."""

from collections.abc import Sequence

import numpy as np

from adaslic.ops.scale import robust_range

ORANGE = (255, 140, 0)  # shows on white as well as on black
_SAMPLES = 2**16
_MOST_INK = 0.2  # of the labelled pixels; denser outlines fade, so that the image still shows


def display_range(planes: Sequence[np.ndarray]) -> tuple[float, float]:
    """The values to show as black and white."""
    values = np.concatenate(
        [plane.reshape(-1)[:: plane.size // _SAMPLES | 1] for plane in planes], dtype=float
    )
    low, high = robust_range(values[np.isfinite(values)])
    return (low, high) if low < high else (low - 1, low + 3)


def draw_plane(
    image: np.ndarray,
    labels: np.ndarray | None = None,
    spacing: Sequence[float] | np.ndarray = (1, 1),
    pixels: int = 512,
    window: Sequence[float] | None = None,
    colour: Sequence[int] = ORANGE,
) -> np.ndarray:
    """A (row, column, 3) uint8 picture of a plane, in its true aspect ratio.

    Parameters
    ----------
    image : array
        (row, column), or (3, row, column) in colour. NaN is black.
    labels : array, optional
        (row, column). Outlines are one pixel wide, whatever the enlargement.
    spacing : (float, float)
        The distance between rows, and between columns.
    pixels : int
        The picture's longer side.
    window : (low, high), optional
        The values to show as black and white. By default, the 0.5th to 99.5th percentile.
    colour : (red, green, blue)

    Examples
    --------
    >>> draw_plane(np.zeros((10, 40)), spacing=(2, 1), pixels=100).shape
    (50, 100, 3)
    """
    from PIL import Image

    extent = np.multiply(image.shape[-2:], spacing)
    height, width = np.maximum(np.round(extent / extent.max() * pixels), 1).astype(int).tolist()
    low, high = display_range([image]) if window is None else window
    grey = (
        np.nan_to_num(((image.astype(float) - low) / (high - low)).clip(0, 1) * 255).round().astype(np.uint8)
    )
    shown = Image.fromarray(np.moveaxis(grey, 0, -1) if grey.ndim == 3 else grey)
    shown = shown.resize((width, height), Image.Resampling.BILINEAR).convert("RGB")
    if labels is not None:
        rows, columns = (
            (2 * np.arange(new) + 1) * old // (2 * new)
            for old, new in zip(labels.shape, (height, width), strict=True)
        )
        ids = labels[rows][:, columns]
        outline = np.zeros(ids.shape, bool)
        outline[1:] = ids[1:] != ids[:-1]
        outline[:, 1:] |= ids[:, 1:] != ids[:, :-1]
        density = np.count_nonzero(outline) / (np.count_nonzero(ids) or 1)
        opacity = np.uint8(255 * np.clip(_MOST_INK / max(density, _MOST_INK), 0.3, 0.8))
        shown.paste(tuple(colour), mask=Image.fromarray(outline * opacity))
    return np.array(shown)
