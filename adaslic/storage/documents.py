"""Pictures and tables: small files that are written whole, and replace only their own kind."""

from __future__ import annotations

import csv
import io
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from adaslic.errors import InputError
from adaslic.storage.formats import MARK
from adaslic.storage.location import Location, reading
from adaslic.storage.volume import PathLike
from adaslic.storage.write import check_place, refuse_existing

if TYPE_CHECKING:
    import pandas as pd

PICTURES = (".png",)
TABLES = (".csv", ".parquet")
_HEADERS = (b"label,voxels,volume,", b"label_a,label_b,faces,")  # CSV has no other place for a mark


def check_document(
    path: PathLike, suffixes: Sequence[str], overwrite: bool, sources: Sequence[PathLike | None]
) -> Location:
    """Refuse a bad output, or give its location."""
    out = Location.of(path)
    if out.path.suffix.lower() not in suffixes:
        raise InputError(f"Cannot write {out}: end the name with {' or '.join(suffixes)}.")
    check_place(out, sources)
    with reading(out):
        if out.exists():
            with out.open() as file:
                head = file.read(1 << 10)
                file.seek(max(file.seek(0, io.SEEK_END) - (1 << 20), 0))  # Parquet's metadata comes last
                ours = head.startswith(_HEADERS) or MARK.encode() in head + file.read()
            refuse_existing(out, ours, overwrite)
    return out


def put_document(out: Location, content: bytes) -> None:
    """The file appears only when it is whole."""
    if not out.local:
        files, key = out.filesystem
        files.pipe_file(key, content)
        return
    with _draft_of(out) as draft:
        draft.write_bytes(content)


def put_copy(source: Location, out: Location) -> bool:
    """Copy a file or a Zarr store within a file system, unless the copy exists. It appears when whole."""
    if out.is_zarr() if source.is_folder() else out.exists():
        return False
    if out.local:
        with _draft_of(out) as draft:
            source.copy_to(Location.of(draft))
    else:
        source.copy_to(out)
    return True


@contextmanager
def _draft_of(out: Location) -> Iterator[Path]:
    out.path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".adaslic-", dir=out.path.parent) as folder:
        yield (draft := Path(folder) / "draft")
        draft.replace(out.path)


def put_table(out: Location, table: pd.DataFrame) -> None:
    """Write a table's columns, without its index."""
    if out.path.suffix.lower() == ".csv":
        put_document(out, table.to_csv(index=False).encode())
    else:
        marked = table.copy(deep=False)
        marked.attrs = {"software": MARK}
        put_document(out, marked.to_parquet(index=False))


def read_table(path: PathLike) -> pd.DataFrame:
    """Parquet, or CSV as a program or a spreadsheet saves it. A named index becomes a column."""
    import pandas as pd

    location = Location.of(path)
    with reading(location), location.open() as file:
        if location.path.suffix.lower() == ".parquet":
            table = pd.read_parquet(file)
            return table if table.index.name is None else table.reset_index()
        text = file.read().decode("utf-8-sig", errors="replace").lstrip()
        separator = csv.Sniffer().sniff(text.partition("\n")[0], ",;\t").delimiter
        # Spreadsheets turn to semicolons where the comma marks decimals.
        decimal = "," if separator != "," and "," in text.partition("\n")[2] else "."
        table = pd.read_csv(io.StringIO(text), sep=separator, decimal=decimal)
        return table.dropna(how="all").rename(columns=str.strip)
