"""A cohort's cases, each with an id and an output that stay the same as others are added."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from string import Formatter
from typing import Any, NamedTuple

from adaslic.errors import InputError
from adaslic.storage import discover, manifest
from adaslic.storage.discover import stem_of
from adaslic.storage.ledger import Record
from adaslic.storage.location import Location, reading
from adaslic.storage.manifest import Case
from adaslic.storage.stamps import digest
from adaslic.storage.write import WRITERS

FORMATS = {"zarr": ".zarr", "nifti": ".nii.gz", "nrrd": ".nrrd", "mha": ".mha", "tiff": ".tif"}
_FIELDS = ("id", "name", "folder", "method")
_LONGEST_FIELD = 100  # bytes; file systems allow 255 to a name


class Found(NamedTuple):
    cases: list[Case]
    root: Location | None  # the folder that ids count from, if the caller named one
    manifest: Location | None


def find_cases(inputs: Any, out: Location, mask: Any, options: Mapping[str, Any] | None) -> Found:
    """The cases of a folder, glob, manifest or list. `mask` goes to those that have none of their own."""
    listed = not isinstance(inputs, str | os.PathLike)
    given = list(inputs) if listed and isinstance(inputs, Iterable) else [inputs]
    if not given or not all(isinstance(path, str | os.PathLike) and os.fspath(path) for path in given):
        raise InputError("inputs must be a folder, a glob, a CSV manifest, or a list of paths.")
    entries = [Location.of(path, options) for path in given]
    first, root = entries[0], None
    with reading(first):
        table = len(entries) == 1 and first.name.lower().endswith(manifest.SUFFIXES) and first.exists()
        if table:
            cases = manifest.read_manifest(first, options)
        else:
            root, scans = _scans(entries, out)
            cases = [Case("", (scan,)) for scan in scans if scan != mask and not out.holds(scan)]
    if not cases:
        others = f" or {len(entries) - 1} more" * (len(entries) > 1)
        raise InputError(
            f"There are no scans in {first}{others}: give a folder of them, a glob or a CSV manifest."
        )
    return Found([replace(case, mask=case.mask or mask) for case in cases], root, first if table else None)


def _scans(entries: Sequence[Location], out: Location) -> tuple[Location | None, list[Location]]:
    first = entries[0]
    if len(entries) > 1:
        matched = [discover.matches(entry)[1] if discover.is_glob(entry) else [entry] for entry in entries]
        return None, discover.scans_among([entry for found in matched for entry in found])
    if discover.is_glob(first):
        root, scans = discover.matches(first)
    elif first.exists():
        root, scans = first, discover.scans_among(entries)
    else:
        raise InputError(f"{first} does not exist.")
    if out.holds(root):
        raise InputError(f"{out} is an input, or holds one: choose another output folder.")
    return None if scans == [root] else root, scans


def with_ids(found: Found, records: Sequence[Record]) -> list[Case]:
    """Name the cases that have no id. One that the output folder already knows keeps the id that it has."""
    known = {record.source: record.id for record in records}
    holders = {record.id: record.source for record in records}
    choices = [[case.id] if case.id else _choices(case.source, found.root) for case in found.cases]
    wanted = Counter(name for names in choices for name in names)
    taken = {case.id for case in found.cases}

    def is_free(name: str, case: Case) -> bool:
        if name in taken or name not in holders:
            return name not in taken
        # Under a root, an id whose file has gone passes on: the cohort has been moved.
        holder = replace(case.source, url=holders[name])
        return found.root is not None and (holder.local or not case.source.local) and not holder.exists()

    named = []
    for case, names in zip(found.cases, choices, strict=True):
        name = case.id or known.get(str(case.source))
        if not name or (not case.id and name in taken):
            free = (name for name in names if wanted[name] == 1 and is_free(name, case))
            name = next(free, names[-1])
        taken.add(name)
        named.append(replace(case, id=name))
    return named


def _choices(scan: Location, root: Location | None) -> list[str]:
    """Ids from best to worst: the path from the root or else the name, then more and more of the path."""
    path = str(scan).encode(errors="backslashreplace").decode()
    parts = path.rpartition("://")[2].strip("/").split("/")
    least = 1 if root is None else max(str(scan).removeprefix(str(root)).count("/"), 1)
    tails = ["/".join(parts[-depth:]) for depth in range(least, len(parts) + 1)]
    return list(dict.fromkeys([*(name for tail in tails for name in (stem_of(tail), tail)), path]))


def checked_pattern(pattern: str, format: str | None) -> str:
    """The pattern, with the suffix of its format."""
    if format is not None and format not in FORMATS:
        raise InputError(f"format must be one of {', '.join(FORMATS)}; got {format!r}.")
    try:
        fields = [part[1:] for part in Formatter().parse(pattern) if part[1] is not None]
    except ValueError:
        fields = []
    names = {name for name, _, _ in fields}
    if not names - {"method"} or any(name not in _FIELDS or spec or how for name, spec, how in fields):
        raise InputError(
            f"The pattern must hold {{id}}, {{name}} or {{folder}}, and may hold {{method}}; got {pattern!r}."
        )
    if re.search(r"(^|/)(\.|/|$)|[\\:*?\[\]]", pattern):
        raise InputError(f"The pattern must name a visible file inside the output folder; got {pattern!r}.")
    suffix = next((end for end in WRITERS if pattern.lower().endswith(end)), None)
    if suffix and format and WRITERS[suffix] != WRITERS[FORMATS[format]]:
        raise InputError(f"The pattern ends in {suffix}, but the format is {format}: give only one.")
    return pattern if suffix else pattern + FORMATS[format or "zarr"]


def outputs(
    cases: Sequence[Case], pattern: str, method: str, records: Sequence[Record], reserved: Sequence[str]
) -> list[str]:
    """Paths that differ even on a disk that ignores case. A latecomer's gets a digest of its id."""
    holders = {record.output.casefold(): record.id for record in records}
    paths = []
    for case in cases:
        fields = {"id": case.id, "name": stem_of(case.source.name), "folder": case.source.parent.name}
        plain, marked = (
            pattern.format(method=method, **{key: _as_name(text) + mark for key, text in fields.items()})
            for mark in ("", f"-{digest(case.id)[:8]}")
        )
        usable = holders.get(marked.casefold()) != case.id and plain.casefold().split("/")[0] not in reserved
        paths.append(plain if usable and holders.setdefault(plain.casefold(), case.id) == case.id else marked)
    return paths


def _as_name(text: str) -> str:
    """Safe as a file's name, in a bucket, and at the start of an argument or a spreadsheet's cell."""
    name = re.sub(r"[^\w .()+-]", "_", unicodedata.normalize("NFC", text))
    return name.encode()[:_LONGEST_FIELD].decode(errors="ignore").lstrip(" .+-").rstrip(" .") or "_"
