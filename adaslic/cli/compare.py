"""`adaslic compare`."""

from typing import Annotated, Any

from typer import Argument, Option

import adaslic
from adaslic.cli import options

_SHOWN = ["r_min", "method", "n_segments", "n_segments_in_truth", "ue", "asa", "boundary_recall", "seconds"]


@options.option_groups(reading=options.reading, compute=options.computing)
def compare(
    image: Annotated[str, Argument(help="A scan.")],
    truth: Annotated[str, Argument(help="Its segmentation, with 0 as the background.")],
    out: Annotated[str, Argument(help="A folder for the table and the plots.")] = "comparison",
    *,
    method: Annotated[list[str] | None, Option(help="A method to run. Repeatable. Default: all.")] = None,
    size: Annotated[
        list[float] | None,
        Option(metavar="MM", help="adaslic's r_min, which sets the count for all. Repeatable."),
    ] = None,
    mask: options.Mask = None,
    window: options.Window = None,
    reading: dict[str, Any],
    compute: Any,
    overwrite: options.Overwrite = False,
) -> None:
    """Compare the methods on your own scan, at equal counts. Writes a CSV file and plots."""
    chosen = {"methods": method} if method else {}
    settings = {
        "sizes": size or None,
        "mask": mask,
        "window": options.windows(window),
        "overwrite": overwrite,
        **chosen,
    }
    table = adaslic.compare(adaslic.read(image, **reading), truth, out, **settings, compute=compute)
    print(table.query("sweep == 'size'")[_SHOWN].to_string(index=False, float_format="{:.3f}".format))
    print(f"The whole table and its plots: {out}")
