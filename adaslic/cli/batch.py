"""`adaslic batch`."""

import time
from typing import Annotated, Any

from typer import Argument, Exit, Option

import adaslic
from adaslic.cli import FAILED, options
from adaslic.errors import InputError


@options.option_groups(settings=options.segmenting, reading=options.reading, compute=options.computing)
def batch(
    paths: Annotated[
        list[str],
        Argument(
            metavar="INPUTS... OUT_DIR", help="A folder, glob, CSV manifest or scans; the output folder."
        ),
    ],
    settings: dict[str, Any],
    reading: dict[str, Any],
    compute: Any,
    format: Annotated[str | None, Option(help="zarr (the default), nifti, nrrd, mha or tiff.")] = None,
    pattern: Annotated[
        str, Option(help="An output's name, from {id}, {name}, {folder} and {method}.")
    ] = "{id}",
    features: Annotated[bool, Option("--features", help="Write a table of all supervoxels.")] = False,
    edges: Annotated[bool, Option("--edges", help="Write a table of all pairs that touch.")] = False,
    table_format: Annotated[str, Option(help="csv or parquet, for those two tables.")] = "csv",
    name: options.Name = "supervoxels",
    overwrite: Annotated[bool, Option("--overwrite", help="Redo the finished cases too.")] = False,
) -> None:
    """Cut a cohort's scans into supervoxels.

    OUT_DIR gets an output for each case, summary.csv and report.html. Run the command again to do only what
    is new, changed or unfinished. The exit code is 0 if all went well, 1 if some cases failed, and 2 for
    bad usage.
    """
    began = time.perf_counter()
    *inputs, out = paths
    if not inputs:
        raise InputError("Give an output folder after the inputs.")
    summary = adaslic.batch(
        inputs,
        out,
        **settings,
        format=format,
        pattern=pattern,
        features=features,
        edges=edges,
        table_format=table_format,
        name=name,
        overwrite=overwrite,
        read_options=reading,
        compute=compute,
    )
    from adaslic.storage.location import Location

    done, skipped, failed = (sum(summary["status"] == status) for status in ("done", "skipped", "failed"))
    seconds, page = time.perf_counter() - began, Location.of(out) / "report.html"
    print(f"{done} done, {skipped} skipped, {failed} failed in {seconds:.1f} s: {page}")
    if failed:
        raise Exit(FAILED)
