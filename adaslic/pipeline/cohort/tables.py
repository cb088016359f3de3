"""A cohort's summary, and its tables of features and edges."""

import csv
import io
import re
from collections.abc import Sequence
from typing import IO

import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv
from pyarrow import parquet

from adaslic.pipeline.cohort.case import SIZES
from adaslic.storage.ledger import Ledger, Record, table_part

_FIRST = ["id", "status", "n_segments", *SIZES, "mask_share", "seconds"]
_LAST = ["image", "output", "notes", "error"]


def summarise(records: Sequence[Record], statuses: Sequence[str]) -> pd.DataFrame:
    """A row for each case."""
    rows = [
        {
            "id": record.id,
            "status": status,
            **record.measures,
            "image": record.source,
            "output": record.output if record.measures else "",
            "notes": " ".join(record.notes),
            "error": record.error,
        }
        for record, status in zip(records, statuses, strict=True)
    ]
    rows = [{key: _encodable(value) for key, value in row.items()} for row in rows]
    scores = dict.fromkeys(name for record in records for name in record.measures if name not in _FIRST)
    return pd.DataFrame(rows, columns=[*_FIRST, *scores, *_LAST]).astype({"n_segments": "Int64"})


def _encodable(value: object) -> object:
    """A file's name need not be UTF-8."""
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def as_text(cell: str) -> str:
    """An apostrophe stops a spreadsheet from running a cell as a formula."""
    return f"'{cell}" if re.match(r"\s*[=+@-]|[\t\r']", cell) else cell


def write_summary(file: IO[bytes], summary: pd.DataFrame) -> None:
    """With a byte-order mark, without which Excel misreads accents."""
    text = {name: summary[name].map(as_text) for name in ("id", *_LAST)}
    file.write(summary.assign(**text).to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC).encode("utf-8-sig"))


def write_joined(file: IO[bytes], ledger: Ledger, records: Sequence[Record], report: str) -> None:
    """The cases' tables in turn, with one in memory at a time. A column that a case lacks is empty."""
    kind, _, suffix = report.partition(".")
    parts = [
        (record.id, ledger.file(record, table_part(kind))) for record in records if kind in record.tables
    ]
    schemas = [pa.schema({"id": pa.string()})]
    for _, part in parts:
        with part.open() as stream:
            schemas.append(parquet.read_schema(stream).remove_metadata())
    schema = pa.unify_schemas(schemas, promote_options="permissive")
    with (arrow_csv.CSVWriter if suffix == "csv" else parquet.ParquetWriter)(file, schema) as writer:
        for id_, part in parts:
            with part.open() as stream:
                table = parquet.read_table(io.BytesIO(stream.read()))
            columns = dict(zip(table.column_names, table.columns, strict=True))
            columns["id"] = pa.repeat(as_text(id_) if suffix == "csv" else id_, len(table))
            # A class that a case's truth lacks has a share of 0 there, which is not an unknown share.
            lacking = [
                name for name in schema.names if name.startswith("fraction_") and "majority" in columns
            ]
            columns = dict.fromkeys(lacking, pa.repeat(0.0, len(table))) | columns
            filled = [columns.get(field.name, pa.nulls(len(table))).cast(field.type) for field in schema]
            writer.write_table(pa.table(filled, schema=schema))
