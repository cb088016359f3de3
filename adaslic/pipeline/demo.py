"""The bundled brain, and the picture that `adaslic demo` draws of it."""

import io
from pathlib import Path

import numpy as np
from matplotlib.collections import PatchCollection
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from adaslic.ops.outline import draw_plane
from adaslic.pipeline.result import Result
from adaslic.storage.formats import MARK
from adaslic.storage.read import read
from adaslic.storage.volume import Volume

_DATA = Path(__file__).parents[1] / "data"
_VOXEL = (84, 112, 86)  # the planes through it show the ventricles and the deep grey matter


def brain() -> Volume:
    """The MNI ICBM152 2009a T1 template. Its notice lies beside it."""
    return read(_DATA / "mni152_t1.nii.gz")


def tissues() -> np.ndarray:
    """The atlas's likeliest tissue at each voxel: 1 for grey matter, 2 for white, 0 for the rest."""
    grey, white = (read(_DATA / f"mni152_{name}.nii.gz").data.astype(np.int16) for name in ("gm", "wm"))
    return np.where(np.maximum(grey, white) > 255 - grey - white, np.uint8(1) + (white > grey), 0)


def picture(result: Result, steps: Result) -> bytes:
    """A PNG: three planes of `result`, above the kept stages of `steps`, as in AdaSLIC's Fig. 2."""
    figure = Figure((14, 7.9), layout="constrained")
    rows = figure.add_gridspec(2, height_ratios=(2, 1.05))
    top, bottom = figure.add_subfigure(rows[0]), figure.add_subfigure(rows[1])
    planes = top.subplots()
    planes.imshow(result.preview(at=_VOXEL, pixels=700).pixels)
    top.suptitle(f"{result.n_segments:,} supervoxels by {result.settings['method']}, with default settings")

    assert steps.image is not None
    z = _VOXEL[0]
    image, labels = np.asarray(steps.image.data[z]), np.asarray(steps.labels[z])
    stages = {name: np.asarray(steps.stages[name][z]) for name in ("filtered", "edges", "distance", "radii")}
    panels = {
        "input": image,
        "filtered": stages["filtered"],
        "edges": stages["edges"],
        "distance": stages["distance"],
        "radii": stages["radii"],
        "Poisson disks": image,
        "supervoxels": draw_plane(image, labels, pixels=2 * len(image)),
    }
    row = dict(zip(panels, bottom.subplots(1, len(panels)), strict=True))
    for title, axes in row.items():
        colours = "magma" if title in ("distance", "radii") else "gray"
        axes.imshow(panels[title], colours, origin="lower", extent=(0, image.shape[1], 0, len(image)))
        axes.invert_xaxis()  # the patient's right on the left, as above
        axes.set_title(title, fontsize=10)
    # Disks of half the radius do not overlap. Each is drawn as this plane cuts it.
    cuts = [(x + 0.5, y + 0.5, (r / 2) ** 2 - (depth - z) ** 2) for depth, y, x, r in steps.stages["seeds"]]
    disks = [Circle((x, y), square**0.5) for x, y, square in cuts if square > 0]
    row["Poisson disks"].add_collection(
        PatchCollection(disks, fc="none", ec="darkorange", lw=0.6), autolim=False
    )
    bottom.suptitle(f"The steps of adaslic, which makes {steps.n_segments:,}")
    for axes in (planes, *row.values()):
        axes.set_axis_off()
    figure.savefig(file := io.BytesIO(), format="png", dpi=120, metadata={"Software": MARK})
    return file.getvalue()
