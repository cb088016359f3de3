"""Dask: blocks, stages, methods, analysis and cohorts.

`diffuse`, `canny` and `distance_transform` offer three of the stages on their own, for Dask arrays.
"""

from importlib import import_module
from typing import Any

__all__ = ["canny", "diffuse", "distance_transform"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'adaslic.pipeline' has no attribute {name!r}")
    return getattr(import_module("adaslic.pipeline.filters"), name)
