"""A result, written as a store that `open` reopens."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from adaslic.errors import InputError
from adaslic.pipeline.analysis.passes import as_field, running_over
from adaslic.pipeline.blocks import Box
from adaslic.pipeline.compute import Compute
from adaslic.pipeline.fields import Field, field_of
from adaslic.storage.lock import Lock
from adaslic.storage.store import ResultStore
from adaslic.storage.volume import PathLike

if TYPE_CHECKING:
    from adaslic.pipeline.result import Result


def keep(
    result: "Result",
    path: PathLike,
    name: str,
    overwrite: bool,
    storage_options: Mapping[str, Any] | None,
    compute: Compute | None,
) -> None:
    labels, ids = result.volume, result.ids
    if ids[0] < 0 or ids[-1] >= 2**32:
        raise InputError(
            f"A result store holds ids from 0 to {2**32 - 1}, and these run from {ids[0]} to {ids[-1]}: "
            "save them as NIfTI or NRRD."
        )
    image = result.image or labels  # OME-Zarr has no labels without an image
    backdrop = replace(
        labels.with_data(image.data, image.channel_axis, image.labels),
        sources=(*labels.sources, *image.sources),
        stored=image.stored,
        planes=image.planes,
    )
    store_for = partial(ResultStore, path, backdrop, name, overwrite, storage_options=storage_options)
    with Lock(store_for().root) as lock:  # checked first, so that a folder that is not ours gets no lock file
        store = store_for()
        try:
            _write(result, store, lock, compute)
        finally:
            store.discard()


def _write(result: "Result", store: ResultStore, lock: Lock, compute: Compute | None) -> None:
    labels, ndim = result.volume, len(result.volume.shape)
    stages = [labels.with_data(stage, 0 if stage.ndim > ndim else None) for stage in result.extras.values()]
    with running_over([labels, *stages, store.source], compute, [lock.file]) as run:
        fields = [as_field(run, volume) for volume in (labels, *stages)]
        chunks = run.chunks(fields[0].shape)[-ndim:]
        targets = [store.create_labels(chunks)] + [
            store.create_extra(key, stage.shape, stage.dtype, (*stage.shape[:-ndim], *chunks))
            for key, stage in result.extras.items()
        ]
        for source, target in zip(fields, targets, strict=True):
            out = field_of(target, labels.shape, source.channels)
            run.map("save", partial(_copy, source, out), run.grid(out.shape).boxes)
        for key, table in result.tables.items():
            store.put_table(key, table)
        attributes = {"n_segments": result.n_segments, "settings": dict(result.settings)}
        held = labels.data if isinstance(labels.data, np.ndarray) else None
        store.publish({**attributes, "bare": result.image is None}, run.scheduler.compute, labels=held)


def _copy(source: Field, out: Field, box: Box) -> None:
    out.write(box, source.read(box))
