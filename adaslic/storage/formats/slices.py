"""A folder of pictures or TIFF files, one per slice."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from adaslic.errors import InputError
from adaslic.storage.formats import Choice, dicom, picture, tiff, unplaced
from adaslic.storage.location import Location, reading
from adaslic.storage.planes import Planes, ReadPlanes
from adaslic.storage.volume import Volume

log = logging.getLogger("adaslic")

_READERS = dict.fromkeys([".png", ".jpg", ".jpeg", ".bmp"], picture) | dict.fromkeys([".tif", ".tiff"], tiff)
_SCANS = (".nii", ".nii.gz", ".mgz", ".nrrd", ".nhdr", ".mha", ".mhd", ".zarr")


def are_in(folder: Path) -> bool:
    """Pictures beside DICOM files, or no more than one per scan, are thumbnails and not slices."""
    scans = [f for f in folder.iterdir() if f.name.lower().endswith(_SCANS)]
    return len(_files(folder)) > len(scans) and not any(dicom.files(folder))


def read(location: Location, choice: Choice) -> Volume:
    choice.pick_level(1)
    choice.pick_frame(1)
    files = _pick_run(_files(location.path), choice)
    _check_numbering(files)
    # The end slices are often blank, and so say nothing about colour.
    samples = [_read_slice(files[i]) for i in sorted({0, len(files) // 2, len(files) - 1})]
    count = max(sample.n_channels for sample in samples)
    shape = (*[count] * (count > 1), len(files), *samples[0].shape)
    stack = _Stack(choice.name, shape, np.result_type(*(sample.data for sample in samples)), count > 1)
    stack.files = files
    spacing = samples[0].spacing  # no file states the step between slices
    geometry = unplaced((min(spacing), *spacing), samples[0].unit)
    return Volume(**stack.contents(choice.lazy), **geometry, sources=tuple(map(str, files)))


def _files(folder: Path) -> list[Path]:
    files = [f for f in folder.iterdir() if f.suffix.lower() in _READERS and not f.name.startswith(".")]
    return sorted(files, key=lambda file: _natural(file.name))


def _natural(name: str) -> list[int | str]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name.lower()))]


def _pick_run(files: list[Path], choice: Choice) -> list[Path]:
    """Files whose names differ only in their numbers form one series."""
    runs: dict[str, list[Path]] = {}
    for file in files:
        if re.search(r"\d", file.stem):
            runs.setdefault(re.sub(r"\d+", "#", file.name.lower()), []).append(file)
    runs = {pattern: run for pattern, run in runs.items() if len(run) > 1} or {"": files}
    run = list(runs.values())[choice.pick_series([f"{len(run)} files {key}" for key, run in runs.items()])]
    if len(runs) == 1 and len(run) < len(files):
        strays = sorted({*files} - {*run})
        log.info("Left out %d file(s) not named like the slices, such as %s.", len(strays), strays[0])
    return run


def _check_numbering(files: list[Path]) -> None:
    numbers = [_natural(file.name)[1::2] for file in files]
    if len({len(row) for row in numbers}) > 1:
        return
    varying = [column for column in zip(*numbers, strict=True) if len(set(column)) > 1]
    if len(varying) == 1:
        steps = np.diff(varying[0])
        if (gaps := np.flatnonzero(steps > steps.min())).size and 2 * gaps.size < steps.size:
            before, after = files[gaps[0]], files[gaps[0] + 1]
            raise InputError(f"A slice is missing between {before} and {after.name}: add it, or renumber.")


def _read_slice(file: Path) -> Volume:
    with reading(file):
        volume = _READERS[file.suffix.lower()].read(Location.of(file), Choice(str(file)))
    if len(volume.shape) != 2:
        raise InputError(f"{file} is a volume, not a slice: name one file, or use `adaslic batch`.")
    return volume


class _Stack(Planes):
    files: list[Path]

    def _plane(self, file: Path, channel: int) -> np.ndarray:
        volume = _read_slice(file)
        fits = volume.n_channels in (1, self.shape[0] if self.channels else 1)
        if not (fits and volume.shape == self.shape[-2:] and np.can_cast(volume.data.dtype, self.dtype)):
            raise InputError(
                f"{file} is {volume.data.dtype} of shape {volume.data.shape}, unlike the other slices: "
                "keep one stack per folder."
            )
        return volume.data if volume.channel_axis is None else volume.data[channel]

    @contextmanager
    def opened(self) -> Iterator[ReadPlanes]:
        yield lambda channel, depths: np.stack([self._plane(self.files[z], channel) for z in depths])
