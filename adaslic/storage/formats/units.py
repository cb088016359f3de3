"""Units of length, as headers spell them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

_METRIC = {  # millimetres: the prefix, and its symbols
    1e6: "kilo k",
    1e5: "hecto h",
    1e3: "",
    1e2: "deci d",
    1e1: "centi c",
    1.0: "milli m",
    # The micro sign, Greek mu, the micro sign as an undecoded Latin-1 byte, and ImageJ's escape for it.
    1e-3: "micro u µ μ \udcb5 \\u00b5",
    1e-6: "nano n",
    1e-9: "pico p",
    1e-12: "femto f",
}
_MILLIMETRES = {
    **{
        prefix + base: mm
        for mm, prefixes in _METRIC.items()
        for prefix in prefixes.split(" ")
        for base in ("m", "meter", "metre")
    },
    "micron": 1e-3,
    **dict.fromkeys(["å", "\\u00c5", "angstrom", "ångström"], 1e-7),
    **dict.fromkeys(["in", "inch", "inche"], 25.4),
    **dict.fromkeys(["ft", "foot", "feet"], 304.8),
    **dict.fromkeys(["yd", "yard"], 914.4),
    "thou": 0.0254,
}


def millimetres(unit: object) -> float | None:
    """The length of a unit, or None if it is not a length, as with "pixel" or a missing one."""
    return _MILLIMETRES.get(str(unit).strip().lower().removesuffix("s"))


def to_millimetres(units: Sequence[object]) -> tuple[np.ndarray, str | None]:
    """What to multiply each axis by, and the Volume's unit: "mm" only if every axis names a length.

    An axis that names none is taken to share the unit of the last that does, so that voxels keep their shape.
    """
    lengths = [millimetres(unit) for unit in units]
    shared = next(filter(None, reversed(lengths)), 1.0)
    return np.array([length or shared for length in lengths]), "mm" if all(lengths) else None
