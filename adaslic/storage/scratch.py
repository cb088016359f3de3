"""Work in progress: a folder that one run owns, with its fields and its journal."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from adaslic.storage import files
from adaslic.storage.chunkfiles import ChunkFiles
from adaslic.storage.journal import Journal
from adaslic.storage.location import Location

PREFIX = ".adaslic-scratch-"
_FORMAT = 2  # of the fields and the journal; scratch in any other is never resumed


class Scratch:
    """The scratch of the labels at `output`, in a folder of its own within `parent`.

    Making one writes nothing. `record` is what an earlier run with the same `fingerprint` left, or empty.
    """

    journal: Journal

    def __init__(self, parent: Location, output: Location, fingerprint: str = "") -> None:
        # Within the store the name alone says whose it is, so the store can be moved.
        self.home = parent / f"{PREFIX}{_digest(output.url.removeprefix(parent.url))}"
        # A task of a dead run may still be writing. It must not write into the fields of other settings.
        self.folder = self.home / _digest(f"{_FORMAT} {fingerprint}")
        self.marker = self.folder / "run.json"
        self.record: dict[str, Any] = {}
        with suppress(FileNotFoundError, NotADirectoryError, ValueError):
            self.record = json.loads(files.read(self.marker))
        self._made = files.missing_folders(parent)
        self._fields = 0

    def begin(self, record: Mapping[str, Any]) -> None:
        """Go on with the earlier run, or else remove whatever is there and keep this record."""
        if not self.record:
            self.home.remove()
            files.write(self.marker, json.dumps(record).encode())
            self.record = dict(record)
        self.journal = Journal(self.folder / "journal")

    def create(self, name: str, shape: Sequence[int], dtype: Any, chunks: Sequence[int]) -> ChunkFiles:
        """The next field. A replayed run asks for the same ones in the same order, and finds them filled."""
        self._fields += 1
        array = ChunkFiles(self.folder / f"{self._fields}-{name}", shape, dtype, chunks)
        array.create()
        return array

    def clear(self) -> None:
        # In this order, a run that is killed here leaves no stage that is finished but has lost its field.
        for folder in ("journal", *(name for name in self.folder.names() if name != "run.json")):
            (self.folder / folder).remove()
        self.home.remove()
        files.remove_empty(self._made)
        self.record = {}


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:16]
