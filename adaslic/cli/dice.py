"""`adaslic dice`."""

import json
from typing import Annotated, Any

from typer import Argument, Option

import adaslic
from adaslic.cli import options


@options.option_groups(compute=options.computing)
def dice(
    prediction: Annotated[str, Argument(help="A predicted segmentation, with 0 as the background.")],
    truth: Annotated[str, Argument(help="The true one.")],
    *,
    compute: Any,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Score a predicted segmentation: the Dice of each class."""
    scores = adaslic.dice(prediction, truth, compute=compute)
    if as_json:
        print(json.dumps(scores, indent=2))
        return
    for label, score in scores.items():
        print(f"dice {label:<8}{score:.4f}")
