"""The small files that a run keeps about itself."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO

from adaslic.storage.location import Location


def read(file: Location) -> bytes:
    """As it is now, whatever has been cached about it."""
    fs, path = file.filesystem
    return fs.cat_file(path)


def create(file: Location) -> IO[bytes]:
    if file.local:
        file.path.parent.mkdir(parents=True, exist_ok=True)
        return file.path.open("wb")
    fs, path = file.filesystem
    return fs.open(path, "wb")


def write(file: Location, content: bytes) -> None:
    with create(file) as opened:
        opened.write(content)


def missing_folders(folder: Location) -> list[Path]:
    """The local folders that writing into this one would make, deepest first."""
    return [path for path in (folder.path, *folder.path.parents) if folder.local and not path.exists()]


def remove_empty(folders: Iterable[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()
