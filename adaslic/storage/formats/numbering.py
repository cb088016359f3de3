"""What the numbers in the names of a folder's pictures count: slices, channels, time points or tiles."""

from __future__ import annotations

import logging
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from adaslic.errors import InputError
from adaslic.storage.formats import Choice

# The word before a number says what it counts. Any other word, or none, counts slices.
_AXES = {
    **dict.fromkeys(["c", "ch", "chan", "channel", "w", "wave"], "channel"),
    **dict.fromkeys(["t", "tp", "tl", "time", "timepoint"], "time"),
}
_TILES = {"tile", "row", "col", "column"}
# A letter that ends the number before it, as in T1w_001 and T1c_001, is no word.
_NUMBER = re.compile(r"(?:(?<=\d)[a-z][-_ ]|([a-z]*)[-_ =]?)(\d+(?:\.\d+)*)")
_MOST_LETTERED = 8  # channels that a bare c or w counts on its own; C001 to C120 are the slices of sample C


def arrange(files: Sequence[Path], choice: Choice) -> list[list[Path]]:
    """The slices of each channel, in order."""
    files = _pick_run(sorted(files, key=_natural), choice)
    columns = _varying(files)
    if len(columns) == 1 and columns[0][0] in ("c", "w") and len(files) > _MOST_LETTERED:
        columns = [("", columns[0][1])]
    counted = {
        axis: [numbers for word, numbers in columns if _AXES.get(word) == axis]
        for axis in ("time", "channel")
    }
    others = [(word, numbers) for word, numbers in columns if word not in _AXES]
    stacks: dict[tuple[tuple[str, ...], ...], list[int]] = {}
    for i in range(len(files)):
        stacks.setdefault(
            tuple(tuple(numbers[i] for numbers in counted[axis]) for axis in counted), []
        ).append(i)

    times, channels = (sorted({key[axis] for key in stacks}, key=_natural) for axis in (0, 1))
    if len(stacks) < len(times) * len(channels) or len({len(stack) for stack in stacks.values()}) > 1:
        raise InputError(
            "Its channels or time points have different numbers of slices: add the missing files."
        )
    rows = next(iter(stacks.values()))
    ranked = len(rows) == 1 or any(len({numbers[i] for i in rows}) == len(rows) for _, numbers in others)
    words = {word for word, _ in columns}
    if not ranked or words & _TILES or words >= {"r", "c"}:
        raise InputError(
            f"Files such as {files[0].name} and {files[-1].name} are numbered like tiles, or like several "
            "stacks: stitch them, keep one stack per folder, or name them like z01_ch0.tif."
        )
    frame = choice.pick_frame(len(times), len(channels) > 1)
    picked = times if frame is None else [times[frame]]
    arranged = [[files[i] for i in stacks[time, channel]] for time in picked for channel in channels]
    for stack in arranged:
        _check_numbering(stack)
    return arranged


def _natural(name: object) -> list[int | str]:
    text = name.name if isinstance(name, Path) else str(name)
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", text.lower()))]


def _varying(files: Sequence[Path]) -> list[tuple[str, tuple[str, ...]]]:
    """For each number that differs between the names, the word before it and its value in each."""
    found = zip(*(_NUMBER.findall(file.stem.lower()) for file in files), strict=False)
    columns = [zip(*column, strict=True) for column in found]
    return [
        (words[0] if len(set(words)) == 1 else "", numbers)
        for words, numbers in columns
        if len(set(numbers)) > 1
    ]


def _pick_run(files: list[Path], choice: Choice) -> list[Path]:
    """Files whose names differ only in their numbers form one series."""
    runs: dict[str, list[Path]] = {}
    for file in files:
        if re.search(r"\d", file.stem):
            runs.setdefault(re.sub(r"\d+", "#", file.name.lower()), []).append(file)
    runs = {pattern: run for pattern, run in runs.items() if len(run) > 1} or {"": files}
    run = list(runs.values())[choice.pick_series([f"{len(run)} files {key}" for key, run in runs.items()])]
    if len(run) > 1 and not _varying(run):
        raise InputError(
            f"No number orders {run[0].name} and {run[1].name}: number them if they are slices, list them "
            "if they are channels, or use `adaslic batch`."
        )
    if len(runs) == 1 and len(run) < len(files):
        strays = sorted({*files} - {*run})
        logging.getLogger("adaslic").info(
            "Left out %d file(s) not named like the slices, such as %s.", len(strays), strays[0]
        )
    return run


def _check_numbering(files: list[Path]) -> None:
    numbers = [_natural(file)[1::2] for file in files]
    if len({len(row) for row in numbers}) > 1:
        return
    varying = [column for column in zip(*numbers, strict=True) if len(set(column)) > 1]
    if len(varying) == 1:
        steps = np.diff(varying[0])
        if (gaps := np.flatnonzero(steps > steps.min())).size and 2 * gaps.size < steps.size:
            before, after = files[gaps[0]], files[gaps[0] + 1]
            raise InputError(f"A slice is missing between {before} and {after.name}: add it, or renumber.")
