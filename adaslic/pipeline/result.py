"""Supervoxels, with the image that they came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from adaslic.storage.volume import PathLike, Volume


@dataclass(frozen=True, eq=False)
class Result:
    """What `segment` and `open` return.

    Attributes
    ----------
    labels : NumPy or Dask array
        uint32, with the image's spatial shape. Supervoxels are numbered 1..N by first voxel, and 0 marks
        voxels that are outside the mask or not finite.
    n_segments : int
    volume : Volume
        The labels with their geometry.
    image : Volume
    settings : mapping
        The method, its settings, and any that were chosen automatically.
    stages : mapping
        With `keep_stages=True`, the method's steps as arrays of the image's shape: for `adaslic`,
        "filtered" (on the 0..255 scale), "edges", "distance" and "radii" (in the spacing's units). "seeds"
        has a row for each seed: its voxel, then its radius.

    Examples
    --------
    >>> import adaslic
    >>> result = adaslic.segment(np.zeros((20, 20)), 4, method="slic")
    >>> result.n_segments, result.labels.shape
    (4, (20, 20))
    """

    volume: Volume = field(repr=False)
    image: Volume = field(repr=False)
    n_segments: int
    settings: Mapping[str, Any] = field(default_factory=dict)
    extras: Mapping[str, Any] = field(default_factory=dict, repr=False)
    tables: Mapping[str, np.ndarray] = field(default_factory=dict, repr=False)

    @property
    def labels(self) -> Any:
        return self.volume.data

    @property
    def stages(self) -> Mapping[str, Any]:
        return {**self.extras, **{name: table for name, table in self.tables.items() if name == "seeds"}}

    def save(
        self, path: PathLike, overwrite: bool = False, storage_options: Mapping[str, Any] | None = None
    ) -> None:
        """Write the labels with the image's geometry, as NIfTI, NRRD, MetaImage, TIFF or OME-Zarr.

        Examples
        --------
        >>> result.save("labels.nii.gz")  # doctest: +SKIP
        """
        self.volume.save(path, overwrite, storage_options)


def open(
    path: PathLike, name: str = "supervoxels", storage_options: Mapping[str, Any] | None = None
) -> Result:
    """Open the finished result in a store. Its labels are read only as they are needed.

    Examples
    --------
    >>> import adaslic
    >>> made = adaslic.segment(np.zeros((20, 20)), 4, method="slic", out="memory://open.zarr")
    >>> adaslic.open("memory://open.zarr").n_segments
    4
    """
    from adaslic.storage.store import open_store

    stored = open_store(path, name, storage_options)
    attributes = stored.attributes
    return Result(
        stored.labels,
        stored.image,
        attributes["n_segments"],
        attributes["settings"],
        stored.extras,
        stored.tables,
    )
