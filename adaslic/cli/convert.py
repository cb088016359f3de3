"""`adaslic convert`."""

from typing import Annotated

from typer import Argument

from adaslic.cli.options import AsChannels, Frame, Level, Overwrite, Series
from adaslic.errors import InputError


def convert(
    image: Annotated[str, Argument(help="Anything that `adaslic info` understands.")],
    out: Annotated[str, Argument(help="The store to write: a path or URL that ends in .zarr.")],
    frame: Frame = None,
    series: Series = None,
    level: Level = 0,
    as_channels: AsChannels = False,
    overwrite: Overwrite = False,
) -> None:
    """Copy an image into an OME-Zarr pyramid, as a stream."""
    from adaslic.storage.read import read
    from adaslic.storage.volume import check_output

    if not out.lower().rstrip("/").endswith(".zarr"):
        raise InputError(f"convert writes OME-Zarr: end {out} with .zarr.")
    check_output(out, overwrite, [image])
    read(image, frame, series, level, as_channels, lazy=True).save(out, overwrite)
    print(f"Wrote {out}")
