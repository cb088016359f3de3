"""The connected pieces of a labelling, as a field and as a graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from adaslic.ops import pieces as kernels
from adaslic.ops.cluster import add_rows
from adaslic.ops.faces import contact_areas
from adaslic.ops.graph import lower
from adaslic.ops.moments import moments
from adaslic.ops.space import Space, Triple
from adaslic.ops.specks import Graph, Specks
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
    sums: np.ndarray  # voxels, then each channel's total; in detail, their moments
    pairs: np.ndarray  # that share a face; a pair on a block's face may be listed again
    areas: np.ndarray  # in detail, of each pair's faces; a pair with none does not count

    @property
    def sizes(self) -> np.ndarray:
        return self.sums[:, 0]


class _Found(NamedTuple):
    labels: np.ndarray
    first: np.ndarray
    sums: np.ndarray
    pairs: np.ndarray
    areas: np.ndarray
    seams: Seams


def find_pieces(
    run: Run,
    image: Readable,
    space: Space,
    labellers: Sequence[Labeller],
    detail: bool = False,
    least: int = 1,
    specks: Sequence[Specks | None] = (),
) -> Pieces:
    """In `detail`, pieces of fewer than `least` voxels are left out, and share the label after the last.

    Otherwise each block settles what it can of its `specks`.
    """
    grid, field = run.grid(space.shape), run.field("pieces", space.shape, np.uint32)
    task = partial(_find, image, space, detail, least, field)
    parts = run.map("pieces", task, labellers, specks or [None] * len(labellers), grid.boxes)
    groups = stitch([part.seams for part in parts], [len(part.labels) for part in parts])
    rank, count = _rank(parts, groups, least * detail)

    labels, sums = np.empty(count + 1, np.uint32), np.zeros((count + 1, parts[0].sums.shape[1]), np.int64)
    pairs, tables, at = np.empty((sum(len(part.pairs) for part in parts), 2), np.uint32), {}, 0
    areas = np.empty(len(pairs) * detail, np.uint32)
    for number in reversed(range(len(parts))):
        part, ids = parts.pop(), rank[groups.pop()]
        labels[ids] = part.labels
        add_rows(sums, ids, part.sums)
        rows = slice(at, at := at + len(part.pairs))
        pairs[rows], areas[rows] = ids.take(part.pairs), part.areas
        if detail:
            areas[rows] *= np.maximum(pairs[rows, 0], pairs[rows, 1]) < count
            np.minimum(pairs[rows], max(count - 1, 0), out=pairs[rows])
        tables[number] = np.insert(ids + 1, 0, 0)
    return Pieces(Labelling(field, grid, tables, count), labels[:count], sums[:count], pairs, areas)


def _rank(parts: Sequence[_Found], groups: Sequence[np.ndarray], least: int) -> tuple[np.ndarray, int]:
    """Each group's place by first voxel, and how many are large enough. The others all come next."""
    total, never = max(int(group.max(initial=0)) for group in groups) + 1, np.iinfo(np.int64).max
    first, sizes = np.full(total, never), np.zeros(total, np.int64)
    for part, group in zip(parts, groups, strict=True):
        lower(first, group, part.first)
        if least:
            np.add.at(sizes, group, part.sums[:, 0])
    first[sizes < least] = never
    rank, count = np.empty(total, np.uint32), int(np.count_nonzero(sizes >= least))
    rank[np.argsort(first, kind="stable")] = np.arange(total).clip(max=count)
    return rank, count


def _find(
    image: Readable,
    space: Space,
    detail: bool,
    least: int,
    out: Field,
    labeller: Labeller,
    specks: Specks | None,
    box: Box,
) -> _Found:
    outer = overlap(box, space.linked)
    block = image.read(outer)
    pieces = labeller(outer, block)
    runs, labels = kernels.find_pieces(pieces, space.linked)
    skip = box.shift(outer.start, -1).start
    first, sums = kernels.measure_pieces(runs, len(labels) - 1, block, skip, outer.start, space.shape)
    kernels.paint_runs(runs, np.arange(len(labels), dtype=np.uint32), pieces)
    seams = seams_of(pieces, outer, box, space.shape, space.linked)
    if not detail:
        pairs, areas = kernels.contacts(pieces, len(labels), space.linked), np.empty(0, np.uint32)
        if specks is not None:
            graph = Graph(labels, np.column_stack([sums, np.zeros(len(sums), int)]), pairs)
            (labels, sums, pairs), names = specks.settle(graph, np.append(seams.pieces, 0))
            lower(earliest := np.full(len(labels), first[0]), names, first)
            first, seams = earliest, Seams(seams.voxels, names[seams.pieces])
            kernels.paint_runs(runs, names, pieces)
        out.write(box, pieces[box.within(outer)])
    else:
        # Crumbs outnumber the other pieces. Those wholly inside the block become one last piece of no size.
        kept = sums[:, 0] >= least
        kept[0] = kept[seams.pieces] = True
        crumbs = int(kept.sum())
        names = np.where(kept, np.cumsum(kept) - 1, crumbs).astype(np.uint32)
        kernels.paint_runs(runs, names, pieces)
        out.write(box, pieces[box.within(outer)])
        sums = moments(runs._replace(piece=names.take(runs.piece)), crumbs + 1, block, skip, outer.start)
        sums[crumbs] = 0
        labels, first = (np.insert(column[kept], crumbs, 0) for column in (labels, first))
        seams = Seams(seams.voxels, names[seams.pieces])
        kernels.paint_runs(runs, names * kept, pieces)
        # Read backwards, the faces that a block shares with the plane before it are its forward faces.
        pairs, areas = contact_areas(pieces[::-1, ::-1, ::-1].copy(), box.shape, space)
    return _Found(labels[1:], first[1:], sums[1:], pairs - 1, areas, Seams(seams.voxels, seams.pieces - 1))
