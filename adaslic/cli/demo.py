"""`adaslic demo`."""

import itertools
import time
from pathlib import Path
from typing import Annotated

from typer import Argument

import adaslic
from adaslic.cli import options


def demo(
    folder: Annotated[
        Path | None, Argument(help="Where to write. Default: a new adaslic-demo folder.")
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Segment the bundled brain, and draw the result."""
    from adaslic.pipeline.demo import brain, picture, tissues
    from adaslic.storage.documents import PICTURES, check_document, put_document
    from adaslic.storage.volume import check_output

    fresh = (Path("adaslic-demo" + f"-{n}" * (n > 1)) for n in itertools.count(1))
    folder = folder or next(path for path in fresh if not path.exists())
    store, labels = folder / "brain.zarr", folder / "labels.nii.gz"
    check_output(labels, overwrite)
    drawing = check_document(folder / "demo.png", PICTURES, overwrite, ())

    image, began = brain(), time.perf_counter()
    how = {"out": store, "overwrite": overwrite, "compute": adaslic.Compute(progress=True)}
    result = adaslic.segment(image, **how)
    print(f"{result.n_segments} supervoxels in {time.perf_counter() - began:.1f} s")
    accuracy = adaslic.evaluate(result.labels, tissues())["asa"]
    print(f"They can label {accuracy:.1%} of the voxels as the atlas's tissue maps do.")
    result.save(labels, overwrite)
    steps = adaslic.segment(image, method="adaslic", name="adaslic", keep_stages=True, **how)
    put_document(drawing, picture(result, steps))
    print(f"store    {store}\nlabels   {labels}\npicture  {drawing}")
