"""Keeping what another release made. A rerun numbers the labels anew, and users' tables refer to the old ids.

Everything is copied before a run replaces anything, so a run that is killed here only has to be repeated.
"""

import io
import logging
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import adaslic
from adaslic.pipeline.cohort import tables
from adaslic.pipeline.cohort.case import has_output
from adaslic.pipeline.cohort.reports import SUMMARY, TABLES
from adaslic.storage.documents import put_copy, put_document
from adaslic.storage.ledger import Ledger, Record

FOLDER = "earlier-releases"


def keep(ledger: Ledger, known: Sequence[Record], goals: Sequence[Record]) -> None:
    """Copy another release's tables, and its outputs that `goals` will replace, to FOLDER/RELEASE."""
    releases = {record.release for record in known}
    if not (others := releases - {adaslic.__version__}):
        return
    latest = max(others, key=lambda release: [*map(int, re.findall(r"\d+", release))])
    if releases == others:  # this release has not yet rewritten the tables
        _keep_tables(ledger, latest, known)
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
                "%d outputs of another release will be redone, with new label ids. They are kept in %s.",
                count,
                ledger.out / FOLDER,
            )


def _keep_tables(ledger: Ledger, release: str, known: Sequence[Record]) -> None:
    """The summary is written anew, since the errors in that of 0.1.0 may quote a DICOM header."""
    summary = ledger.out / FOLDER / release / SUMMARY
    if summary.exists():
        return
    for table in {*TABLES} & {*ledger.out.names()}:
        _copy(ledger, table, release)
    finished = sorted((record for record in known if record.measures), key=lambda record: record.id)
    tables.write_summary(content := io.BytesIO(), tables.summarise(finished, ["done"] * len(finished)))
    put_document(summary, content.getvalue())


def _copy(ledger: Ledger, name: str, release: str) -> bool:
    return put_copy(ledger.out / name, ledger.out / FOLDER / release / name)
