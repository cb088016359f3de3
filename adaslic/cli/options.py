"""Options that several commands share."""

import inspect
import json
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

from typer import Option

from adaslic.errors import InputError

Frame = Annotated[int | None, Option(help="The time point or volume to read from a 4D file, from 0.")]
Series = Annotated[
    str | None, Option(help="The series to read from a folder or file that holds several, from 0.")
]
Level = Annotated[int, Option(help="The pyramid level to read from an OME-Zarr image.")]
AsChannels = Annotated[bool, Option("--as-channels", help="Read the volumes of a 4D file as channels.")]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace an earlier result, once the new one is whole.")
]
Mask = Annotated[str | None, Option(metavar="FILE", help='Segment only here. "auto" leaves out the air.')]
Window = Annotated[
    list[tuple[str, str]] | None,
    Option(
        metavar="LOW HIGH",
        help='The values that matter. Repeat it for each channel; "auto auto" is the default.',
    ),
]
Name = Annotated[str, Option(help="The name of the labels in an OME-Zarr store.")]


def option_groups(**groups: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Give a command the options of each group. It receives what each returns, by the group's name."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        members = {name: inspect.signature(group).parameters for name, group in groups.items()}

        @wraps(command)
        def run(**given: Any) -> Any:
            parsed = {name: groups[name](**{key: given.pop(key) for key in members[name]}) for name in groups}
            return command(**given, **parsed)

        parameters = [
            parameter.replace(kind=parameter.KEYWORD_ONLY)
            for name, own in inspect.signature(command).parameters.items()
            for parameter in (members[name].values() if name in groups else [own])
        ]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def reading(
    frame: Frame = None, series: Series = None, level: Level = 0, as_channels: AsChannels = False
) -> dict[str, Any]:
    """Keywords for `adaslic.read`."""
    return {"frame": frame, "series": series, "level": level, "channels": as_channels}


def segmenting(
    n_segments: Annotated[
        int | None, Option("--n-segments", "-n", help="How many supervoxels to make.")
    ] = None,
    size: Annotated[
        float | None, Option(metavar="MM", help="Or, their mean side. Default: 10 voxels.")
    ] = None,
    method: Annotated[
        str | None, Option(help="refined (the default), adaslic, slic, ltridp or dbscan.")
    ] = None,
    compactness: Annotated[float | None, Option(help="Higher gives more regular shapes.")] = None,
    min_size: Annotated[
        float | None, Option(metavar="MM", help="Merge away what has a smaller side.")
    ] = None,
    r_min: Annotated[
        float | None, Option(metavar="MM", help="adaslic's radius, in place of a count.")
    ] = None,
    set_: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="A method's setting, such as canny.sigma=2."),
    ] = None,
    mask: Mask = None,
    mask_label: Annotated[
        list[str] | None, Option(help="Use only this label, or named segment, of the mask. Repeatable.")
    ] = None,
    spacing: Annotated[str | None, Option(metavar="Z,Y,X", help="In place of the file's spacing.")] = None,
    window: Window = None,
    per_slice: Annotated[bool, Option("--per-slice", help="Segment each slice on its own.")] = False,
    slice_axis: Annotated[int | None, Option(help="For --per-slice: 0 is z. Default: the thickest.")] = None,
    seed: Annotated[int, Option(help="For adaslic's random darts.")] = 0,
    keep_stages: Annotated[
        bool, Option("--keep-stages", help="Keep the method's steps in the store.")
    ] = False,
) -> dict[str, Any]:
    """Keywords for `adaslic.segment`."""
    from adaslic.pipeline.methods import DEFAULT, settings_for

    changes = dict(map(_assignment, set_ or []), **({} if r_min is None else {"r_min": r_min}))
    return {
        "n_segments": n_segments,
        "size": size,
        "method": settings_for(method or ("adaslic" if "r_min" in changes else DEFAULT), changes),
        "compactness": compactness,
        "min_size": min_size,
        "mask": mask,
        "mask_label": [int(s) if s.removeprefix("-").isdecimal() else s for s in mask_label or ()] or None,
        "spacing": spacing and numbers("--spacing", spacing, float),
        "window": windows(window),
        "per_slice": per_slice if slice_axis is None else slice_axis,
        "seed": seed,
        "keep_stages": keep_stages,
    }


def computing(
    chunks: Annotated[
        str | None, Option(metavar="Z,Y,X", help="Voxels per task. Default: automatic.")
    ] = None,
    threads: Annotated[int | None, Option(help="Threads on this machine. Default: all cores.")] = None,
    memory: Annotated[str | None, Option(metavar="4GiB", help="The most memory to use.")] = None,
    scratch: Annotated[
        str | None, Option(metavar="DIR", help="For work in progress. Default: inside OUT.")
    ] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="A Dask cluster to run on.")] = None,
    workers: Annotated[int | None, Option(metavar="N", help="Or, start N processes here.")] = None,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Show no progress.")] = False,
) -> Any:
    """An `adaslic.Compute`."""
    from adaslic.pipeline.compute import Compute

    blocks = numbers("--chunks", chunks, int) if chunks and chunks != "auto" else "auto"
    return Compute(blocks, memory, scratch, scheduler, progress=not quiet, threads=threads, workers=workers)


def numbers(option: str, text: str, kind: type) -> Any:
    try:
        found = tuple(map(kind, text.split(",")))
    except ValueError:
        raise InputError(f"{option} takes one number, or one per axis with commas; got {text!r}.") from None
    return found if len(found) > 1 else found[0]


def windows(given: list[tuple[str, str]] | None) -> Any:
    """The `window` of `adaslic.segment`."""
    try:
        found = [None if pair == ("auto", "auto") else tuple(map(float, pair)) for pair in given or ()]
    except ValueError:
        raise InputError('--window takes two numbers, or "auto auto".') from None
    return (found if len(found) > 1 else found[0]) if found else None


def _assignment(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set takes NAME=VALUE; got {text!r}.")
    try:
        return name.replace("-", "_"), json.loads(value.lower().replace("none", "null"))
    except ValueError:
        return name.replace("-", "_"), value
