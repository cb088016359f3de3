"""PNG, JPEG and BMP."""

from __future__ import annotations

import imagecodecs
import numpy as np
from PIL import Image

from adaslic.storage.formats import Choice, unplaced
from adaslic.storage.location import Location
from adaslic.storage.volume import Volume


def read(location: Location, choice: Choice) -> Volume:
    choice.pick_series([""])
    choice.pick_level(1)
    choice.pick_frame(1)
    with Image.open(location.path) as picture:
        if picture.format == "PNG":  # Pillow would cut 16-bit colour to 8 bits
            pixels = imagecodecs.png_decode(location.path.read_bytes())
        else:
            pixels = np.asarray(picture.convert("RGB"))
    colours = np.moveaxis(np.atleast_3d(pixels), -1, 0)
    colours = colours[: 3 if len(colours) > 2 else 1]  # without alpha
    grey = (colours == colours[0]).all()
    data = np.array(colours[0] if grey else colours, order="C")
    return Volume(data, channel_axis=None if grey else 0, **unplaced([1, 1], None))
