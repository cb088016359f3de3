"""Contrast between two dark regions counts for less: in most scans, little signal means background."""

from typing import Any, NamedTuple

from adaslic.ops import tuning
from adaslic.ops.jit import kernel


class Dark(NamedTuple):
    """Intensities in stored steps."""

    half: float  # where contrast counts half
    black: float

    @classmethod
    def of(cls, half: float, level: float) -> "Dark":
        """From levels, for an image with `level` stored steps to each."""
        return cls(half * level, 255 * tuning.FAINT_SHARE * level)


@kernel
def contrast_weight(brightness: Any, dark: Dark) -> Any:
    """Between 0 and 1, for a number or an array. What lies far below the range stands out again."""
    square = brightness**2 + dark.black**2
    return square / (square + dark.half**2)
