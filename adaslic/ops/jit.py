"""The one place that holds numba's options.

Kernels are serial and release the GIL, because Dask supplies the threads. They go without `fastmath`,
which may round a loop's vector body and its remainder differently, and so let labels depend on blocks.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

from adaslic.ops.kernel_cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and keep the machine code on disk."""
    compiled = _compile(function, nogil=True)
    compiled._cache = KernelCache(function)  # what `enable_caching` does with numba's own cache
    return compiled


def formula(function: Function) -> Function:
    """Compile a small function that only kernels call, into their loops."""
    return _compile(function, no_cpython_wrapper=True, forceinline=True)


def lean_formula(function: Function) -> Function:
    """A formula that makes and returns no array. It counts no references, which costs more than most sums."""
    return _compile(function, no_cpython_wrapper=True, forceinline=True, _nrt=False)


def _compile(function: Callable[..., Any], **options: Any) -> Any:
    return numba.njit(**{"error_model": "numpy", "no_cfunc_wrapper": True, **options})(function)
