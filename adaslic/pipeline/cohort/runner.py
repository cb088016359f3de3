"""Which of a cohort's cases need work, and the running of those."""

import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import PurePath
from typing import Any

from adaslic.errors import InputError
from adaslic.pipeline.cohort.case import Recipe, Task, TooLarge, describe, files_of, has_whole_output
from adaslic.pipeline.cohort.workers import Died, workers_for
from adaslic.pipeline.compute import Compute
from adaslic.pipeline.progress import reporting
from adaslic.storage.ledger import THUMBNAIL, Record, table_part
from adaslic.storage.manifest import Case

log = logging.getLogger("adaslic")


def tasks_for(
    recipe: Recipe, blank: Record, cases: Sequence[Case], paths: Sequence[str], known: Sequence[Record]
) -> tuple[list[Task], dict[str, Record]]:
    """A task for each case, and by id the records of those that need not be run."""
    by_key = {record.key: record for record in known}
    within: dict[PurePath, list[str]] = {}
    for file in {file.url: file for case in cases for file in files_of(case)}.values():
        for place in (resolved := file.resolved(), *resolved.parents):
            within.setdefault(place, []).append(file.url)

    def examine(case: Case, path: str) -> tuple[Task, Record | None]:
        goal = replace(blank, id=case.id, source=str(case.source), output=path)
        task = Task(recipe, case, goal, tuple(within.get((recipe.ledger.out / path).resolved(), ())))
        last, ledger = by_key.get(task.goal.key), recipe.ledger
        if recipe.overwrite or not (last and last.measures and {*last.tables} >= {*blank.tables}):
            return task, None
        if (last.release, last.recipe) != (blank.release, blank.recipe) or not has_whole_output(ledger, last):
            return task, None
        goal = task.stamped(last)
        whole = all(ledger.part(last, kind) for kind in (THUMBNAIL, *map(table_part, blank.tables)))
        if (last.inputs, last.truth) != (goal.inputs, goal.truth) or not whole:
            return replace(task, goal=goal), None
        if (last.source, last.stamps) != (goal.source, goal.stamps):  # its files have been moved
            last = ledger.put(replace(last, source=goal.source, stamps=goal.stamps))
        return task, last

    with ThreadPoolExecutor(16) as pool:  # on S3, each look is a request
        examined = list(pool.map(examine, cases, paths))
    return [task for task, _ in examined], {record.id: record for _, record in examined if record}


def run(tasks: Sequence[Task], compute: Compute) -> Iterator[Record]:
    """Each case's record, as it ends."""
    return _told(_run(tasks, compute), len(tasks), compute.progress)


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
            if again and compute.progress:
                log.info("%d left, to run one at a time on all workers.", len(again))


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
