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
from adaslic.storage.chunkcheck import record_chunks
from adaslic.storage.location import Location, reading
from adaslic.storage.stored import Stored, checked_name, open_store
from adaslic.storage.volume import PathLike, Volume, geometry, plain_affine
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
        self._arrays: list[ZarrView] = []  # kept stages and tables
        self._level = 0  # of the pyramid, at which the source lies
        self._begun = False
        with reading(self.root):
            parent = self._own_layout() if in_place else self._new_layout()
            self._root_attrs = ngff.attributes(self.root)
            self._fresh = not in_place and not ngff.level_paths(self._root_attrs)
            self.group = self.root / "labels" / name
            self._check_inputs()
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
        layout = view.whole_layout()
        self._level = len(layout.shapes) - len(view.layout.shapes)
        return layout

    def _new_layout(self) -> ngff.Layout:
        view = self.source.stored
        if isinstance(view, ngff.LevelView) and self.root.holds(view.root):
            raise InputError(
                f"{self.root} is the input: pass --in-place to add labels to it, or choose another."
            )
        check_place(self.root, [source.url for source in self._sources if not self.root.holds(source)])
        if not imagestore.is_vacant(self.root):
            record = ngff.own(ngff.attributes(self.root), self.root)
            if not (record.get("role") or record.get("unfinished")):
                refuse_existing(self.root, ours=False, overwrite=self.overwrite)
        return imagestore.layout_for(self.source)

    @property
    def _sources(self) -> list[Location]:
        return [Location.of(source, self.root.options) for source in self.source.sources]

    def _check_inputs(self) -> None:
        """An input, such as a mask, may lie in a part of the store that is sure to stay."""
        replaced = self.root if self._fresh or self._image_replaceable() else self.group
        if any(map(replaced.holds, self._sources)):
            raise InputError(f"{replaced} is an input, or holds one: choose another output or --name.")

    def _check_name(self) -> None:
        attrs = ngff.attributes(self.group)
        record = ngff.own(attrs, self.group)
        self._replacing = self.name in ngff.label_names(self.root) and not record.get("unfinished")
        if self._replacing or not (record or imagestore.is_vacant(self.group)):
            refuse_existing(self.group, bool(record), self.overwrite)
        self._prefix = imagestore.free_prefix(attrs) if self._replacing else ""
        self._folder = _FOLDERS[self._replacing and record["folder"] == _FOLDERS[0]]

    def _stored_image(self) -> ZarrView:
        return ZarrView(ngff.open_level(self.root, ngff.level_paths(self._root_attrs)[0]), str(self.root))

    def _may_hold_source(self) -> bool:
        """Whether the store's image has the source's grid and, as far as is cheap to see, its voxels."""
        source, copy = self.source, self._stored_image()
        record, wanted = self._root_attrs["adaslic"], geometry(source)
        # Format 1 took some sizes for mm, and some files for placed, that do not say so.
        compared = ["affine"] if record["format_version"] == 1 else wanted
        if copy.shape != source.data.shape or any(record["geometry"][key] != wanted[key] for key in compared):
            return False
        if isinstance(source.data, np.ndarray):
            return pyramid.same_voxels(source, copy, pyramid.on_threads)
        middle = tuple(slice(n // 2, n // 2 + 16) for n in copy.shape)
        return source.stored is None or pyramid.holds(copy, middle, source.stored[middle])

    def _other_names(self) -> list[str]:
        return [name for name in ngff.label_names(self.root) if name != self.name]

    def _image_replaceable(self) -> bool:
        return (
            not self.in_place and self._root_attrs["adaslic"]["role"] == "result" and not self._other_names()
        )

    def _check_image_replaceable(self) -> None:
        if not self._image_replaceable():
            others = self._other_names()
            labelled = f", with the labels {', '.join(others)}" if others else ""
            raise InputError(
                f"{self.root} holds another image, a damaged one or one with another spacing{labelled}: "
                "choose another output."
            )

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
        if path not in ngff.level_paths(self._root_attrs):
            image = open_store(self.root.url, self.name, self.root.options).image
            imagestore.put_image(image, self.root, path.removesuffix("0"), "result")
            self._root_attrs = ngff.attributes(self.root)

    def create_labels(self, chunks: Sequence[int]) -> ZarrView:
        """The empty uint32 label array, indexed (z,) y, x. Tasks that run at once must write whole chunks."""
        self.begin()
        self._labels = self._create_level(self._level, chunks)
        return self._labels

    def _create_level(self, level: int, chunks: Sequence[int]) -> ZarrView:
        return self._layout.create_level(
            self.group / f"{self._prefix}{level}", level, np.uint32, chunks, True
        )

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
        array = ngff.create_array(folder / name, shape, dtype, chunks, False, zarr_format)
        self._arrays.append(ZarrView(array, str(folder)))
        return self._arrays[-1]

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
        chunks, made = pyramid.chunks_for(self.source.shape), self._level
        levels = [
            self._labels if i == made else self._create_level(i, chunks)
            for i in range(len(self._layout.shapes))
        ]
        pyramid.shrink_levels(
            [self._labels if labels is None else labels, *levels[made + 1 :]], True, compute
        )
        for i in range(made):
            factors = np.divide(self._layout.placement(made)[0], self._layout.placement(i)[0]).tolist()
            pyramid.enlarge(self._labels, levels[i], factors, compute)
        for view in (*levels, *self._arrays):
            record_chunks(view.array)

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
            "path": view.path if view else ngff.level_paths(ngff.attributes(self.root))[0],
            "axes": list(view.axes if view else range(self.source.data.ndim)),
            "fixed": list(layout.fixed),
            **({"level": self._level, "geometry": geometry(self.source)} if self._level else {}),
        }
        version = {"version": layout.multiscale.get("version", "0.4")} if layout.zarr_format == 2 else {}
        keys = {
            "multiscales": [layout.with_paths(self._prefix)],
            "image-label": {**version, "source": {"image": "../../"}},
        }
        record = ngff.stamp(
            attributes=attributes,
            geometry=self._finest_geometry(),
            spacing=list(self.source.spacing),
            image=image,
            folder=self._folder,
            **self._kept,
        )
        ngff.put_attributes(self.group, ngff.wrapped(keys, layout.zarr_format) | record, layout.zarr_format)

    def _finest_geometry(self) -> dict[str, Any]:
        """The source's geometry, carried over to level 0."""
        if not self._level:
            return geometry(self.source)
        finest, made = (plain_affine(*self._layout.placement(level)) for level in (0, self._level))
        affine = self.source.affine @ np.linalg.inv(made) @ finest
        return geometry(replace(self.source, affine=affine, nifti=None))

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
