"""One case, from its files to its output and record. This is the task that workers run."""

import io
import math
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

import adaslic
from adaslic.errors import InputError
from adaslic.pipeline.cohort.workers import Died
from adaslic.pipeline.compute import Compute, cluster_for
from adaslic.pipeline.notes import taking_notes
from adaslic.pipeline.plan import PROCESS, DoesNotFit
from adaslic.pipeline.stored import temporary_store
from adaslic.storage.ledger import THUMBNAIL, Ledger, Record, table_part
from adaslic.storage.location import Location, names_store, one_line
from adaslic.storage.manifest import Case
from adaslic.storage.read import as_volume, read
from adaslic.storage.stamps import digest, stamp
from adaslic.storage.stored import is_whole
from adaslic.storage.volume import Volume, check_output

if TYPE_CHECKING:
    import pandas as pd

    from adaslic.pipeline.result import Result

SIZES = {f"size_p{percentile}": percentile for percentile in (5, 25, 50, 75, 95)}
_THUMBNAIL_PIXELS = 192  # a plane's longer side
_MOST_VOXELS = 512**3  # for one task; more would keep a core busy long after the others have finished


class TooLarge(Exception):
    """A case must be split over all the workers."""


@dataclass(frozen=True)
class Recipe:
    """What all cases of a run share."""

    ledger: Ledger
    settings: Mapping[str, Any]  # for `segment`
    spacing: Any
    reading: Mapping[str, Any]  # for `read`
    overwrite: bool
    storage_options: Mapping[str, Any] | None


@dataclass(frozen=True)
class Task:
    """`goal` is the record that the case should have when it is done, without its stamps and measures."""

    recipe: Recipe
    case: Case
    goal: Record
    inputs_within: tuple[str, ...] = ()  # the files of any case that are, or lie in, this one's output

    def __call__(self, compute: Compute, alone: bool) -> Record:
        ledger, goal = self.recipe.ledger, self.goal
        if not ledger.folder.exists():
            raise InputError(
                f"A worker cannot see {ledger.out}: put the inputs and outputs on storage that every worker "
                "reaches by the same path."
            )
        before = ledger.latest(replace(goal, inputs="", attempt=""))
        attempt = f"{goal.attempt}-{alone}"
        if before.attempt == attempt:  # a cluster runs a task again when its worker dies
            if before.measures or before.error:
                return before
            raise Died
        goal = replace(self.stamped(before), attempt=attempt)
        with taking_notes() as notes:  # such as a resampled mask, to be told with the case's id
            try:
                done = self._run(goal, before, compute, alone)
            except TooLarge:
                raise
            except Exception as error:
                return self.fail(describe(error), attempt)
        return ledger.put(replace(done, notes=list(dict.fromkeys([*done.notes, *notes]))))

    def stamped(self, before: Record) -> Record:
        """The goal, with the digests of the case's files as they are now."""
        case, goal = self.case, self.goal
        known, stamps = before.stamps | goal.stamps, {}

        def content(file: Location | str | None) -> str:
            if not isinstance(file, Location):
                return file or ""
            found = stamp(file, known)
            stamps[found.state] = found.content
            return found.content

        scan = digest([*map(content, (*case.images, case.mask))], case.channels)
        inputs, truth = digest(goal.release, goal.recipe, scan), content(case.truth)
        return replace(goal, scan=scan, inputs=inputs, truth=truth, stamps=stamps)

    def fail(self, error: str, attempt: str = "") -> Record:
        """Record a failure. An earlier output stays where it is."""
        ledger = self.recipe.ledger
        last = ledger.latest(replace(self.goal, inputs=""))
        failed = replace(self.goal, inputs=last.inputs, attempt=attempt, error=error)
        exists = has_output(ledger, last)
        if exists and not last.owned:  # a record would, if it were damaged, pass for a claim to the output
            ledger.forget(last)
            return failed
        return ledger.put(replace(failed, owned=exists))

    @property
    def _out(self) -> Location:
        return self.recipe.ledger.out / self.goal.output

    def _run(self, goal: Record, before: Record, compute: Compute, alone: bool) -> Record:
        began, recipe, out = time.perf_counter(), self.recipe, self._out
        if not (before.owned or recipe.overwrite) and has_output(recipe.ledger, goal):
            raise InputError(f"{out} exists, and no batch made it: move it, or pass --overwrite.")
        # New tables or a new truth need no new labels.
        kept = (
            before.inputs == goal.inputs and not recipe.overwrite and has_whole_output(recipe.ledger, before)
        )
        recipe.ledger.put(replace(goal, owned=True, inputs=goal.inputs if kept else ""))
        with ExitStack() as stack:
            result = self._reopen(compute, alone) if kept else self._segment(stack, compute, alone)
            recipe.ledger.put(replace(goal, owned=True))
            measures, parts = self._measure(result, compute)
        seconds = time.perf_counter() - began + kept * before.measures.get("seconds", 0)
        measures["seconds"] = round(seconds, 3)
        return replace(goal, owned=True, parts=parts, measures=measures, notes=before.notes if kept else [])

    def _image(self, compute: Compute, alone: bool) -> tuple[Volume, bool]:
        """The image, and whether it has been read into memory."""
        channels = []
        for name, file in zip(self.case.channels, self.case.images, strict=True):
            if file is None:
                raise InputError(f"The manifest gives this case no {name}: fill in the cell.")
            channels.append(read(file.url, **self.recipe.reading, storage_options=file.options, lazy=True))
        room = (compute.memory_bytes or 0) - PROCESS
        held = sum(channel.data.nbytes for channel in channels)
        small = math.prod(channels[0].shape) <= _MOST_VOXELS and 2 * held < room and not cluster_for(compute)
        if not (small or alone):
            raise TooLarge
        return as_volume([*map(_loaded, channels)] if small else channels, self.recipe.spacing), small

    def _segment(self, stack: ExitStack, compute: Compute, alone: bool) -> "Result":
        out, options = self._out, self.recipe.storage_options
        image, small = self._image(compute, alone)
        image = replace(image, sources=(*image.sources, *self._sources))  # which are never written over
        mask: Any = self.case.mask
        if isinstance(mask, Location):
            mask = as_volume(mask.url, storage_options=mask.options, lazy=not small)
        segment = partial(adaslic.segment, image, **self.recipe.settings, mask=mask, compute=compute)
        into: dict[str, Any] = {"name": self.goal.name, "overwrite": True, "storage_options": options}
        if not is_store(self.goal):
            check_output(out.url, True, image.sources, options)
        result = None
        if small:
            with suppress(DoesNotFit):
                result = segment()
        if result is None:
            if not alone:
                raise TooLarge
            if is_store(self.goal):
                return segment(out=out.url, **into)
            result = segment(out=stack.enter_context(temporary_store(out.url, compute, options)), **into)
        result.save(out.url, **into, compute=compute)
        return result

    @property
    def _sources(self) -> list[str]:
        return [*(file.url for file in files_of(self.case)), *self.inputs_within]

    def _reopen(self, compute: Compute, alone: bool) -> "Result":
        out, (image, small) = self._out, self._image(compute, alone)
        if is_store(self.goal):
            return adaslic.open(out.url, self.goal.name, out.options)
        labels = read(out.url, storage_options=out.options, lazy=not small)
        result = adaslic.from_labels(replace(labels, spacing=image.spacing), image, compute=compute)
        # A label file does not keep the settings, which tell `preview` the window and `evaluate` what 0 is.
        return replace(result, settings=self.recipe.settings)

    def _measure(self, result: "Result", compute: Compute) -> tuple[dict[str, float], dict[str, int]]:
        """Write the case's thumbnail and tables. Gives its row of the summary, and their checksums."""
        from PIL import Image

        ledger, goal, truth = self.recipe.ledger, self.goal, self.case.truth
        known = truth and as_volume(
            truth.url, storage_options=truth.options, lazy=result.volume.stored is not None
        )
        parts: dict[str, int] = {}
        if "features" in goal.tables:
            table = result.features(truth=known, compute=compute)
            parts |= self._put_table("features", table.reset_index(), result)
        else:
            table = replace(result, image=None).features(compute=compute)
        if "edges" in goal.tables:
            parts |= self._put_table("edges", result.adjacency(compute=compute), result)
        picture = io.BytesIO()
        Image.fromarray(result.preview(pixels=_THUMBNAIL_PIXELS).pixels).save(picture, "JPEG", quality=80)
        parts |= ledger.put_part(goal, THUMBNAIL, picture.getvalue())
        scores = {} if known is None else adaslic.evaluate(result, known, compute=compute)
        sides = table["volume"].to_numpy() ** (1 / len(result.volume.shape))
        measures = {
            "n_segments": result.n_segments,
            **{name: round(float(np.percentile(sides, p)), 6) for name, p in SIZES.items()},
            "mask_share": round(float(table["voxels"].sum() / np.prod(result.volume.shape)), 6),
            **{name: score for name, score in scores.items() if not isinstance(score, Mapping)},
        }
        return measures, parts

    def _put_table(self, kind: str, table: "pd.DataFrame", result: "Result") -> dict[str, int]:
        content = self._named(table, result).to_parquet(index=False)
        return self.recipe.ledger.put_part(self.goal, table_part(kind), content)

    def _named(self, table: "pd.DataFrame", result: "Result") -> "pd.DataFrame":
        """Columns end in the manifest's name for their channel, not in its number."""
        names = self.case.channels
        if len(names) == 1 or not result.image or result.image.n_channels != len(names):
            return table
        kinds = ("mean", "std", "min", "max", "contrast")
        return table.rename(
            columns={f"{k}_{i}": f"{k}_{name}" for i, name in enumerate(names) for k in kinds}
        )


def is_store(record: Record) -> bool:
    return names_store(record.output)


def has_output(ledger: Ledger, record: Record) -> bool:
    out = ledger.out / record.output
    return (out / "labels" / record.name / "zarr.json" if is_store(record) else out).exists()


def has_whole_output(ledger: Ledger, record: Record) -> bool:
    return (
        is_whole(ledger.out / record.output, record.name) if is_store(record) else has_output(ledger, record)
    )


def files_of(case: Case) -> list[Location]:
    return [file for file in (*case.images, case.mask, case.truth) if isinstance(file, Location)]


def describe(error: BaseException) -> str:
    if isinstance(error, InputError | OSError | Died):
        return " ".join(str(error).split())
    return f"{type(error).__name__}: {one_line(error)}"


def _loaded(volume: Volume) -> Volume:
    reader = volume.stored or volume.planes
    return replace(volume, data=reader[...], stored=None, planes=None) if reader else volume
