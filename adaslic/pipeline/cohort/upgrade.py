"""An output folder that release 0.1.0 wrote. Its cases may be all that is left of their scans."""

import io
import os
import zlib
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from adaslic.storage.ledger import THUMBNAIL, Ledger, Record, content_of, table_part
from adaslic.storage.stamps import digest

_RELEASE = "0.1.0"
# Its digest of the settings took in every default.
_DEFAULTS = {
    **dict.fromkeys(["n_segments", "size", "min_size", "mask_label", "window", "mask", "spacing"]),
    "seed": 0,
    "per_slice": False,
    "keep_stages": False,
    "auto_mask": False,
}
_CLUSTERING = {"compactness": 20, "iterations": 10, "subsample": True}
_METHOD_DEFAULTS: dict[str, dict[str, Any]] = {
    "refined": {
        "compactness": 10,
        "oversegment": 5,
        "passes": 2,
        "diffusion": {"steps": 12, "conductance": None},
    },
    "slic": {**_CLUSTERING, "seeds": None},
    "adaslic": {
        **_CLUSTERING,
        "compactness": 50,
        "levels": 3,
        "max_tries": 5,
        "max_distance": "auto",
        **dict.fromkeys(["r_min", "r_max", "d_rmin"]),
        "diffusion": {"steps": 5, "conductance": None},
        "canny": {"sigma": 1, "low": None, "high": None},
    },
    "ltridp": {
        **_CLUSTERING,
        "reconstruct": True,
        "tolerance": 2,
        "gamma": 0.5,
        "alpha": "auto",
        "texture": True,
        "texture_scale": 255,
    },
    "dbscan": {"threshold": 30, "seed_weight": 0.6},
}


def old_recipe(chosen: Mapping[str, Any], pattern: str, name: str) -> str:
    """The `Record.recipe` that 0.1.0 gave to these settings."""
    settings = {**_DEFAULTS, **_METHOD_DEFAULTS.get(chosen["method"], {}), **chosen}
    return digest(_RELEASE, settings, pattern, name)


def upgraded(ledger: Ledger, records: Sequence[Record], sources: Collection[str]) -> list[Record]:
    """The records, with those of 0.1.0 rewritten. `sources` are the scans of the run's own cases."""
    with ThreadPoolExecutor(16) as pool:
        old = list(pool.map(partial(_converted, ledger), [r for r in records if not r.release]))
        # A scan that was renamed has left a second record, which must not count.
        present = {record.scan for record in old if record.source in sources}
        old = [r if r.source in sources or r.scan not in present else replace(r, measures={}) for r in old]
        return [record for record in records if record.release] + list(pool.map(ledger.put, old))


def _converted(ledger: Ledger, record: Record) -> Record:
    parts = {THUMBNAIL: zlib.crc32(content_of(ledger.file(record, THUMBNAIL)))}
    for kind in map(table_part, record.tables):
        content = content_of(ledger.file(record, kind))
        with suppress(pa.ArrowException, OSError):
            parquet.read_table(io.BytesIO(content))
            parts[kind] = zlib.crc32(content)
    renamed = {"mean_dice": "mean_achievable_dice"}
    return replace(
        record,
        source=record.source.replace(os.sep, "/"),
        release=_RELEASE,
        scan=digest(record.inputs, parts[THUMBNAIL]),
        parts=parts,
        measures={renamed.get(name, name): value for name, value in record.measures.items()},
        error="",  # it may quote a DICOM series' description
    )
