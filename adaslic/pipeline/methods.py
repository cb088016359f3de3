"""The methods, each as a list of stages."""

import math
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from adaslic.errors import InputError
from adaslic.ops import tuning
from adaslic.ops.darts import radii
from adaslic.ops.scale import intensities
from adaslic.pipeline.blocks import EVERY
from adaslic.pipeline.fields import Converted, Readable
from adaslic.pipeline.goal import Goal
from adaslic.pipeline.outcome import Outcome
from adaslic.pipeline.run import Run
from adaslic.pipeline.settings import DBSCAN, SLIC, AdaSLIC, Clustering, LTriDP, Refined, Settings
from adaslic.pipeline.stages.cluster import Clusters, Samples, iterate, nearest, subsample, weights_for
from adaslic.pipeline.stages.dbscan import grow_and_merge
from adaslic.pipeline.stages.distance import distance_for, distance_to
from adaslic.pipeline.stages.edges import diffuse_and_thin, hysteresis
from adaslic.pipeline.stages.merge import crumb_size, merge_exactly, merge_roughly
from adaslic.pipeline.stages.oversegment import oversegment
from adaslic.pipeline.stages.pieces import find_pieces
from adaslic.pipeline.stages.refine import refine, unchanged
from adaslic.pipeline.stages.relabel import relabel
from adaslic.pipeline.stages.sample import find_disks
from adaslic.pipeline.stages.scene import scene_of
from adaslic.pipeline.stages.seeds import given_seeds, grid_seeds, seeds_at
from adaslic.pipeline.stages.survey import Scan, store_scaled
from adaslic.pipeline.stages.texture import Textured, enhance

# How far the count may be from n_segments.
_SLIC_SLACK = 0.09
_ADASLIC_SLACK = 0.02


def refined(run: Run, scan: Scan, goal: Goal, settings: Refined) -> Outcome:
    scene = scene_of(run, scan, goal, settings)
    for spare in (tuning.SPARE_SHARE, 4 * tuning.SPARE_SHARE):  # rarely, too many regions shrink to crumbs
        regions = merge_roughly(run, scene, oversegment(run, scene, goal, settings), goal, spare)
        pieces = find_pieces(run, scene.image, scan.space, refine(run, scene, regions, settings), detail=True)
        if np.count_nonzero(pieces.sizes >= crumb_size(scene)) >= (goal.n_segments or 0):
            break
    if len(pieces.sums) < (goal.n_segments or 1):  # regions of a few voxels do not survive refinement
        pieces = find_pieces(run, scene.image, scan.space, unchanged(regions, scan.space), detail=True)
    stages = {"filtered": Converted(scene.image, partial(intensities, level=scene.level))}
    return Outcome(merge_exactly(run, scene, pieces, regions, goal), stages if goal.keep_stages else {})


def slic(run: Run, scan: Scan, goal: Goal, settings: SLIC) -> Outcome:
    image = store_scaled(run, scan)
    if settings.seeds is None:
        centres = grid_seeds(run, image, scan, goal.side)
    else:
        centres = given_seeds(run, image, scan, settings.seeds, goal.side)
    clusters = cluster(run, image, scan, centres, goal.side, settings)
    labelling = relabel(run, image, scan, clusters, goal, goal.side, _SLIC_SLACK)
    return Outcome(labelling, seeds=centres[:, :4] if goal.keep_stages else None)


def adaslic(run: Run, scan: Scan, goal: Goal, settings: AdaSLIC) -> Outcome:
    smooth, ridges = diffuse_and_thin(run, scan, settings.diffusion, settings.canny)
    edges = hysteresis(run, ridges, scan.space, settings.canny)
    del ridges
    distance = distance_for(run, edges, smooth, scan, goal, settings)
    disks = find_disks(run, distance, scan.space, goal, settings)
    stages: dict[str, Readable] = {}
    if goal.keep_stages:
        full = distance_to(run, edges, scan.space, distance.cap, image=smooth).field
        stages = {
            "filtered": Converted(smooth, intensities),
            "edges": edges,
            "distance": Converted(full, partial(np.multiply, scan.space.unit)),
            "radii": Converted(
                Converted(full, partial(radii, rule=disks.rule)), partial(np.multiply, scan.space.unit)
            ),
        }
    del edges, distance

    r_min = disks.rule.r_min
    centres = seeds_at(run, smooth, scan, disks.positions, np.maximum(np.floor(disks.radii), r_min))
    clusters = cluster(run, smooth, scan, centres, disks.side, settings)
    labelling = relabel(run, smooth, scan, clusters, goal, r_min, _ADASLIC_SLACK)
    seeds = np.column_stack([disks.positions, disks.radii]) if goal.keep_stages else None
    return Outcome(labelling, stages, seeds, found={"r_min": r_min * scan.space.unit})


def ltridp(run: Run, scan: Scan, goal: Goal, settings: LTriDP) -> Outcome:
    image, texture, deviation = enhance(run, scan, settings)
    alpha = deviation if settings.alpha == "auto" else settings.alpha or math.inf
    centres = grid_seeds(run, image, scan, goal.side)
    if texture is None:
        clusters = cluster(run, image, scan, centres, goal.side, settings, alpha)
    else:
        both, codes = Textured(image, texture), seeds_at(run, texture, scan, centres[:, :3].astype(int), 0)
        centres, weight = np.column_stack([centres, codes[:, -1]]), weights_for(settings.texture_scale, 1)
        clusters = cluster(run, both, scan, centres, goal.side, settings, alpha, weight)
        clusters = clusters._replace(labellers=[partial(both.label, one) for one in clusters.labellers])
    labelling = relabel(run, image, scan, clusters, goal, goal.side, _SLIC_SLACK)
    found = {"alpha": alpha} if settings.alpha == "auto" else {}
    if not goal.keep_stages:
        return Outcome(labelling, found=found)
    kept = {"filtered": image, "texture": texture}
    stages = {name: Converted(stage, intensities) for name, stage in kept.items() if stage}
    return Outcome(labelling, stages, centres[:, :4], found=found)


def dbscan(run: Run, scan: Scan, goal: Goal, settings: DBSCAN) -> Outcome:
    labelling, side = grow_and_merge(run, scan, goal, settings)
    return Outcome(labelling, found={"side": side * scan.space.unit})


def cluster(
    run: Run,
    image: Readable,
    scan: Scan,
    centres: np.ndarray,
    side: float,
    settings: Clustering,
    alpha: float = math.inf,
    further_weights: Any = (),
) -> Clusters:
    """`further_weights` are for channels that `image` has after the scan's own."""
    weights = np.array([*weights_for(settings.compactness, scan.channels), *further_weights], np.float32)
    samples = Samples(image, EVERY)
    if settings.subsample:
        samples = subsample(run, image, scan, side, len(weights), uneven=isinstance(settings, AdaSLIC))
    centres = iterate(run, samples, scan.space, centres, weights, settings.iterations, alpha)
    return nearest(run, scan.space, centres, weights)


METHODS: dict[type[Settings], Callable[[Run, Scan, Goal, Any], Outcome]] = {
    AdaSLIC: adaslic,
    SLIC: slic,
    LTriDP: ltridp,
    DBSCAN: dbscan,
    Refined: refined,
}
DEFAULT = "refined"


def settings_for(method: str | Settings, changes: Mapping[str, Any]) -> Settings:
    """A method's settings, from its name or from an object, with changes such as {"canny.sigma": 2}."""
    by_name = {kind.name: kind for kind in METHODS}
    if isinstance(method, str) and method.lower() in by_name:
        method = by_name[method.lower()]()
    if not isinstance(method, Settings):
        raise InputError(f"method must be one of {', '.join(by_name)}, or a settings object; got {method!r}.")
    for name, value in changes.items():
        method = _changed(method, name, value)
    return method


def _changed(settings: Any, path: str, value: Any) -> Any:
    name, _, rest = path.partition(".")
    known = [field.name for field in fields(settings)]
    if name not in known or (rest and not is_dataclass(getattr(settings, name))):
        raise InputError(f"{type(settings).__name__} has no setting {path!r}; it has {', '.join(known)}.")
    return replace(settings, **{name: _changed(getattr(settings, name), rest, value) if rest else value})
