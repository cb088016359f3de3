"""Opening a finished result."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from adaslic.errors import InputError
from adaslic.storage import chunkcheck, ngff, version1
from adaslic.storage.boxes import ZarrView
from adaslic.storage.location import Location, reading
from adaslic.storage.volume import PathLike, Volume


@dataclass(frozen=True)
class Stored:
    """A finished result. `attributes` are those published, with `format_version` and `version`."""

    image: Volume
    labels: Volume
    attributes: dict[str, Any]
    extras: dict[str, Any]
    tables: dict[str, np.ndarray]


def open_store(
    path: PathLike, name: str = "supervoxels", storage_options: Mapping[str, Any] | None = None
) -> Stored:
    """Open a finished result lazily. See `ResultStore` for an example."""
    root = Location.of(path, storage_options)
    group = root / "labels" / checked_name(name)
    with reading(root):
        attrs = ngff.attributes(group)
        record = ngff.own(attrs, root)
        if "image" not in record or name not in ngff.label_names(root):
            raise InputError(_why_not(root, name, bool(record)))
        where, ndim = record["image"], len(record["spacing"])

        geometry = where.get("geometry", record["geometry"])

        def volume(owner: Location, path: str, axes: Sequence[int], labels: bool) -> Volume:
            view = ZarrView(ngff.open_level(owner, path), str(root), axes, where["fixed"])
            fields = {"name": str(root), "sources": (owner.url,), "labels": labels, **geometry}
            channel_axis = 0 if view.ndim > ndim else None
            return Volume(view.to_dask(), record["spacing"], channel_axis=channel_axis, stored=view, **fields)

        folder, level = group / record["folder"], ngff.level_paths(attrs)[where.get("level", 0)]
        return Stored(
            image=volume(root, where["path"], where["axes"], False),
            labels=volume(group, level, where["axes"][-ndim:], True),
            attributes={key: record[key] for key in ("format_version", "version")} | record["attributes"],
            extras={key: _kept(folder / key, table=False).to_dask() for key in record["extras"]},
            tables={key: _kept(folder / key, table=True)[...] for key in record["tables"]},
        )


def is_whole(root: Location, name: str) -> bool:
    """Whether a result opens, and has all the chunks of its image and labels."""
    try:
        stored = open_store(root.url, name, root.options)
    except InputError:
        return False
    return not any(chunkcheck.lacks_chunks(volume.stored.array) for volume in (stored.image, stored.labels))


def _kept(location: Location, table: bool) -> ZarrView:
    """A stage or a table."""
    array = ngff.open_array(location)
    if not chunkcheck.has_record(array):
        present = chunkcheck.present_chunks(array)
        array = chunkcheck.expecting(array, np.ones_like(present) if table else version1.box_around(present))
    return ZarrView(array, str(location))


def _why_not(root: Location, name: str, begun: bool) -> str:
    if not root.exists():
        return f"{root} does not exist."
    working = any(entry.startswith(".adaslic") for entry in root.names())  # a run's lock or scratch
    if begun or working or ngff.own(ngff.attributes(root), root).get("unfinished"):
        return f"{root} is unfinished: run the command that was writing it again."
    names = ngff.label_names(root)
    if name in names:
        return f"The labels {name!r} in {root} were not made by adaslic: open them with from_labels."
    return f"{root} holds no result named {name!r}" + (f"; it has {', '.join(names)}." if names else ".")


def checked_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w .+-]{0,99}(?<![ .])", name) or name == "zarr.json" or name.startswith("__"):
        raise InputError(f"{name!r} cannot name labels in a store: use letters, digits, '_', '-' and '.'.")
    return name
