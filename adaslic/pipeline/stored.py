"""A job through a store: lock it, resume what a dead run left, and tidy up."""

import json
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import uuid4

import numpy as np

import adaslic
from adaslic.errors import InputError
from adaslic.pipeline.blocks import Blocking
from adaslic.pipeline.compute import Compute
from adaslic.pipeline.job import Job
from adaslic.pipeline.memory import give_back
from adaslic.pipeline.plan import Guard, Planner
from adaslic.pipeline.run import Run, running
from adaslic.storage import ngff
from adaslic.storage.chunkfiles import DamagedScratch
from adaslic.storage.location import Location
from adaslic.storage.lock import Lock
from adaslic.storage.scratch import PREFIX, Scratch
from adaslic.storage.store import ResultStore
from adaslic.storage.volume import PathLike
from adaslic.storage.write import check_place

log = logging.getLogger("adaslic")


def run_stored(
    job: Job, compute: Compute, store_for: Callable[..., ResultStore], overwrite: bool, options: Any
) -> Location:
    """`store_for(overwrite=...)` checks the output. Returns where the result is."""
    place = store_for(overwrite=True)  # a folder that is not ours gets no lock file
    # A temporary store keeps its scratch until it is removed, so that a run that dies exporting can resume.
    temporary = place.root.parent.name.startswith(PREFIX)
    parent = Location.of(compute.scratch, options) if compute.scratch and not temporary else place.root
    with Lock(place.root) as lock:
        scratch = Scratch(
            place.root if place.root.holds(parent) else parent, place.group, _fingerprint(job, compute)
        )
        check_place(scratch.home, ())
        # A run that died after it had published may replace its own result.
        own = bool(scratch.record) and scratch.record["id"] == _published_by(place.group)
        store = store_for(overwrite=overwrite or own)
        resumed = bool(scratch.record)
        try:
            with running(compute, stored=True) as run:
                _segment(job, run, store, scratch, lock)
        except BaseException as error:
            lock.check()  # or else the store and its scratch are now another run's
            store.discard()
            # A bad setting or a wrong address must not cost the work of an earlier run.
            if isinstance(error, DamagedScratch) or (isinstance(error, InputError) and not resumed):
                scratch.clear()
            elif scratch.record:
                log.info("The work so far is kept in %s. The same command continues it.", scratch.home)
            if not (isinstance(error, DamagedScratch) and resumed):
                raise
        else:
            if not temporary:
                scratch.clear()
                Scratch(place.root, place.group).clear()  # of a run that had no --scratch
            return store.root
    log.info("Part of the unfinished run is missing, so it starts again.")
    return run_stored(job, compute, store_for, overwrite or own, options)


@contextmanager
def temporary_store(out: PathLike, compute: Compute, options: Any = None) -> Iterator[str]:
    """A store for labels on their way to the file `out`. A rerun gets the same one, and so can resume."""
    file = Location.of(out, options)
    folder = Scratch(Location.of(compute.scratch, options) if compute.scratch else file.parent, file).home
    store = folder / "labels.zarr"
    with Lock(folder):
        try:
            yield store.url
        except InputError:
            if "zarr.json" in store.names():  # the labels are whole, and the file's format cannot hold them
                store.remove()
            raise
        store.remove()
    if not folder.names():
        folder.remove()


def _segment(job: Job, run: Run, store: ResultStore, scratch: Scratch, lock: Lock) -> None:
    run.scheduler.wait_for_worker()
    planner = Planner.of(job, run.compute, run.scheduler)
    blocking = planner.blocking()
    if scratch.record:
        earlier = Blocking(*scratch.record["blocking"])
        # Free memory comes and goes, and the blocks stay. Only a limit that was asked for can undo them.
        if run.compute.memory and _fits(planner, blocking) and not _fits(planner, earlier):
            scratch.clear()
        else:
            log.info("Continuing the unfinished run in %s.", scratch.home)
            blocking = earlier

    guard = Guard(partial(planner.stored, blocking=blocking), run.scheduler)
    guard.admit(*job.least_extent)
    plan = guard.plan
    fresh = not scratch.record
    scratch.begin({"id": uuid4().hex, "blocking": blocking})
    if fresh:
        plan.check_scratch(scratch.home.parent)
    run.require([lock.file, scratch.marker], job.volumes)

    def report(stage: str, done: int, total: int) -> None:
        lock.check()
        if not done:
            give_back()
        run.report(stage, done, total)

    through = replace(run, report=report, scratch=scratch, blocking=blocking, watch=guard.watch)
    job.through(through, store, guard.admit)


def _fits(planner: Planner, blocking: Blocking) -> bool:
    return planner.stored(*planner.job.least_extent, blocking).fits


def _published_by(group: Location) -> str | None:
    return ngff.own(ngff.attributes(group), group).get("attributes", {}).get("run")


def _fingerprint(job: Job, compute: Compute) -> str:
    """All that shapes the stages, but for the voxels themselves: the journal has their checksums."""
    inputs = [(volume.data.shape, volume.data.dtype.str[1:], volume.spacing) for volume in job.volumes]
    parts = [adaslic.__version__, job.request.describe(), inputs, compute.chunks]
    return json.dumps(parts, default=lambda value: np.asarray(value).tolist())
