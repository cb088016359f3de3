"""A row of measurements for each supervoxel."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from adaslic.errors import InputError
from adaslic.ops.regions import class_counts, moments, shapes, stretches
from adaslic.pipeline.analysis.ids import Keys, find_ids
from adaslic.pipeline.analysis.passes import Groups, cell_sizes, channel_suffixes, passing
from adaslic.pipeline.analysis.quantiles import checked_shares, find_quantiles
from adaslic.pipeline.blocks import Box
from adaslic.pipeline.compute import Compute
from adaslic.pipeline.fields import Field, Readable
from adaslic.storage.resample import onto
from adaslic.storage.volume import Volume

_MOST_CLASSES = 2000


class _Truth(NamedTuple):
    ranks: Readable  # of each voxel's class, from 1
    classes: int


class _Part(NamedTuple):
    """One block's sums, with a row for each of its keys."""

    keys: np.ndarray
    shapes: np.ndarray
    moments: list[np.ndarray]  # for each channel of each image
    classes: np.ndarray


def features(
    labels: Volume,
    ids: np.ndarray,
    image: Volume | None,
    images: Mapping[str, Any] | None = None,
    quantiles: Sequence[float] | float = (),
    truth: Any = None,
    compute: Compute | None = None,
) -> pd.DataFrame:
    """See `Result.features`."""
    shares, measured = checked_shares(quantiles), _measured(labels, image, {} if images is None else images)
    if shares.size and not measured:
        raise InputError("Quantiles need an image to measure, and these labels came without one.")
    segmentation = [] if truth is None else [onto(truth, labels, labels=True)]
    classes = _classes(segmentation[0], compute) if segmentation else np.empty(0, int)
    keys = Keys.of(ids)
    with passing([labels, *measured.values(), *segmentation], compute) as (run, (field, *others)):
        keyed = keys.view(field)
        known = _Truth(Keys(classes).view(others.pop()), len(classes)) if segmentation else None
        parts = run.map("features", partial(_measure, keyed, others, known), run.grid(field.shape).boxes)
        groups = Groups([part.keys for part in parts])
        rows = groups.rows([part.shapes for part in parts])
        sums = groups.reduce(np.add, rows[:, :4])
        starts, stops = groups.reduce(np.minimum, rows[:, 4:7]), groups.reduce(np.maximum, rows[:, 7:])
        if shares.size:
            found = find_quantiles(run, keyed, others, groups.keys, sums[:, 0], starts, stops, shares)

    columns = _geometry(labels, sums, starts, stops)
    names = [(prefix, suffix) for prefix, volume in measured.items() for suffix in channel_suffixes(volume)]
    for channel, (prefix, suffix) in enumerate(names):
        statistics = _statistics(groups, groups.rows([part.moments[channel] for part in parts]))
        statistics |= {f"q{100 * share:.10g}": found[channel, :, i] for i, share in enumerate(shares)}
        columns |= {f"{prefix}{name}{suffix}": values for name, values in statistics.items()}
    if segmentation:
        counts = groups.reduce(np.add, groups.rows([part.classes for part in parts]))
        columns["majority"] = classes[counts.argmax(axis=1)]
        columns |= {f"fraction_{id_}": counts[:, i] / sums[:, 0] for i, id_ in enumerate(classes)}
    return pd.DataFrame(columns, pd.Index(keys.decode(groups.keys), name="label"))


def _measured(labels: Volume, image: Volume | None, images: Mapping[str, Any]) -> dict[str, Volume]:
    """The images to measure, by the prefix of their columns."""
    if not isinstance(images, Mapping) or not all(isinstance(name, str) and name for name in images):
        raise InputError('images must give each image a name, such as {"adc": "adc.nii.gz"}.')
    named = {f"{name}_": onto(other, labels, labels=False) for name, other in images.items()}
    return named if image is None else {"": image, **named}


def _classes(truth: Volume, compute: Compute | None) -> np.ndarray:
    classes = find_ids(truth, compute)
    if len(classes) > _MOST_CLASSES:
        raise InputError(
            f"{truth.name or 'truth'} has {len(classes)} different values, and each would get a column: "
            f"give a segmentation of at most {_MOST_CLASSES} classes."
        )
    return classes


def _measure(keys: Readable, images: Sequence[Field], truth: _Truth | None, box: Box) -> _Part:
    runs = stretches(keys.read(box))
    sums, counts = [], np.empty((0, 0), np.uint32)
    for image in images:  # a block with no label is not worth reading
        block = image.read(box) if runs.keys.size else np.empty((image.channels or 1, 0, 1))
        sums += [moments(runs, channel) for channel in block]
    if truth is not None:
        counts = class_counts(runs, truth.ranks.read(box), truth.classes + 1)[:, 1:].astype(np.int64)
    return _Part(runs.keys, shapes(runs, box.shape[1], box.start), sums, counts)


def _geometry(labels: Volume, sums: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> dict[str, Any]:
    centroids = sums[:, 1:] / sums[:, :1]
    world = centroids @ labels.affine[:3, :3].T + labels.affine[:3, 3]
    axes = [*enumerate("zyx")][-len(labels.shape) :]
    return {
        "voxels": sums[:, 0],
        "volume": sums[:, 0] * cell_sizes(labels)[0],
        **{f"centroid_{name}": centroids[:, axis] for axis, name in axes},
        **{f"world_{name}": world[:, axis] for axis, name in enumerate("xyz")},
        **{f"start_{name}": starts[:, axis] for axis, name in axes},
        **{f"stop_{name}": stops[:, axis] for axis, name in axes},
    }


def _statistics(groups: Groups, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Pool the blocks' moments. Deviations are added as such, never as a difference of large sums."""
    counts, means, squares = rows.T[:3]
    total = groups.reduce(np.add, counts)
    empty = np.where(total > 0, 0, np.nan)
    least, most = groups.reduce(np.minimum, rows[:, 3]) + empty, groups.reduce(np.maximum, rows[:, 4]) + empty
    mean = (groups.reduce(np.add, counts * means) / (total + empty)).clip(least, most)
    spread = groups.reduce(np.add, squares + counts * (means - groups.spread(mean)) ** 2)
    return {"mean": mean, "std": np.sqrt(spread / (total + empty)), "min": least, "max": most}
