"""`adaslic segment`."""

import time
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any

from typer import Argument, Option

import adaslic
from adaslic.cli import options
from adaslic.errors import InputError
from adaslic.storage.location import Location, names_store


@options.option_groups(settings=options.segmenting, reading=options.reading, compute=options.computing)
def segment(
    paths: Annotated[
        list[str], Argument(metavar="IN... OUT", help="An image, or one per channel; the output.")
    ],
    settings: dict[str, Any],
    reading: dict[str, Any],
    compute: Any,
    name: options.Name = "supervoxels",
    in_place: Annotated[bool, Option("--in-place", help="Add the labels to IN, an OME-Zarr image.")] = False,
    overwrite: options.Overwrite = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print the tasks, memory and scratch that it would take.")
    ] = False,
) -> None:
    """Cut an image into supervoxels.

    OUT is a label file (.nii.gz, .nrrd, .mha, .tif), or an OME-Zarr store (.zarr) that holds the image and
    its labels. A run through a store keeps memory bounded, and the same command resumes it. A label file
    goes through a temporary store if it needs one.
    """
    from adaslic.pipeline.compute import cluster_for
    from adaslic.storage.volume import check_output

    began = time.perf_counter()
    if len(paths) < 2 and not in_place:
        raise InputError("Give an output after the image, such as labels.nii.gz or result.zarr.")
    *inputs, out = paths * 2 if in_place and len(paths) == 1 else paths
    stored = in_place or names_store(out)
    if not stored:
        check_output(out, overwrite, [*inputs, settings["mask"]])
        if settings["keep_stages"]:
            raise InputError("--keep-stages needs a store to keep them in: give an OUT that ends in .zarr.")
    clustered = bool(cluster_for(compute))
    lazy = True if (stored or clustered or dry_run) and len(inputs) == 1 else None
    images = [adaslic.read(path, **reading, lazy=lazy) for path in inputs]
    job = {"image": images if len(images) > 1 else images[0], **settings, "compute": compute}
    if dry_run:
        if stored:
            _check_store(job, out, name, overwrite, in_place)
        return _dry_run(job, out, stored or clustered)
    if stored:
        count = adaslic.segment(**job, out=out, name=name, overwrite=overwrite, in_place=in_place).n_segments
    else:
        count = _to_file(job, out, overwrite, clustered)
    print(f"{count} supervoxels in {time.perf_counter() - began:.1f} s: {out}")


def _check_store(job: dict[str, Any], out: str, name: str, overwrite: bool, in_place: bool) -> None:
    from adaslic.storage.read import as_volume
    from adaslic.storage.store import ResultStore

    image = as_volume(job["image"], job["spacing"])
    masks = [] if job["mask"] in (None, "auto") else [job["mask"]]
    ResultStore(out, replace(image, sources=(*image.sources, *masks)), name, overwrite, in_place)


def _dry_run(job: dict[str, Any], out: str, stored: bool) -> None:
    plan = adaslic.plan(**job, out=out if stored else None)
    print(plan)
    if not plan.fits:
        raise InputError(plan.refusal)
    plan.check_scratch(Location.of(job["compute"].scratch or out))


def _to_file(job: dict[str, Any], out: str, overwrite: bool, clustered: bool) -> int:
    from adaslic.pipeline.plan import DoesNotFit

    def save(result: Any) -> int:
        result.save(out, overwrite)
        return result.n_segments

    if not clustered:
        with suppress(DoesNotFit):
            return save(adaslic.segment(**job))
    from adaslic.pipeline.stored import temporary_store

    with temporary_store(out, job["compute"]) as store:
        return save(adaslic.segment(**job, out=store, overwrite=True))
