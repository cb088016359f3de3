"""`batch`: bring an output folder up to date with a cohort."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any
from uuid import uuid4

import numpy as np
import pandas as pd

import adaslic
from adaslic.errors import InputError
from adaslic.pipeline.cohort import members, page, tables
from adaslic.pipeline.cohort.case import Recipe, Task, TooLarge, describe, has_output
from adaslic.pipeline.cohort.workers import Died, workers_for
from adaslic.pipeline.compute import Compute
from adaslic.pipeline.progress import reporting
from adaslic.pipeline.segment import request_for
from adaslic.storage.ledger import Ledger, Record, digest, stamp
from adaslic.storage.location import Location, reading
from adaslic.storage.lock import Lock
from adaslic.storage.manifest import Case
from adaslic.storage.stored import checked_name
from adaslic.storage.volume import PathLike, checked_spacing
from adaslic.storage.write import check_place

log = logging.getLogger("adaslic")

SUMMARY, PAGE = "summary.csv", "report.html"
_READ_DEFAULTS = {"level": 0, "channels": False}
_TABLES = [f"{kind}.{suffix}" for kind in ("features", "edges") for suffix in ("csv", "parquet")]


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
        Gets an output for each case, summary.csv and report.html.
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
        of the folder that is not among these inputs.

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
    if described["keep_stages"] and not pattern.lower().endswith(".zarr"):
        raise InputError("--keep-stages needs a store to keep them in: use the format zarr.")
    if table_format not in ("csv", "parquet"):
        raise InputError(f"table_format must be csv or parquet; got {table_format!r}.")
    found = members.find_cases(inputs, out, mask_file, storage_options)
    if described["mask_label"] and not any(case.mask for case in found.cases):
        raise InputError("mask_label picks labels from a mask, and no case has one: give mask too.")
    ledger = Ledger(out)
    asked = [
        f"{kind}.{table_format}" for kind, wanted in (("features", features), ("edges", edges)) if wanted
    ]
    reports = _checked_reports(ledger, [SUMMARY, PAGE, *asked], found.cases)
    blank = Record(
        id="",
        source="",
        output="",
        name=checked_name(name),
        recipe=digest(adaslic.__version__, described, pattern, name),
        attempt=uuid4().hex,
        tables=sorted({report.partition(".")[0] for report in reports if report in _TABLES}),
    )
    recipe = Recipe(ledger, settings, spacing, dict(read_options or {}), overwrite, storage_options)

    with Lock(ledger.folder) as lock:
        known = ledger.records()
        cases = members.with_ids(found, known)
        paths = members.outputs(cases, pattern, described["method"], known, [SUMMARY, PAGE, *_TABLES])
        tasks, finished = _tasks(recipe, blank, cases, paths, known)
        todo = [task for task in tasks if task.goal.id not in finished]
        if compute.progress:
            log.info("%d cases: %d to do, %d already finished.", len(tasks), len(todo), len(finished))
        statuses = dict.fromkeys(finished, "skipped")
        for record in _told(_run(todo, compute), len(todo), compute.progress):
            lock.check()
            finished[record.id], statuses[record.id] = record, "failed" if record.error else "done"
        records = [finished[case.id] for case in cases]
        records += _earlier(ledger, known, records, blank.recipe)
        summary = tables.summarise(records, [statuses.get(record.id, "earlier") for record in records])
        for report in reports:
            with ledger.replacing(report) as file:
                if report == SUMMARY:
                    tables.write_summary(file, summary)
                elif report == PAGE:
                    page.write_page(file, ledger, records, described)
                else:
                    tables.write_joined(file, ledger, [r for r in records if r.measures], report)
    return summary


def _shared_mask(mask: Any, options: Mapping[str, Any] | None) -> Location | str | None:
    if not isinstance(mask, str | os.PathLike | None):
        raise InputError('A cohort\'s mask is "auto" or a file. A manifest can give each case its own.')
    if mask is None or mask == "auto":
        return mask
    with reading(file := Location.of(mask, options)):
        if not file.exists():
            raise InputError(f"The mask {file} does not exist.")
    return file


def _checked_reports(ledger: Ledger, asked: Sequence[str], cases: Sequence[Case]) -> list[str]:
    """The reports to write. Tables that the folder already has are kept up to date, asked for or not."""
    out = ledger.out
    check_place(ledger.folder, [case.source.url for case in cases if case.source.holds(out)])
    with reading(out):
        ours, present = ledger.reports(), {name.casefold() for name in out.names()}
    if present & {"zarr.json", ".zgroup", ".zarray"}:
        raise InputError(f"{out} is a Zarr store: give a folder for the cohort's outputs.")
    for report in asked:
        if report in present and report not in ours:
            raise InputError(f"{out / report} exists, and no batch made it: choose another output folder.")
    return [
        *asked,
        *(table for table in _TABLES if table in ours and table in present and table not in asked),
    ]


def _tasks(
    recipe: Recipe, blank: Record, cases: Sequence[Case], paths: Sequence[str], known: Sequence[Record]
) -> tuple[list[Task], dict[str, Record]]:
    """A task for each case, and by id the records of those that need not be run."""
    by_key = {record.key: record for record in known}

    def examine(case: Case, path: str) -> tuple[Task, Record | None]:
        files = [stamp(file) if isinstance(file, Location) else file for file in (*case.images, case.mask)]
        goal = replace(
            blank,
            id=case.id,
            source=str(case.source),
            output=path,
            inputs=digest(blank.recipe, files, case.channels),
            truth=stamp(case.truth) if case.truth else "",
        )
        task, last = Task(recipe, case, goal), by_key.get(goal.key)
        if recipe.overwrite or not (last and last.measures and {*last.tables} >= {*goal.tables}):
            return task, None
        if (last.inputs, last.truth) != (goal.inputs, goal.truth) or not has_output(recipe.ledger, last):
            return task, None
        return task, last if last.source == goal.source else recipe.ledger.put(
            replace(last, source=goal.source)
        )

    with ThreadPoolExecutor(16) as pool:  # on S3, each look is a request
        examined = list(pool.map(examine, cases, paths))
    return [task for task, _ in examined], {record.id: record for _, record in examined if record}


def _run(tasks: Sequence[Task], compute: Compute) -> Iterator[Record]:
    """First side by side. Then, one at a time, those that were too large for that or whose worker died."""
    if not tasks:
        return
    with workers_for(compute, [tasks[0].recipe.ledger.folder]) as workers:
        for alone in (False, True):
            again = []
            for index, ending in workers.run(tasks, alone):
                if isinstance(ending, Record):
                    yield ending
                elif isinstance(ending, InputError):
                    raise ending
                elif isinstance(ending, TooLarge | Died) and not alone:
                    again.append(tasks[index])
                else:
                    yield tasks[index].fail(describe(ending))
            tasks = again


def _told(records: Iterator[Record], total: int, progress: Any) -> Iterator[Record]:
    """A line for each case, under a bar on a terminal. Failures are logged even without `progress`."""
    with reporting(progress, lines=False) as report:
        report("cases", 0, total)
        for done, record in enumerate(records, 1):
            label = f"[{done}/{total}] {record.id}"
            if record.error:
                log.warning("%s", _printable(f"{label} failed: {record.error}"))
            elif progress:
                count, seconds = record.measures["n_segments"], record.measures["seconds"]
                line = [f"{label}: {count} supervoxels in {seconds:.1f} s.", *record.notes]
                log.info("%s", _printable(" ".join(line)))
            report("cases", done, total)
            yield record


def _printable(text: str) -> str:
    """A file's name may hold line breaks and a terminal's codes."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def _earlier(ledger: Ledger, known: Sequence[Record], current: Sequence[Record], recipe: str) -> list[Record]:
    """The folder's other finished cases, if they were made with the same settings."""
    ids = {record.id for record in current}
    others = [
        record for record in known if record.id not in ids and record.recipe == recipe and record.measures
    ]
    return sorted((record for record in others if has_output(ledger, record)), key=lambda record: record.id)
