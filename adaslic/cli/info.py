"""`adaslic info`."""

from typing import Annotated

from typer import Argument

from adaslic.cli.options import AsChannels, Frame, Level, Series


def info(
    image: Annotated[str, Argument(help="A file, a folder of DICOM files or slices, or a Zarr store.")],
    frame: Frame = None,
    series: Series = None,
    level: Level = 0,
    as_channels: AsChannels = False,
) -> None:
    """Show how an image is understood: its shape, values and geometry."""
    from adaslic.storage.describe import describe
    from adaslic.storage.read import read

    for key, text in describe(read(image, frame, series, level, as_channels, lazy=True)).items():
        print(f"{key:<12}{text}".replace("\n", "\n" + " " * 12))
