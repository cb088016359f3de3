"""What each finished stage returned, so that a rerun can replay it."""

import gzip
import pickle
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from adaslic.storage import files
from adaslic.storage.location import Location


class Journal:
    """A file for each stage, numbered in the order in which they run.

    The files are uncompressed gzip, whose checksum exposes one that a power cut has damaged.
    """

    def __init__(self, folder: Location) -> None:
        self.folder, self.number = folder, 0
        self._earlier = {name for name in folder.names() if name.partition("-")[0].isdecimal()}

    @property
    def replaying(self) -> bool:
        """Whether stages of an earlier run are still to come."""
        return bool(self._earlier)

    def forget_rest(self) -> None:
        """Have all stages from here on run again."""
        while self._earlier:
            (self.folder / self._earlier.pop()).remove()

    def recall(self, name: str, work: Callable[[], Any]) -> Any:
        """What this stage returned in an earlier run, or else now."""
        found = self._next(name)
        return self._keep(name, work()) if found is None else found

    def confirm(self, name: str, checksums: list[int]) -> None:
        """Record checksums of the input. If an earlier run had others, its later stages are forgotten."""
        if self._next(name) != checksums:
            self._keep(name, checksums)

    def _next(self, name: str) -> Any:
        self.number += 1
        if (entry := f"{self.number}-{name}") not in self._earlier:
            return None
        self._earlier.remove(entry)
        with (self.folder / entry).open() as raw, gzip.open(raw) as file:
            try:
                summaries = _Unpacker(file).load()
                return None if file.read() else summaries  # reading to the end compares the checksum
            except Exception:  # the run died while it wrote this, or it is not ours
                return None

    def _keep(self, name: str, summaries: Any) -> Any:
        self.forget_rest()
        with files.create(self.folder / f"{self.number}-{name}") as raw, gzip.open(raw, "wb", 0) as file:
            _Packer(file, protocol=5).dump(summaries)
        return summaries


class _Packer(pickle.Pickler):
    """Takes plain containers, numbers, arrays of numbers and our named tuples, and names no function."""

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic):
            data = np.require(np.asarray(value), requirements=["C", "W"]).reshape(-1).view(np.uint8).data
            return "array", value.dtype.str, value.shape, pickle.PickleBuffer(data)
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return "record", type(value).__module__, type(value).__name__, tuple(value)
        return None

    def reducer_override(self, value: Any) -> Any:
        raise TypeError(f"A task returned a {type(value).__name__}; summaries hold arrays and named tuples.")


class _Unpacker(pickle.Unpickler):
    """Others may be able to write to scratch, so nothing in it can import or call anything."""

    def find_class(self, module: str, name: str) -> Any:
        raise pickle.UnpicklingError(f"{module}.{name}")

    def persistent_load(self, saved: Any) -> Any:
        match saved:
            case "array", str(dtype), shape, data:
                return np.frombuffer(data, dtype).reshape(shape)[()]
            case "record", str(module), str(name), values if module.startswith("adaslic."):
                return tuple.__new__(vars(sys.modules[module])[name], values)
        raise pickle.UnpicklingError
