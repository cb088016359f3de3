"""Options that several commands share."""

from typing import Annotated

from typer import Option

Frame = Annotated[int | None, Option(help="The time point or volume to read from a 4D file, from 0.")]
Series = Annotated[str | None, Option(help="The series to read from a DICOM folder that holds several.")]
Level = Annotated[int, Option(help="The pyramid level to read from an OME-Zarr image.")]
AsChannels = Annotated[bool, Option("--as-channels", help="Read the volumes of a 4D file as channels.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier result, once the new one is whole.")]
