"""`dice`: how well a predicted segmentation overlaps the true one, class by class."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from adaslic.pipeline.analysis.ids import Keys, find_ids
from adaslic.pipeline.analysis.passes import cell_sizes, passing
from adaslic.pipeline.blocks import Box
from adaslic.pipeline.compute import Compute
from adaslic.pipeline.fields import Readable, shape_3d
from adaslic.pipeline.result import Result
from adaslic.storage.read import as_labels, as_volume
from adaslic.storage.resample import index_map, onto
from adaslic.storage.volume import Volume


def dice(prediction: Any, truth: Any, *, compute: Compute | None = None) -> dict[int, float]:
    """The Dice score of each class: twice the overlap, over the predicted size plus the true size.

    Parameters
    ----------
    prediction, truth : array, Volume, path or URL
        Whole numbers, with 0 as the background. A prediction on another grid is resampled onto the truth's.
        Each is background beyond its own grid.
    compute : Compute, optional

    Returns
    -------
    dict
        A score for each class but 0 that is in either image. A class that is in only one scores 0.

    Examples
    --------
    >>> dice(np.array([[1, 1, 1, 3], [0, 0, 2, 2]]), np.array([[1, 1, 0, 0], [0, 0, 2, 2]]))
    {1: 0.8, 2: 1.0, 3: 0.0}
    """
    prediction, truth = _named(prediction, "The prediction"), _named(truth, "The truth")
    prediction, truth = as_labels(prediction, truth), as_labels(truth, prediction)
    truth = onto(truth, truth, labels=True)  # refuses a store's image, where its labels were meant
    moved = onto(prediction, truth, labels=True)
    classes = np.union1d(find_ids(prediction, compute), find_ids(truth, compute))
    keys = Keys(classes)
    with passing([moved, truth], compute) as (run, fields):
        task = partial(_count, keys.view(fields[0]), keys.view(fields[1]), len(classes))
        predicted, true, both = np.sum(run.map("dice", task, run.grid(fields[0].shape).boxes), axis=0)
    sizes = predicted + true + _beyond(prediction, moved, keys, len(classes), compute)
    scores = np.divide(2 * both, sizes, out=np.zeros(len(classes)), where=both > 0)
    return {name: score for name, score in zip(classes.tolist(), scores.tolist(), strict=True) if name}


def _named(labels: Any, name: str) -> Volume:
    volume = labels.volume if isinstance(labels, Result) else as_volume(labels)
    return replace(volume, name=volume.name or name)


def _count(prediction: Readable, truth: Readable, classes: int, box: Box) -> np.ndarray:
    predicted, true = prediction.read(box).ravel(), truth.read(box).ravel()
    return np.array([_sizes(keys, classes) for keys in (predicted, true, true[predicted == true])])


def _sizes(keys: np.ndarray, classes: int) -> np.ndarray:
    return np.bincount(keys, minlength=classes + 1)[1:]


def _beyond(prediction: Volume, moved: Volume, keys: Keys, classes: int, compute: Compute | None) -> Any:
    """How much of each class resampling left outside the grid of `moved`, in that grid's voxels."""
    if prediction.shape == moved.shape and np.array_equal(prediction.affine, moved.affine):
        return 0
    mapping = index_map(prediction, moved)
    with passing([prediction], compute) as (run, (field,)):
        task = partial(_count_beyond, keys.view(field), classes, mapping, shape_3d(moved.shape))
        voxels = np.sum(run.map("dice", task, run.grid(field.shape).boxes), axis=0)
    return voxels * cell_sizes(prediction)[0] / cell_sizes(moved)[0]


def _count_beyond(labels: Readable, classes: int, mapping: np.ndarray, shape: Any, box: Box) -> np.ndarray:
    ndim, outside = len(mapping), np.zeros(box.shape, bool)
    indices = np.ogrid[box.slices[-ndim:]]
    for (*steps, offset), length in zip(mapping, shape[-ndim:], strict=True):
        index = sum(map(np.multiply, steps, indices), offset)
        outside |= (index < -0.5) | (index >= length - 0.5)
    return _sizes(labels.read(box)[outside], classes)
