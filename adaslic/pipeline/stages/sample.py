"""AdaSLIC's seeds: the radius map, Poisson-disk sampling, and the search for r_min."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from adaslic.ops import darts
from adaslic.ops.darts import EMPTY, UNDECIDED, Cells, RadiusMap
from adaslic.ops.space import Space, Triple, round_length, triple
from adaslic.pipeline.blocks import Box, Grid
from adaslic.pipeline.fields import Field
from adaslic.pipeline.goal import Goal
from adaslic.pipeline.run import Run
from adaslic.pipeline.settings import AdaSLIC
from adaslic.pipeline.stages.distance import R_MAX_SHARE, TISSUE_DEPTH, DistanceMap

# Uniform Poisson disks of this share of a side are about as many as cubes of that side.
_RADIUS_PER_SIDE = 0.85
_SEARCH_FLOOR = 1 / 3  # of the side. Below it the search shrinks r_max instead of r_min.
_SEARCH_SPREAD = 8  # r_max / r_min at most, as in the paper's knee experiments
_SEARCH_ROUNDS = 12
_SEARCH_SLACK = 0.04  # the count jumps by about this much as cells move over the lattice
_SURPLUS = 0.03  # so that there are seeds enough; the smallest supervoxels then join their neighbours
_FEWEST_TO_COUNT = 32


class Disks(NamedTuple):
    """Seeds, in C order of their cells."""

    positions: np.ndarray  # (n, 3) voxels
    distances: np.ndarray
    order: np.ndarray  # of throwing
    rule: RadiusMap

    @property
    def radii(self) -> np.ndarray:
        return darts.radii(self.distances, self.rule)

    @property
    def side(self) -> float:
        """Of a typical supervoxel near an edge."""
        return self.rule.r_min / _RADIUS_PER_SIDE


def find_disks(run: Run, distance: DistanceMap, space: Space, goal: Goal, settings: AdaSLIC) -> Disks:
    """Sample at the given r_min, or at the one that gives the wanted count or size."""
    sample = partial(sample_disks, run, distance, space, settings, goal.seed)
    r_max = space.length(settings.r_max) if settings.r_max else R_MAX_SHARE * distance.largest
    if settings.r_min:
        return sample(space.length(settings.r_min), r_max)

    def attempt(scale: float) -> Disks:
        if settings.r_max:
            return sample(min(scale, r_max), r_max)
        widest = _SEARCH_SPREAD * scale
        return sample(min(max(scale, _SEARCH_FLOOR * goal.side), widest), min(widest, r_max))

    start = _RADIUS_PER_SIDE * goal.side
    if goal.n_segments:
        wanted = round(goal.n_segments * (1 + _SURPLUS))
        disks = _search(attempt, lambda disks: len(disks.order), wanted, start, space.ndim)
        keep = np.sort(np.argsort(disks.order)[: math.ceil(wanted * math.exp(_SEARCH_SLACK))])
        return Disks(disks.positions[keep], disks.distances[keep], disks.order[keep], disks.rule)
    # Tissue is what lies near an edge. Air and padding do not, so they cannot change the size.
    wanted = round(distance.near * math.prod(distance.stride) / space.voxels(goal.side))
    if wanted < _FEWEST_TO_COUNT:
        return attempt(start)
    near = TISSUE_DEPTH * goal.side
    return _search(
        attempt, lambda disks: np.count_nonzero(disks.distances <= near), wanted, start, space.ndim
    )


def _search(
    attempt: Callable[[float], Disks], count: Callable[[Disks], Any], wanted: int, scale: float, ndim: int
) -> Disks:
    """Secant steps on log count against log scale, within a bracket. A miss errs on the side of more."""
    low, high, slope = scale / 64, scale * 64, -0.8 * max(ndim, 1)
    best: tuple[float, Disks] | None = None
    previous = None
    for _ in range(_SEARCH_ROUNDS):
        disks = attempt(scale)
        miss = math.log(max(count(disks), 0.5) / wanted)
        badness = miss if miss >= 0 else -4 * miss
        if abs(miss) <= _SEARCH_SLACK:
            return disks
        if best is None or badness < best[0]:
            best = badness, disks
        low, high = (scale, high) if miss > 0 else (low, scale)
        if previous and previous[0] != scale:
            slope = min(max((miss - previous[1]) / math.log(scale / previous[0]), -4), -0.5)
        previous = scale, miss
        scale *= math.exp(min(max(-miss / slope, -1), 1))
        scale = round_length(scale if low < scale < high else math.sqrt(low * high))
    assert best is not None
    return best[1]


def sample_disks(
    run: Run, distance: DistanceMap, space: Space, settings: AdaSLIC, seed: int, r_min: float, r_max: float
) -> Disks:
    r_min = round_length(max(r_min, 1))
    d_rmin = r_min / 2 if settings.d_rmin is None else space.length(settings.d_rmin)
    adaptive = r_max > r_min and distance.largest > d_rmin
    rule = RadiusMap(r_min, (r_max - r_min) / (distance.largest - d_rmin) if adaptive else 0.0, d_rmin)
    top = max(r_min, darts.radii(np.array([distance.largest], np.float32), rule)[0])
    ceilings = np.linspace(top, r_min, settings.levels, dtype=np.float32)[::-1].copy()  # eq. 3

    pitch = tuple(np.multiply(space.spacing, distance.stride).tolist())
    cells = Cells.of(distance.field.shape, pitch, r_min, seed)
    order, under = _throw(run, distance.field, cells, rule, ceilings, settings.max_tries)
    state = _decide(run, cells, order, under, rule, ceilings).reshape(-1)
    taken = np.flatnonzero(state >= 0)
    positions = darts.landings(cells, taken, state[taken]) * distance.stride
    return Disks(
        positions, under.reshape(state.size, -1)[taken, state[taken]], order.reshape(-1)[taken], rule
    )


def _throw(
    run: Run, distance: Field, cells: Cells, rule: RadiusMap, ceilings: np.ndarray, tries: int
) -> tuple[np.ndarray, np.ndarray]:
    block = triple(np.ceil(np.divide(run.grid(distance.shape).block, cells.side)))
    chunks = Grid(cells.shape, block).boxes
    order, under = np.empty(cells.shape, np.int64), np.empty((*cells.shape, tries), np.float32)
    thrown = run.map("throw-darts", partial(_throw_chunk, distance, cells, rule, ceilings, tries), chunks)
    for chunk, part in zip(chunks, thrown, strict=True):
        order[chunk.slices], under[chunk.slices] = part
    return order, under


def _throw_chunk(
    distance: Field, cells: Cells, rule: RadiusMap, ceilings: np.ndarray, tries: int, chunk: Box
) -> tuple[np.ndarray, np.ndarray]:
    box = Box(cells.first_sample(chunk.start), cells.first_sample(chunk.stop))
    under = np.empty((*chunk.shape, tries), np.float32)
    return darts.throw(distance.read(box), box.start, cells, chunk.start, rule, ceilings, under), under


def _decide(
    run: Run, cells: Cells, order: np.ndarray, under: np.ndarray, rule: RadiusMap, ceilings: np.ndarray
) -> np.ndarray:
    """Rounds in which each chunk decides what it can, and then learns what its neighbours decided."""
    state = np.where(under.any(axis=3), np.int8(UNDECIDED), np.int8(EMPTY))
    reach = darts.reach_in_cells(cells, float(ceilings[-1]))
    task = partial(_decide_chunk, cells, reach, rule, ceilings)
    chunks = run.grid(cells.shape).boxes
    while chunks := [chunk for chunk in chunks if (state[chunk.slices] == UNDECIDED).any()]:
        halos = [chunk.grow(reach).clip(cells.shape).slices for chunk in chunks]
        tables = ([table[halo] for halo in halos] for table in (order, under, state))
        for chunk, decided in zip(chunks, run.map("sample", task, chunks, *tables), strict=True):
            state[chunk.slices] = decided
    return state


def _decide_chunk(
    cells: Cells, reach: Triple, rule: RadiusMap, ceilings: np.ndarray, chunk: Box, *tables: np.ndarray
) -> np.ndarray:
    outer = chunk.grow(reach)
    known = outer.clip(cells.shape).within(outer)[1:]
    order, under, state = tables
    padded = np.zeros(outer.shape, np.int64), np.zeros((*outer.shape, under.shape[3]), np.float32)
    padded_state = np.full(outer.shape, EMPTY, np.int8)
    padded[0][known], padded[1][known], padded_state[known] = order, darts.radii(under, rule), state
    return darts.decide(cells, outer.start, reach, *padded, ceilings, padded_state)
