"""The files that describe a whole cohort: which to write, and which cases they cover."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

import adaslic
from adaslic.errors import InputError
from adaslic.pipeline.cohort import page, tables
from adaslic.pipeline.cohort.case import has_output
from adaslic.storage.ledger import Ledger, Record, table_part
from adaslic.storage.location import reading
from adaslic.storage.manifest import Case
from adaslic.storage.write import check_place

SUMMARY, PAGE = "summary.csv", "report.html"
TABLES = [f"{kind}.{suffix}" for kind in ("features", "edges") for suffix in ("csv", "parquet")]


def checked_reports(ledger: Ledger, asked: Sequence[str], cases: Sequence[Case]) -> list[str]:
    """The reports to write. Tables that the folder already has are kept up to date, asked for or not."""
    out = ledger.out
    check_place(ledger.folder, [case.source.url for case in cases if case.source.holds(out)])
    with reading(out):
        ours, present = ledger.reports(), {name.casefold() for name in out.names()}
    if present & {"zarr.json", ".zgroup", ".zarray"}:
        raise InputError(f"{out} is a Zarr store: give a folder for the cohort's outputs.")
    if present.intersection([*asked, *TABLES]).difference(ours):  # a mark may have been lost
        ours += [report for record in ledger.records() for report in record.reports]
    for report in asked:
        if report in present and report not in ours:
            raise InputError(
                f"{out / report} exists, and no batch made it: move it, or choose another output folder."
            )
    return [
        *asked,
        *(table for table in TABLES if table in ours and table in present and table not in asked),
    ]


def earlier(
    ledger: Ledger, known: Sequence[Record], current: Sequence[Record], recipes: Sequence[str]
) -> list[Record]:
    """The folder's other finished cases, if they were made with the same settings, by whatever release."""
    # A scan that has been renamed must not count twice.
    present = {mark for record in current for mark in (record.id, record.source, record.scan)}
    others = [
        record
        for record in known
        if record.measures
        and record.recipe in recipes
        and present.isdisjoint((record.id, record.source, record.scan))
    ]
    others.sort(key=lambda record: record.id)
    return [_as_it_stands(ledger, record) for record in others if has_output(ledger, record)]


def _as_it_stands(ledger: Ledger, record: Record) -> Record:
    """A case that cannot be redone, without its damaged tables, and with notes on what sets it apart."""
    whole = [kind for kind in record.tables if ledger.part(record, table_part(kind))]
    notes = [f"Made by adaslic {record.release}."] * (record.release != adaslic.__version__)
    if damaged := " and ".join(kind for kind in record.tables if kind not in whole):
        notes.append(f"Its {damaged} are damaged, and left out: give its scan as an input again.")
        logging.getLogger("adaslic").warning("%s: %s", record.output, notes[-1])
    return replace(record, tables=whole, notes=[*record.notes, *notes])


def write_reports(
    ledger: Ledger,
    reports: Sequence[str],
    records: Sequence[Record],
    summary: pd.DataFrame,
    described: Mapping[str, Any],
) -> None:
    for report in reports:
        with ledger.replacing(report) as file:
            if report == SUMMARY:
                tables.write_summary(file, summary)
            elif report == PAGE:
                page.write_page(file, ledger, records, described)
            else:
                tables.write_joined(file, ledger, [r for r in records if r.measures], report)
