"""PNG, JPEG and BMP."""

from __future__ import annotations

import math
import warnings

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, ImageSequence

from adaslic.storage.formats import Choice, drawn, limits, unplaced, upright
from adaslic.storage.location import Location
from adaslic.storage.volume import Volume


def read(location: Location, choice: Choice) -> Volume:
    choice.pick_series([""])
    choice.pick_level(1)
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        picture = Image.open(location.path)
    with picture:
        size = location.path.stat().st_size
        limits.check_length(location, math.prod(picture.size) // 8, size * limits.DEFLATE)
        lossy, indexed = picture.format in ("JPEG", "MPO"), picture.mode == "P"
        # A JPEG's further pictures are thumbnails and depth maps.
        count = 1 if lossy else getattr(picture, "n_frames", 1)
        frame = choice.pick_frame(count, has_channels=picture.mode not in ("1", "L"))
        if frame is None:
            pixels = np.stack([np.asarray(one.convert("L")) for one in ImageSequence.Iterator(picture)])
            return Volume(pixels, channel_axis=0, **unplaced([1, 1], None))
        picture.seek(frame)
        if choice.labels and indexed:
            picture.apply_transparency()
            pixels = drawn.from_palette(
                np.asarray(picture), np.reshape(picture.getpalette("RGBA") or (), (-1, 4))
            )
        elif picture.format == "PNG" and count == 1:  # Pillow would cut 16-bit colour to 8 bits
            pixels = imagecodecs.png_decode(location.path.read_bytes())
        else:
            pixels = np.asarray(picture.convert("RGBA" if picture.has_transparency_data else "RGB"))
        # PNG's own getexif would decode the pixels again.
        orientation = Image.Image.getexif(picture).get(ExifTags.Base.Orientation, 1)
    bands = upright(np.moveaxis(np.atleast_3d(pixels), -1, 0), orientation)
    colours, alpha = (bands, None) if len(bands) % 2 else (bands[:-1], bands[-1])
    if choice.labels and len(bands) > 1:
        colours = drawn.from_colours(location, colours, alpha, lossy)[None]
    grey = (colours == colours[0]).all()
    return Volume(
        np.array(colours[0] if grey else colours, order="C"),
        channel_axis=None if grey else 0,
        as_labels=choice.as_labels if len(bands) > 1 else None,
        **unplaced([1, 1], None),
    )
