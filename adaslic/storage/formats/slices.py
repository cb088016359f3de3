"""A folder of pictures or TIFF files, one per slice."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from adaslic.errors import InputError
from adaslic.storage.formats import Choice, dicom, picture, tiff, unplaced
from adaslic.storage.formats.numbering import arrange
from adaslic.storage.location import Location, reading
from adaslic.storage.planes import Planes, ReadPlanes, is_large
from adaslic.storage.volume import Volume

_READERS = dict.fromkeys([".png", ".jpg", ".jpeg", ".bmp"], picture) | dict.fromkeys([".tif", ".tiff"], tiff)
_SCANS = (".nii", ".nii.gz", ".mgz", ".nrrd", ".nhdr", ".mha", ".mhd", ".zarr")


def are_in(folder: Path) -> bool:
    """Pictures beside DICOM files, or no more than one per scan, are thumbnails and not slices."""
    scans = [f for f in folder.iterdir() if f.name.lower().endswith(_SCANS)]
    return len(_files(folder)) > len(scans) and not any(dicom.files(folder))


def read(location: Location, choice: Choice) -> Volume:
    choice.pick_level(1)
    stacks = arrange(_files(location.path), choice)
    each = Choice("", labels=choice.labels, as_labels=choice.as_labels)
    first, depth = _read_slice(stacks[0][0], each), len(stacks[0])
    lazy = is_large(first.data.nbytes * depth * len(stacks)) if choice.lazy is None else choice.lazy
    # Blank slices say nothing about colour, and those at the ends often are.
    seen = sorted({0, depth // 2, depth - 1}) if lazy else range(depth)
    samples = [{z: _read_slice(files[z], each) for z in seen} for files in stacks]
    channels = [
        _Channel(files, held, colour, colours)
        for files, held in zip(stacks, samples, strict=True)
        for colours in [max(sample.n_channels for sample in held.values())]
        for colour in range(colours)
    ]
    every = [sample for held in samples for sample in held.values()]
    count, deep = len(channels), depth > 1 or len(stacks) == 1
    shape = (*[count] * (count > 1), *[depth] * deep, *first.shape)
    stack = _Stack(choice.name, shape, np.result_type(*{sample.data.dtype for sample in every}), count > 1)
    stack.sources = [channel._replace(held={}) for channel in channels] if lazy else channels
    stack.choice = each
    as_labels = choice.as_labels if any(sample.as_labels for sample in every) else None
    # No file states the step between slices.
    geometry = (
        unplaced((min(first.spacing), *first.spacing), None) if deep else unplaced(first.spacing, first.unit)
    )
    sources = tuple(str(file) for files in stacks for file in files)
    return Volume(**stack.contents(lazy), **geometry, sources=sources, as_labels=as_labels)


def _files(folder: Path) -> list[Path]:
    return [f for f in folder.iterdir() if f.suffix.lower() in _READERS and not f.name.startswith(".")]


def _read_slice(file: Path, choice: Choice) -> Volume:
    with reading(file):
        volume = _READERS[file.suffix.lower()].read(Location.of(file), replace(choice, name=str(file)))
    if len(volume.shape) != 2:
        raise InputError(f"{file} is a volume, not a slice: name one file, or use `adaslic batch`.")
    return volume


class _Channel(NamedTuple):
    files: list[Path]
    held: dict[int, Volume]  # the slices that have been read already
    colour: int
    colours: int


class _Stack(Planes):
    sources: list[_Channel]
    choice: Choice

    def _plane(self, channel: int, z: int) -> np.ndarray:
        files, held, colour, colours = self.sources[channel]
        volume = held.get(z) or _read_slice(files[z], self.choice)
        fits = volume.n_channels in (1, colours) and volume.shape == self.shape[-2:]
        if not (fits and np.can_cast(volume.data.dtype, self.dtype)):
            raise InputError(
                f"{files[z]} is {volume.data.dtype} of shape {volume.data.shape}, unlike the other slices: "
                "keep one stack per folder."
            )
        return volume.data if volume.channel_axis is None else volume.data[colour]

    @contextmanager
    def opened(self) -> Iterator[ReadPlanes]:
        yield lambda channel, depths: np.stack([self._plane(channel, z) for z in depths])
