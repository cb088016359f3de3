"""A comparison's plots, after Figs. 6 and 9 to 11 of the AdaSLIC paper."""

import io
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from adaslic.storage.formats import MARK


class _Panel(NamedTuple):
    x: str
    y: str
    title: str
    rows: str = "sweep == 'size'"
    across: str = ""


_NAMES = {"n_segments": "supervoxels", "n_segments_in_truth": "supervoxels in the labelled region"}
_ADHERENCE = {
    "ue": "Undersegmentation error (lower is better)",
    "asa": "Achievable accuracy (higher is better)",
    "boundary_recall": "Boundary recall (higher is better)",
}
PLOTS = {
    "count.png": [
        _Panel("size", "n_segments", "Count by each method's size", across="r_min, or the side S"),
        _Panel("size", "n_segments", "adaslic's count by r_max", "sweep == 'r_max'", "r_max"),
    ],
    "adherence.png": [_Panel(x, y, title) for x in _NAMES for y, title in _ADHERENCE.items()],
    "shape.png": [
        _Panel("n_segments", "compactness", "Compactness (higher is more regular)"),
        _Panel("n_segments", "contour_density", "Contour density (lower is smoother)"),
        _Panel("n_segments", "seconds", "Time"),
    ],
}
# Colours that colour-blind readers can tell apart, and markers for print.
_STYLES = {
    "adaslic": ("#D55E00", "o"),
    "slic": ("#0072B2", "s"),
    "dbscan": ("#009E73", "^"),
    "ltridp": ("#CC79A7", "v"),
    "refined": ("#000000", "D"),
}


def png(name: str, table: pd.DataFrame, unit: str) -> bytes:
    """One of `PLOTS`, drawn from the table that `compare` returns."""
    panels = [panel for panel in PLOTS[name] if len(table.query(panel.rows))]
    columns = min(len(panels), 3)
    rows = len(panels) // columns
    figure = Figure((4.6 * columns, 3.8 * rows), layout="constrained")
    for axes, panel in zip(figure.subplots(rows, columns, squeeze=False).flat, panels, strict=True):
        _draw(axes, panel, table.query(panel.rows), unit)
    figure.legend(handles=figure.axes[0].lines, loc="outside upper center", ncols=len(_STYLES), frameon=False)
    figure.savefig(file := io.BytesIO(), format="png", dpi=120, metadata={"Software": MARK})
    return file.getvalue()


def _draw(axes: Any, panel: _Panel, table: pd.DataFrame, unit: str) -> None:
    for method, runs in table.groupby("method", sort=False):
        colour, marker = _STYLES[str(method)]
        runs = runs.sort_values(panel.x)
        style = {"color": colour, "marker": marker, "markersize": 4, "zorder": 10 - len(axes.lines)}
        axes.plot(runs[panel.x], runs[panel.y], label=method, **style)
    across = _NAMES.get(panel.x, f"{panel.across} ({unit})")
    axes.set(title=panel.title, xlabel=across, ylabel=_NAMES.get(panel.y, panel.y))
    for column, axis, scale in (panel.x, axes.xaxis, axes.set_xscale), (panel.y, axes.yaxis, axes.set_yscale):
        spread = table[column].max() / max(table[column].min(), 1e-9)
        if column in (*_NAMES, "seconds") and spread > 5:
            scale("log")
            axis.set(major_locator=LogLocator(subs=(1, 3)), minor_formatter=NullFormatter())
            axis.set_major_formatter("{x:,.7g}")
    axes.grid(alpha=0.3)
