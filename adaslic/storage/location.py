"""A path or URL, and the few things that are done to one."""

from __future__ import annotations

import errno
import glob
import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import IO, Any

from adaslic.errors import InputError

_PASSWORD = re.compile(r"(?<=://)[^/]*@")
_WEB_QUERY = re.compile(r"(https?://[^?]*)\?.*")


@dataclass(frozen=True)
class Location:
    """An absolute local path, or an fsspec URL with its options. Local paths never import fsspec.

    Its separator is `/`, on Windows too.

    `[`, `*` and `?` are plain characters here. fsspec's `rm`, `get`, `put`, `cat` and `copy` expand them.
    """

    url: str
    options: Mapping[str, Any] | None = None

    @classmethod
    def of(cls, path: str | os.PathLike[str], options: Mapping[str, Any] | None = None) -> Location:
        text = os.fspath(path).removeprefix("file://")
        if not text:  # as an unset shell variable gives; it would mean the current folder
            raise InputError("A path is empty: name a file or folder.")
        if "://" in text:
            return cls(text.rstrip("/"), options)
        # Not resolve(): a link's own name says its format.
        return cls(os.path.abspath(Path(text).expanduser()).replace(os.sep, "/"))  # noqa: PTH100

    def __truediv__(self, name: str) -> Location:
        return replace(self, url=f"{self.url}/{name}")

    def __str__(self) -> str:
        """The path for messages, without any password or signed query."""
        if self.local:
            return self.url
        return _PASSWORD.sub("", _WEB_QUERY.sub(r"\1", self.url)).partition("?versionId=")[0]

    @property
    def local(self) -> bool:
        return "://" not in self.url

    @property
    def path(self) -> Path:
        return Path(str(self))

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def parent(self) -> Location:
        return self.joined("..")

    def joined(self, relative: str) -> Location:
        """A path that starts here, with any "." and ".." worked out."""
        if self.local:
            return Location.of(os.path.join(self.url, relative))  # noqa: PTH118
        protocol, mark, path = self.url.rpartition("://")
        return replace(self, url=protocol + mark + posixpath.normpath(posixpath.join(path, relative)))

    @property
    def filesystem(self) -> tuple[Any, str]:
        """The fsspec file system, and the path within it."""
        import fsspec

        if self.local:  # url_to_fs would cut the name at "::"
            return fsspec.filesystem("file"), self.url
        try:
            return fsspec.url_to_fs(self.url, **(self.options or {}))
        except (ImportError, ValueError) as error:
            raise InputError(f"Cannot reach {self}: {one_line(error)}.") from error

    def exists(self) -> bool:
        if self.local:
            return self.path.exists()
        fs, path = self.filesystem
        fs.invalidate_cache()
        return fs.exists(path)

    def names(self) -> list[str]:
        """What a folder holds; a file holds itself."""
        if not self.exists():
            return []
        fs, path = self.filesystem
        return [entry.rstrip("/").rpartition("/")[2] for entry in fs.ls(path, detail=False)]

    def is_folder(self) -> bool:
        if self.local:
            return self.path.is_dir()
        fs, path = self.filesystem
        return fs.isdir(path)

    def is_zarr(self) -> bool:
        return any((self / name).exists() for name in ("zarr.json", ".zgroup", ".zarray"))

    def entries(self) -> dict[str, bool]:
        """For each name in a folder, whether it is a folder too."""
        if self.local:
            return {entry.name: entry.is_dir() for entry in os.scandir(self.url)}
        fs, path = self.filesystem
        fs.invalidate_cache()
        found = {
            entry["name"].rstrip("/"): entry["type"] == "directory" for entry in fs.ls(path, detail=True)
        }
        return {name.rpartition("/")[2]: folder for name, folder in found.items() if name != path}

    def files(self) -> list[str]:
        """The files in a folder, to any depth, as paths within it."""
        if self.local:
            found = (f"{folder}/{name}" for folder, _, names in os.walk(self.url) for name in names)
            return [file[len(self.url) + 1 :].replace(os.sep, "/") for file in found]
        fs, path = self.filesystem
        fs.invalidate_cache()
        return [file[len(path) + 1 :] for file in fs.find(path) if not file.endswith("/")]

    def open(self) -> IO[bytes]:
        if self.local:
            return self.path.open("rb")
        fs, path = self.filesystem
        return fs.open(path, "rb")

    def remove(self) -> None:
        if not self.exists():
            return
        fs, path = self.filesystem
        if self.local:
            fs.rm(path, recursive=True)  # takes the path literally
            return
        files = fs.find(path)
        # `rm` deletes a thousand objects in one request, but would take some names for patterns.
        if plain := [file for file in files if not glob.has_magic(file)]:
            fs.rm(plain)
        for file in filter(glob.has_magic, files):
            fs.rm_file(file)

    def copy_to(self, other: Location) -> None:
        """Copy a file or a folder, within one file system. A remote Zarr store gets its metadata last."""
        (fs, source), (_, target) = self.filesystem, other.filesystem
        if not self.is_folder():
            fs.cp_file(source, target)
        elif self.local:
            import shutil

            shutil.copytree(source, target, copy_function=shutil.copyfile)
        else:
            files = {*self.files()}
            for group in filter(None, (files - {"zarr.json"}, files & {"zarr.json"})):
                fs.copy([f"{source}/{file}" for file in group], [f"{target}/{file}" for file in group])

    def download(self, folder: str) -> Location:
        """Copy a remote file or folder into a local folder."""
        (fs, path), copy = self.filesystem, Location.of(folder) / self.name
        # An object's name may hold "..", which would lead out of the folder.
        files = [file for file in fs.find(path) if not file.endswith("/") and "/../" not in file[len(path) :]]
        fs.get(files, [copy.url + file[len(path) :] for file in files])
        return copy

    def holds(self, other: Location) -> bool:
        """Whether `other` is this or lies within it, by whatever links or spelling it is reached."""
        outer, inner = self._plain(), other._plain()
        if not (outer.local and inner.local):
            return f"{inner.url}/".startswith(f"{outer.url}/")
        real = inner.path.resolve()
        ways = {real, *real.parents, *inner.path.parents}
        return outer.exists() and any(way.exists() and way.samefile(outer.path) for way in ways)

    def resolved(self) -> PurePath:
        """The same for every link and spelling that leads here. It serves only to compare."""
        plain = self._plain()
        return plain.path.resolve() if plain.local else PurePath(plain.url)

    def _plain(self) -> Location:
        """One spelling for s3://a, s3a://a and simplecache::s3://a."""
        if self.local:
            return self
        from fsspec.registry import known_implementations

        protocol, _, path = str(self).rpartition("::")[2].rpartition("://")
        if protocol in ("", "file", "local"):
            return Location.of(path)
        kind = known_implementations.get(protocol, {}).get("class", protocol)
        return Location(f"{kind}://{path.strip('/')}")

    def store(self, read_only: bool = False) -> Any:
        """A Zarr store rooted here."""
        from zarr.storage import FsspecStore, LocalStore

        if self.local:
            return LocalStore(self.url, read_only=read_only)
        _ = self.filesystem  # a missing protocol package gets its message
        return FsspecStore.from_url(self.url, dict(self.options or {}), read_only=read_only)


def names_store(path: str | os.PathLike[str]) -> bool:
    """Whether an output's name asks for an OME-Zarr store."""
    return str(path).rstrip("/").lower().endswith(".zarr")


def one_line(error: BaseException) -> str:
    """The last line of a library's message, which is where the cause usually stands."""
    return (str(error).strip().splitlines() or [type(error).__name__])[-1].rstrip(".")[:300]


@contextmanager
def reading(name: object) -> Iterator[None]:
    """Turn whatever a library raises on a damaged or unreachable file into an InputError that names it."""
    try:
        yield
    except InputError:
        raise
    except MemoryError as error:
        raise InputError(f"Cannot read {name}: it does not fit in memory, or its header is wrong.") from error
    except Exception as error:
        if getattr(error, "errno", None) == errno.ENOSPC:
            raise
        raise InputError(f"Cannot read {name}: {one_line(error)}.") from error
