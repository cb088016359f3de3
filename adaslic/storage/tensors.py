"""Tensors that carry an affine, as MONAI's and TorchIO's do. They are (channel, x, y, z)."""

from __future__ import annotations

from typing import Any

import numpy as np

from adaslic.errors import InputError
from adaslic.storage.formats import LPS_TO_RAS
from adaslic.storage.volume import Volume, swap_axes

NAME = "The tensor"


def has_affine(image: Any) -> bool:
    """An xarray's notes show as attributes too, and say nothing of the order of its axes."""
    is_array = hasattr(image, "__array__") and not hasattr(image, "dims")
    return is_array and getattr(image, "affine", None) is not None


def from_tensor(tensor: Any, channel_axis: int | None) -> Volume:
    """The Volume that the tensor's file would give."""
    array = np.asarray(tensor.detach().cpu() if hasattr(tensor, "detach") else tensor)
    matrix, meta = np.asarray(tensor.affine, float), getattr(tensor, "meta", {})
    if matrix.ndim == 3:
        if len(matrix) > 1:
            raise InputError(f"The tensor is a batch of {len(matrix)} images: give one at a time.")
        return from_tensor(tensor[0], channel_axis and channel_axis - (channel_axis > 0))
    # MONAI pads the affine of a slice to 4×4, but remembers the shape that it loaded.
    loaded = tuple(np.ravel(meta.get("spatial_shape", ())).tolist())
    one_slice = array.ndim == 3 and len(array) == 1 and array.shape != loaded
    ndim = 2 if one_slice else min(len(loaded) or 3, len(matrix) - 1, array.ndim, 3)
    if channel_axis is None and array.ndim > ndim:
        as_loaded = array.shape[:-1] == loaded != array.shape[1:]
        channel_axis = -1 if as_loaded else 0
    if channel_axis is not None and not -array.ndim <= channel_axis < array.ndim:
        raise InputError(f"channel_axis={channel_axis} is not an axis of a tensor of shape {array.shape}.")
    channels = (array[..., None] if channel_axis is None else np.moveaxis(array, channel_axis, -1)).T

    affine, known = np.eye(4), min(len(matrix) - 1, 3)
    affine[:known, :known], affine[:known, 3] = matrix[:known, :known], matrix[:known, -1]
    placed = not np.array_equal(affine, np.eye(4))  # which is what a tensor gets when it has none
    return Volume(
        channels if len(channels) > 1 else channels[0],
        affine=swap_axes(LPS_TO_RAS @ affine if meta.get("space") == "LPS" else affine),
        channel_axis=0 if len(channels) > 1 else None,
        has_geometry=placed,
        unit="mm" if placed else None,
        name=NAME,
    )
