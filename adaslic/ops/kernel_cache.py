"""Compiled kernels on disk, in a cache whose damage or absence costs only time.

numba's own cache fails on a damaged file or a full disk, runs damaged machine code, and misses a change to a
formula in another file. Here each signature of a kernel is one file, which starts with its checksum.
"""

import hashlib
import logging
import pickle
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any
from uuid import uuid4

import llvmlite
import numba
import platformdirs
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps

_CHECKSUM_BYTES = 32


class KernelCache(NullCache):
    """One kernel's machine code, in the user's cache folder or, if that cannot be written, in __pycache__."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.name, self.source = function.__name__, Path(function.__code__.co_filename)
        self.digest = _digest(self.source)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        for file in self._files(sig, target_context.codegen()):
            with suppress(Exception):  # whatever is wrong with the file, compiling replaces it
                content = file.read_bytes()
                checksum, code = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
                if checksum == _checksum(file, code):
                    signature, parts = pickle.loads(code)
                    if signature == sig:  # two types can have one name
                        return CompileResult._rebuild(target_context, *parts)
        _say_once("Compiling kernels for this machine; later runs reuse them.")
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        code = dumps((sig, cres._reduce()))
        for file in self._files(sig, cres.codegen):
            draft = file.with_name(uuid4().hex)
            try:
                file.parent.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(_checksum(file, code) + code)
                draft.replace(file)
                return
            except OSError:
                with suppress(OSError):
                    draft.unlink()
        _say_once(
            "The compiled kernels cannot be kept: set NUMBA_CACHE_DIR to a folder that you may write to."
        )

    def _files(self, sig: Any, codegen: Any) -> list[Path]:
        versions = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__
        key = hashlib.sha256(str((self.digest, sig, versions, codegen.magic_tuple())).encode()).hexdigest()
        chosen = numba.config.CACHE_DIR or platformdirs.user_cache_dir("adaslic")  # type: ignore[attr-defined]
        name = f"{self.source.stem}.{self.name}-{key[:16]}.nbc"
        return [Path(chosen, name), self.source.parent / "__pycache__" / name]


def _checksum(file: Path, code: bytes) -> bytes:
    return hashlib.sha256(file.name.encode() + code).digest()


@cache
def _digest(module: Path) -> str:
    """Of a module's source, and that of the modules of `ops` that it imports."""
    source = module.read_bytes()
    imported = re.findall(rb"^from adaslic\.ops\.(\w+) import", source, re.MULTILINE)
    digests = "".join(_digest(Path(__file__).with_name(f"{name.decode()}.py")) for name in imported)
    return hashlib.sha256(source + digests.encode()).hexdigest()


@cache
def _say_once(message: str) -> None:
    logging.getLogger("adaslic").warning(message)
