"""OME-Zarr metadata: reading 0.1 to 0.5, and writing what a parent image's version calls for."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec, ZstdCodec

import adaslic
from adaslic.errors import InputError
from adaslic.storage import chunkcheck, files, version1
from adaslic.storage.boxes import ZarrView
from adaslic.storage.documents import put_document
from adaslic.storage.location import Location

FORMAT_VERSION = 2


def open_node(location: Location) -> Any:
    """The Zarr array or group here, or None."""
    if not location.is_zarr():
        return None
    store = location.store(read_only=True)
    try:
        return zarr.open_array(store, mode="r")
    except (zarr.errors.NodeTypeValidationError, FileNotFoundError):
        return zarr.open_group(store, mode="r", use_consolidated=False)


def open_array(location: Location) -> Any:
    if (array := open_node(location)) is None:
        raise InputError(f"{location} is missing, so the store is damaged: copy it again, or make it again.")
    return array


def open_level(group: Location, path: str) -> Any:
    """A level of a multiscale group. If the group is ours, the array knows which chunks it must have."""
    array = open_array(group / path)
    if chunkcheck.has_record(array):
        return array
    attrs = attributes(group)
    if not (record := own(attrs, group)) or array.shards is not None:
        return array
    paths = level_paths(attrs) if path in level_paths(attrs) else [path]
    levels = [array if other == path else open_node(group / other) for other in paths]
    return chunkcheck.expecting(array, version1.chunks_of_level(levels, paths.index(path), record))


def attributes(location: Location) -> dict[str, Any]:
    """Read from their file. Opening the node would cost up to a dozen requests on S3."""
    with suppress(FileNotFoundError, NotADirectoryError):
        return json.loads(files.read(location / "zarr.json")).get("attributes") or {}
    with suppress(FileNotFoundError, NotADirectoryError):
        return json.loads(files.read(location / ".zattrs"))
    return {}


def ome(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """OME's keys, which stand at the top before 0.5 and under "ome" from then on."""
    return {**attrs, **attrs.get("ome", {})}


def level_paths(attrs: Mapping[str, Any]) -> list[str]:
    multiscales = ome(attrs).get("multiscales")
    return [level["path"] for level in multiscales[0]["datasets"]] if multiscales else []


def scale_and_origin(owners: Sequence[Mapping[str, Any]], ndim: int) -> tuple[np.ndarray, np.ndarray]:
    """What the coordinate transformations of a level, and then of its multiscale image, add up to."""
    scale, origin = np.ones(ndim), np.zeros(ndim)
    for owner in owners:
        for step in owner.get("coordinateTransformations") or ():
            scale = scale * step.get("scale", 1)
            origin = origin * step.get("scale", 1) + step.get("translation", 0)
    return scale, origin


def wrapped(keys: Mapping[str, Any], zarr_format: int) -> dict[str, Any]:
    return dict(keys) if zarr_format == 2 else {"ome": {"version": "0.5", **keys}}


def put_attributes(location: Location, attrs: Mapping[str, Any], zarr_format: Any = 3) -> None:
    """Make a group, or replace its attributes, in one atomic write of its metadata."""
    documents: dict[int, dict[str, Any]] = {
        2: {".zattrs": attrs, ".zgroup": {"zarr_format": 2}},
        3: {"zarr.json": {"attributes": attrs, "zarr_format": 3, "node_type": "group"}},
    }
    for name, document in documents[zarr_format].items():
        put_document(location / name, json.dumps(document, indent=2).encode())


def label_names(root: Location) -> list[str]:
    return list(ome(attributes(root / "labels")).get("labels", []))


def stamp(**fields: Any) -> dict[str, Any]:
    """Our own attributes, which also mark a group as ours."""
    return {"adaslic": {"format_version": FORMAT_VERSION, "version": adaslic.__version__, **fields}}


def own(attrs: Mapping[str, Any], name: object) -> dict[str, Any]:
    """Our attributes of a group; empty if it is not ours."""
    record = attrs.get("adaslic", {})
    if record.get("format_version", 0) > FORMAT_VERSION:
        raise InputError(
            f"{name} has store format {record['format_version']}, and this release of adaslic knows only "
            f"{FORMAT_VERSION}: upgrade adaslic."
        )
    return record


def create_array(
    location: Location,
    shape: Sequence[int],
    dtype: Any,
    chunks: Sequence[int],
    labels: bool,
    zarr_format: Any = 3,
    names: Sequence[str] | None = None,
) -> Any:
    """An empty array, in place of whatever an unfinished run left there."""
    location.remove()
    options: dict[str, Any]
    if zarr_format == 2:
        options = {
            "compressors": {"id": "zstd", "level": 1},
            "chunk_key_encoding": {"name": "v2", "separator": "/"},
        }
    else:
        blosc = [BloscCodec(cname="lz4", shuffle="shuffle"), Crc32cCodec()]
        options = {
            "compressors": ZstdCodec(level=1, checksum=True) if labels else blosc,
            "dimension_names": names,
        }
    return zarr.create_array(
        location.store(),
        shape=tuple(shape),
        dtype=np.dtype(dtype).newbyteorder("="),
        chunks=tuple(max(1, min(int(c), n)) for c, n in zip(chunks, shape, strict=True)),
        fill_value=0,
        config={"write_empty_chunks": True},  # Zarr's test for emptiness costs as much as compressing
        zarr_format=zarr_format,
        **options,
    )


@dataclass(frozen=True)
class Layout:
    """A multiscale image: its metadata, its levels' shapes, and how our axes lie in its arrays.

    `axes` and `fixed` are those of a ZarrView of any level.
    """

    multiscale: Mapping[str, Any]
    shapes: Sequence[tuple[int, ...]]
    axes: Sequence[int]
    fixed: Sequence[int]
    zarr_format: int = 3

    def with_paths(self, prefix: str) -> dict[str, Any]:
        """The multiscale metadata, with its levels at PREFIX0, PREFIX1, and so on."""
        levels = [{**level, "path": f"{prefix}{i}"} for i, level in enumerate(self.multiscale["datasets"])]
        return {**self.multiscale, "datasets": levels}

    def placement(self, level: int) -> tuple[list[float], list[float]]:
        """A level's scale and origin along our axes."""
        scale, origin = scale_and_origin([self.multiscale["datasets"][level]], len(self.fixed))
        return scale[[*self.axes]].tolist(), origin[[*self.axes]].tolist()

    def create_level(self, location: Location, level: int, dtype: Any, chunks: Any, labels: bool) -> ZarrView:
        """`chunks` is in our axis order."""
        shape, by_axis = self.shapes[level], dict(zip(self.axes, chunks, strict=True))
        chunks = [by_axis.get(axis, 1) for axis in range(len(shape))]
        names = [axis["name"] for axis in self.multiscale["axes"]] if self.zarr_format == 3 else None
        array = create_array(location, shape, dtype, chunks, labels, self.zarr_format, names)
        return ZarrView(array, str(location), self.axes, self.fixed)


class LevelView(ZarrView):
    """A level of an OME-Zarr image. Its `layout` has the levels from itself down."""

    def __init__(self, root: Location, layout: Layout) -> None:
        self.root, self.layout = root, layout
        self.path = layout.multiscale["datasets"][0]["path"]
        super().__init__(open_level(root, self.path), str(root), layout.axes, layout.fixed)

    def whole_layout(self) -> Layout:
        """The layout with the finer levels too."""
        pyramids = [multiscale["datasets"] for multiscale in ome(attributes(self.root))["multiscales"]]
        own_levels = self.layout.multiscale["datasets"]
        datasets = next(levels for levels in pyramids if levels[-len(own_levels) :] == own_levels)
        finer = [open_array(self.root / level["path"]).shape for level in datasets[: -len(own_levels)]]
        multiscale = {**self.layout.multiscale, "datasets": datasets}
        return replace(self.layout, multiscale=multiscale, shapes=[*finer, *self.layout.shapes])
