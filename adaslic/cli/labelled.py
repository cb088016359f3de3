"""Options of the commands that take labels."""

from typing import Annotated, Any

from typer import Argument, Option

import adaslic
from adaslic.cli import options
from adaslic.errors import InputError

Labels = Annotated[str, Argument(help="A result's store, or any tool's label file.")]


def labelled(
    image: Annotated[
        list[str] | None,
        Option(metavar="FILE", help="The image of a label file. Repeat it for several channels."),
    ] = None,
    name: Annotated[str | None, Option(help="Which labels to take from a store that has several.")] = None,
    keep_zero: Annotated[bool, Option("--keep-zero", help="Count label 0 as a region.")] = False,
) -> dict[str, Any]:
    """Keywords for `adaslic.from_labels`."""
    return {"image": image or None, "name": name, "keep_zero": keep_zero}


def load(labels: str, source: dict[str, Any], reading: dict[str, Any], compute: Any = None) -> Any:
    """The result that the options describe. `reading` applies to the image."""
    if not source["image"] and reading != options.reading():
        raise InputError("--frame, --series, --level and --as-channels apply to --image, and there is none.")
    images = source["image"] and [adaslic.read(path, **reading) for path in source["image"]]
    return adaslic.from_labels(labels, **{**source, "image": images}, compute=compute)
