"""Label ids, and the keys that kernels see in their place: small uint32 in the same order, 0 for none."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from adaslic.errors import InputError
from adaslic.pipeline.analysis.passes import passing
from adaslic.pipeline.blocks import Box
from adaslic.pipeline.compute import Compute
from adaslic.pipeline.fields import Converted, Field, Readable
from adaslic.storage.volume import Volume


@dataclass(frozen=True, eq=False)
class Keys:
    """Small ids are their own keys, so tasks need no table. Others are replaced by their rank."""

    ranked: np.ndarray | None = None
    offset: int = 0

    @classmethod
    def of(cls, ids: np.ndarray) -> "Keys":
        if ids[0] < 0 or ids[-1] > min(max(2**20, 4 * len(ids)), 2**32 - 2):
            return cls(ids)
        return cls(offset=int(ids[0] == 0))

    def encode(self, labels: np.ndarray) -> np.ndarray:
        if self.ranked is None:
            if self.offset:
                return np.add(labels, 1, dtype=np.uint32, casting="unsafe", order="C")
            return np.require(labels, np.uint32, ["C", "W"])
        starts, values = _runs(labels)
        values = values.astype(self.ranked.dtype)
        ranks = np.searchsorted(self.ranked, values)
        keys = np.where(self.ranked.take(ranks, mode="clip") == values, ranks + 1, 0).astype(np.uint32)
        return np.repeat(keys, np.diff(starts, append=labels.size)).reshape(labels.shape)

    def view(self, labels: Field) -> Readable:
        """A field of labels, with its one channel, as (z, y, x) keys."""
        return Converted(replace(labels, channels=None), self.encode)

    def decode(self, keys: np.ndarray) -> np.ndarray:
        return keys.astype(np.int64) - self.offset if self.ranked is None else self.ranked[keys - 1]


def find_ids(labels: Volume, compute: Compute | None) -> np.ndarray:
    """Every value of a label volume, in order: int64, or uint64 if they need it."""
    name = labels.name or "The label array"
    if labels.n_channels > 1:
        raise InputError(f"{name} has {labels.n_channels} channels; labels must have one.")
    with passing([labels], compute) as (run, (field,)):
        ids = np.unique(
            np.concatenate(run.map("ids", partial(_ids, field, name), run.grid(field.shape).boxes))
        )
    return ids.astype(np.int64 if int(ids[-1]) < 2**63 else np.uint64)


def _ids(labels: Field, name: str, box: Box) -> np.ndarray:
    values = np.sort(_runs(labels.read(box))[1])
    if values.dtype.kind == "f":
        whole = (values == np.floor(values)) & (abs(values) < np.float64(2**63))
        if not whole.all():
            raise InputError(
                f"{name} holds {values[~whole][0]}, and labels must be whole numbers: is it an image, "
                "or was it resampled with interpolation?"
            )
    return _runs(values)[1]


def _runs(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    flat = labels.reshape(-1)
    starts = np.flatnonzero(np.concatenate([[True], flat[1:] != flat[:-1]]))
    return starts, flat[starts]
