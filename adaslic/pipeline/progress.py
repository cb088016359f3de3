"""Tell the user which stage is running."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Report = Callable[[str, int, int], None]


@contextmanager
def reporting(progress: bool | Report | None, lines: bool = True) -> Iterator[Report]:
    """A function of (stage, finished tasks, all tasks) that does what `Compute.progress` asks.

    `lines=False` is for a caller that logs its own.
    """
    if callable(progress):
        yield progress
    elif not progress:
        yield lambda stage, done, total: None
    elif sys.stderr.isatty() or "ipykernel" in sys.modules:
        with _bar() as report:
            yield report
    else:
        yield _log_lines() if lines else lambda stage, done, total: None


@contextmanager
def _bar() -> Iterator[Report]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description:<14}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        line = bar.add_task("starting", total=None)
        # The total is never quite reached, or the bar's clock would stop with the first stage.
        yield lambda stage, done, total: bar.update(
            line, description=stage, completed=done, total=total + 1e-9
        )


def _log_lines() -> Report:
    seen = set()

    def report(stage: str, done: int, total: int) -> None:
        if stage not in seen:
            seen.add(stage)
            logging.getLogger("adaslic").info("%s: %d task%s", stage, total, "s" * (total != 1))

    return report
