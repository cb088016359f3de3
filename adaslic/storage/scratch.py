"""Work in progress: a folder of uncompressed Zarr arrays that one run owns."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import fsspec
import zarr


class Scratch:
    def __init__(self, url: str, storage_options: Mapping[str, Any] | None = None) -> None:
        self.options = dict(storage_options or {})
        self.files, self.path = fsspec.url_to_fs(url, **self.options)
        self.url = url if "://" in url else self.path
        self.made = 0

    def create(self, name: str, shape: tuple[int, ...], dtype: Any, chunks: tuple[int, ...]) -> Any:
        self.made += 1
        name = f"{self.made}-{name}"
        return zarr.create_array(
            f"{self.url}/{name}",
            shape=shape,
            dtype=dtype,
            chunks=chunks,
            compressors=None,
            chunk_key_encoding={"name": "default", "separator": "."},
            config={"write_empty_chunks": True},
            storage_options=self.options or None,
            overwrite=True,
        )

    def clear(self) -> None:
        with suppress(FileNotFoundError):
            self.files.rm(self.path, recursive=True)
