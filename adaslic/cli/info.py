"""`adaslic info`."""

from typing import Annotated, Any

from typer import Argument

from adaslic.cli import options


@options.option_groups(reading=options.reading)
def info(
    image: Annotated[str, Argument(help="A file, a folder of DICOM files or slices, or a Zarr store.")],
    reading: dict[str, Any],
) -> None:
    """Show how an image is understood: its shape, values and geometry."""
    from adaslic.storage.describe import describe
    from adaslic.storage.read import read

    for key, text in describe(read(image, **reading, lazy=True)).items():
        print(f"{key:<12}{text}".replace("\n", "\n" + " " * 12))
