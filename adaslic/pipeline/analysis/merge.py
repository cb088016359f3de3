"""Coarser supervoxels from finer ones: one pass to measure them, then the merges of `refined`."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from adaslic.errors import InputError
from adaslic.ops.air import Air
from adaslic.ops.cluster import add_rows
from adaslic.ops.faces import contact_areas
from adaslic.ops.graph import components
from adaslic.ops.moments import means_of, region_moments
from adaslic.pipeline.analysis.ids import Keys
from adaslic.pipeline.analysis.passes import passing
from adaslic.pipeline.blocks import NONE, Box
from adaslic.pipeline.compute import Compute
from adaslic.pipeline.fields import Readable, spacing_3d
from adaslic.pipeline.goal import Goal
from adaslic.pipeline.job import slice_axis_of
from adaslic.pipeline.stages.merge import budget_for, merger_for, spatial_weights
from adaslic.pipeline.stages.survey import Mask, Scan, survey
from adaslic.storage.volume import Volume

_SAMPLES = 2**13


def coarser(
    labels: Volume,
    ids: np.ndarray,
    image: Volume | None,
    settings: Mapping[str, Any],
    n: int,
    compute: Compute | None,
) -> np.ndarray:
    """Each id's new label. The merges come in an order that n does not change, so all levels nest."""
    if n > len(ids):
        raise InputError(f"merge({n}) asks for more than the {len(ids)} supervoxels here: segment again.")
    scan, sums, pairs, areas = _measure(labels, ids, image, settings, compute)
    if n < (islands := int(components(len(ids), pairs).max()) + 1):
        raise InputError(
            f"These supervoxels form {islands} separate groups, and only neighbours merge: "
            f"ask for {islands} or more, not {n}."
        )
    ends = np.cumsum(sums[:, 0])
    air = Air.of(means_of(sums[np.searchsorted(ends, np.linspace(1, ends[-1], _SAMPLES))]))
    budget = budget_for(sums, int(ends[-1]), scan.space, air, Goal(len(ids), 1))
    merger, count, voxels = merger_for(sums, pairs, areas, budget, 1), len(ids), budget.voxels
    while count > n:
        count, voxels = count // 2, voxels * 2
        merger.reprice(budget.costs._replace(weights=spatial_weights(scan.space, voxels, 1)))
        merger.merge(max(count, n))
    return merger.groups() + 1


def _measure(
    labels: Volume,
    ids: np.ndarray,
    image: Volume | None,
    settings: Mapping[str, Any],
    compute: Compute | None,
) -> tuple[Scan, np.ndarray, np.ndarray, np.ndarray]:
    """The moments of each id, and the rows of those that touch with their areas."""
    keys, spacing = Keys.of(ids), spacing_3d(labels)
    axis = slice_axis_of(settings.get("per_slice", False), labels)
    window = settings.get("window") if image else (2.0**100, 2.0**101)  # with no image, all is one tone
    with passing([labels, image or labels], compute) as (run, (field, raw)):
        later = range(
            1, raw.channels or 1
        )  # labels may reach beyond any channel's field of view but the first's
        scan = survey(run, raw, spacing, Mask(keys.view(field)), axis, window, short=later)
        task = partial(_measure_block, keys.view(field.crop(scan.crop)), scan)
        parts = run.map("measure", task, run.grid(scan.space.shape).boxes)
    places = keys.encode(ids)
    rows = np.zeros(int(places[-1]) + 1, np.uint32)
    rows[places] = np.arange(len(ids))
    sums = np.zeros((len(ids), parts[0][1].shape[1]), np.int64)
    for found, moments, _, _ in parts:
        add_rows(sums, rows[found], moments)
    return (
        scan,
        sums,
        np.concatenate([rows[part[2]] for part in parts]),
        np.concatenate([part[3] for part in parts]),
    )


def _measure_block(labels: Readable, scan: Scan, box: Box) -> tuple[np.ndarray, ...]:
    outer = box.grow(NONE, scan.space.linked).clip(labels.shape)
    keys = labels.read(outer)
    inside = np.ascontiguousarray(keys[box.within(outer)])
    found, moments = region_moments(inside, scan.image.read(box), box.start)
    return found, moments, *contact_areas(keys, box.shape, scan.space)
