"""`adaslic features`."""

from typing import Annotated, Any

from typer import Argument, Option

from adaslic.cli import labelled, options
from adaslic.errors import InputError


@options.option_groups(source=labelled.labelled, reading=options.reading, compute=options.computing)
def features(
    labels: labelled.Labels,
    out: Annotated[str, Argument(help="The table of supervoxels: .csv or .parquet.")],
    source: dict[str, Any],
    reading: dict[str, Any],
    compute: Any,
    edges: Annotated[
        str | None,
        Option(metavar="FILE", help="The table of touching pairs. Default: OUT with -edges added."),
    ] = None,
    measure: Annotated[
        list[str] | None, Option(metavar="NAME=FILE", help="Another image to measure. Repeatable.")
    ] = None,
    quantile: Annotated[list[float] | None, Option(help="Such as 0.5 for the median. Repeatable.")] = None,
    truth: Annotated[
        str | None, Option(metavar="FILE", help="A segmentation, for the majority class and fractions.")
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write a table of the supervoxels, and one of the pairs that touch."""
    from adaslic.storage.documents import TABLES, check_document, put_table

    images = _named(measure or [])
    stem, _, suffix = out.rpartition(".")
    inputs = [labels, truth, *(source["image"] or []), *images.values()]
    nodes_out, edges_out = (
        check_document(path, TABLES, overwrite, inputs) for path in (out, edges or f"{stem}-edges.{suffix}")
    )
    if nodes_out == edges_out:
        raise InputError("--edges names OUT itself: give each table its own file.")
    result = labelled.load(labels, source, reading, compute)
    nodes = result.features(images, quantiles=quantile or (), truth=truth, compute=compute)
    pairs = result.adjacency(compute=compute)
    put_table(nodes_out, nodes.reset_index())
    put_table(edges_out, pairs)
    print(f"{len(nodes)} supervoxels: {nodes_out}\n{len(pairs)} pairs: {edges_out}")


def _named(assignments: list[str]) -> dict[str, str]:
    images: dict[str, str] = {}
    for text in assignments:
        name, _, path = text.partition("=")
        if not (name[:1].isalnum() and path) or name in images:
            raise InputError(f"--measure takes a new name and a file, such as adc=adc.nii.gz; got {text!r}.")
        images[name] = path
    return images
