"""A cohort's CSV manifest, as a spreadsheet saves it."""

from __future__ import annotations

import csv
import io
import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import dropwhile
from typing import Any

from adaslic.errors import InputError
from adaslic.storage.location import Location, reading
from adaslic.storage.read import READERS

log = logging.getLogger("adaslic")

SUFFIXES = (".csv", ".tsv", ".txt")
_ROLES = ("id", "image", "mask", "truth")
_CHANNEL = re.compile(r"channel[\s_:.-]+(.+)", re.IGNORECASE)
_SEPARATORS = ",;\t|"
_END = "\ud800"  # read after the last line; no UTF-8 text holds it
_Rows = list[tuple[int, list[str]]]


@dataclass(frozen=True)
class Case:
    """One member of a cohort. `id` is empty until it is named, and a channel that it lacks is None."""

    id: str
    images: tuple[Location | None, ...]
    channels: tuple[str, ...] = ("image",)
    mask: Location | str | None = None
    truth: Location | None = None

    @property
    def source(self) -> Location:
        """The file that the case is known by."""
        return next(filter(None, self.images), Location(""))


def read_manifest(manifest: Location, options: Mapping[str, Any] | None = None) -> list[Case]:
    """The cases of a table with the columns image or channel:NAME, and optionally id, mask and truth."""
    (_, header), *rows = _table(manifest)
    columns = _columns(manifest, header, rows)
    channels = tuple(name.removeprefix(":") for name in columns if _is_image(name))
    cases = []
    lines: dict[str, int] = {}
    for line, row in rows:
        if any(row[len(header) :]):
            raise InputError(
                f"Line {line} of {manifest} has more cells than the header: put quotes around a path that "
                "holds the separator."
            )
        cells = {name: "".join(row[index : index + 1]) for name, index in columns.items()}
        if not any(cells.values()) or row == header:
            continue
        paths = {name: _path(manifest, cell, options) if cell else None for name, cell in cells.items()}
        images = tuple(paths[name] for name in columns if _is_image(name))
        mask = "auto" if cells.get("mask", "").lower() == "auto" else paths.get("mask")
        case = Case(cells.get("id", ""), images, channels, mask, paths.get("truth"))
        if not (case.id or any(images)):
            raise InputError(f"Line {line} of {manifest} names no image: fill it in, or remove the line.")
        known_by = case.id or str(case.source)
        if known_by in lines:
            raise InputError(
                f"Lines {lines[known_by]} and {line} of {manifest} are both {known_by!r}: give each its own "
                "id, in a column named id."
            )
        lines[known_by] = line
        cases.append(case)
    return cases


def _table(manifest: Location) -> _Rows:
    """The numbered rows from the header on. The separator is the one under which there is a header."""
    with reading(manifest), manifest.open() as file:
        try:
            text = file.read().decode("utf-8-sig")
        except UnicodeDecodeError:
            raise InputError(f'{manifest} is not UTF-8 text: save it as "CSV UTF-8".') from None
    separator = max(_SEPARATORS, key=lambda separator: _roles_found(text, separator))
    rows = list(_from_header(_checked_rows(manifest, text, separator)))
    if not rows:
        raise InputError(
            f"{manifest} has no column named image: add a header line, such as id,image,mask or "
            "id,channel:t1,channel:t2."
        )
    return rows


def _reader(text: str, separator: str) -> Any:
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)


def _roles_found(text: str, separator: str) -> int:
    with suppress(csv.Error, StopIteration):
        _, header = next(_from_header(enumerate(map(_trimmed, _reader(text, separator)))))
        return sum(map(bool, map(_role, header)))
    return 0


def _checked_rows(manifest: Location, text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """A stray quote makes one cell of all that follows, up to the next quote or the end."""
    reader, line = _reader(f"{text}\n{_END}", separator), 1
    with suppress(csv.Error):  # the cell has outgrown the reader's limit
        for row in reader:
            if row == [_END]:
                return
            if any(_END in cell or _holds_rows(manifest, cell, separator) for cell in row):
                break
            yield line, _trimmed(row)
            line = reader.line_num + 1
    raise InputError(
        f'Line {line} of {manifest} opens a quote (") that it does not close, which would hide the rows '
        "after it: close or remove the quote."
    )


def _holds_rows(manifest: Location, cell: str, separator: str) -> bool:
    """Whether a cell of several lines names a scan between separators, as a row does and a note does not."""
    lines = cell.splitlines()
    if len(lines) < 2:
        return False
    names = [name for line in lines if separator in line for name in _trimmed(line.split(separator))]
    return any(_names_scan(manifest, name) for name in names if name.strip("./"))


def _names_scan(manifest: Location, name: str) -> bool:
    """By its suffix, or else as a folder of slices: one that is on this disk, or any path in a bucket."""
    path = _path(manifest, name, None)
    if path.url.lower().endswith(tuple(READERS)):
        return True
    if path.local:
        return os.path.exists(path.url)  # noqa: PTH110
    return not path.url.startswith("http") and bool(re.fullmatch(r"\S+/\S+", name))


def _trimmed(row: list[str]) -> list[str]:
    return [cell.strip("\0").strip() for cell in row]


def _from_header(rows: Iterator[tuple[int, list[str]]]) -> Iterator[tuple[int, list[str]]]:
    return dropwhile(lambda numbered: not any(map(_is_image, map(_role, numbered[1]))), rows)


def _is_image(role: str) -> bool:
    return role == "image" or role.startswith(":")


def _role(heading: str) -> str:
    """One of the fixed roles, ":NAME" for a channel, or nothing."""
    if (channel := _CHANNEL.fullmatch(heading)) and not re.search(f"[{_SEPARATORS}]", heading):
        return f":{channel[1]}"
    return heading.lower() if heading.lower() in _ROLES else ""


def _columns(manifest: Location, header: Sequence[str], rows: _Rows) -> dict[str, int]:
    """Each role's column. A column of scans with no role may be a channel or an answer, so it is refused."""
    columns: dict[str, int] = {}
    unused = []
    for index, heading in enumerate(header):
        role = _role(heading)
        if role in columns:
            raise InputError(f"{manifest} has two columns named {heading!r}: rename or remove one.")
        if role:
            columns[role] = index
        elif not heading.startswith("#"):
            if any("".join(row[index : index + 1]).lower().endswith(tuple(READERS)) for _, row in rows):
                raise InputError(
                    f"The column {heading!r} of {manifest} holds images: name it 'channel:{heading}' to "
                    f"segment with them, 'mask' or 'truth', or '#{heading}' to leave it out."
                )
            unused += [heading] if heading else []
    if unused:
        log.info("These columns of the manifest are not used: %s.", ", ".join(map(repr, unused)))
    return columns


def _path(manifest: Location, cell: str, options: Mapping[str, Any] | None) -> Location:
    """Paths are relative to the manifest, and may have been written on Windows."""
    cell = cell.replace("\\", "/")
    if "://" in cell or re.match(r"/|~/|[A-Za-z]:/", cell):
        return Location.of(cell, options)
    return manifest.parent.joined(cell)
