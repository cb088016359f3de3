"""Keeping what another release made. A rerun numbers the labels anew, and users' tables refer to the old ids.

Everything is copied before a run replaces anything, so a run that is killed here only has to be repeated.
"""

import io
import logging
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pandas as pd

import adaslic
from adaslic.pipeline.cohort.case import has_output
from adaslic.pipeline.cohort.reports import SUMMARY, TABLES
from adaslic.storage.documents import put_copy, put_document
from adaslic.storage.ledger import Ledger, Record, content_of

FOLDER = "earlier-releases"


def keep(ledger: Ledger, known: Sequence[Record], goals: Sequence[Record]) -> None:
    """Copy another release's tables, and its outputs that `goals` will replace, to FOLDER/RELEASE."""
    releases = {record.release for record in known}
    if not (others := releases - {adaslic.__version__}):
        return
    latest = max(others, key=lambda release: [*map(int, re.findall(r"\d+", release))])
    if releases == others:  # this release has not yet rewritten the tables
        _keep_tables(ledger, latest)
    made_by = {record.key: record.release for record in known}

    def keep_output(goal: Record) -> bool:
        release = made_by.get(goal.key, latest)  # its record may be damaged
        return (
            release != adaslic.__version__
            and has_output(ledger, goal)
            and ledger.latest(goal).owned
            and _copy(ledger, goal.output, release)
        )

    with ThreadPoolExecutor(16) as pool:
        if count := sum(pool.map(keep_output, goals)):
            logging.getLogger("adaslic").warning(
                "Another release made %d of the cases. They are redone with new label ids, and the old "
                "outputs are kept in %s.",
                count,
                ledger.out / FOLDER,
            )


def _keep_tables(ledger: Ledger, release: str) -> None:
    for table in {*TABLES} & {*ledger.out.names()}:
        _copy(ledger, table, release)
    summary = ledger.out / FOLDER / release / SUMMARY
    if not summary.exists() and (content := _without_errors(content_of(ledger.out / SUMMARY))):
        put_document(summary, content)


def _without_errors(summary: bytes) -> bytes:
    """The errors of 0.1.0 may quote a DICOM header. A summary that cannot be parsed gives nothing."""
    with suppress(ValueError, KeyError):
        table = pd.read_csv(io.BytesIO(summary), dtype=str, keep_default_na=False, index_col=False)
        return table.drop(columns="error").to_csv(index=False).encode("utf-8-sig")
    return b""


def _copy(ledger: Ledger, name: str, release: str) -> bool:
    return put_copy(ledger.out / name, ledger.out / FOLDER / release / name)
