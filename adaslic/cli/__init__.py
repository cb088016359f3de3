"""The `adaslic` command. Each subcommand is a module that parses, calls the API and prints."""

import gc
import logging
import re
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

import typer

from adaslic import __version__
from adaslic.errors import InputError

COMMANDS: list[str] = [
    "demo",
    "segment",
    "batch",
    "info",
    "convert",
    "preview",
    "features",
    "paint",
    "evaluate",
    "dice",
    "compare",
]
BAD_USAGE = 2
FAILED = 1

# The API's keywords, as its messages name them. Plain words count only where they cannot be prose.
_KEYWORD = re.compile(
    r"(?<!\S)(?:n_segments|min_size|mask_label|per_slice|table_format|r_min(?= each| and)"
    r"|(?:size|mask|fill)(?==)|(?<=and )size(?= each)|(?<=give )(?:mask|image)(?= too)"
    r"|scheduler(?=, not both)"
    r"|^(?:size|spacing|window|seed|method|compactness|chunks|threads|workers|memory|scheduler|format|at"
    r"|pixels|channel|fill|quantiles|sizes)(?= must | can be | starts ))(?:=|(?=[ ,:]))"
)
_OPTIONS = {"per_slice": "slice-axis", "quantiles": "quantile", "sizes": "size"}
_FOR_PYTHON = re.compile(r" \(\w+=(?:N|NAME|True)\)| or adaslic\.read\(FILE, .*(?=\.$)")


def _show_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


def _root(
    version: bool = typer.Option(False, "--version", callback=_show_version, help="Print the version."),
) -> None:
    """Cut 2D and 3D medical images into supervoxels."""


def build() -> typer.Typer:
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback()(_root)
    for name in COMMANDS:
        app.command()(getattr(import_module(f"adaslic.cli.{name}"), name))
    return app


def _in_options(message: str) -> str:
    """A message of the API, with its keywords spelled as options."""

    def option(match: re.Match[str]) -> str:
        name, equals, _ = match[0].partition("=")
        return f"--{_OPTIONS.get(name, name).replace('_', '-')}{' ' * len(equals)}"

    return _KEYWORD.sub(option, _FOR_PYTHON.sub("", message))


class _Notes(logging.Handler):
    """Prints to whatever stderr is now, so that notes appear above a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        print(_in_options(record.getMessage()), file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit code. A refusal is one line, with no traceback."""
    arguments = sys.argv[1:] if arguments is None else arguments
    log = logging.getLogger("adaslic")
    notes = _Notes()
    log.addHandler(notes)
    log.setLevel(logging.INFO)
    # Unwind as for Ctrl-C, which frees the output's lock. A container's first process would ignore it.
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        return build()([*map(str, arguments)] or ["--help"], "adaslic", standalone_mode=False) or 0
    except typer.TyperException as error:
        return _refuse(error.format_message(), BAD_USAGE)
    except InputError as error:
        return _refuse(_in_options(str(error)), BAD_USAGE)
    except OSError as error:
        return _refuse(str(error), FAILED)
    finally:
        log.removeHandler(notes)
        signal.signal(signal.SIGTERM, before)


def program() -> int:
    """`main`, for a process that does nothing else.

    Loading numba makes so many lasting objects that searching them for garbage, then and at exit, took a
    quarter of a short run.
    """
    gc.set_threshold(20_000, 10, 100)
    code = main()
    gc.freeze()
    return code


def _refuse(message: str, code: int) -> int:
    print("adaslic:", " ".join(message.split()), file=sys.stderr)
    return code
