import time
from typing import Annotated, Any

from typer import Argument, Option

import adaslic
from adaslic.cli import options
from adaslic.errors import InputError


@options.option_groups(settings=options.segmenting, reading=options.reading, compute=options.computing)
def segment(
    paths: Annotated[
        list[str], Argument(metavar="IN... OUT", help="An image, or one per channel; the output.")
    ],
    settings: dict[str, Any],
    reading: dict[str, Any],
    compute: Any,
    name: options.Name = "supervoxels",
    in_place: Annotated[bool, Option("--in-place", help="Add the labels to IN, an OME-Zarr image.")] = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Cut an image into supervoxels.

    OUT is a label file (.nii.gz, .nrrd, .mha, .tif), or an OME-Zarr store (.zarr) that holds the image and
    its labels. A run through a store keeps memory bounded.
    """
    from adaslic.storage.volume import check_output

    began = time.perf_counter()
    if len(paths) < 2 and not in_place:
        raise InputError("Give an output after the image, such as labels.nii.gz or result.zarr.")
    *inputs, out = paths * 2 if in_place and len(paths) == 1 else paths
    stored = in_place or out.rstrip("/").lower().endswith(".zarr")
    if not stored:
        check_output(out, overwrite, [*inputs, settings["mask"]])
        if settings["keep_stages"]:
            raise InputError("--keep-stages needs a store to keep them in: give an OUT that ends in .zarr.")
    images = [adaslic.read(path, **reading) for path in inputs]
    store = {"out": out, "name": name, "overwrite": overwrite, "in_place": in_place} if stored else {}
    result = adaslic.segment(images if len(images) > 1 else images[0], **settings, **store, compute=compute)
    if not stored:
        result.save(out, overwrite)
    print(f"{result.n_segments} supervoxels in {time.perf_counter() - began:.1f} s: {out}")
