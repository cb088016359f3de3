"""The scans in a folder, or those that a glob matches."""

from __future__ import annotations

import glob
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from adaslic.storage.location import Location, reading
from adaslic.storage.read import READERS

# A batch's own state. Nothing in a folder that holds one is an input.
LEDGER = ".adaslic-batch"
_ZARR_MARKS = {"zarr.json", ".zgroup", ".zarray"}
_HIDDEN = re.compile(r"(^|/)(\.|__MACOSX)")
_WILDCARD = re.compile(r"[*?\[]")


def suffix_of(name: str) -> str:
    """The part of a name that says its format, as it is spelled there."""
    return next((name[-len(end) :] for end in READERS if name.lower().endswith(end)), "")


def stem_of(name: str) -> str:
    return name.removesuffix(suffix_of(name)).removesuffix(".ome")


def is_glob(location: Location) -> bool:
    searchable = not location.url.startswith("http")  # there, ? starts a query
    return searchable and bool(_WILDCARD.search(location.url)) and not location.exists()


def matches(pattern: Location) -> tuple[Location, list[Location]]:
    """The folder that a glob starts from, and the scans in whatever it matches."""
    parts = pattern.url.split("/")
    starts = (Location("/".join(parts[:n]), pattern.options) for n in range(1, len(parts) + 1))
    depth = next(n for n, start in enumerate(starts, 1) if is_glob(start))
    root, rest = Location("/".join(parts[: depth - 1]), pattern.options), "/".join(parts[depth - 1 :])
    if root.local:
        names = glob.glob(rest, root_dir=f"{root}/", recursive=True)  # noqa: PTH207
    else:
        fs, path = root.filesystem
        with reading(root):
            names = [name.removeprefix(path).strip("/") for name in fs.glob(f"{glob.escape(path)}/{rest}")]
    entries = [root / name.rstrip("/") for name in sorted(names) if name and not _HIDDEN.search(name)]
    between = {url for entry in entries for url in _ancestors(entry) if len(url) > len(root.url)}
    outputs = {url for url in between if (Location(url, root.options) / LEDGER).exists()}
    return root, scans_among([entry for entry in entries if outputs.isdisjoint(_ancestors(entry))])


def scans_among(entries: Sequence[Location]) -> list[Location]:
    """Files are scans if they are of a format that is read. Folders are searched."""
    found: dict[str, Location] = {}
    for entry in entries:
        if any(url in found for url in _ancestors(entry)):
            continue
        if entry.is_folder():
            found |= {scan.url: scan for scan in scans_in(entry)}
        elif suffix_of(entry.name) or not entry.exists() or _series_of(entry) is not None:
            found[entry.url] = entry
    return list(found.values())


def _ancestors(entry: Location) -> list[str]:
    return [entry.url[: slash.start()] for slash in re.finditer("/", entry.url)]


def scans_in(folder: Location, above: tuple[Path, ...] = ()) -> Iterator[Location]:
    """A Zarr store or a DICOM series is one scan. Any other folder is searched, to any depth."""
    if folder.local and folder.path.resolve() in above:  # a link that leads back up
        return
    try:
        entries = folder.entries()
    except PermissionError:
        if folder.name != "lost+found":
            yield folder  # it fails as a case, so that it is not missed in silence
        return
    if LEDGER in entries:
        return
    names = sorted(name for name in entries if not _HIDDEN.search(name))
    files = [name for name in names if not entries[name]]
    if _ZARR_MARKS & entries.keys() or suffix_of(folder.name).lower() == ".zarr":
        yield folder
        return
    formats = {name: READERS.get(suffix_of(name).lower(), "dicom") for name in files}
    dicom = _dicom_scans(folder, [name for name in files if formats[name] == "dicom"])
    yield from dicom
    volumes = {stem_of(name) for name in files if formats[name] in ("nifti", "itk", "tiff")}
    for name in files:
        thumbnail = formats[name] == "picture" and (dicom or stem_of(name) in volumes)
        if formats[name] != "dicom" and not thumbnail:
            yield folder / name
    for name in names:
        if entries[name]:
            yield from scans_in(folder / name, (*above, folder.path.resolve()))


def _dicom_scans(folder: Location, names: Sequence[str]) -> list[Location]:
    """The folder, as soon as two files are of one series. Otherwise each file is a scan of its own."""
    files: dict[str, Location] = {}
    for name in names:
        series = _series_of(folder / name)
        if series in files:
            return [folder]
        if series is not None:
            files[series] = folder / name
    return list(files.values())


def _series_of(file: Location) -> str | None:
    """None if the file is not a DICOM image. One that is damaged, or holds many frames, stands alone."""
    import pydicom

    from adaslic.storage.formats.dicom import looks_like_dicom

    with suppress(Exception), file.open() as stream, warnings.catch_warnings(action="ignore"):
        if not looks_like_dicom(stream.read(132), file.name):
            return None
        stream.seek(0)
        header = pydicom.dcmread(stream, stop_before_pixels=True, force=True)
        if "SegmentSequence" in header:  # a mask, which lies beside its scan
            return None
        if "Rows" in header:
            return (
                file.url if (header.get("NumberOfFrames") or 1) > 1 else str(header.get("SeriesInstanceUID"))
            )
        kind = header.get("SOPClassUID") or header.file_meta.MediaStorageSOPClassUID
        if "Image Storage" not in kind.name:
            return None
    return file.url if suffix_of(file.name) else None
