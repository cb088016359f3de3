"""`adaslic evaluate`."""

import json
from typing import Annotated, Any

from typer import Argument, Option

import adaslic
from adaslic.cli import labelled, options


@options.option_groups(source=labelled.labelled, reading=options.reading, compute=options.computing)
def evaluate(
    labels: labelled.Labels,
    truth: Annotated[str | None, Argument(help="A segmentation, with 0 as the background.")] = None,
    *,
    source: dict[str, Any],
    reading: dict[str, Any],
    compute: Any,
    as_json: Annotated[bool, Option("--json", help="Print JSON, with null for what is not defined.")] = False,
) -> None:
    """Measure how well any tool's supervoxels fit a segmentation, and how regular they are."""
    scores = adaslic.evaluate(labelled.load(labels, source, reading, compute), truth, compute=compute)
    if as_json:
        print(json.dumps(json.loads(json.dumps(scores), parse_constant=lambda _: None), indent=2))
        return
    scores |= {
        f"achievable_dice {label}": score for label, score in scores.pop("achievable_dice", {}).items()
    }
    for name, score in scores.items():
        print(f"{name:<22}{score:>10{'d' if isinstance(score, int) else '.4f'}}")
