"""An uncompressed Zarr array whose chunks are read and written directly.

zarr-python reads whole chunks, and copies them several times. A memory map touches only the pages that hold
the voxels, so a chunk can be as large as a block and its neighbours still read thin halos cheaply.

Nothing waits for the disk, so a power cut can leave zeros in a chunk that was written. Each chunk ends
in a checksum, which a run that resumes compares once.
"""

import itertools
import json
import math
import mmap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
from isal.isal_zlib import crc32

from adaslic.storage import files
from adaslic.storage.boxes import Box, BoxReader
from adaslic.storage.location import Location

_SUM_BYTES = 4


class DamagedScratch(OSError):
    """A chunk that a finished stage wrote is gone, or cut short."""


class ChunkFiles(BoxReader):
    """Writes cover whole chunks. A chunk appears all at once, and one that is missing is an error, not 0."""

    def __init__(self, location: Location, shape: Sequence[int], dtype: Any, chunks: Sequence[int]) -> None:
        self.location, self.shape, self.chunks = location, tuple(shape), tuple(chunks)
        self.dtype = np.dtype(dtype).newbyteorder("<")

    def create(self) -> None:
        """Write the metadata. Chunks that are there stay."""
        metadata = {
            "zarr_format": 3,
            "node_type": "array",
            "shape": self.shape,
            "data_type": self.dtype.name,
            "fill_value": self.dtype.type(0).item(),
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": self.chunks}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
            "codecs": [
                {"name": "bytes", "configuration": {"endian": "little"}},
                {"name": "numcodecs.crc32", "configuration": {"location": "end"}},
            ],
        }
        files.write(self.location / "zarr.json", json.dumps(metadata, default=int).encode())

    @property
    def _chunk_bytes(self) -> int:
        return math.prod(self.chunks) * self.dtype.itemsize

    def written(self) -> list[str]:
        """The names of the chunks that are there."""
        return [name for name in self.location.names() if name.startswith("c.")]

    def is_intact(self, name: str) -> bool:
        """Whether a chunk still holds what was written."""
        try:
            chunk = memoryview(next(self._load([name])))
        except ValueError:  # an empty file cannot be mapped
            return False
        return chunk[self._chunk_bytes :] == _checksum(chunk[: self._chunk_bytes])

    def _parts(self, box: Box) -> list[tuple[str, Box, Box]]:
        """Each chunk that a box touches, with the voxels they share as a box of the one and of the other."""
        axes = []
        for span, side in zip(box, self.chunks, strict=True):
            starts = range(span.start // side * side, span.stop, side)
            shared = [(start, max(start, span.start), min(start + side, span.stop)) for start in starts]
            axes.append(
                [
                    (start // side, slice(a - start, b - start), slice(a - span.start, b - span.start))
                    for start, a, b in shared
                ]
            )
        parts = (zip(*part, strict=True) for part in itertools.product(*axes))
        return [(".".join(["c", *map(str, index)]), inner, outer) for index, inner, outer in parts]

    def read(self, box: Box) -> np.ndarray:
        out = np.empty([span.stop - span.start for span in box], self.dtype)
        parts = self._parts(box)
        try:
            for (_, inner, outer), chunk in zip(parts, self._load([part[0] for part in parts]), strict=True):
                voxels = np.frombuffer(chunk, self.dtype, math.prod(self.chunks))
                out[outer] = voxels.reshape(self.chunks)[inner]
        except (FileNotFoundError, ValueError) as error:
            raise DamagedScratch(f"Part of {self.location} is missing: run the command again.") from error
        return out[tuple(slice(None, None, span.step) for span in box)]

    def _load(self, names: list[str]) -> Iterator[Any]:
        if not self.location.local:
            fs, folder = self.location.filesystem
            for batch in range(0, len(names), 32):
                paths = [f"{folder}/{name}" for name in names[batch : batch + 32]]
                for chunk in fs.cat_ranges(paths, None, None):
                    if isinstance(chunk, Exception):
                        raise chunk
                    yield chunk
            return
        for name in names:
            with Path(self.location.url, name).open("rb", buffering=0) as file:
                yield mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def __setitem__(self, key: Any, values: np.ndarray) -> None:
        spans = self._picks(key)
        ends = zip(spans, self.chunks, self.shape, strict=True)
        assert all(s.start % side == 0 and (s.stop % side == 0 or s.stop == n) for s, side, n in ends)
        parts = self._parts(tuple(slice(span.start, span.stop) for span in spans))
        chunks = ((name, self._padded(values[outer])) for name, _, outer in parts)
        if self.location.local:
            for name, chunk in chunks:
                self._put(Path(self.location.url, name), chunk)
        else:
            fs, folder = self.location.filesystem
            whole = ((name, chunk.tobytes().ljust(self._chunk_bytes, b"\0")) for name, chunk in chunks)
            fs.pipe({f"{folder}/{name}": data + _checksum(data) for name, data in whole})

    def _padded(self, values: np.ndarray) -> np.ndarray:
        """As the chunk's first bytes. Zeros at the very end are left to the file system."""
        first = next((axis for axis, side in enumerate(self.chunks) if side > 1), 0) + 1
        if values.shape[first:] == self.chunks[first:]:
            return np.ascontiguousarray(values, self.dtype)
        chunk = np.zeros(values.shape[:first] + self.chunks[first:], self.dtype)
        chunk[tuple(map(slice, values.shape))] = values
        return chunk

    def _put(self, path: Path, chunk: np.ndarray) -> None:
        # A retried task may write a chunk that the next stage has already mapped.
        draft = path.with_name(f"{uuid4().hex}.partial")
        try:
            with draft.open("xb") as file:
                file.write(data := chunk.reshape(-1).view(np.uint8).data)
                file.seek(self._chunk_bytes)
                file.write(_checksum(data, bytes(self._chunk_bytes - len(data))))
            draft.replace(path)
        except BaseException:
            with suppress(OSError):
                draft.unlink()
            raise


def _checksum(data: Any, padding: bytes = b"") -> bytes:
    return crc32(padding, crc32(data)).to_bytes(_SUM_BYTES, "little")
