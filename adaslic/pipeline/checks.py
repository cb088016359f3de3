"""Checks of the numbers that users give."""

import math
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

from adaslic.errors import InputError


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
    ends = list(window) if isinstance(window, Iterable) else []
    numbers = len(ends) == 2 and all(isinstance(end, Real) for end in ends)
    if not numbers or not -math.inf < ends[0] < ends[1] < math.inf:
        raise InputError(f"window must be two numbers, (low, high); got {window!r}.")
