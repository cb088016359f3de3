"""`evaluate`: both papers' metrics, from one pass that counts overlaps and boundaries."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from adaslic.errors import InputError
from adaslic.ops.overlap import HALO, Tally, tally
from adaslic.ops.space import Triple, triple
from adaslic.pipeline.analysis.foreign import from_labels
from adaslic.pipeline.analysis.ids import Keys, find_ids
from adaslic.pipeline.analysis.passes import Groups, cell_sizes, passing
from adaslic.pipeline.blocks import Box
from adaslic.pipeline.compute import Compute
from adaslic.pipeline.fields import Field, Readable
from adaslic.pipeline.result import Result
from adaslic.storage.read import as_volume
from adaslic.storage.resample import onto

_LEAK = 20  # eq. 5 counts an overlap above one part in so many of the supervoxel


def evaluate(
    labels: Any,
    truth: Any = None,
    image: Any = None,
    *,
    keep_zero: bool = False,
    spacing: Sequence[float] | float | None = None,
    channel_axis: int | None = None,
    compute: Compute | None = None,
) -> dict[str, Any]:
    """Measure how well supervoxels fit a segmentation, and how regular they are.

    Parameters
    ----------
    labels : Result, array, Volume, path or URL
        Any tool's labels, in 2D or 3D. Voxels of label 0 count as lying outside the image.
    truth : array, Volume, path or URL, optional
        Whole numbers, with 0 as the background. It is resampled if it lies on another grid. Without it, only
        the metrics of shape and intensity are given.
    image : array, Volume, path, URL or list of them, optional
        For `explained_variation`. A Result or a store brings its own.
    keep_zero : bool
        Count label 0 as a region, as `slic(start_label=0)`, SimpleITK and OpenCV do.
    spacing : sequence of float, optional
        For `compactness`. By default the labels' own, or 1.
    channel_axis : int, optional
        The image array's axis of channels.
    compute : Compute, optional

    Returns
    -------
    dict
        `n_segments`, `compactness` and `contour_density`. With a truth, `n_segments_in_truth`, `ue`,
        `ue_any_overlap`, `ue_corrected`, `asa`, `boundary_recall`, `boundary_match`, `mean_achievable_dice`,
        and `achievable_dice`, which maps each true label to its score. With an image, `explained_variation`.
        A metric that is not defined, such as `ue` for an empty truth, is NaN. docs/methods.md has the
        definitions.

    See Also
    --------
    dice : Scores predicted classes. `evaluate` ignores the labels' values, and judges only their outlines.

    Examples
    --------
    >>> scores = evaluate(np.array([[1, 1, 2, 2], [1, 1, 2, 2]]), np.array([[0, 5, 5, 5], [0, 0, 5, 5]]))
    >>> scores["asa"], scores["ue"], round(scores["achievable_dice"][5], 3)
    (0.875, 0.6, 0.889)
    """
    result = _as_result(labels, image, keep_zero, spacing, channel_axis, compute)
    volume, classes = result.volume, Keys()
    given = {"labels": volume, "image": result.image}
    if truth is not None:
        truth = as_volume(truth)
        truth = replace(truth, name=truth.name or "The truth")
        given["truth"] = truth = onto(
            truth, replace(volume, name=volume.name or "the label array"), labels=True
        )
        classes = Keys.of(find_ids(truth, compute))
    volumes = {name: one for name, one in given.items() if one is not None}
    with passing([*volumes.values()], compute) as (run, fields):
        shape = fields[0].shape
        linked = triple([length > 1 for length in shape])
        named = dict(zip(volumes, fields, strict=True))
        known = classes.view(named["truth"]) if truth is not None else None
        task = partial(_tally, Keys.of(result.ids).view(fields[0]), known, named.get("image"), linked)
        parts = run.map("evaluate", task, run.grid(shape).boxes)

    pairs = Groups([part.pairs for part in parts])
    counts = pairs.reduce(np.add, pairs.rows([part.counts for part in parts]))
    owners = np.unique(pairs.keys >> 32, return_inverse=True)[1]
    sizes, *faces = (np.bincount(owners, column) for column in counts.T)
    outline, true, both, recalled, border = sum(part.boundary for part in parts).tolist()  # type: ignore[union-attr]
    voxels = int(sizes.sum())
    if voxels < math.prod(shape) and not result.settings:  # ours are 0 only outside a mask
        logging.getLogger("adaslic").warning(
            "%d voxels have label 0 and were left out. If 0 is a region, give --keep-zero (keep_zero=True).",
            math.prod(shape) - voxels,
        )

    scores: dict[str, Any] = {"n_segments": len(sizes)}
    if truth is not None:
        scores |= _adherence(owners, classes.decode(pairs.keys & 0xFFFFFFFF), counts[:, 0], sizes)
        scores |= {"boundary_recall": _ratio(recalled, true), "boundary_match": _ratio(both, outline)}
    scores["compactness"] = _compactness(
        sizes, np.transpose(faces), linked, *cell_sizes(volume), volume.spacing
    )
    scores["contour_density"] = (outline / 2 + border) / voxels  # eq. 9
    if result.image is not None:
        values = pairs.rows([part.values for part in parts])
        shares = [_explained(pairs.spread(owners), *channel.T) for channel in values.swapaxes(0, 1)]
        scores["explained_variation"] = _mean([share for share in shares if not math.isnan(share)])
    return scores


def _as_result(
    labels: Any, image: Any, keep_zero: bool, spacing: Any, channel_axis: int | None, compute: Compute | None
) -> Result:
    if isinstance(labels, Result):
        if image is None and spacing is None and not keep_zero:
            return labels
        keep_zero = keep_zero or 0 in labels.ids
        labels, image = labels.volume, labels.image if image is None else image
    if channel_axis is not None and image is None:
        raise InputError("channel_axis describes the image, and there is none: give image too.")
    return from_labels(
        labels, image, keep_zero=keep_zero, spacing=spacing, channel_axis=channel_axis, compute=compute
    )


def _tally(keys: Readable, classes: Readable | None, image: Field | None, linked: Triple, box: Box) -> Tally:
    outer = box.grow(triple(np.multiply(linked, HALO)))
    labels, truth = np.zeros((2, *outer.shape), np.uint32)
    inside = outer.clip(keys.shape)
    labels[inside.within(outer)] = keys.read(inside)
    if classes is not None:
        truth[inside.within(outer)] = classes.read(inside)
    return tally(labels, truth, image.read(box) if image else np.empty((0, *box.shape)), linked)


def _adherence(owners: np.ndarray, classes: np.ndarray, overlaps: np.ndarray, sizes: np.ndarray) -> dict:
    """From the overlap table, whose rows are in order of supervoxel and then of true label."""
    names, kinds = np.unique(classes, return_inverse=True)
    whole, labelled = sizes[owners], classes != 0
    true_sizes, foreground = np.bincount(kinds, overlaps), names != 0
    order = np.lexsort((-overlaps, owners))  # on a tie, the lower label
    majority = order[np.flatnonzero(np.diff(owners, prepend=-1))]
    hits, claimed = (np.bincount(kinds[majority], n[majority], len(names)) for n in (overlaps, whole))
    dice = (2 * hits / (claimed + true_sizes))[foreground]
    covering = whole[labelled & (_LEAK * overlaps > whole)].sum()
    return {
        "n_segments_in_truth": len(np.unique(owners[labelled])),
        "ue": _ratio(covering - true_sizes[foreground].sum(), true_sizes[foreground].sum()),
        "ue_any_overlap": _mean((np.bincount(kinds, whole) / true_sizes - 1)[foreground]),
        "ue_corrected": _ratio(np.minimum(overlaps, whole - overlaps).sum(), sizes.sum()),
        "asa": _ratio(hits.sum(), sizes.sum()),
        "mean_achievable_dice": _mean(dice),
        "achievable_dice": dict(zip(names[foreground].tolist(), dice.tolist(), strict=True)),
    }


def _compactness(
    sizes: np.ndarray, faces: np.ndarray, linked: Triple, cell: float, areas: np.ndarray, spacing: Any
) -> float:
    """Eqs. 7 and 8. A volume of one slice is measured as a 2D image."""
    volume, area = sizes * cell, faces @ areas
    if sum(linked) == 3:
        quotients = 6 * math.sqrt(math.pi) * volume / area**1.5
    elif sum(linked) == 2:
        quotients = 4 * math.pi * volume / area**2 * (1, *spacing)[-3:][linked.index(0)]
    else:
        return math.nan
    return float(np.average(quotients, weights=sizes))


def _explained(owners: np.ndarray, counts: np.ndarray, means: np.ndarray, squares: np.ndarray) -> float:
    if not counts.any():
        return math.nan
    means = means - means[counts.argmax()]  # so that a constant image gives exactly 0
    means -= np.average(means, weights=counts)
    between = np.square(np.bincount(owners, counts * means)) / np.bincount(owners, counts).clip(min=1)
    return _ratio(between.sum(), squares.sum() + counts @ np.square(means))


def _ratio(part: Any, whole: Any) -> float:
    return float(part / whole) if whole else math.nan


def _mean(values: Any) -> float:
    return _ratio(np.sum(values), len(values))
