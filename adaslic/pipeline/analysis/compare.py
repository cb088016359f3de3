"""`compare`: AdaSLIC's experiment, on the caller's own scan."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from adaslic.errors import InputError
from adaslic.pipeline.analysis.evaluate import evaluate
from adaslic.pipeline.analysis.ids import find_ids
from adaslic.pipeline.checks import Window, check_positive, check_window_unambiguous
from adaslic.pipeline.compute import Compute
from adaslic.pipeline.methods import settings_for
from adaslic.pipeline.result import Result
from adaslic.pipeline.segment import segment
from adaslic.pipeline.settings import DBSCAN, SLIC, AdaSLIC, Settings
from adaslic.storage.documents import PICTURES, TABLES, check_document, put_document, put_table
from adaslic.storage.formats import MARK
from adaslic.storage.masks import mask_on
from adaslic.storage.read import as_volume
from adaslic.storage.resample import onto
from adaslic.storage.volume import PathLike, Volume

_METHODS = ("adaslic", "slic", "dbscan", "ltridp", "refined")
_SIZES = (3, 4, 6, 9, 13)  # voxels
_ROOMY = 64  # voxels a side; a smaller scan gets smaller sizes
_SPREADS = (2, 4, 6, 8, 10)  # r_max / r_min, for Fig. 6
_ATTEMPTS, _SLACK = 4, 0.02
_TABLE = "comparison.csv"


def compare(
    image: Any,
    truth: Any,
    out: PathLike | None = None,
    *,
    methods: Sequence[str | Settings] = _METHODS,
    sizes: Sequence[float] | None = None,
    mask: Any = None,
    spacing: Sequence[float] | float | None = None,
    channel_axis: int | None = None,
    window: Window | None = None,
    overwrite: bool = False,
    compute: Compute | None = None,
) -> pd.DataFrame:
    """Run several methods at several sizes on one scan, and measure each against a segmentation.

    `adaslic` runs at each size, and sets the count that the others are then made to meet. As in its paper,
    `slic` and `dbscan` get its filtered image, and "slic" takes its compactness. `ltridp` and `refined` have
    filters of their own, and get the scan. It all runs in memory.

    Parameters
    ----------
    image, mask, spacing, channel_axis, window, compute
        As for `segment`.
    truth : array, Volume, path or URL
        As for `evaluate`.
    out : path or URL, optional
        A folder for comparison.csv and the plots count.png, adherence.png and shape.png.
    methods : sequence of names or settings objects
        At most one of each method.
    sizes : sequence of float, optional
        `adaslic`'s r_min, in the spacing's units. By default, five from 3 to 13 voxels.
    overwrite : bool
        Replace the files of an earlier comparison.

    Returns
    -------
    pandas.DataFrame
        A row per run: `method`, the `r_min` that set its count, its own `size` (r_min, or the side S of its
        grid or size limit), `seconds`, and the metrics of `evaluate`. Rows whose `sweep` is "r_max" vary
        that setting of `adaslic` at the middle size; the others have "size".

    Examples
    --------
    >>> ball = np.linalg.norm(np.indices((60, 70)) - 28, axis=0) < 20
    >>> table = compare(100 * ball, ball, methods=["adaslic", "slic"], sizes=[4, 8])
    >>> table.query("sweep == 'size'").method.tolist()
    ['adaslic', 'slic', 'adaslic', 'slic']
    """
    from adaslic.pipeline.analysis.plots import PLOTS, png

    chosen = _chosen([methods] if isinstance(methods, str | Settings) else methods)
    check_window_unambiguous(window, len(image) if isinstance(image, list | tuple) else 1)
    scan = as_volume(image, spacing, channel_axis)
    truth = onto(truth, scan, labels=True)
    mask = mask if mask is None or (isinstance(mask, str) and mask == "auto") else mask_on(mask, scan)[0]
    inputs = [*scan.sources, *truth.sources, *getattr(mask, "sources", ())]
    names = [] if out is None else [_TABLE, *PLOTS]
    files = {name: check_document(f"{out}/{name}", TABLES + PICTURES, overwrite, inputs) for name in names}
    sizes = _default_sizes(scan) if sizes is None else np.atleast_1d(sizes).tolist()
    for size in sizes or [None]:
        check_positive("sizes", size)
    if not find_ids(truth, compute and replace(compute, progress=None)).any():
        raise InputError(f"{truth.name or 'The truth'} holds only 0, so there is nothing to compare with.")

    table = pd.DataFrame(_sweep(scan, truth, chosen, sorted(set(sizes)), mask, window, compute))
    for name, file in files.items():
        if name == _TABLE:
            put_table(file, table.assign(source=MARK))  # which lets `overwrite` know it
        else:
            put_document(file, png(name, table, scan.unit or "voxels"))
    return table


def _chosen(methods: Sequence[str | Settings]) -> dict[str, Settings]:
    given = [settings_for(method, {}) for method in methods]
    chosen = {settings.name: settings for settings in given}
    if not chosen or len(chosen) < len(given):
        raise InputError("methods must name one or more methods, each of them once.")
    if any(isinstance(method, str) and method.lower() == SLIC.name for method in methods):
        chosen[SLIC.name] = SLIC(compactness=_lead(chosen).compactness)
    return chosen


def _lead(chosen: Mapping[str, Any]) -> AdaSLIC:
    return chosen.get(AdaSLIC.name, AdaSLIC())


def _default_sizes(scan: Volume) -> list[float]:
    sides, lengths = zip(
        *((s, n) for s, n in zip(scan.spacing, scan.shape, strict=True) if n > 1), strict=True
    )
    voxel, across = (math.prod(values) ** (1 / len(sides)) for values in (sides, lengths))
    return [float(f"{voxel * max(size * min(across / _ROOMY, 1), 2):.3g}") for size in _SIZES]


def _sweep(
    scan: Volume,
    truth: Volume,
    chosen: Mapping[str, Settings],
    sizes: Sequence[float],
    mask: Any,
    window: Any,
    compute: Compute | None,
) -> Iterator[dict[str, Any]]:
    lead, compute = _lead(chosen), compute or Compute()
    quiet = replace(compute, progress=None)
    on_scan = partial(segment, scan, mask=mask, window=window, compute=quiet)
    first = on_scan(method=replace(lead, r_min=sizes[-1]), keep_stages=True)
    filtered, valid = np.asarray(first.stages["filtered"]), np.asarray(first.labels) > 0
    smooth = scan.with_data(filtered, 0 if filtered.ndim > valid.ndim else None)
    on_filtered = partial(
        segment, smooth, mask=None if valid.all() else valid, window=(0, 255), compute=quiet
    )
    others = {
        name: partial(on_filtered if isinstance(settings, SLIC | DBSCAN) else on_scan, method=settings)
        for name, settings in chosen.items()
        if name != lead.name
    }
    for method in others.values():  # so that no timing includes compiling
        method(first.n_segments)
    voxels, linked = int(valid.sum()), [s for s, n in zip(scan.spacing, scan.shape, strict=True) if n > 1]
    del first

    def row(sweep: str, r_min: float, size: float | None, result: Result, seconds: float) -> dict[str, Any]:
        scores = evaluate(replace(result, image=scan), truth, compute=quiet)
        del scores["achievable_dice"]
        grid = (voxels * math.prod(linked) / result.n_segments) ** (1 / len(linked))
        size = size or result.settings["found"].get("side", grid)
        head = {"method": result.settings["method"], "sweep": sweep, "r_min": r_min, "size": size}
        return {**head, "seconds": seconds, **scores}

    for size in sizes:
        result, seconds = _timed(on_scan, method=replace(lead, r_min=size))
        count = result.n_segments
        if compute.progress:
            logging.getLogger("adaslic").info("r_min %g: %d supervoxels", size, count)
        if lead.name in chosen:
            yield row("size", size, size, result, seconds)
        for method in others.values():
            yield row("size", size, None, *_at_count(method, count, voxels))
    middle = sizes[len(sizes) // 2]
    for spread in _SPREADS if lead.name in chosen else ():
        settings = replace(lead, r_min=middle, r_max=spread * middle)
        yield row("r_max", middle, spread * middle, *_timed(on_scan, method=settings))


def _timed(method: Callable[..., Result], /, **options: Any) -> tuple[Result, float]:
    began = time.perf_counter()
    return method(**options), time.perf_counter() - began


def _at_count(method: Callable[..., Result], count: int, voxels: int) -> tuple[Result, float]:
    """Methods miss the count that they are asked for, so ask again for one that makes up for the miss."""
    asked = count
    runs: dict[int, tuple[Result, float]] = {}
    while asked not in runs and len(runs) < _ATTEMPTS:
        runs[asked] = _timed(method, n_segments=asked)
        made = runs[asked][0].n_segments
        if abs(made / count - 1) > _SLACK:
            asked = min(max(round(asked * count / made), 1), voxels)
    return min(runs.values(), key=lambda run: abs(run[0].n_segments - count))
