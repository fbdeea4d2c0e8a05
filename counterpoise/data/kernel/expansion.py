"""From a shard's stored columns to its features, a block at a time.

A block's lines are in the order that is quickest to fill, so that only small vectors are permuted.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.kernel.blocks import Block
from counterpoise.data.kernel.features import Category, Design
from counterpoise.data.kernel.shards import Staged

_DENSE_LEVELS = 32  # a category with more is looked up by its code, not spread into indicators
_STRIDED_ROWS = 1024  # a column-major array is read in runs this long, or prefetching fails

Where = slice | Array


@dataclass
class Offsets:
    """Dense lines that are taken less a value."""

    lines: Array
    values: Array  # (lines, 1)


class Expansion:
    """Builds one shard's features from its stored columns."""

    def __init__(self, staged: Staged, design: Design) -> None:
        self.staged, self.design = staged, design
        self._large = [category for category in design.categories if is_large(category)]
        last = np.zeros(len(design.names), bool)
        for category in self._large:
            last[category.features] = True
        derived = design.numbers + np.argsort(last[design.numbers :], kind="stable")
        self.feature = np.concatenate([staged.slots, derived])  # of each line
        self.line = np.argsort(self.feature)  # of each feature
        self.dense = len(last) - int(last.sum())  # how many lines are
        self.cells = self.dense + 3 * len(self._large)  # that a block holds for each row

    def blocks(
        self, where: Where, length: int, offsets: Offsets, kind: type = np.float64, spare: int = 0
    ) -> Iterator[tuple[slice, Block]]:
        """Spans of these rows with their features, each valid until the next is asked for.

        With `spare` lines on top, a block is always a copy that the caller may change.
        """
        numbers, size = self.staged.numbers, size_of(where)
        source = where if self.staged.pick is None else self.staged.pick[where]
        unchanged = self.design.as_stored and not len(offsets.lines)
        by_row = len(numbers) == 1 and numbers[0].strides[0] < numbers[0].strides[1]
        if unchanged and not spare and len(numbers) == 1 and numbers[0].dtype == kind:
            if not isinstance(source, slice):
                length = length // 2 + 1  # what is gathered shares the cache with its source
            for span in spans_of(size, length if by_row else max(length, _STRIDED_ROWS)):
                yield span, Block(_columns(numbers[0], compose(source, span)))
            return
        # Offsets and products need all their digits before anything is rounded to float32.
        lines, exact = spare + self.dense, kind if unchanged else np.float64
        buffer: Array = np.empty(lines * min(length, size), exact)
        for span in spans_of(size, length):
            count, line, chosen = size_of(span), spare, compose(source, span)
            dense = buffer[: lines * count].reshape((lines, count), order="F" if by_row else "C")
            for matrix in numbers:
                dense[line : line + len(matrix)] = _columns(matrix, chosen)
                line += len(matrix)
            if not unchanged:
                self._derive(dense[spare:], compose(where, span))
                dense[spare + offsets.lines] -= offsets.values
                dense[:spare] = 0
            levels = self._levels(compose(where, span))
            yield span, Block(dense.astype(kind, copy=False), levels, copied=True)

    def stored_range(self, where: Where) -> tuple[Array, Array] | None:
        """Each line's range, if the stored integers give it more cheaply than the blocks would."""
        numbers = self.staged.numbers
        narrow = all(matrix.itemsize < 8 and matrix.flags.c_contiguous for matrix in numbers)
        if not (self.design.as_stored and narrow and numbers) or self.staged.pick is not None:
            return None
        own = [matrix[:, where] for matrix in numbers]
        low, high = ([end.reduce(m, axis=1) for m in own] for end in (np.fmin, np.fmax))
        return np.concatenate(low, dtype=float), np.concatenate(high, dtype=float)

    def _derive(self, dense: Array, chosen: Where) -> None:
        design, line_of, line = self.design, self.line, self.design.numbers
        for products in design.products:
            out = dense[line : line + len(products.factors)]
            out[:] = 1
            for slots, shifts in zip(products.factors.T, products.shifts.T, strict=True):
                out *= dense[line_of[slots]] - shifts[:, None]
            line += len(out)
        cuts = dense[line_of[design.cut_slots]] <= design.cut_values[:, None]
        dense[line : line + len(cuts)] = cuts
        for category in design.categories:
            if not is_large(category):
                first, lines = line_of[category.first], self._lines_of(category, chosen)
                dense[first : first + size_of(category.features)] = 0
                factors = dense[line_of[category.times]] - np.array(category.shifts)[:, None]
                dense[lines, np.arange(len(lines))] = factors.prod(axis=0)
        requested = len(dense) - design.added
        if len(design.gaps):
            values = dense[line_of[design.gaps]]
            missing = np.isnan(values)
            dense[requested - len(missing) : requested] = missing
            dense[line_of[design.gaps]] = np.where(missing, design.fills[:, None], values)
        dense[line_of[design.hidden]] = 0
        if design.additions is not None:
            dense[requested:] = design.additions.evaluate(dense[:requested], line_of)

    def _levels(self, chosen: Where) -> Any:
        if not self._large:
            return None
        from scipy.sparse import csr_array

        lines = np.stack([self._lines_of(category, chosen) for category in self._large], axis=1)
        lines -= self.dense
        starts = np.arange(0, lines.size + 1, len(self._large), dtype=np.int32)
        shape = len(lines), len(self.line) - self.dense
        return csr_array((np.ones(lines.size), lines.ravel(), starts), shape)

    def _lines_of(self, category: Category, chosen: Where) -> Array:
        """The line of each row's level."""
        return self._recodes[category.first].take(self.staged.codes[category.position][chosen])

    @cached_property
    def _recodes(self) -> dict[int, Array]:
        """By each category's first feature: the line that each of this batch's codes means."""
        recodes = {}
        for category in self.design.categories:
            position = {level: i for i, level in enumerate(category.levels)}
            # Without a pool, only rows that have no mass can have another label.
            other = len(position) if category.pooled else 0
            own = [position.get(level, other) for level in self.staged.levels[category.position]]
            recodes[category.first] = np.array(own, np.int32) + int(self.line[category.first])
        return recodes


def compose(outer: Where, inner: Where) -> Where:
    if not isinstance(outer, slice):
        return outer[inner]
    if isinstance(inner, slice):
        return slice(outer.start + inner.start, outer.start + inner.stop)
    return outer.start + inner


def size_of(where: Where) -> int:
    return int(where.stop - where.start) if isinstance(where, slice) else len(where)


def spans_of(size: int, length: int) -> Iterator[slice]:
    return (slice(start, min(start + length, size)) for start in range(0, size, length))


def is_large(category: Category) -> bool:
    return len(category.levels) > _DENSE_LEVELS and not category.times


def _columns(matrix: Array, chosen: Where) -> Array:
    if isinstance(chosen, slice):
        return matrix[:, chosen]
    # `take` is the quickest, but would copy the whole of a matrix that is not contiguous.
    if matrix.flags.c_contiguous:
        return matrix.take(chosen, axis=1)
    return matrix.T.take(chosen, axis=0).T if matrix.flags.f_contiguous else matrix[:, chosen]
