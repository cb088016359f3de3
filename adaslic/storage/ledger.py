"""What an output folder knows of its cases: a small record each, beside its thumbnail and tables."""

from __future__ import annotations

import hashlib
import json
import os
import re
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import IO, Any

from adaslic.storage.discover import LEDGER
from adaslic.storage.documents import put_document
from adaslic.storage.location import Location

# How remote file systems say that a file has changed, best first.
_VERSIONS = ("ETag", "etag", "mtime", "LastModified", "last_modified", "created")


@dataclass(frozen=True)
class Record:
    """The last that is known of a case. It is finished if it has `measures`."""

    id: str
    source: str
    output: str  # within the folder
    name: str  # of the labels in a store
    recipe: str = ""  # a digest of the settings
    inputs: str = ""  # a digest of the settings and of the files that the output was made from
    truth: str = ""  # a digest of the file that it was scored against
    owned: bool = False  # whether a batch made the output, and so may replace it
    attempt: str = ""  # the run that is at work on it
    tables: list[str] = field(default_factory=list)
    measures: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    error: str = ""

    @property
    def key(self) -> str:
        return digest(self.output.casefold(), self.name)


@dataclass(frozen=True)
class Ledger:
    """The state in the output folder `out`."""

    out: Location

    @property
    def folder(self) -> Location:
        return self.out / LEDGER

    def file(self, record: Record, kind: str) -> Location:
        return self.folder / "cases" / f"{record.key}.{kind}"

    def put(self, record: Record) -> Record:
        put_document(self.file(record, "json"), json.dumps(asdict(record)).encode())
        return record

    def latest(self, record: Record) -> Record:
        return _load(self.file(record, "json")) or record

    def records(self) -> list[Record]:
        folder = self.folder / "cases"
        with ThreadPoolExecutor(16) as pool:
            found = pool.map(
                _load, [folder / name for name in sorted(folder.names()) if name.endswith(".json")]
            )
            return [record for record in found if record]

    def reports(self) -> list[str]:
        """The files beside the outputs that a batch has written, and so may replace."""
        return (self.folder / "reports").names()

    @contextmanager
    def replacing(self, report: str) -> Iterator[IO[bytes]]:
        """A file to fill, which becomes the report when it is whole."""
        put_document(self.folder / "reports" / report, b"")
        with tempfile.TemporaryDirectory(dir=self.folder.url if self.out.local else None) as folder:
            with (draft := Path(folder) / report).open("wb") as file:
                yield file
            if self.out.local:
                draft.replace(self.out.path / report)
            else:
                fs, path = (self.out / report).filesystem
                fs.put_file(str(draft), path)


def _load(file: Location) -> Record | None:
    with suppress(FileNotFoundError, ValueError, TypeError), file.open() as stream:
        return Record(**json.load(stream))
    return None


def digest(*values: Any) -> str:
    """Numbers count by value, so that 8 from Python and 8.0 from a command line are one setting."""
    plain = json.loads(
        json.dumps(values, default=lambda value: value.tolist()), parse_int=Decimal, parse_float=Decimal
    )
    text = json.dumps(plain, default=lambda number: str(number.normalize()), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def stamp(scan: Location) -> str:
    """Changes when any file of a scan does, and not when the scan is moved. It reads no voxels."""
    try:
        return digest([sorted(_versions(part)) for part in (scan, *_detached_data(scan))])
    except Exception:  # reading the scan will fail too, and say why
        return "unreadable"


def _versions(scan: Location) -> Iterator[tuple[str, int, str]]:
    for name, size, version in _local_files(scan) if scan.local else _remote_files(scan):
        # Labels that are added to a store leave its image as it was.
        if not re.search(r"^/labels/|/\.(adaslic|DS_Store)", name):
            yield name, size, str(version)


def _local_files(scan: Location) -> Iterator[tuple[str, int, Any]]:
    inside = (f"{folder}/{name}" for folder, _, names in os.walk(scan.url) for name in names)
    for path in inside if scan.is_folder() else [scan.url]:
        with suppress(FileNotFoundError):
            status = os.stat(path)  # noqa: PTH116
            yield path.removeprefix(scan.url), status.st_size, status.st_mtime_ns


def _remote_files(scan: Location) -> Iterator[tuple[str, int, Any]]:
    fs, root = scan.filesystem
    fs.invalidate_cache()
    info = fs.info(root)
    for path, entry in ({root: info} if info["type"] == "file" else fs.find(root, detail=True)).items():
        yield path.removeprefix(root), entry["size"], next(filter(None, map(entry.get, _VERSIONS)), "")


def _detached_data(scan: Location) -> list[Location]:
    """The file of voxels that a MetaImage or NRRD header names."""
    if not scan.name.lower().endswith((".mhd", ".nhdr")):
        return []
    with scan.open() as file:
        names = re.findall(rb"^(?:ElementDataFile\s*=|data ?file:)(.+)", file.read(1 << 20), re.MULTILINE)
    return [scan.parent.joined(os.fsdecode(name.strip())) for name in names]
