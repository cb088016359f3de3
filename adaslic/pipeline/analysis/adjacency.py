"""Which supervoxels touch, as a table and in the forms that graph libraries take."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from adaslic.errors import InputError
from adaslic.ops.faces import shared_faces
from adaslic.pipeline.analysis.ids import Keys
from adaslic.pipeline.analysis.passes import Groups, cell_sizes, channel_suffixes, passing
from adaslic.pipeline.blocks import EVERY, NONE, Box
from adaslic.pipeline.compute import Compute
from adaslic.pipeline.fields import Field, Readable
from adaslic.storage.volume import Volume


def adjacency(labels: Volume, ids: np.ndarray, image: Volume | None, compute: Compute | None) -> pd.DataFrame:
    """See `Result.adjacency`."""
    keys, areas = Keys.of(ids), cell_sizes(labels)[1]
    with passing([labels] if image is None else [labels, image], compute) as (run, (field, *images)):
        task = partial(_faces, keys.view(field), images, areas)
        parts = run.map("adjacency", task, run.grid(field.shape).boxes)
    groups = Groups([pairs for pairs, _ in parts])
    sums = groups.reduce(np.add, groups.rows([rows for _, rows in parts]))
    columns = {
        "label_a": keys.decode(groups.keys >> 32),
        "label_b": keys.decode(groups.keys & 0xFFFFFFFF),
        "faces": sums[:, :3].sum(axis=1).astype(np.int64),
        "area": (sums[:, :3] * areas).sum(axis=1),
    }
    for channel, suffix in enumerate([] if image is None else channel_suffixes(image)):
        area, steps = sums[:, 3 + 2 * channel], sums[:, 4 + 2 * channel]
        columns[f"contrast{suffix}"] = steps / np.where(area > 0, area, np.nan)
    return pd.DataFrame(columns)


def _faces(
    keys: Readable, images: Sequence[Field], areas: np.ndarray, box: Box
) -> tuple[np.ndarray, np.ndarray]:
    outer = box.grow(NONE, EVERY).clip(keys.shape)
    values = images[0].read(outer) if images else np.empty(0, np.float32)
    return shared_faces(keys.read(outer), values, box.shape, areas)


def edge_index(ids: np.ndarray, pairs: pd.DataFrame) -> np.ndarray:
    """See `Result.edge_index`."""
    forward = np.array([pd.Index(ids).get_indexer(pairs[end]) for end in ("label_a", "label_b")], np.int64)
    if (forward < 0).any():
        raise InputError("The pairs name labels that this result lacks: give its own adjacency().")
    return np.concatenate([forward, forward[::-1]], axis=1)


def adjacency_matrix(ids: np.ndarray, pairs: pd.DataFrame, weight: str) -> Any:
    """See `Result.adjacency_matrix`."""
    from scipy.sparse import csr_array

    if weight not in pairs:
        raise InputError(f"weight must be one of {', '.join(map(str, pairs.columns[2:]))}; got {weight!r}.")
    return csr_array((np.tile(pairs[weight], 2), tuple(edge_index(ids, pairs))), shape=(len(ids), len(ids)))
