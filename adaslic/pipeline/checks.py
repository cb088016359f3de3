"""Checks of the numbers that users give."""

import math
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

from adaslic.errors import InputError

#: One (low, high) for all channels, or a (low, high) or None for each.
Window = Sequence[float] | Sequence[Sequence[float] | None]


def check_count(name: str, value: Any, least: int = 1, most: int = 2**53, optional: bool = False) -> None:
    if value is None and optional:
        return
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number, {least} or more; got {value!r}.")
    if int(value) > most:
        raise InputError(f"{name} can be {most} at most; got {value}.")


def check_positive(name: str, value: Any, optional: bool = False, or_zero: bool = False) -> None:
    if value is None and optional:
        return
    number = not isinstance(value, bool) and isinstance(value, Real) and math.isfinite(value)
    if not number or not (value > 0 or (or_zero and value == 0)):
        raise InputError(f"{name} must be {'0 or ' * or_zero}a positive number; got {value!r}.")


def check_window(window: Any) -> None:
    if window is None:
        return
    ends = _items(window)
    numbers = len(ends) == 2 and all(isinstance(end, Real) for end in ends)
    if not numbers or not -math.inf < ends[0] < ends[1] < math.inf:
        raise InputError(f"window must be two numbers, (low, high); got {window!r}.")


def _items(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, Mapping) else []


def is_per_channel(window: Any) -> bool:
    return any(item is None or isinstance(item, Iterable) for item in _items(window))


def checked_window(window: Any) -> Window | None:
    """A window, or one for each channel, as tuples of floats."""

    def checked(one: Any) -> Any:
        check_window(one)
        return None if one is None else tuple(map(float, one))

    return tuple(map(checked, window)) if is_per_channel(window) else checked(window)


def check_window_count(window: Any, channels: int) -> None:
    if is_per_channel(window) and len(window) != channels:
        raise InputError(
            f"window must be given once for each channel: the image has {channels}, and got {len(window)}."
        )


def check_window_unambiguous(window: Any, images: int) -> None:
    """Separate images, such as CT and PET, have values on scales of their own."""
    if images > 1 and window is not None and not is_per_channel(window):
        raise InputError(
            f"One window for {images} separate images is ambiguous: give one per channel, as in "
            "window=[(-160, 240), None] or --window -160 240 --window auto auto."
        )
