"""Noticing chunks that are missing or cut short.

Zarr reads a missing chunk as zeros. We leave out chunks that hold only zeros, so that the time to write
follows the mask. Each finished array therefore says in its attributes which chunks it has.
"""

import base64
import math
import re
import zlib
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import zarr
from zarr.core.sync import collect_aiterator
from zarr.storage import StorePath, WrapperStore

_RECORD = "adaslic_chunks"
_CHUNK_KEY = re.compile(r"c|(c/)?\d+(/\d+)*")
_BLOSC_LENGTH = slice(12, 16)  # where Blosc's header states the length of the whole chunk


def present_chunks(array: Any) -> np.ndarray:
    """For each chunk of an array that we wrote, whether its file is there."""
    present = np.zeros(array.cdata_shape, bool)
    for key in filter(_CHUNK_KEY.fullmatch, collect_aiterator(array.store.list())):
        present[_position(key, array.ndim)] = True
    return present


def record_chunks(array: Any) -> None:
    """Store which chunks a finished array has."""
    array.update_attributes(_record(present_chunks(array)))


def has_record(array: Any) -> bool:
    # Another tool may have copied the attributes to an array with other chunks.
    return array.attrs.get(_RECORD, {}).get("grid") == list(array.cdata_shape) and array.shards is None


def lacks_chunks(array: Any) -> bool:
    """Whether any recorded chunk is gone. This lists the array's files, and reads none."""
    return has_record(array) and bool((_recorded(array) > present_chunks(array)).any())


def expecting(array: Any, chunks: np.ndarray) -> Any:
    """The array as if it had recorded these chunks. Nothing is written."""
    metadata = replace(array.metadata, attributes={**array.attrs, **_record(chunks)})
    return zarr.Array(zarr.AsyncArray(metadata, array.store_path))


def checked(array: Any, store: Any) -> Any:
    """The array in `store`, for reading. It raises OSError for a chunk that is missing or cut short."""
    path = StorePath(_CheckedStore(store, array), array.path)
    return zarr.Array(zarr.AsyncArray(array.metadata, path))


def _record(chunks: np.ndarray) -> dict[str, Any]:
    bits = base64.b64encode(zlib.compress(np.packbits(chunks).tobytes())).decode()
    return {_RECORD: {"grid": list(chunks.shape), "written": bits}}


def _recorded(array: Any) -> np.ndarray:
    packed = np.frombuffer(zlib.decompress(base64.b64decode(array.attrs[_RECORD]["written"])), np.uint8)
    return np.unpackbits(packed, count=math.prod(array.cdata_shape)).reshape(array.cdata_shape)


def _position(key: str, ndim: int) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", key)[-ndim:] if ndim else ()))


class _CheckedStore(WrapperStore):
    def __init__(self, store: Any, array: Any) -> None:
        super().__init__(store)
        self.array = array
        last = type(array.compressors[-1]).__name__ if array.compressors and array.shards is None else ""
        self.blosc = last.startswith("Blosc")

    @cached_property
    def written(self) -> np.ndarray:
        return _recorded(self.array)

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        return self._check(key, await self._store.get(key, prototype, byte_range))

    def get_sync(self, key: str, **options: Any) -> Any:
        return self._check(key, self._store.get_sync(key, **options))

    def _check(self, key: str, chunk: Any) -> Any:
        if chunk is None:
            damaged = has_record(self.array) and self.written[_position(key, self.array.ndim)]
        else:  # Blosc trusts its header, and would crash the process by reading past the end
            stated = int.from_bytes(chunk[_BLOSC_LENGTH].to_bytes(), "little")
            damaged = self.blosc and not 0 < stated <= len(chunk)
        if damaged:
            fault = "missing" if chunk is None else "cut short"
            raise OSError(f"{key} is {fault}, so the store is damaged: copy it again, or make it again")
        return chunk
