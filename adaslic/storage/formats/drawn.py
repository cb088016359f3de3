"""Masks that were saved as pictures: what a viewer shows, as labels."""

from __future__ import annotations

import numpy as np

from adaslic.errors import InputError

_MOST_CLASSES = 32  # with more colours, it is a photograph that has been cut out
_MOST_OPACITIES = 8  # with more, the edges are smoothed, and lie at half height
_FAINTEST = 32  # JPEG's error is about this large
_MOST_HALFTONE = 0.05  # of the mask's area


def from_palette(indices: np.ndarray, palette: np.ndarray) -> np.ndarray:
    """Labels of indices into an (entry, RGBA) palette: the greys if all are grey, and else the indices."""
    colours, clear = palette[:, :3], palette[:, 3] == 0
    background = clear | (colours.max(axis=1) == 0)
    labels = colours[:, 0] if (colours == colours[:, :1]).all() else np.arange(len(palette))
    if background[indices].all() and clear[indices].any():  # drawn in black
        labels, background = np.full(len(palette), 255), clear
    elif not (labels[0] or background[0]):  # the first colour trades its index with the background
        labels[0] = background.argmax()
    return np.where(background, 0, labels).astype(np.uint8)[indices]


def from_colours(name: object, colours: np.ndarray, alpha: np.ndarray | None, lossy: bool) -> np.ndarray:
    """The uint32 labels of (channel, y, x) colours: a grey's value, or 0xRRGGBB. What is not seen is 0."""
    if lossy:
        return _from_lossy(name, colours).astype(np.uint32)
    grey = (colours == colours[0]).all(axis=0)
    values = colours[0].astype(np.uint32)
    if not grey.all():
        red, green, blue = (colours >> 8 * (colours.itemsize - 1)).astype(np.uint32)
        values = np.where(grey, values, red << 16 | green << 8 | blue)
    if alpha is not None and alpha.min() < np.iinfo(alpha.dtype).max:
        return _from_alpha(values, alpha).astype(np.uint32)
    if not grey.all() and len(seen := np.unique(values)) > 1 and (len(seen) > _MOST_CLASSES or seen[0]):
        raise InputError(f"{name} is in colour, and is not a few colours on black: save the mask in grey.")
    return values


def _from_alpha(values: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    levels = np.count_nonzero(np.unique(alpha))
    soft = levels > _MOST_OPACITIES
    visible = alpha > (alpha.max() // 2 if soft else 0)
    seen = np.unique(values[visible])
    if len(seen) == 1 and levels > 1 and not soft:  # the classes are in the alpha itself
        return alpha
    return visible * (values if seen.any() and len(seen) <= _MOST_CLASSES else 255)


def _from_lossy(name: object, colours: np.ndarray) -> np.ndarray:
    """0 and 255, from (channel, y, x) colours in which JPEG has blurred the edges and rings around them."""
    from scipy import ndimage

    grey = colours.mean(axis=0, dtype=np.float32)
    if not grey.any():
        return grey
    level = np.median(grey[grey > grey.max() / 2])
    inside = grey > level / 2
    halftone = (abs(grey - level) > level / 6) & (grey > level / 6)
    flat = ndimage.minimum_filter(halftone, 5)  # edges and ringing are thinner than that
    if level < _FAINTEST or flat.sum() > _MOST_HALFTONE * inside.sum():
        raise InputError(
            f"{name} is not a mask of one bright colour on black, and JPEG blurs any other: save it as PNG."
        )
    return 255 * inside
