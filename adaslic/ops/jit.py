"""The one place that holds numba's options.

Kernels are serial and release the GIL, because Dask supplies the threads. They go without `fastmath`,
which may round a loop's vector body and its remainder differently, and so let labels depend on blocks.
"""

import hashlib
import logging
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
import platformdirs
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and keep the machine code on disk."""
    compiled = _compile(function, nogil=True)
    chosen = numba.config.CACHE_DIR  # type: ignore[attr-defined]
    folder = Path(chosen or platformdirs.user_cache_dir("adaslic")) / _digest(function.__module__)
    numba.config.CACHE_DIR = str(folder)  # type: ignore[attr-defined]
    with suppress(RuntimeError):  # no folder is writable, so each process compiles for itself
        compiled.enable_caching()
    numba.config.CACHE_DIR = chosen  # type: ignore[attr-defined]
    return compiled


def formula(function: Function) -> Function:
    """Compile a small function that only kernels call, into their loops."""
    return _compile(function, no_cpython_wrapper=True, forceinline=True)


def lean_formula(function: Function) -> Function:
    """A formula that makes and returns no array. It counts no references, which costs more than most sums."""
    return _compile(function, no_cpython_wrapper=True, forceinline=True, _nrt=False)


def _compile(function: Callable[..., Any], **options: Any) -> Any:
    return numba.njit(**{"error_model": "numpy", "no_cfunc_wrapper": True, **options})(function)


@cache
def _digest(module: str) -> str:
    """Of a module and those it imports. numba alone would miss a change to a formula in another file."""
    source = Path(__file__).with_name(module.rpartition(".")[2] + ".py").read_bytes()
    imported = re.findall(rb"^from (adaslic\.ops\.\w+) import", source, re.MULTILINE)
    digests = "".join(_digest(name.decode()) for name in imported)
    return hashlib.sha256(source + digests.encode()).hexdigest()[:16]


class _CompileNotice(event.Listener):
    said = False

    def on_start(self, event: Any) -> None:
        if not self.said and event.data["dispatcher"].py_func.__module__.startswith("adaslic."):
            self.said = True
            logging.getLogger("adaslic").warning("Compiling kernels for this machine; later runs reuse them.")

    def on_end(self, event: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
