"""Saving a Volume: whole or not at all, and never over someone's scan."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from isal import igzip

from adaslic.errors import InputError
from adaslic.storage.formats import LABELS_MARK, MARK
from adaslic.storage.location import Location, reading
from adaslic.storage.stream import slabs
from adaslic.storage.volume import PathLike, Volume

# Suffix → module of adaslic.storage.formats
WRITERS = {
    **dict.fromkeys([".nii.gz", ".nii"], "nifti"),
    **dict.fromkeys([".nrrd", ".mha"], "itk"),
    **dict.fromkeys([".tif", ".tiff"], "tiff"),
    ".zarr": "omezarr",
}


def check(
    path: PathLike,
    overwrite: bool,
    sources: Sequence[PathLike | None],
    storage_options: Mapping[str, Any] | None,
) -> tuple[Location, str]:
    """Refuse a bad output, or give its location and format."""
    out = Location.of(path, storage_options)
    kind = next((kind for end, kind in WRITERS.items() if str(out).lower().endswith(end)), None)
    if kind is None:
        given = out.path.suffix or "files with no suffix"
        raise InputError(f"Cannot write {given} ({out}): end the name with one of {', '.join(WRITERS)}.")
    check_place(out, sources)
    with reading(out):
        if kind == "omezarr":
            from adaslic.storage.imagestore import check_replaceable

            check_replaceable(out, overwrite)
        elif out.exists():
            refuse_existing(out, _bears(out, MARK), overwrite)
    return out, kind


def check_place(out: Location, sources: Sequence[PathLike | None]) -> None:
    """Refuse an output that would harm an input, or that cannot be made."""
    for source in (Location.of(source, out.options) for source in sources if source):
        if out.holds(source):
            raise InputError(f"{out} is an input, or holds one: choose another output.")
        if source.holds(out) and source.is_zarr():
            raise InputError(f"{out} lies inside the input {source}: choose another output.")
    if out.local:
        base = next(folder for folder in out.path.parents if folder.exists())
        base = out.path if out.path.is_dir() else base
        if not (base.is_dir() and os.access(base, os.W_OK)):
            raise InputError(f"Cannot write {out}: {base} is not a folder that you may write to.")


def refuse_existing(out: object, ours: bool, overwrite: bool) -> None:
    """The rule for an output that exists."""
    if not ours:
        raise InputError(
            f"{out} exists and is not a result of adaslic, so it is never replaced: choose another."
        )
    if not overwrite:
        raise InputError(f"{out} exists: choose another output, or pass --overwrite (overwrite=True).")


def refuse_labels_over_scan(out: object) -> NoReturn:
    raise InputError(f"{out} is a scan or a map, and labels never replace one: choose another output.")


def _bears(out: Location, mark: str) -> bool:
    with suppress(InputError), reading(out), out.open() as file:
        unpacked: Any = igzip.open(file) if out.path.suffix.lower() == ".gz" else file
        return mark.encode() in unpacked.read(1 << 16)
    return False


def save(volume: Volume, path: PathLike, overwrite: bool, storage_options: Mapping[str, Any] | None) -> None:
    out, kind = check(path, overwrite, volume.sources, storage_options)
    if kind == "omezarr":
        from adaslic.storage.imagestore import save_image
        from adaslic.storage.lock import Lock

        with Lock(out):
            check(path, overwrite, volume.sources, storage_options)  # another run may just have finished
            save_image(volume, out)
        return
    if volume.labels and out.exists() and not _bears(out, LABELS_MARK):
        refuse_labels_over_scan(out)
    if out.local:
        out.path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(
        prefix=".adaslic-", dir=out.path.parent if out.local else None
    ) as folder:
        # ITK knows only lower-case suffixes, and TIFF needs to see ".ome".
        draft = Path(folder) / out.path.name.lower()
        import_module(f"adaslic.storage.formats.{kind}").write(volume, draft, _export_dtype(volume))
        check(path, overwrite, volume.sources, storage_options)  # writing takes time
        if out.local:
            draft.replace(out.path)
        else:
            fs, key = out.filesystem
            fs.put_file(str(draft), key)


def _export_dtype(volume: Volume) -> np.dtype:
    dtype = np.dtype(volume.data.dtype).newbyteorder("=")
    if dtype.kind == "b":
        return np.dtype(np.uint8)
    if dtype == np.float16:
        return np.dtype(np.float32)
    if dtype.kind in "iu" and (volume.labels or dtype.itemsize == 8):  # few viewers read 64-bit integers
        ends = [int(end) for _, ids in slabs(volume) for end in (ids.min(), ids.max())]
        for narrow in (np.uint16, np.uint32, np.int32):
            if np.iinfo(narrow).min <= min(ends) and max(ends) <= np.iinfo(narrow).max:
                return np.dtype(narrow)
    return dtype
