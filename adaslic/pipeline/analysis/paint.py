"""Values of supervoxels, put back on their voxels."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from adaslic.errors import InputError
from adaslic.ops.pieces import look_up
from adaslic.pipeline.analysis.ids import Keys
from adaslic.pipeline.analysis.passes import Mapped, passing, running_over
from adaslic.pipeline.blocks import Box
from adaslic.pipeline.compute import Compute
from adaslic.pipeline.fields import Field, field_of
from adaslic.storage.volume import PathLike, Volume
from adaslic.storage.write import check


def paint(
    labels: Volume, ids: np.ndarray, values: Any, fill: float, compute: Compute | None, dtype: Any = None
) -> Volume:
    """See `Result.paint`."""
    rows, keys = _rows(values, ids), Keys.of(ids)
    if not isinstance(fill, int | float | np.bool_ | np.integer | np.floating):
        raise InputError(f"fill must be a number, such as 0 or NaN; got {fill!r}.")
    channels = None if rows.ndim == 1 else rows.shape[1]
    places = keys.encode(ids)
    table = np.full((channels or 1, int(places[-1]) + 1), fill, dtype or _dtype(rows, fill))
    table[:, places] = rows.T
    lead = () if channels is None else (channels,)
    # Whole numbers are most often classes, which a pyramid must not average.
    painted = partial(labels.with_data, channel_axis=0 if lead else None, labels=table.dtype.kind != "f")
    if not isinstance(labels.data, np.ndarray):
        reader = Mapped(labels, partial(_painted, keys, table, lead), table.dtype, channels)
        return replace(painted(reader.to_dask()), stored=reader if labels.stored is not None else None)
    out = np.empty((*lead, *labels.shape), table.dtype)
    with passing([labels], compute) as (run, (field,)):
        planes = [field_of(channel, labels.shape) for channel in out.reshape(-1, *labels.shape)]
        run.map("paint", partial(_paint, field, keys, table, planes), run.grid(field.shape).boxes)
    return painted(out)


def save_painted(painted: Volume, path: PathLike, overwrite: bool, compute: Compute | None) -> None:
    out, kind = check(path, overwrite, painted.sources, None)
    if kind != "omezarr":
        return painted.save(path, overwrite)
    from adaslic.storage.imagestore import save_image
    from adaslic.storage.lock import Lock

    with Lock(out) as lock, running_over([painted], compute, [lock.file]) as run:
        check(path, overwrite, painted.sources, None)  # another run may just have finished
        save_image(painted, out, run.scheduler.compute)


def _rows(values: Any, ids: np.ndarray) -> np.ndarray:
    """The values as numbers, with a row for each id."""
    if isinstance(values, dict):
        values = pd.Series(values)
    if isinstance(values, pd.Series | pd.DataFrame):
        values = _aligned(values, ids)
    rows = np.asarray(values)
    if rows.ndim not in (1, 2) or len(rows) != len(ids) or not rows.size:
        raise InputError(
            f"paint needs a value, or a row of values, for each of {len(ids)} supervoxels; "
            f"got shape {rows.shape}."
        )
    if rows.dtype.kind not in "biuf":
        raise InputError(f"paint needs numbers; got {rows.dtype} values. Give each class a number first.")
    return rows


def _aligned(values: Any, ids: np.ndarray) -> np.ndarray:
    index, wanted = values.index, pd.Index(ids)
    if index.has_duplicates:
        raise InputError(f"Label {index[index.duplicated()][0]} has more than one row: give each label one.")
    missing, unknown = wanted[~wanted.isin(index)], index[~index.isin(wanted)]
    if len(missing) or len(unknown):
        cause = f"label {missing[0]} has no value" if len(missing) else f"there is no label {unknown[0]}"
        raise InputError(
            f"Values are matched by label, and {cause} ({len(index)} rows for {len(ids)} supervoxels): "
            "index them as features() is, or give an array in that order."
        )
    frame = pd.DataFrame(values).iloc[index.get_indexer(wanted)]
    columns = [np.asarray(column) for _, column in frame.items()]  # each alone, so that none becomes objects
    return columns[0] if values.ndim == 1 else np.array(columns).T


def _dtype(rows: np.ndarray, fill: Any) -> np.dtype:
    """Floats keep their type. Whole numbers get the narrowest that holds them all."""
    if rows.dtype.kind == "f":
        return np.result_type(rows.dtype, np.float32) if rows.itemsize <= 8 else np.dtype(np.float64)
    if not float(fill).is_integer():
        return np.dtype(np.float32 if abs(rows.astype(float)).max() <= 2**24 else np.float64)
    low, high = min(int(rows.min()), int(fill)), max(int(rows.max()), int(fill))
    kinds = map(np.dtype, ("u1", "i2", "u2", "i4", "u4", "i8", "u8"))
    return next((k for k in kinds if np.iinfo(k).min <= low and high <= np.iinfo(k).max), np.dtype(float))


def _paint(labels: Field, keys: Keys, table: np.ndarray, out: list[Field], box: Box) -> None:
    block = _block(keys, table, labels.read(box))
    for values, field in zip(table, out, strict=True):
        with field.writing(box) as channel:
            _fill(values, block, channel)


def _painted(keys: Keys, table: np.ndarray, lead: tuple[int, ...], labels: np.ndarray) -> np.ndarray:
    block, out = _block(keys, table, labels), np.empty((len(table), labels.size), table.dtype)
    for values, channel in zip(table, out, strict=True):
        _fill(values, block, channel)
    return out.reshape(*lead, *labels.shape)


def _block(keys: Keys, table: np.ndarray, labels: np.ndarray) -> np.ndarray:
    block = keys.encode(labels).reshape(-1)
    if block.max() >= table.shape[1]:  # the kernel checks no bounds
        raise InputError("The labels have changed since this result was made: pass them to from_labels.")
    return block


def _fill(values: np.ndarray, block: np.ndarray, out: np.ndarray) -> None:
    bits = f"u{values.itemsize}"  # one compiled version for each width
    look_up(values.view(bits), block, out.reshape(-1).view(bits))
