"""What a job will take, worked out from its size, and the blocks that make it fit."""

import math
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from adaslic.errors import InputError
from adaslic.ops.space import Space
from adaslic.pipeline import memory
from adaslic.pipeline.blocks import Blocking, Grid, shares
from adaslic.pipeline.compute import Compute, Scheduler
from adaslic.pipeline.fields import shape_3d
from adaslic.pipeline.goal import goal_for
from adaslic.pipeline.intake import source_chunks
from adaslic.storage.location import Location

if TYPE_CHECKING:
    from adaslic.pipeline.job import Job


class Cost(NamedTuple):
    """Bytes, as measured on real scans. A pair is (fixed, per channel)."""

    fields: tuple[float, float]  # per voxel, of all the fields that a run makes
    task: tuple[float, float]  # per voxel of a block and its halo
    supervoxel: tuple[float, float]  # of the driver's tables
    strays: float  # per voxel, of the driver's tables of stray pieces, on a typical MRI or CT
    texture: float  # how many times larger the tables were on the most textured scan
    passes: int  # about how many tasks a block gets
    island: float = 170  # of the driver's tables, for each separate piece of a mask
    halo: float = 0  # in sides of a supervoxel, for a field of one byte
    blockwise: bool = True


COSTS = {
    "refined": Cost(
        (12.3, 2.3), task=(16, 6), supervoxel=(3600, 700), strays=0.6, texture=2, passes=15, island=1000
    ),
    "adaslic": Cost((7.5, 3), task=(7, 6), supervoxel=(260, 40), strays=0.6, texture=1.5, passes=14, halo=4),
    "slic": Cost((4, 2.3), task=(9, 2), supervoxel=(400, 50), strays=0.6, texture=3, passes=17),
    "ltridp": Cost((4, 4.6), task=(8, 4), supervoxel=(400, 100), strays=0.4, texture=1.5, passes=18),
    "dbscan": Cost(
        (4, 0), task=(14, 2), supervoxel=(400, 50), strays=0, texture=1, passes=3, blockwise=False
    ),
}
PROCESS = 350 * 2**20  # Python, the libraries and the compiler
_BLOCKS = [2**power for power in range(23, 14, -1)]  # voxels; larger blocks were no faster
_OVERLAP = 20  # voxels that filters add to a block's side
_WORKER_SHARE = 0.6  # of its limit, above which a Dask worker starts to spill
_PER_SUMMARY = 2.7  # bytes that the driver takes to join each byte of a stage's summaries
_TASK_PER_ISLAND = 100  # bytes
_TINY = 2**21  # values; the check would take longer than the job


@dataclass(frozen=True)
class Plan:
    """What `segment` will take. With mask="auto", the figures are those of the whole image.

    Attributes
    ----------
    stored : bool
        Whether this is a run through a store: it has an `out`, or it needs one to fit.
    block : tuple of int
        The voxels that one task works on.
    threads : int
        Tasks that run at once.
    tasks, supervoxels : int
        About how many there will be.
    memory : int
        The most bytes in use on this machine; with a cluster elsewhere, those of the driver.
    task_memory : int
        The most bytes that one task holds.
    available, worker_available : int
        The limits for those two. The second is for a cluster only.
    scratch : int
        Bytes of work in progress, which are removed at the end.
    blockwise : bool
        Whether the method can work on one block at a time.
    fits : bool

    Examples
    --------
    >>> import adaslic
    >>> adaslic.plan(np.zeros((20, 21, 22)), 50).fits
    True
    """

    stored: bool
    block: tuple[int, ...]
    threads: int
    tasks: int
    supervoxels: int
    memory: int
    task_memory: int
    available: int
    worker_available: int | None
    scratch: int
    blockwise: bool
    _fixed: int = field(default=0, repr=False)  # memory that is neither tasks' nor tables'

    @property
    def fits(self) -> bool:
        return self.memory <= self.available and self.task_memory <= (self.worker_available or math.inf)

    @property
    def refusal(self) -> str:
        """Why it does not fit, and a way out."""
        if self.memory <= self.available:
            return (
                f"A task needs {readable(self.task_memory)} of memory, and a worker has room for "
                f"{readable(self.worker_available or 0)} a thread: give workers more memory or fewer "
                "threads, or ask for smaller supervoxels or chunks."
            )
        if not self.blockwise:
            fix = "this method works on the whole image at once, so use another, or a mask"
        elif not self.stored:
            fix = 'run it through a store, with out="result.zarr"'
        elif self.threads * self.task_memory > self.memory / 2:
            fix = "allow more memory, or ask for smaller supervoxels or chunks"
        else:
            fix = "allow more memory, use a mask or a coarser --level, or ask for larger supervoxels"
        needed, available = readable(self.memory), readable(self.available)
        return f"This job needs {needed} of memory, and {available} is available: {fix}."

    def with_summaries(self, summaries: float) -> "Plan":
        """With room for the driver to join so many bytes from a stage's tasks."""
        return replace(self, memory=max(self.memory, int(self._fixed + _PER_SUMMARY * summaries)))

    def check_scratch(self, folder: Location) -> None:
        """Refuse a local folder, which need not exist yet, on a disk that lacks the room."""
        if not folder.local:
            return
        existing = next(path for path in (folder.path, *folder.path.parents) if path.exists())
        if (free := shutil.disk_usage(existing).free) < self.scratch:
            raise InputError(
                f"This job needs {readable(self.scratch)} of scratch, and {folder} has "
                f"{readable(free)} free: give --scratch a folder with more room."
            )

    def __str__(self) -> str:
        limit = f" of {readable(self.worker_available)}" if self.worker_available else ""
        lines = {
            "runs": "through a store" if self.stored else "in memory",
            "supervoxels": f"about {self.supervoxels:,}",
            "blocks": f"{' x '.join(map(str, self.block))} voxels, {self.threads} at a time",
            "tasks": f"about {self.tasks:,}",
            "memory": f"{readable(self.memory)} of {readable(self.available)} available",
            "memory a task": readable(self.task_memory) + limit,
            "scratch": readable(self.scratch),
        }
        return "\n".join(f"{name:<14}{value}" for name, value in lines.items())


def readable(size: float) -> str:
    power = min(max(int(math.log2(max(size, 1)) // 10), 0), 5)
    return f"{size / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB')[power]}"


@dataclass(frozen=True)
class Planner:
    """Plans for one job on one machine or cluster."""

    job: "Job"
    compute: Compute
    threads: int
    available: int
    worker_available: int | None = None
    elsewhere: bool = False  # tasks take no memory here

    @classmethod
    def of(cls, job: "Job", compute: Compute, scheduler: Scheduler) -> "Planner":
        available = compute.memory_bytes or memory.available() + PROCESS + _held(job)
        if scheduler.local or compute.workers:
            return cls(job, compute, scheduler.threads, available)
        limits = scheduler.limits() + ([(compute.memory_bytes, 1)] if compute.memory_bytes else [])
        room = [min(_WORKER_SHARE * limit, limit - PROCESS) / threads for limit, threads in limits]
        return cls(job, compute, scheduler.threads, available, max(int(min(room)), 1) if room else None, True)

    def in_memory(self, space: Space, voxels: int, islands: int = 0) -> Plan:
        """For the part of the image that `space` covers, with so many valid voxels in so many pieces."""
        grid = Grid(space.shape, self.compute.block(space.shape) or shares(space.shape, self.threads))
        return self._plan(space, voxels, islands, grid, self.threads, stored=False)

    def stored(self, space: Space, voxels: int, blocking: Blocking, islands: int = 0) -> Plan:
        """With as many threads as fit."""
        grid = Grid(space.shape, self.compute.block(space.shape) or blocking.block(space.shape))
        fewest = self.threads if self.elsewhere or self.compute.workers else 1
        for threads in range(self.threads, fewest - 1, -1):
            if (plan := self._plan(space, voxels, islands, grid, threads, stored=True)).fits:
                break
        return plan

    def blocking(self) -> Blocking:
        """The largest blocks that keep every thread busy, or failing that, as many as can be."""
        space = self.job.space
        options = [Blocking(voxels, self.threads) for voxels in _BLOCKS]
        # A mask may leave room for its tables where the whole image does not.
        for voxels in (math.prod(space.shape), math.prod(space.shape) // 16 + 1):
            plans = {option: self.stored(space, voxels, option) for option in options}
            if fitting := [option for option, plan in plans.items() if plan.fits]:
                return max(fitting, key=lambda option: _speed(plans[option], space))
        return options[-1]

    def _plan(self, space: Space, voxels: int, islands: int, grid: Grid, threads: int, stored: bool) -> Plan:
        job, request, channels = self.job, self.job.request, self.job.image.n_channels
        cost = COSTS[request.method.name]
        fields, task, supervoxel = (fixed + each * channels for fixed, each in cost[:3])
        count = request.n_segments and min(request.n_segments, voxels)
        goal = goal_for(space, voxels, count, request.size or request.r_min, request.min_size)
        supervoxels = len(request.seeds or ()) or goal.n_segments or round(voxels / space.voxels(goal.side))

        def padded(extra: np.ndarray | float) -> float:
            sides = np.add(grid.block if cost.blockwise else space.shape, extra)
            return float(np.minimum(sides, space.shape).prod())

        raw = sum(volume.data.dtype.itemsize * volume.n_channels for volume in job.volumes)
        cap: Any = getattr(request.method, "max_distance", "auto")
        reach = cost.halo * goal.side if cap == "auto" else (cap or math.inf) / space.unit
        halo = 2 * reach / np.array(space.spacing)
        unpacking = 3 * raw * max(math.prod(source_chunks(volume)) for volume in job.volumes)
        tables = supervoxel * supervoxels + cost.strays * voxels
        task += 1.3 * tables / voxels  # its own rows
        task += _TASK_PER_ISLAND * islands / math.prod(space.shape)
        tables += cost.island * islands
        task_memory = max((task + raw) * padded(_OVERLAP), 3 * padded(halo), unpacking)
        blocks = math.prod(grid.counts)
        running = 0 if self.elsewhere else min(threads, blocks if cost.blockwise else 1)

        fixed, scratch = PROCESS + _held(job), 0.0
        if stored:
            fixed += PROCESS * (self.compute.workers or 0)
            journal = 0.75 * cost.texture * tables + 600 * supervoxels
            scratch = (fields + raw) * blocks * math.prod(map(min, grid.block, space.shape)) + journal
        else:
            loaded = raw - _held(job) / (whole := math.prod(job.image.shape))
            fixed += int((fields + loaded) * math.prod(space.shape) + (4 + 13 * request.keep_stages) * whole)
        return Plan(
            stored=stored,
            block=tuple(map(min, grid.block, space.shape))[-len(job.image.shape) :],
            threads=threads,
            tasks=cost.passes * blocks,
            supervoxels=supervoxels,
            memory=int(fixed + running * task_memory + tables),
            task_memory=int(task_memory),
            available=self.available,
            worker_available=self.worker_available,
            scratch=int(scratch),
            blockwise=cost.blockwise,
            _fixed=fixed,
        )


def _held(job: "Job") -> int:
    return sum(volume.data.nbytes for volume in job.volumes if isinstance(volume.data, np.ndarray))


def _speed(plan: Plan, space: Space) -> float:
    """Threads, each as good as the share of its work that is not overlap."""
    sides = zip(shape_3d(plan.block), space.shape, strict=True)
    return plan.threads * math.prod(side / min(side + _OVERLAP, length) for side, length in sides)


class DoesNotFit(InputError):
    """A job that needs more memory than there is."""


def is_tiny(job: "Job", compute: Compute) -> bool:
    return compute.memory is None and math.prod(job.image.data.shape) <= _TINY


class Guard:
    """Holds a run to its memory: by the plan before it starts, and by its tables as they grow."""

    def __init__(self, plan_for: Callable[..., Plan], scheduler: Scheduler) -> None:
        self.plan_for, self.scheduler = plan_for, scheduler

    def admit(self, space: Space, voxels: int, islands: int = 0) -> None:
        self.plan = self.plan_for(space, voxels, islands=islands)
        if not self.plan.fits:
            raise DoesNotFit(self.plan.refusal)
        self.scheduler.limit_threads(self.plan.threads)

    def watch(self, summaries: int, share: float) -> None:
        """`summaries` are the bytes that this share of a stage's tasks have returned."""
        if not self.plan.with_summaries(summaries).fits:
            refusal = self.plan.with_summaries(summaries / share).refusal
            raise DoesNotFit(f"The image is noisier than most. {refusal}")
