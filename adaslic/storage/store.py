"""The result store: an OME-Zarr image with our labels under labels/NAME."""

from __future__ import annotations

import json
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import zarr

from adaslic.errors import InputError
from adaslic.storage import imagestore, ngff, pyramid
from adaslic.storage.boxes import ZarrView
from adaslic.storage.location import Location, reading
from adaslic.storage.stored import Stored, checked_name, open_store
from adaslic.storage.volume import PathLike, Volume, geometry
from adaslic.storage.write import check_place, refuse_existing

__all__ = ["ResultStore", "Stored", "open_store"]

# Kept stages and tables lie in one of two folders, so that a new result's never touch the old one's.
_FOLDERS = ("extras-a", "extras-b")


class ResultStore:
    """A result on its way into a store. Making one checks that it may be written, and writes nothing.

    Parameters
    ----------
    out : path or URL
        A new store, or one of ours that holds the same image; with `in_place`, the source's own store.
    source : Volume
        The image that is being segmented.
    name : str
        The labels go under labels/NAME.
    overwrite : bool
        Replace a result of this name. It stays readable until the new one is whole.

    Examples
    --------
    >>> store = ResultStore("memory://doc.zarr", Volume(np.zeros((4, 6))))
    >>> store.create_labels(chunks=(4, 6))[:, :3] = 1
    >>> store.publish({"n_segments": 1})
    >>> open_store("memory://doc.zarr").attributes["n_segments"]
    1
    """

    def __init__(
        self,
        out: PathLike,
        source: Volume,
        name: str = "supervoxels",
        overwrite: bool = False,
        in_place: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.root = Location.of(out, storage_options)
        self.source, self.name, self.overwrite, self.in_place = (
            source,
            checked_name(name),
            overwrite,
            in_place,
        )
        self._labels: ZarrView | None = None
        self._kept: dict[str, list[str]] = {"extras": [], "tables": []}
        self._begun = False
        with reading(self.root):
            parent = self._own_layout() if in_place else self._new_layout()
            self._root_attrs = ngff.attributes(self.root)
            self._fresh = not in_place and not imagestore.level_paths(self._root_attrs)
            self.group = self.root / "labels" / name
            self._check_name()
            if not (in_place or self._fresh) and not self._may_hold_source():
                self._check_image_replaceable()
        self._layout = self._label_layout(parent)

    def _own_layout(self) -> ngff.Layout:
        view = self.source.stored
        if not (isinstance(view, ngff.LevelView) and self.root.holds(view.root)):
            raise InputError("--in-place adds labels to the input, which must be one OME-Zarr image.")
        self.root = view.root
        check_place(self.root, ())
        return view.layout

    def _new_layout(self) -> ngff.Layout:
        view = self.source.stored
        if isinstance(view, ngff.LevelView) and self.root.holds(view.root):
            raise InputError(
                f"{self.root} is the input: pass --in-place to add labels to it, or choose another."
            )
        check_place(self.root, self.source.sources)
        if not imagestore.is_vacant(self.root):
            record = ngff.own(ngff.attributes(self.root), self.root)
            if not (record.get("role") or record.get("unfinished")):
                refuse_existing(self.root, ours=False, overwrite=self.overwrite)
        return imagestore.layout_for(self.source)

    def _check_name(self) -> None:
        attrs = ngff.attributes(self.group)
        record = ngff.own(attrs, self.group)
        self._replacing = self.name in ngff.label_names(self.root) and not record.get("unfinished")
        if self._replacing or not (record or imagestore.is_vacant(self.group)):
            refuse_existing(self.group, bool(record), self.overwrite)
        self._prefix = imagestore.free_prefix(attrs) if self._replacing else ""
        self._folder = _FOLDERS[self._replacing and record["folder"] == _FOLDERS[0]]

    def _stored_image(self) -> ZarrView:
        return ZarrView(
            ngff.open_node(self.root / imagestore.level_paths(self._root_attrs)[0]), str(self.root)
        )

    def _may_hold_source(self) -> bool:
        """Whether the store's image has the source's grid and, as far as is cheap to see, its voxels."""
        source, copy = self.source, self._stored_image()
        if copy.shape != source.data.shape or self._root_attrs["adaslic"]["geometry"] != geometry(source):
            return False
        if isinstance(source.data, np.ndarray):
            return pyramid.same_voxels(source, copy, pyramid.on_threads)
        middle = tuple(slice(n // 2, n // 2 + 16) for n in copy.shape)
        return source.stored is None or np.array_equal(source.stored[middle], copy[middle], equal_nan=True)

    def _check_image_replaceable(self) -> None:
        others = [name for name in ngff.label_names(self.root) if name != self.name]
        if others or self._root_attrs["adaslic"]["role"] != "result":
            labelled = f", with the labels {', '.join(others)}" if others else ""
            raise InputError(f"{self.root} holds another image{labelled}: choose another output.")

    def _label_layout(self, parent: ngff.Layout) -> ngff.Layout:
        """The parent's axes and levels. Its channels collapse to one, and its time axis stays."""
        lead = self.source.channel_axis is not None
        channel = parent.axes[0] if lead else None
        shapes = [tuple(1 if i == channel else n for i, n in enumerate(shape)) for shape in parent.shapes]
        keys = ("version", "axes", "datasets", "coordinateTransformations")
        multiscale = {key: parent.multiscale[key] for key in keys if key in parent.multiscale}
        return replace(
            parent, multiscale=multiscale | {"name": self.name}, shapes=shapes, axes=parent.axes[lead:]
        )

    def begin(self) -> None:
        """Mark the place as an unfinished result of ours. The methods that write call this themselves."""
        if self._begun:
            return
        self._begun = True
        if self._fresh:
            ngff.put_attributes(self.root, ngff.stamp(unfinished=True))
        if not self._replacing:
            ngff.put_attributes(self.group, ngff.stamp(unfinished=True), self._layout.zarr_format)
        elif not self.in_place:
            self._rejoin_image()
        self._remove_drafts()

    def _rejoin_image(self) -> None:
        """A run killed while it swapped images leaves the root at one and the result at the other."""
        path = ngff.attributes(self.group)["adaslic"]["image"]["path"]
        if path not in imagestore.level_paths(self._root_attrs):
            image = open_store(self.root.url, self.name, self.root.options).image
            imagestore.put_image(image, self.root, path.removesuffix("0"), "result")
            self._root_attrs = ngff.attributes(self.root)

    def create_labels(self, chunks: Sequence[int]) -> ZarrView:
        """The empty uint32 label array, indexed (z,) y, x. Tasks that run at once must write whole chunks."""
        self.begin()
        self._labels = self._layout.create_level(self.group / f"{self._prefix}0", 0, np.uint32, chunks, True)
        return self._labels

    def create_extra(self, name: str, shape: Sequence[int], dtype: Any, chunks: Sequence[int]) -> ZarrView:
        """An empty array for a kept stage."""
        return self._create("extras", name, shape, dtype, chunks)

    def put_table(self, name: str, table: np.ndarray) -> None:
        """Keep a small array with the result."""
        chunks = (1 << 18, *table.shape[1:])[: table.ndim]
        self._create("tables", name, table.shape, table.dtype, chunks).array[...] = table

    def _create(
        self, kind: str, name: str, shape: Sequence[int], dtype: Any, chunks: Sequence[int]
    ) -> ZarrView:
        self.begin()
        folder, zarr_format = self.group / self._folder, self._layout.zarr_format
        if not any(self._kept.values()):
            ngff.put_attributes(folder, {}, zarr_format)
        self._kept[kind].append(checked_name(name))
        return ZarrView(
            ngff.create_array(folder / name, shape, dtype, chunks, False, zarr_format), str(folder)
        )

    def publish(
        self,
        attributes: Mapping[str, Any],
        compute: pyramid.Compute = pyramid.on_threads,
        image: Volume | None = None,
        labels: Any = None,
    ) -> None:
        """Write the image and the pyramids, and make the result visible.

        Parameters
        ----------
        attributes : mapping
            JSON values to keep with the result, such as its settings.
        compute : callable
            Runs Dask collections and returns their results, as `dask.compute` does.
        image : Volume, optional
            A copy of the source that is quicker to read, such as one in scratch.
        labels : array, optional
            Likewise, a copy of the labels that were written.
        """
        assert self._labels is not None, "create_labels comes first"
        attributes = json.loads(json.dumps(attributes, default=lambda value: value.tolist()))
        image = replace(image or self.source, **geometry(self.source))
        new_image = self._fresh or not (self.in_place or self._holds(image, compute))
        image_prefix = imagestore.free_prefix(self._root_attrs)
        if new_image:
            imagestore.write_levels(image, self.root, image_prefix, compute)
        levels = [self._labels if labels is None else labels]
        for i in range(1, len(self._layout.shapes)):
            where, chunks = self.group / f"{self._prefix}{i}", pyramid.chunks_for(self.source.shape)
            levels.append(self._layout.create_level(where, i, np.uint32, chunks, True))
        pyramid.shrink_levels(levels, True, compute)

        def point_at_labels(prefix: str) -> None:
            self._prefix = prefix
            self._put_labels(attributes)

        def point_at_image(prefix: str) -> None:
            imagestore.put_image(
                image, self.root, prefix, self._root_attrs.get("adaslic", {}).get("role", "result")
            )
            self._put_labels(attributes)

        if self._replacing:
            self._begun = False  # from here on metadata may point at the drafts, so they must stay
        point_at_image(image_prefix) if new_image else self._put_labels(attributes)
        self._list_name()
        self._begun = False
        imagestore.settle(self.group, len(levels), point_at_labels)
        if not self.in_place and ngff.label_names(self.root) == [self.name]:
            imagestore.settle(self.root, len(levels), point_at_image)
        (self.group / _FOLDERS[self._folder == _FOLDERS[0]]).remove()
        self._consolidate()

    def _holds(self, image: Volume, compute: pyramid.Compute) -> bool:
        if self._may_hold_source() and (
            isinstance(self.source.data, np.ndarray)
            or pyramid.same_voxels(image, self._stored_image(), compute)
        ):
            return True
        self._check_image_replaceable()
        return False

    def _put_labels(self, attributes: Mapping[str, Any]) -> None:
        layout = self._layout
        view = self.source.stored if self.in_place else None
        # The result names its own image array, so one write switches to both.
        image = {
            "path": view.path if view else imagestore.level_paths(ngff.attributes(self.root))[0],
            "axes": list(view.axes if view else range(self.source.data.ndim)),
            "fixed": list(layout.fixed),
        }
        version = {"version": layout.multiscale.get("version", "0.4")} if layout.zarr_format == 2 else {}
        keys = {
            "multiscales": [layout.with_paths(self._prefix)],
            "image-label": {**version, "source": {"image": "../../"}},
        }
        record = ngff.stamp(
            attributes=attributes,
            geometry=geometry(self.source),
            spacing=list(self.source.spacing),
            image=image,
            folder=self._folder,
            **self._kept,
        )
        ngff.put_attributes(self.group, ngff.wrapped(keys, layout.zarr_format) | record, layout.zarr_format)

    def _list_name(self) -> None:
        names, zarr_format = ngff.label_names(self.root), self._layout.zarr_format
        if self.name not in names:
            attrs = ngff.attributes(self.root / "labels")
            listed = {**attrs.get("ome", {}), "labels": [*names, self.name]}
            if "labels" in attrs:  # some writers of 0.5 keep the list where 0.4 had it
                attrs["labels"] = listed["labels"]
            ngff.put_attributes(self.root / "labels", attrs | ngff.wrapped(listed, zarr_format), zarr_format)

    def _consolidate(self) -> None:
        """Readers trust a store's summary of its metadata, so one that exists must learn of the labels."""
        if self.in_place and zarr.open_group(self.root.store(), mode="r").metadata.consolidated_metadata:
            with warnings.catch_warnings(action="ignore"):
                zarr.consolidate_metadata(self.root.store())

    def _remove_drafts(self) -> None:
        imagestore.remove_levels(self.group, self._prefix)
        (self.group / self._folder).remove()

    def discard(self) -> None:
        """Remove what this run wrote, unless it has been published."""
        if not self._begun:
            return
        self._begun = False
        if self._fresh and not ngff.label_names(self.root):
            for name in sorted(self.root.names(), key="zarr.json".__eq__):  # the mark of ours goes last
                if not name.startswith(".adaslic"):  # a lock and scratch are their owner's to remove
                    (self.root / name).remove()
            if not self.root.names():
                self.root.remove()
            return
        if not self.in_place:
            imagestore.remove_levels(self.root, imagestore.free_prefix(ngff.attributes(self.root)))
        if self._replacing:
            self._remove_drafts()
        elif self.name not in ngff.label_names(self.root):
            self.group.remove()
            if not (self.root / "labels").names():
                (self.root / "labels").remove()
