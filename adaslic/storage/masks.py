"""A mask on its image's grid, with the labels that were asked for."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from adaslic.errors import InputError
from adaslic.storage.read import as_labels, as_volume
from adaslic.storage.resample import covers, index_map, lost_its_place, onto, within
from adaslic.storage.stream import slabs
from adaslic.storage.volume import Volume


def mask_on(
    mask_like: Any, image: Volume, wanted: Sequence[int | str] | None = None
) -> tuple[Volume, tuple[int, ...] | None]:
    """The mask on the image's grid, and the numbers of the `wanted` labels, which may be segments' names."""
    mask = as_volume(mask_like)
    numbers = None if wanted is None else tuple(n for label in wanted for n in _numbers(mask, label))
    mask = as_labels(mask, image, numbers)
    moved = onto(mask, image, labels=True)
    if (share := _share_covered(mask, image, numbers)) < 1:
        cause = f"{image.name or 'The image'} covers only {int(100 * share)}% of {mask.name or 'the mask'}"
        if image.n_channels > 1:
            raise InputError(f"{cause}: list first a channel that covers all of it, or crop the mask.")
        logging.getLogger("adaslic").warning("%s. The rest has no voxels to segment.", cause)
    return moved, numbers


def _numbers(mask: Volume, label: int | str) -> list[int]:
    name = mask.name or "The mask"
    if mask.segments is None:
        if isinstance(label, str):
            raise InputError(f"{name} has no named segments, so mask_label must be a number; got {label!r}.")
        return [label]
    names = mask.segments.names
    if isinstance(label, str):
        found = [number for number in names if names[number] == label]
        found = found or [number for number in names if names[number].casefold() == label.casefold()]
    else:
        found = [label] * (label in names)
    if not found:  # the names are free text, which stays out of logs
        raise InputError(
            f"{name} has no segment {label!r}. Its numbers are {', '.join(map(str, names))}, and "
            "`adaslic info` lists their names."
        )
    return found


def _share_covered(mask: Volume, image: Volume, numbers: Sequence[int] | None) -> float:
    """How much of what the mask marks lies in the image's field of view."""
    related = mask.has_geometry and image.has_geometry and len(mask.shape) == len(image.shape)
    if not related or lost_its_place(mask, image) or lost_its_place(image, mask) or covers(image, mask):
        return 1
    to_image, ndim = index_map(mask, image), len(mask.shape)
    marked = inside = 0
    for box, values in slabs(mask):
        picked = np.nan_to_num(values) != 0 if numbers is None else np.isin(values, numbers)
        for z, plane in enumerate(picked.reshape(-1, *picked.shape[-2:]), box[-ndim].start):
            if plane.any():
                voxels = np.insert(np.argwhere(plane), 0, z, axis=1)[:, -ndim:]
                marked += len(voxels)
                inside += int(within(image, to_image, voxels).sum())
    return inside / marked if marked else 1
