"""Taking what a piece of work logs, in place of showing it."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def taking_notes() -> Iterator[list[str]]:
    """The messages that this thread logs meanwhile, but for those about compiling."""
    notes: list[str] = []
    thread, log = threading.get_ident(), logging.getLogger("adaslic")

    def take(record: logging.LogRecord) -> bool:
        if record.thread == thread and record.module != "kernel_cache":
            notes.append(record.getMessage())
            return False
        return True

    log.addFilter(take)
    try:
        yield notes
    finally:
        log.removeFilter(take)
