"""Coarser supervoxels from finer ones: one pass to measure them, then the merges of `refined`."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from adaslic.errors import InputError
from adaslic.ops.cluster import add_rows
from adaslic.ops.faces import contact_areas
from adaslic.ops.graph import components
from adaslic.ops.merge import Graph, Merger
from adaslic.ops.moments import region_moments
from adaslic.pipeline.analysis.ids import Keys
from adaslic.pipeline.analysis.passes import passing
from adaslic.pipeline.blocks import NONE, Box
from adaslic.pipeline.compute import Compute
from adaslic.pipeline.fields import Readable, spacing_3d
from adaslic.pipeline.goal import Goal
from adaslic.pipeline.job import slice_axis_of
from adaslic.pipeline.stages.air import find_air
from adaslic.pipeline.stages.merge import air_among, costs_for
from adaslic.pipeline.stages.scene import Scene
from adaslic.pipeline.stages.survey import Mask, Scan, survey, with_headroom
from adaslic.storage.volume import Volume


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
    scene, sums, pairs, areas = _measure(labels, ids, image, settings, compute)
    if n < (islands := int(components(len(ids), pairs).max()) + 1):
        raise InputError(
            f"These supervoxels form {islands} separate groups, and only neighbours merge: "
            f"ask for {islands} or more, not {n}."
        )
    air, goal = air_among(scene, sums), Goal(n, 1)
    count, voxels = len(ids), sums[~air, 0].mean() if not air.all() else sums[:, 0].mean()
    merger = Merger(Graph(sums, pairs, areas, air), costs_for(scene, goal))
    while count > n:
        count, voxels = count // 2, voxels * 2
        merger.reprice(costs_for(scene._replace(mean_voxels=voxels), goal))
        merger.merge(max(count, n))
    return merger.groups() + 1


def _measure(
    labels: Volume,
    ids: np.ndarray,
    image: Volume | None,
    settings: Mapping[str, Any],
    compute: Compute | None,
) -> tuple[Scene, np.ndarray, np.ndarray, np.ndarray]:
    """The moments of each id, and the rows of those that touch with their areas."""
    keys, spacing = Keys.of(ids), spacing_3d(labels)
    axis = slice_axis_of(settings.get("per_slice", False), labels)
    window = settings.get("window") if image else (2.0**100, 2.0**101)  # with no image, all is one tone
    with passing([labels, image or labels], compute) as (run, (field, raw)):
        later = range(1, raw.channels or 1)  # only the first channel is sure to cover the labels
        mask = Mask(keys.view(field))
        scan, level = with_headroom(survey(run, raw, spacing, mask, axis, window, short=later))
        # Labels that cover the whole image were made with no mask.
        whole = scan.voxels == math.prod(labels.shape)
        air = find_air(run, scan._replace(image=replace(scan.image, mask=None)) if whole else scan)
        task = partial(_measure_block, keys.view(field.crop(scan.crop)), scan)
        parts = run.map("measure", task, run.grid(scan.space.shape).boxes)
    places = keys.encode(ids)
    rows = np.zeros(int(places[-1]) + 1, np.uint32)
    rows[places] = np.arange(len(ids))
    sums = np.zeros((len(ids), parts[0][1].shape[1]), np.int64)
    for found, moments, _, _ in parts:
        add_rows(sums, rows[found], moments)
    return (
        Scene(scan, scan.image, level, air, scan.voxels / len(ids)),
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
