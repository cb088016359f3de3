"""`batch`: bring an output folder up to date with a cohort."""

import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any
from uuid import uuid4

import numpy as np
import pandas as pd

import adaslic
from adaslic.errors import InputError
from adaslic.pipeline.checks import check_window_unambiguous
from adaslic.pipeline.cohort import archive, members, runner, tables, upgrade
from adaslic.pipeline.cohort.case import Recipe
from adaslic.pipeline.cohort.reports import PAGE, SUMMARY, TABLES, checked_reports, earlier, write_reports
from adaslic.pipeline.compute import Compute
from adaslic.pipeline.segment import request_for
from adaslic.storage.ledger import Ledger, Record
from adaslic.storage.location import Location, reading
from adaslic.storage.lock import Lock
from adaslic.storage.stamps import digest
from adaslic.storage.stored import checked_name
from adaslic.storage.volume import PathLike, checked_spacing
from adaslic.storage.write import check_place

log = logging.getLogger("adaslic")

_READ_DEFAULTS = {"level": 0, "channels": False}


def batch(
    inputs: PathLike | Sequence[PathLike],
    out_dir: PathLike,
    n_segments: int | None = None,
    *,
    format: str | None = None,
    pattern: str = "{id}",
    features: bool = False,
    edges: bool = False,
    table_format: str = "csv",
    mask: PathLike | None = None,
    spacing: Sequence[float] | float | None = None,
    name: str = "supervoxels",
    overwrite: bool = False,
    read_options: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    compute: Compute | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """Segment a cohort. A case that fails stops no other, and a rerun does only what is new or changed.

    Parameters
    ----------
    inputs : path, URL or list of them
        A folder, a glob, a list of scans, or a CSV manifest with the columns image or channel:NAME, and
        optionally id, mask and truth.
    out_dir : path or URL
        Gets an output for each case, summary.csv and report.html. What another release made there is
        copied to earlier-releases/ before it is redone.
    n_segments, spacing, name, **settings
        As for `segment`. `size` gives supervoxels of one physical size in every scan.
    format : "zarr", "nifti", "nrrd", "mha" or "tiff", optional
        By default the pattern's suffix, or else OME-Zarr.
    pattern : str
        An output's path within `out_dir`, from {id}, the scan's {name} and {folder}, and the {method}.
    features, edges : bool
        Also write `Result.features` or `Result.adjacency` of all cases as one table, with a column of ids.
    table_format : "csv" or "parquet"
    mask : "auto" or path, optional
        For the cases that have no mask in the manifest.
    overwrite : bool
        Redo finished cases too, and replace results of adaslic that no batch made.
    read_options : mapping, optional
        `frame`, `series`, `level` and `channels`, for `read`.
    storage_options : mapping, optional
        For fsspec, to reach the inputs and `out_dir`.
    compute : Compute, optional
        Cases run on the active `Client`, or else in a process for each core. `scheduler="threads"` keeps
        them in this process.

    Returns
    -------
    pandas.DataFrame
        The rows of summary.csv. `status` is "done", "skipped" or "failed", or "earlier" for a finished case
        in `out_dir` that a folder, glob or list no longer holds.

    Examples
    --------
    >>> summary = batch("scans", "supervoxels", size=8, mask="auto")  # doctest: +SKIP
    >>> summary.query("status == 'failed'")[["id", "error"]]  # doctest: +SKIP
    """
    compute, settings = compute or Compute(), {"n_segments": n_segments, **settings}
    mask_file = _shared_mask(mask, storage_options)
    if spacing is not None:
        checked_spacing(spacing, 2 if np.size(spacing) == 2 else 3)
    described = {
        **request_for(**settings).describe(),
        "mask": getattr(mask_file, "name", mask_file),
        "spacing": None if spacing is None else np.array(spacing, float).tolist(),
        **{key: value for key, value in (read_options or {}).items() if value != _READ_DEFAULTS.get(key)},
    }
    pattern, out = members.checked_pattern(pattern, format), Location.of(out_dir, storage_options)
    stores = pattern.lower().endswith(".zarr")
    name = checked_name(name) if stores else "supervoxels"  # a label file has no name for its labels
    if described["keep_stages"] and not stores:
        raise InputError("--keep-stages needs a store to keep them in: use the format zarr.")
    if table_format not in ("csv", "parquet"):
        raise InputError(f"table_format must be csv or parquet; got {table_format!r}.")
    found = members.find_cases(inputs, out, mask_file, storage_options)
    if described["mask_label"] and not any(case.mask for case in found.cases):
        raise InputError("mask_label picks labels from a mask, and no case has one: give mask too.")
    check_window_unambiguous(described["window"], len(found.cases[0].channels))
    ledger = Ledger(out)
    asked = [
        f"{kind}.{table_format}" for kind, wanted in (("features", features), ("edges", edges)) if wanted
    ]
    reports = checked_reports(ledger, [SUMMARY, PAGE, *asked], found.cases)
    if found.manifest:
        for report in reports:
            check_place(out / report, [found.manifest.url])
    chosen = _chosen(described)
    blank = Record(
        id="",
        source="",
        output="",
        name=name,
        release=adaslic.__version__,
        recipe=digest(chosen, pattern, name),
        attempt=uuid4().hex,
        reports=reports,
        tables=sorted({report.partition(".")[0] for report in reports if report in TABLES}),
    )
    recipe = Recipe(ledger, settings, spacing, dict(read_options or {}), overwrite, storage_options)

    with Lock(ledger.folder) as lock:
        ledger.clear_obstacles()
        known = upgrade.upgraded(ledger, ledger.records(), {str(case.source) for case in found.cases})
        cases = members.with_ids(found, known)
        reserved = [SUMMARY, PAGE, *TABLES, archive.FOLDER]
        paths = members.outputs(cases, pattern, described["method"], known, reserved)
        tasks, finished = runner.tasks_for(recipe, blank, cases, paths, known)
        todo = [task for task in tasks if task.goal.id not in finished]
        archive.keep(ledger, known, [task.goal for task in todo])
        if compute.progress:
            log.info("%d cases: %d to do, %d already finished.", len(tasks), len(todo), len(finished))
        statuses = dict.fromkeys(finished, "skipped")
        for record in runner.run(todo, compute):
            lock.check()
            finished[record.id], statuses[record.id] = record, "failed" if record.error else "done"
        records = [finished[case.id] for case in cases]
        if not found.manifest:  # which says who is in the cohort, and so who is not
            recipes = blank.recipe, upgrade.old_recipe(chosen, pattern, name)
            records += earlier(ledger, known, records, recipes)
        summary = tables.summarise(records, [statuses.get(record.id, "earlier") for record in records])
        write_reports(ledger, reports, records, summary, described)
    return summary


def _chosen(described: Mapping[str, Any]) -> dict[str, Any]:
    """The method, and the settings that are not its defaults. Those may change from release to release."""
    defaults = request_for(method=described["method"]).describe() | {"method": None}
    return {key: value for key, value in described.items() if digest(value) != digest(defaults.get(key))}


def _shared_mask(mask: Any, options: Mapping[str, Any] | None) -> Location | str | None:
    if not isinstance(mask, str | os.PathLike | None):
        raise InputError('A cohort\'s mask is "auto" or a file. A manifest can give each case its own.')
    if mask is None or mask == "auto":
        return mask
    with reading(file := Location.of(mask, options)):
        if not file.exists():
            raise InputError(f"The mask {file} does not exist.")
    return file
