"""A checked request to segment one image, and the running of it in memory or through a store."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from adaslic.errors import InputError
from adaslic.ops.space import Space, Triple
from adaslic.pipeline.checks import Window, check_count, check_positive, check_window_count
from adaslic.pipeline.fields import field_of, shape_3d, spacing_3d
from adaslic.pipeline.goal import goal_for
from adaslic.pipeline.intake import intake
from adaslic.pipeline.methods import METHODS
from adaslic.pipeline.outcome import Outcome, tables_of, write_labels, write_stages
from adaslic.pipeline.result import Result
from adaslic.pipeline.run import Run
from adaslic.pipeline.settings import Settings
from adaslic.pipeline.stages.air import auto_mask
from adaslic.pipeline.stages.islands import count_islands
from adaslic.pipeline.stages.survey import Mask, Scan, bounding_box, survey
from adaslic.storage.volume import Volume

if TYPE_CHECKING:
    from adaslic.storage.store import ResultStore

#: Refuses a job that cannot fit, given the part of the image to segment, its valid voxels and their islands.
Admit = Callable[[Space, int, int], Any]


@dataclass(frozen=True)
class Request:
    """Everything but the voxels that decides the labels."""

    method: Settings
    n_segments: int | None = None
    size: float | None = None
    min_size: float | None = None
    mask_label: Sequence[Any] | None = None  # numbers, and until the mask is read, names too
    window: Window | None = None
    seed: int = 0
    per_slice: bool | int = False
    keep_stages: bool = False
    auto_mask: bool = False

    def __post_init__(self) -> None:
        check_count("n_segments", self.n_segments, most=2**32 - 3, optional=True)
        check_positive("size", self.size, optional=True)
        check_positive("min_size", self.min_size, optional=True, or_zero=True)
        check_count("seed", self.seed, least=0)
        sizes = {"n_segments": self.n_segments, "size": self.size, "r_min": self.r_min, "seeds": self.seeds}
        given = [name for name, value in sizes.items() if value is not None]
        if len(given) > 1 and given != ["size", "seeds"]:
            raise InputError(f"{' and '.join(given)} each set the number of supervoxels: give only one.")
        if self.size and self.min_size and self.min_size > self.size:
            raise InputError(
                f"min_size={self.min_size} is above size={self.size}. Both are sides, not volumes."
            )
        if self.auto_mask and self.mask_label is not None:
            raise InputError('mask="auto" has no labels for mask_label to pick: give a mask file.')
        for label in self.mask_label or ():
            if not isinstance(label, str):
                check_count("mask_label", label, least=-(2**53))

    @property
    def r_min(self) -> float | None:
        return getattr(self.method, "r_min", None)

    @property
    def seeds(self) -> Any:
        return getattr(self.method, "seeds", None)

    def describe(self) -> dict[str, Any]:
        settings = asdict(self)
        return {"method": self.method.name, **settings.pop("method"), **settings}


def slice_axis_of(per_slice: bool | int, image: Volume) -> int | None:
    if per_slice is False or len(image.shape) == 2:
        return None
    if per_slice is True:
        return 0 if 1 in image.shape[:1] else int(np.argmax(np.round(image.spacing, 4)))
    return int(per_slice) % 3


@dataclass(frozen=True)
class Job:
    request: Request
    image: Volume
    mask: Volume | None

    def __post_init__(self) -> None:
        if self.mask is None and self.request.mask_label is not None:
            raise InputError("mask_label picks labels from a mask, and there is none: give mask too.")
        if self.mask is not None and self.mask.n_channels > 1:
            raise InputError(f"The mask has {self.mask.n_channels} channels; it must have one.")
        check_window_count(self.request.window, self.image.n_channels)
        if not isinstance(self.request.per_slice, bool):
            ndim = len(self.image.shape)
            check_count("per_slice", self.request.per_slice, least=-ndim, most=ndim - 1)
        seeds = np.array(self.request.seeds or [[0] * len(self.image.shape)])
        if seeds.shape[1] != len(self.image.shape) or ((seeds < 0) | (seeds >= self.image.shape)).any():
            raise InputError(f"seeds must be indices of voxels in an image of shape {self.image.shape}.")

    @property
    def slice_axis(self) -> int | None:
        return slice_axis_of(self.request.per_slice, self.image)

    @property
    def volumes(self) -> list[Volume]:
        return [self.image] if self.mask is None else [self.image, self.mask]

    @property
    def sources(self) -> tuple[str, ...]:
        """The files of the image and the mask, which no output may replace."""
        return tuple(source for volume in self.volumes for source in volume.sources)

    @property
    def space(self) -> Space:
        return self.space_of(shape_3d(self.image.shape))

    def space_of(self, shape: Triple) -> Space:
        return Space.of(shape, spacing_3d(self.image), self.slice_axis)

    @property
    def least_extent(self) -> tuple[Space, int]:
        """What is sure to be segmented, before a mask has been read."""
        if self.mask is None:
            return self.space, 1 if self.request.auto_mask else math.prod(self.image.shape)
        return self.space._replace(shape=(1, 1, 1)), 1

    def in_memory(self, run: Run, admit: Admit | None = None) -> Result:
        image = replace(self.image, sources=self.sources)
        voxels, scan, outcome = self._segment(run, admit)
        lazy = image.planes is None and not isinstance(image.data, np.ndarray)
        if image.stored is None:  # a file or a Dask array, which features and `save` need not read again
            image = replace(image, data=voxels, planes=None)
        # Tasks in memory are never retried, so without a crop the pieces can be renumbered where they are.
        pieces = outcome.labelling.pieces.array
        whole = pieces.size == math.prod(image.shape)
        labels = pieces.reshape(image.shape) if whole else np.zeros(image.shape, np.uint32)
        write_labels(run, outcome.labelling, scan.crop, field_of(labels, image.shape))
        stages = write_stages(run, outcome, scan.crop, image, lambda name, *array: np.zeros(*array))
        if lazy:
            import dask.array as da

            labels = da.from_array(labels, name=False)
        volume, tables = image.with_data(labels, labels=True), tables_of(outcome, scan, image)
        return Result(volume, image, outcome.labelling.count, self._settings(outcome), stages, tables)

    def through(self, run: Run, store: "ResultStore", admit: Admit) -> None:
        assert run.scratch is not None
        image, run_id = self.image, run.scratch.record["id"]
        voxels, scan, outcome = self._segment(run, admit)
        # A rerun clears the store's drafts, so what follows is never replayed.
        run = replace(run, scratch=None)
        chunks = run.chunks(shape_3d(image.shape))[-len(image.shape) :]
        write_labels(run, outcome.labelling, scan.crop, field_of(store.create_labels(chunks), image.shape))

        def create(name: str, shape: tuple[int, ...], dtype: Any) -> Any:
            return store.create_extra(name, shape, dtype, (*shape[: -len(chunks)], *chunks))

        write_stages(run, outcome, scan.crop, image, create)
        for name, table in tables_of(outcome, scan, image).items():
            store.put_table(name, table)
        if self.mask is None or image.stored is None:  # scratch then has all of it, and is quicker to read
            image = replace(image, data=voxels, stored=voxels, planes=None)
        run.report("publish", 0, 1)
        attributes = {"n_segments": outcome.labelling.count, "settings": self._settings(outcome)}

        def compute(*collections: Any) -> tuple[Any, ...]:
            results = run.scheduler.compute(*collections)
            run.report("publish", 0, 1)
            return results

        store.publish({**attributes, "run": run_id}, compute, image)

    def _segment(self, run: Run, admit: Admit | None) -> tuple[Any, Scan, Outcome]:
        image, request, mask, crop = self.image, self.request, None, None
        if self.mask is not None:
            mask = Mask(field_of(intake(run, self.mask, "mask"), image.shape), request.mask_label)
            crop = bounding_box(run, mask)
            if admit:
                admit(self.space_of(crop.shape), 1, 1)
        voxels = intake(run, image, "image", crop)
        raw = field_of(voxels, image.shape, image.n_channels)
        options = self.slice_axis, request.window, crop, image.partial_channels
        if request.auto_mask:
            mask = Mask(auto_mask(run, survey(run, raw, spacing_3d(image), None, *options)))
        scan = survey(run, raw, spacing_3d(image), mask, *options)
        if admit and (mask is not None or scan.masked):
            admit(scan.space, *count_islands(run, scan.image, scan.space))
        size = request.size or request.r_min
        count = len(request.seeds) if request.seeds and not size else request.n_segments
        goal = goal_for(scan.space, scan.voxels, count, size, request.min_size)
        goal = goal._replace(seed=int(request.seed), keep_stages=request.keep_stages)
        return voxels, scan, METHODS[type(request.method)](run, scan, goal, request.method)

    def _settings(self, outcome: Outcome) -> Mapping[str, Any]:
        return {**self.request.describe(), "spacing": self.image.spacing, "found": dict(outcome.found)}
