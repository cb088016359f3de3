"""What SimpleITK passes over in a NRRD or MetaImage header: units, time axes, and damaged voxel data."""

from __future__ import annotations

import glob
import itertools
import os
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from isal import isal_zlib

from adaslic.errors import InputError
from adaslic.storage.formats import limits
from adaslic.storage.formats.units import to_millimetres

_ZLIB_OR_GZIP = 47
_TIMES = ("s", "sec", "second", "seconds", "ms", "msec", "min", "h")


def is_nrrd(path: Path) -> bool:
    return path.suffix.lower() in (".nrrd", ".nhdr")


@dataclass(frozen=True)
class Header:
    """`fields` has its keys in lower case and without spaces. `length` is in bytes."""

    path: Path
    fields: dict[str, str]
    length: int

    @classmethod
    def of(cls, path: Path) -> Header:
        fields: dict[str, str] = {}
        with path.open("rb") as file:
            # A MetaImage header ends with the name of its data file, and a NRRD header with an empty line.
            while "elementdatafile" not in fields and (line := file.readline()):
                if not line.strip() and "encoding" in fields:
                    break
                key, value, *_ = *re.split("[:=]", line.decode(errors="surrogateescape"), maxsplit=1), ""
                if not value.startswith("="):  # NRRD's "key:=value" is a note of the writer's own
                    fields[key.lower().replace(" ", "")] = value.strip()
            return cls(path, fields, file.tell())

    @property
    def _data_name(self) -> str:
        return self.fields.get("elementdatafile", self.fields.get("datafile", "LOCAL"))

    def data_files(self) -> list[Path]:
        """The other files that hold the voxels: one that is named, a list, or those of a numbered pattern."""
        name, folder = self._data_name, self.path.parent
        if name.upper() == "LOCAL":
            return []
        if (folder / name).is_file():
            return [folder / name]
        if name.upper().startswith("LIST"):
            lines = os.fsdecode(self.path.read_bytes()).partition(name)[2].splitlines()
            return [folder / line.strip() for line in lines if line.strip()]
        pattern = re.sub(r"%\d*d", "[0-9]*", glob.escape(re.sub(r"(\s+-?\d+)+$", "", name)))
        return [folder / file for file in sorted(glob.glob(pattern, root_dir=folder))]  # noqa: PTH207

    def _per_axis(self, key: str, count: int) -> list[str]:
        """A NRRD field's word for each of ITK's axes, which leave out the axis of a voxel's components."""
        words = re.findall(r'"[^"]*"|\S+', self.fields.get(key, ""))
        kinds = self.fields.get("kinds", "").lower().split()
        if len(words) > count and len(kinds) == len(words):
            words = [w for w, kind in zip(words, kinds, strict=True) if kind in ("domain", "space", "time")]
        return [*(word.strip('"') for word in words), *[""] * count][:count]

    def time_axis(self, count: int) -> int | None:
        """Which of ITK's axes is time. A fourth axis is, whatever the header says."""
        pairs = zip(self._per_axis("kinds", count), self._per_axis("units", count), strict=True)
        named = (axis for axis, (kind, unit) in enumerate(pairs) if kind.lower() == "time" or unit in _TIMES)
        return next(named, 3 if count == 4 else None)

    def lengths(self, count: int, spatial: list[int]) -> tuple[np.ndarray, str | None]:
        """What takes each of the world's axes to mm, and the Volume's unit. ITK's convention is mm."""
        if "spacedirections" in self.fields:
            units = self._per_axis("spaceunits", count)
            stated = [True] * count
        elif is_nrrd(self.path) and "spacings" in self.fields:
            units = self._per_axis("units", count)
            stated = [word.lower() != "nan" for word in self._per_axis("spacings", count)]
        else:
            units = [self.fields.get("distanceunits", "").strip("?")] * count
            stated = [bool({"elementspacing", "elementsize"} & self.fields.keys())] * count
        named = any(units[axis] for axis in spatial)
        return to_millimetres([(units[axis] if named else "mm") * stated[axis] for axis in spatial])

    def check_voxels(self, count: int, itemsize: int) -> None:
        """ITK allocates all that a header claims, and unpacks damaged voxels without a word."""
        encoding = self.fields.get("compresseddata", self.fields.get("encoding", "")).lower()
        packed = encoding in ("true", "gzip", "gz")
        text = encoding in ("ascii", "text", "txt") or self.fields.get("binarydata", "").lower() == "false"
        claimed = count if text else count * itemsize
        name = self._data_name
        data, start = (self.path, self.length) if name.upper() == "LOCAL" else (self.path.parent / name, 0)
        if data.is_file():
            sizes = iter([data.stat().st_size - start])
        elif name.upper().startswith("LIST") or "%" in name:  # a file for each slice, here or below
            sizes = (file.stat().st_size for file in self.path.parent.rglob("*") if file.is_file())
        else:
            raise InputError(f"The file that holds the voxels of {self.path} is missing: put it beside it.")
        ratio = limits.DEFLATE if packed else limits.RAW
        enough = next((total for total in itertools.accumulate(sizes) if total * ratio >= claimed), 0)
        limits.check_length(self.path, claimed, enough * ratio)
        limits.check_memory(self.path, count * itemsize)
        if packed and data.is_file():
            limits.check_length(self.path, claimed, _unpacked_length(data, start, claimed))


def _unpacked_length(path: Path, start: int, wanted: int) -> int:
    """How many bytes the whole streams from `start` on hold. Unpacking them tests their checksums."""
    with path.open("rb") as file:
        file.seek(start)
        rest, length = file.read(), 0
    while rest and length < wanted:
        stream = isal_zlib.decompressobj(_ZLIB_OR_GZIP)
        held = len(stream.decompress(rest))
        rest, length = stream.unused_data, length + held * stream.eof
    return length
