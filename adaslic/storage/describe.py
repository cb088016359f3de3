"""A Volume in words."""

from __future__ import annotations

import math

import numpy as np

from adaslic.storage.stream import slabs
from adaslic.storage.volume import Volume

_SCANNED_VOXELS = 1 << 27  # beyond this, finding the range would take more than a moment
_TOWARDS = (("left", "right"), ("posterior", "anterior"), ("inferior", "superior"))


def describe(volume: Volume) -> dict[str, str]:
    """The lines of `adaslic info`, by heading."""
    ndim = len(volume.shape)
    axes = "zyx"[-ndim:]
    spacing = " × ".join(f"{side:.6g}" for side in volume.spacing)
    lines = {
        "path": str(volume.name),
        "shape": f"{' × '.join(map(str, volume.shape))} ({', '.join(axes)})",
        "channels": str(volume.n_channels),
        "values": f"{volume.data.dtype}{_range(volume)}",
        "spacing": f"{spacing} {volume.unit or '(the file does not give a size and a unit for every axis)'}",
        "orientation": "not given by the file",
    }
    if volume.has_geometry:
        columns = volume.affine[:3, 3 - ndim : 3].T / np.array(volume.voxel_size)[:, None]
        nearest = np.abs(columns).argmax(axis=1)
        words = [
            f"{a} to {_TOWARDS[i][int(c[i] > 0)]}" for a, i, c in zip(axes, nearest, columns, strict=True)
        ]
        tilt = np.degrees(np.arccos(np.abs(columns).max(axis=1).clip(max=1))).max()
        lines["orientation"] = ", ".join(words) + (f"; oblique by {tilt:.1f}°" if tilt > 0.1 else "")
        lines["orientation"] += "" if volume.oriented else " (assumed: the file gives no directions)"
        rows = [" ".join(f"{value + 0:10.6g}" for value in row.round(9)) for row in volume.affine[:3]]
        lines["affine"] = "\n".join(["(z, y, x, 1) to RAS+", *rows])
    if volume.segments is not None:
        names, sizes = volume.segments.names, volume.segments.sizes
        lines["segments"] = "\n".join(f"{n}: {names[n]!r}, {sizes[n]:,} voxels" for n in names)
    if volume.stored is not None:
        lines["chunks"] = " × ".join(map(str, volume.stored.chunks))
    if hasattr(volume.stored, "layout"):
        from adaslic.storage.ngff import label_names

        lines["levels"] = str(len(volume.stored.layout.shapes))
        lines["labels"] = ", ".join(label_names(volume.stored.root)) or "none"
    return lines


def _range(volume: Volume) -> str:
    if math.prod(volume.data.shape) > _SCANNED_VOXELS:
        return ""
    ends, missing = [], 0
    for _, voxels in slabs(volume):
        finite = voxels[np.isfinite(voxels)] if voxels.dtype.kind == "f" else voxels
        missing += voxels.size - finite.size
        ends += [float(finite.min()), float(finite.max())] if finite.size else []
    span = f", from {min(ends):.7g} to {max(ends):.7g}" if ends else ""
    return span + (f"; {missing:,} are not finite" if missing else "")
