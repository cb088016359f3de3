"""`adaslic preview`."""

from typing import Annotated, Any

from typer import Argument, Option

from adaslic.cli import labelled, options


@options.option_groups(source=labelled.labelled, reading=options.reading)
def preview(
    labels: labelled.Labels,
    out: Annotated[str, Argument(help="The picture to write: a .png file.")],
    source: dict[str, Any],
    reading: dict[str, Any],
    at: Annotated[
        str | None,
        Option(metavar="Z,Y,X", help="The voxel that the planes pass through. Default: the middle."),
    ] = None,
    pixels: Annotated[int, Option(help="The longest side of a plane.")] = 512,
    window: Annotated[
        tuple[float, float] | None, Option(metavar="LOW HIGH", help="The values shown as black and white.")
    ] = None,
    channel: Annotated[int | None, Option(help="The channel to show, from 0.")] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Draw three planes with the outlines of the supervoxels."""
    voxel = at and options.numbers("--at", at, int)
    result = labelled.load(labels, source, reading)
    result.preview(out, at=voxel, pixels=pixels, window=window, channel=channel, overwrite=overwrite)
    print(f"Wrote {out}")
