"""Supervoxels, with the image that they came from."""

from __future__ import annotations

import base64
import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from adaslic.pipeline.checks import check_count, is_per_channel
from adaslic.storage.location import names_store
from adaslic.storage.volume import PathLike, Volume

if TYPE_CHECKING:
    import pandas as pd

    from adaslic.pipeline.analysis.preview import Picture
    from adaslic.pipeline.compute import Compute


@dataclass(frozen=True, eq=False)
class Result:
    """What `segment`, `open` and `from_labels` return.

    Attributes
    ----------
    labels : NumPy or Dask array
        uint32, with the image's spatial shape. Supervoxels are numbered 1..N by first voxel, and 0 marks
        voxels that are outside the mask or not finite. `from_labels` keeps the ids and type that it is given.
    n_segments : int
    volume : Volume
        The labels with their geometry.
    image : Volume or None
        None only for labels that were given without one.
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
    image: Volume | None = field(repr=False)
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

    @property
    def ids(self) -> np.ndarray:
        """The labels in use, in order. This is the order of `features`, `paint` and `edge_index`."""
        return self.tables["ids"] if "ids" in self.tables else np.arange(1, self.n_segments + 1)

    def features(
        self,
        images: Mapping[str, Any] | None = None,
        *,
        quantiles: Sequence[float] | float = (),
        truth: Any = None,
        compute: Compute | None = None,
    ) -> pd.DataFrame:
        """Measure each supervoxel: a table indexed by label.

        Its columns are `voxels`, `volume`, `centroid_z/y/x` in voxels, `world_x/y/z` in RAS+ mm, the bounds
        `start_z/y/x` and `stop_z/y/x`, and `mean`, `std`, `min` and `max` in the image's own units. With
        several channels these are `mean_0`, `mean_1` and so on. Values that are not finite are left out.

        Parameters
        ----------
        images : mapping, optional
            Other images to measure, resampled through their affines. {"adc": path} adds `adc_mean` and so on.
        quantiles : sequence of float
            Between 0 and 1. (0.1, 0.5) adds `q10` and `q50` for every channel.
        truth : array, Volume or path, optional
            A segmentation. It adds `majority`, and `fraction_C` for each class C.
        compute : Compute, optional

        Examples
        --------
        >>> import adaslic
        >>> result = adaslic.from_labels(np.array([[1, 1, 2], [1, 2, 2]]), np.array([[1, 2, 7], [6, 8, 9]]))
        >>> result.features(quantiles=0.5)[["voxels", "mean", "q50"]].loc[1].tolist()
        [3.0, 3.0, 2.0]
        """
        from adaslic.pipeline.analysis.features import features

        return features(self.volume, self.ids, self.image, images, quantiles, truth, compute)

    def adjacency(self, *, compute: Compute | None = None) -> pd.DataFrame:
        """A row for each pair of supervoxels that share a face, in order of `label_a` < `label_b`.

        `faces` counts the shared voxel faces and `area` adds them up, in mm² (mm in 2D). `contrast` is the
        mean absolute step in value across them, weighted by area. Several channels give `contrast_0`
        and so on.

        Examples
        --------
        >>> import adaslic
        >>> result = adaslic.from_labels(np.array([[1, 1, 2], [1, 2, 2]]), np.array([[1, 2, 7], [6, 8, 9]]))
        >>> result.adjacency().round(1).to_dict("records")
        [{'label_a': 1, 'label_b': 2, 'faces': 3, 'area': 3.0, 'contrast': 4.3}]
        """
        from adaslic.pipeline.analysis.adjacency import adjacency

        return adjacency(self.volume, self.ids, self.image, compute)

    def edge_index(self, pairs: pd.DataFrame | None = None) -> np.ndarray:
        """The graph as a (2, 2E) int64 array of 0-based rows of `features`, as PyTorch Geometric takes it.

        The E rows of `pairs`, by default `adjacency()`, come first, and then the same rows reversed.

        Examples
        --------
        >>> import adaslic
        >>> adaslic.from_labels(np.array([[5, 9, 7]])).edge_index().tolist()
        [[0, 1, 2, 2], [2, 2, 0, 1]]
        """
        from adaslic.pipeline.analysis.adjacency import edge_index

        return edge_index(self.ids, self.adjacency() if pairs is None else pairs)

    def adjacency_matrix(self, pairs: pd.DataFrame | None = None, weight: str = "area") -> Any:
        """The graph as a symmetric SciPy `csr_array`, in the order of the rows of `features`.

        Its values are the column `weight` of `pairs`, which is by default `adjacency()`.

        Examples
        --------
        >>> import adaslic
        >>> adaslic.from_labels(np.array([[5, 9]]), spacing=(2, 1)).adjacency_matrix().toarray().tolist()
        [[0.0, 2.0], [2.0, 0.0]]
        """
        from adaslic.pipeline.analysis.adjacency import adjacency_matrix

        return adjacency_matrix(self.ids, self.adjacency() if pairs is None else pairs, weight)

    def paint(
        self,
        values: Any,
        fill: float = 0,
        *,
        out: PathLike | None = None,
        overwrite: bool = False,
        compute: Compute | None = None,
    ) -> Volume:
        """Give each voxel its supervoxel's value, in a Volume with the image's geometry.

        Over a store the Volume is lazy, and is painted block by block as it is read or saved.

        Parameters
        ----------
        values : Series, DataFrame, dict or array
            A number for each supervoxel, or a row of them to get channels. A Series, DataFrame or dict is
            matched by label, and an array is in the order of `features`. Every label needs a value.
        fill : float
            The value outside all supervoxels.
        out : path or URL, optional
            Also save it here. From a store into a .zarr, the work goes to the cluster if there is one.
        overwrite : bool
            Replace an earlier `out`.
        compute : Compute, optional

        Examples
        --------
        >>> import adaslic
        >>> adaslic.from_labels(np.array([[0, 9, 5]])).paint({9: 1, 5: 2}).data.tolist()
        [[0, 1, 2]]
        """
        from adaslic.pipeline.analysis.paint import paint, save_painted

        painted = paint(self.volume, self.ids, values, fill, compute)
        if out is not None:
            save_painted(painted, out, overwrite, compute)
        return painted

    def merge(self, n: int, *, compute: Compute | None = None) -> Result:
        """Exactly `n` coarser supervoxels, each a union of these, without segmenting again.

        Similar neighbours merge first, and the levels nest: `merge(100)` is a union of `merge(500)`. It
        works on the result of any method, and of `from_labels`. Over a store the new labels are lazy;
        `save` keeps them. Islands of a mask, and the slices of `per_slice`, never merge, so an `n` below
        their number is refused.

        Examples
        --------
        >>> import adaslic
        >>> fine = adaslic.from_labels(np.array([[1, 2, 3, 4]]), np.array([[10, 11, 12, 90]]))
        >>> fine.merge(2).labels.tolist()
        [[1, 1, 1, 2]]
        """
        from adaslic.pipeline.analysis.merge import coarser
        from adaslic.pipeline.analysis.paint import paint

        check_count("n", n)
        names = coarser(self.volume, self.ids, self.image, self.settings, int(n), compute)
        labels = paint(self.volume, self.ids, names, 0, compute, np.uint32)
        return Result(labels, self.image, int(n), {**self.settings, "merged_from": self.n_segments})

    def preview(
        self,
        path: PathLike | None = None,
        *,
        at: Sequence[int] | None = None,
        pixels: int = 512,
        window: Sequence[float] | None = None,
        channel: int | None = None,
        overwrite: bool = False,
    ) -> Picture:
        """Draw three planes with outlines, or one in 2D, reading only those planes.

        Parameters
        ----------
        path : path or URL, optional
            A .png file to write.
        at : sequence of int, optional
            The (z, y, x) voxel that the planes pass through. By default the middle one, or the middle of the
            labels if that misses them.
        pixels : int
            The longest side of a plane.
        window : (low, high), optional
            The values shown as black and white. By default the channel's window in `segment`, if it had one.
        channel : int, optional
            The channel to show. By default the first, or all three of an 8-bit colour image.
        overwrite : bool
            Replace an earlier preview.

        Returns
        -------
        Picture
            With `.png` bytes and `.pixels`. It shows itself in a notebook.

        Examples
        --------
        >>> import adaslic
        >>> adaslic.segment(np.zeros((20, 40)), 8, method="slic").preview(pixels=200).pixels.shape
        (100, 200, 3)
        """
        from adaslic.pipeline.analysis.preview import preview
        from adaslic.storage.documents import PICTURES, check_document, put_document

        out = None if path is None else check_document(path, PICTURES, overwrite, self.volume.sources)
        if window is None:
            used: Any = self.settings.get("window")
            window = dict(enumerate(used)).get(channel or 0) if is_per_channel(used) else used
        picture = preview(self.volume, self.ids, self.image, at, pixels, window, channel)
        if out:
            put_document(out, picture.png)
        return picture

    def _repr_html_(self) -> str:
        picture = base64.b64encode(self.preview(pixels=320).png).decode()
        method = f" by {html.escape(str(self.settings['method']))}" if "method" in self.settings else ""
        shape = " × ".join(map(str, self.volume.shape))
        return (
            f"<p>{self.n_segments:,} supervoxels{method} in {shape} voxels</p>"
            f'<img alt="Planes with the outlines of the supervoxels" src="data:image/png;base64,{picture}">'
        )

    def save(
        self,
        path: PathLike,
        overwrite: bool = False,
        storage_options: Mapping[str, Any] | None = None,
        *,
        name: str = "supervoxels",
        compute: Compute | None = None,
    ) -> None:
        """Write the labels with the image's geometry, as NIfTI, NRRD, MetaImage or TIFF; or write a store.

        A path that ends in .zarr gets the whole result, which `adaslic.open` reopens: an OME-Zarr image with
        the labels under labels/NAME, and the settings, stages and tables.

        Examples
        --------
        >>> import adaslic
        >>> adaslic.segment(np.zeros((20, 20)), 4, method="slic").save("memory://saved.zarr")
        >>> adaslic.open("memory://saved.zarr").settings["method"]
        'slic'
        """
        if not names_store(path):
            return self.volume.save(path, overwrite, storage_options)
        from adaslic.pipeline.analysis.keep import keep

        keep(self, path, name, overwrite, storage_options, compute)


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
        None if attributes.get("bare") else stored.image,
        attributes["n_segments"],
        attributes["settings"],
        stored.extras,
        stored.tables,
    )
