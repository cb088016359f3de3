"""`adaslic convert`."""

from typing import Annotated, Any

from typer import Argument

from adaslic.cli import options
from adaslic.errors import InputError
from adaslic.storage.location import names_store


@options.option_groups(reading=options.reading)
def convert(
    image: Annotated[str, Argument(help="Anything that `adaslic info` understands.")],
    out: Annotated[str, Argument(help="The store to write: a path or URL that ends in .zarr.")],
    reading: dict[str, Any],
    overwrite: options.Overwrite = False,
) -> None:
    """Copy an image into an OME-Zarr pyramid, as a stream."""
    from adaslic.storage.read import read
    from adaslic.storage.volume import check_output

    if not names_store(out):
        raise InputError(f"convert writes OME-Zarr: end {out} with .zarr.")
    check_output(out, overwrite, [image])
    read(image, **reading, lazy=True).save(out, overwrite)
    print(f"Wrote {out}")
