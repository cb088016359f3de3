"""What an output folder knows of its cases: a small record each, beside its thumbnail and tables.

All of it can be made again, so a file that is damaged counts as missing.
"""

from __future__ import annotations

import json
import logging
import tempfile
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import IO

from adaslic.storage.discover import LEDGER
from adaslic.storage.documents import put_document
from adaslic.storage.location import Location
from adaslic.storage.stamps import digest

log = logging.getLogger("adaslic")

THUMBNAIL = "jpg"
_RECORD = "json"


@dataclass(frozen=True)
class Record:
    """The last that is known of a case. It is finished if it has `measures`."""

    id: str
    source: str
    output: str  # within the folder
    name: str  # of the labels in a store
    release: str = ""  # of adaslic; 0.1.0 did not record it
    recipe: str = ""  # a digest of the settings that were chosen
    scan: str = ""  # a digest of the image's and the mask's files
    inputs: str = ""  # a digest of those three, as they were when the output was made
    truth: str = ""  # a digest of the file that it was scored against
    stamps: dict[str, str] = field(default_factory=dict)  # each input's content, by its state
    owned: bool = False  # whether a batch made the output, and so may replace it
    attempt: str = ""  # the run that is at work on it
    reports: list[str] = field(default_factory=list)  # which that run writes
    tables: list[str] = field(default_factory=list)
    parts: dict[str, int] = field(default_factory=dict)  # the checksums of its thumbnail and tables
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
        fields = asdict(record)
        put_document(self.file(record, _RECORD), json.dumps({**fields, "checksum": digest(fields)}).encode())
        return record

    def latest(self, blank: Record) -> Record:
        """The case's record, or else `blank`. Any file of the case shows that a batch made its output."""
        return _load(self.file(blank, _RECORD)) or replace(
            blank, owned=any(file.exists() for file in self._traces(blank))
        )

    def forget(self, record: Record) -> None:
        """For a case whose output is someone else's."""
        for file in self._traces(record):
            file.remove()

    def _traces(self, record: Record) -> list[Location]:
        return [self.file(record, kind) for kind in (_RECORD, THUMBNAIL)]

    def records(self) -> list[Record]:
        folder = self.folder / "cases"
        names = [name for name in sorted(folder.names()) if name.endswith(_RECORD) and name[0] != "."]
        with ThreadPoolExecutor(16) as pool:
            found = list(pool.map(_load, [folder / name for name in names]))
        if damaged := found.count(None):
            log.warning(
                "%d of the records in %s are damaged. Those cases are redone if they are among the inputs, "
                "and are otherwise missing from the reports.",
                damaged,
                folder,
            )
        return [record for record in found if record]

    def put_part(self, record: Record, kind: str, content: bytes) -> dict[str, int]:
        """Keep a case's thumbnail or table, and give its entry for `Record.parts`."""
        put_document(self.file(record, kind), content)
        return {kind: zlib.crc32(content)}

    def part(self, record: Record, kind: str) -> bytes:
        """Empty if the part is missing or damaged."""
        content = content_of(self.file(record, kind))
        return content if zlib.crc32(content) == record.parts.get(kind) else b""

    def clear_obstacles(self) -> None:
        """Remove a file that stands where a folder belongs, or a folder where a file does."""
        for folder in (self.folder / "cases", self.folder / "reports"):
            if folder.local and folder.is_folder():
                for name in (name for name, is_folder in folder.entries().items() if is_folder):
                    (folder / name).remove()
            elif folder.local:
                folder.remove()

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


def table_part(kind: str) -> str:
    return f"{kind}.parquet"


def content_of(file: Location) -> bytes:
    """Empty if the file is gone or unreadable. A server that does not answer is no sign of either."""
    with suppress(OSError if file.local else FileNotFoundError), file.open() as stream:
        return stream.read()
    return b""


def _load(file: Location) -> Record | None:
    content = content_of(file)
    with suppress(ValueError, TypeError):
        fields = {**json.loads(content)}
        checksum, record = fields.pop("checksum", None), Record(**fields)
        if checksum == (digest(fields) if record.release else None) and _is_typed(record):
            return record if file.name.startswith(record.key) else None
    return None


def _is_typed(record: Record) -> bool:
    return [*map(type, vars(record).values())] == [*map(type, vars(Record("", "", "", "")).values())]
