"""Digests that say whether settings and scans are the same as in an earlier run."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit
from uuid import uuid4

from adaslic.storage.formats.itk_header import Header
from adaslic.storage.location import Location

# How remote file systems say that a file has changed, best first.
_VERSIONS = ("ETag", "etag", "mtime", "LastModified", "last_modified", "created")
_LARGEST_READ = 2**31  # bytes; one task that read a larger scan would keep a whole cluster waiting
# Labels that are added to a store leave its image as it was.
_NOT_IMAGE = re.compile(r"^/labels/|/\.(adaslic|DS_Store)")


def digest(*values: Any) -> str:
    """Numbers count by value, so that 8 from Python and 8.0 from a command line are one setting."""
    plain = json.loads(
        json.dumps(values, default=lambda value: value.tolist()), parse_int=Decimal, parse_float=Decimal
    )
    text = json.dumps(plain, default=lambda number: str(number.normalize()), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


class Stamp(NamedTuple):
    content: str  # differs between scans, and when one is changed. It stays when one is moved, if it can.
    state: str  # where the scan's files are, and all that the file system says of them


def stamp(scan: Location, known: Mapping[str, str]) -> Stamp:
    """`known` has the content for states that were seen before. Those scans are not read again.

    Size and time alone cannot tell scans apart: those of one scanner that came in one archive share both.
    """
    try:
        parts = [scan, *_detached_data(scan)]
        return _local_stamp(parts, known) if scan.local else _remote_stamp(parts)
    except Exception:  # reading the scan will most likely fail too, and say why
        return Stamp(uuid4().hex, "")


def _local_stamp(parts: list[Location], known: Mapping[str, str]) -> Stamp:
    listed = [sorted(_local_files(part)) for part in parts]
    files = [file for part in listed for file in part]
    versions = [(name, status.st_size, status.st_mtime_ns) for name, _, status in files]
    state = digest(versions, [(path, status.st_ino, status.st_ctime_ns) for _, path, status in files])
    if state in known:
        return Stamp(known[state], state)
    if not all(listed) or sum(size for _, size, _ in versions) > _LARGEST_READ:
        return Stamp(state, state)
    return Stamp(digest(versions, [_checksum(path) for _, path, status in files if status.st_size]), state)


def _local_files(scan: Location) -> Iterator[tuple[str, str, os.stat_result]]:
    """Each file's name within the scan, its path and its status."""
    for name in [f"/{file}" for file in scan.files()] if scan.is_folder() else [""]:
        if not _NOT_IMAGE.search(name):
            with suppress(FileNotFoundError):
                yield name, scan.url + name, os.stat(scan.url + name)  # noqa: PTH116


def _checksum(path: str) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _remote_stamp(parts: list[Location]) -> Stamp:
    """S3's ETag is a checksum. Other servers make theirs from size and time, so there the address counts."""
    scan = parts[0]
    address = None if scan.url.startswith("s3://") else (str(scan), urlsplit(scan.url).query)
    content = digest(address, [sorted(_remote_files(part)) for part in parts])
    return Stamp(content, content)


def _remote_files(scan: Location) -> Iterator[tuple[str, int, str]]:
    fs, root = scan.filesystem
    fs.invalidate_cache()
    info = fs.info(root)
    for path, entry in ({root: info} if info["type"] == "file" else fs.find(root, detail=True)).items():
        if not _NOT_IMAGE.search(name := path.removeprefix(root)):
            yield name, entry["size"], str(next(filter(None, map(entry.get, _VERSIONS)), ""))


def _detached_data(scan: Location) -> list[Location]:
    """The files of voxels that a MetaImage or NRRD header names. Only local ones can be read."""
    if not (scan.local and scan.name.lower().endswith((".mhd", ".nhdr"))):
        return []
    return [Location.of(file) for file in Header.of(scan.path).data_files()]
