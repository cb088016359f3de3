"""The connected pieces of a labelling, as a field and as a graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from adaslic.ops import pieces as kernels
from adaslic.ops.cluster import add_rows
from adaslic.ops.space import Space, Triple
from adaslic.pipeline.blocks import Box, Grid
from adaslic.pipeline.fields import Field, Readable
from adaslic.pipeline.run import Run
from adaslic.pipeline.stages.stitch import Seams, overlap, seams_of, stitch

#: Gives fresh uint32 labels for a box, which is one block and the plane before it, and its image.
Labeller = Callable[[Box, np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Labelling:
    """A view of labels: a field of block-local piece numbers, and a table of labels for each block."""

    pieces: Field
    grid: Grid
    tables: dict[int, np.ndarray]
    count: int

    @property
    def shape(self) -> Triple:
        return self.grid.shape

    def renamed(self, names: np.ndarray) -> "Labelling":
        """With label k called names[k - 1] + 1."""
        table = np.concatenate([[0], names + 1], dtype=np.uint32, casting="unsafe")
        return replace(self, tables={n: table[t] for n, t in self.tables.items()}, count=int(table.max()))

    def part(self, box: Box) -> "Labelling":
        """What a task needs to read this box."""
        tables = {number: self.tables[number] for number in self.grid.touching(box)}
        return replace(self, grid=replace(self.grid), tables=tables)

    def fill(self, box: Box, out: np.ndarray) -> None:
        if box.clip(self.shape) != box:
            out[:] = 0
        for number in self.grid.touching(box):
            shared = self.grid.box(number).meet(box)
            with Field(out, box.shape).writing(shared.shift(box.start, -1)) as labels:
                kernels.look_up(self.tables[number], self.pieces.read(shared).reshape(-1), labels.reshape(-1))

    def read(self, box: Box) -> np.ndarray:
        self.fill(box, out := np.empty(box.shape, np.uint32))
        return out


class Pieces(NamedTuple):
    """Piece k has label k + 1 in `labelling`. They are in order of first voxel, whatever the blocks."""

    labelling: Labelling
    labels: np.ndarray  # that the labeller gave
    sums: np.ndarray  # voxels, then each channel's total
    pairs: np.ndarray  # that share a face; a pair on a block's face may be listed again

    @property
    def sizes(self) -> np.ndarray:
        return self.sums[:, 0]


class _Found(NamedTuple):
    labels: np.ndarray
    first: np.ndarray
    sums: np.ndarray
    pairs: np.ndarray
    seams: Seams


def find_pieces(run: Run, image: Readable, space: Space, labellers: Sequence[Labeller]) -> Pieces:
    grid, field = run.grid(space.shape), run.field("pieces", space.shape, np.uint32)
    parts = run.map("pieces", partial(_find, image, space, field), labellers, grid.boxes)
    groups = stitch([part.seams for part in parts], [len(part.labels) for part in parts])
    count = max(int(group.max(initial=0)) for group in groups) + 1
    first = np.full(count, np.iinfo(np.int64).max)
    for part, group in zip(parts, groups, strict=True):
        np.minimum.at(first, group, part.first)
    rank = np.empty(count, np.uint32)
    rank[np.argsort(first)] = np.arange(count)

    labels, sums = np.empty(count, np.uint32), np.zeros((count, parts[0].sums.shape[1]), np.int64)
    pairs, tables, at = np.empty((sum(len(part.pairs) for part in parts), 2), np.uint32), {}, 0
    for number in reversed(range(len(parts))):
        part, ids = parts.pop(), rank[groups.pop()]
        labels[ids] = part.labels
        add_rows(sums, ids, part.sums)
        pairs[at : (at := at + len(part.pairs))] = ids.take(part.pairs)
        tables[number] = np.insert(ids + 1, 0, 0)
    return Pieces(Labelling(field, grid, tables, count), labels, sums, pairs)


def _find(image: Readable, space: Space, out: Field, labeller: Labeller, box: Box) -> _Found:
    outer = overlap(box, space.linked)
    block = image.read(outer)
    pieces = labeller(outer, block)
    runs, labels = kernels.find_pieces(pieces, space.linked)
    skip = box.shift(outer.start, -1).start
    first, sums = kernels.measure_pieces(runs, len(labels) - 1, block, skip, outer.start, space.shape)
    kernels.paint_runs(runs, np.arange(len(labels), dtype=np.uint32), pieces)
    out.write(box, pieces[box.within(outer)])
    pairs = kernels.contacts(pieces, len(labels), space.linked)
    seams = seams_of(pieces, outer, box, space.shape, space.linked)
    return _Found(labels[1:], first[1:], sums[1:], pairs - 1, Seams(seams.voxels, seams.pieces - 1))
