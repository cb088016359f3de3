"""`adaslic paint`."""

from typing import Annotated, Any

from typer import Argument, Option

from adaslic.cli import labelled, options
from adaslic.errors import InputError


@options.option_groups(source=labelled.labelled, reading=options.reading, compute=options.computing)
def paint(
    labels: labelled.Labels,
    table: Annotated[str, Argument(help="A .csv or .parquet table with a column named label.")],
    out: Annotated[str, Argument(help="The volume to write: .nii.gz, .nrrd, .mha, .tif or .zarr.")],
    column: Annotated[
        list[str],
        Option("--column", "-c", metavar="NAME", help="The column to paint. Repeat it for channels."),
    ],
    source: dict[str, Any],
    reading: dict[str, Any],
    compute: Any,
    fill: Annotated[float, Option(help="The value outside all supervoxels, such as nan.")] = 0,
    overwrite: options.Overwrite = False,
) -> None:
    """Give each voxel the value that a table has for its supervoxel."""
    from adaslic.storage.documents import read_table
    from adaslic.storage.volume import check_output

    check_output(out, overwrite, [labels, table, *(source["image"] or [])])
    rows = read_table(table)
    label, *names = (_column(rows, name, table) for name in ("label", *column))
    values = rows.set_index(label, drop=False)[names if len(names) > 1 else names[0]]
    result = labelled.load(labels, source, reading, compute)
    result.paint(values, fill, out=out, overwrite=overwrite, compute=compute)
    print(f"Wrote {out}")


def _column(rows: Any, name: str, table: str) -> str:
    """A column's name as the table spells it."""
    found = [name] if name in rows else [other for other in rows if str(other).lower() == name.lower()]
    if not found:
        raise InputError(f"{table} has no column {name!r}; it has {', '.join(map(str, rows.columns))}.")
    return found[0]
