"""Fast, adaptive supervoxels for 2D and 3D medical images."""

from importlib import import_module
from typing import Any

from adaslic.storage.forks import reset_dask_after_forks

__version__ = "0.2.0"

# Names load on first use, so that importing the package costs nothing.
_HOMES = {
    "InputError": "errors",
    "segment": "pipeline.segment",
    "batch": "pipeline.cohort.batch",
    "plan": "pipeline.segment",
    "Plan": "pipeline.plan",
    "open": "pipeline.result",
    "from_labels": "pipeline.analysis.foreign",
    "evaluate": "pipeline.analysis.evaluate",
    "dice": "pipeline.analysis.dice",
    "compare": "pipeline.analysis.compare",
    "Result": "pipeline.result",
    "Compute": "pipeline.compute",
    "AdaSLIC": "pipeline.settings",
    "Canny": "pipeline.settings",
    "Diffusion": "pipeline.settings",
    "Refined": "pipeline.settings",
    "SLIC": "pipeline.settings",
    "LTriDP": "pipeline.settings",
    "DBSCAN": "pipeline.settings",
    "Volume": "storage.volume",
    "read": "storage.read",
}
__all__ = list(_HOMES)

reset_dask_after_forks()


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'adaslic' has no attribute {name!r}")
    return getattr(import_module(f"adaslic.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
