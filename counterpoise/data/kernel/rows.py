"""Staged rows as standardised features z: what every scan after the first one works through.

Features are built a block at a time, small enough to stay in cache while both `z . theta` and
`w z` use it. The data is never standardised: the center and scale are folded into the duals on the
way in and into the sums on the way out.
"""

from collections.abc import Callable, Iterator

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.kernel.blocks import SMALL_KERNELS, SMALL_PRODUCT, Block
from counterpoise.data.kernel.expansion import Expansion, Offsets, Where, compose, size_of, spans_of
from counterpoise.data.kernel.features import Design, Nullable, Scaler
from counterpoise.data.kernel.gram import Blocks, gram, pairwise_grams
from counterpoise.data.kernel.hashing import hash_keys, mix
from counterpoise.data.kernel.shards import Group, Staged

_BLOCK_CELLS = 350_000 if SMALL_KERNELS else 600_000
_FEW = 8  # vectors, for which it pays to keep a block's products small
_GRAM_ROWS, _GRAM_CELLS = 2048, 80_000
_PAIRWISE_WIDTH = 24  # up to here, many Gram matrices are one product over pairs of features
_FAR = 300  # standard deviations from zero, beyond which folding the center would lose digits


class Rows:
    """Some rows of one arm of one group."""

    def __init__(self, staged: Staged, where: Where, design: Design) -> None:
        self.staged, self.where, self.design = staged, where, design
        self.size, self.arm, self.width = size_of(where), staged.arm, len(design.names)
        self._lines = Expansion(staged, design)
        self._set_scaler(None)

    def _set_scaler(self, scaler: Scaler | None) -> None:
        feature = self._lines.feature
        self._center = np.zeros(self.width) if scaler is None else scaler.center[feature]
        self._scale = np.ones(self.width) if scaler is None else scaler.scale[feature]
        (far,) = (np.abs(self._center) > _FAR * self._scale)[: self._lines.dense].nonzero()
        self._offsets = Offsets(far, self._center[far, None])
        self._center[far] = 0

    def scaled(self, scaler: Scaler | None) -> "Rows":
        rows = self._at(self.where)
        rows._set_scaler(scaler)
        return rows

    def subset(self, where: Where) -> "Rows":
        return self._at(compose(self.where, where))

    @staticmethod
    def joined(parts: list["Rows"]) -> "Rows":
        """Of parts of the same staged rows."""
        return parts[0]._at(np.r_[tuple(part.where for part in parts)])

    def _at(self, where: Where) -> "Rows":
        rows = object.__new__(type(self))  # small groups would feel `copy.copy`
        rows.__dict__ = self.__dict__ | {"where": where, "size": size_of(where)}
        return rows

    def split(self, rows: int) -> Iterator["Rows"]:
        return map(self.subset, spans_of(self.size, rows))

    @property
    def outcomes(self) -> Array:
        return self.staged.outcomes[:, self.where]

    @property
    def row(self) -> Array:
        return self.staged.row[self.where]

    @property
    def mass(self) -> Array | None:
        return self._chosen(self.staged.mass)

    @property
    def masses(self) -> Array:
        """`mass`, or ones where the study has none."""
        mass = self.mass
        return np.ones(self.size) if mass is None else mass

    @property
    def count(self) -> Array | None:
        return self._chosen(self.staged.count)

    @property
    def frequency(self) -> Array | None:
        """How many identical rows each stands for, at least 1. `mass` and `count` include it."""
        return self._chosen(self.staged.frequency)

    @property
    def observations(self) -> int:
        """How many rows these are once each is repeated by its frequency."""
        frequency = self.frequency
        return self.size if frequency is None else int(frequency.sum())

    @property
    def base(self) -> Array | None:
        return self._chosen(self.staged.base)

    @property
    def denominator(self) -> Array | None:
        return self._chosen(self.staged.denominator)

    @property
    def dose(self) -> Array | None:
        return self._chosen(self.staged.dose)

    @property
    def key(self) -> Array:
        """A hash of the row's cluster, else of its id, else of its number."""
        return self.identity if self.staged.key is None else self.staged.key[self.where]

    @property
    def identity(self) -> Array:
        """A hash of the row's id, else of its number."""
        staged, where = self.staged, self.where
        if staged.ids is None:
            return mix(self.row)
        return hash_keys(staged.ids[where] if isinstance(where, slice) else staged.ids.take(where))

    def _chosen(self, values: Array | None) -> Array | None:
        return None if values is None else values[self.where]

    @property
    def line_of(self) -> Array:
        """Each feature's line in a block."""
        return np.asarray(self._lines.line)

    def in_feature_order(self, lines: Array) -> Array:
        return lines[self._lines.line]

    def values(self) -> Array:
        """All features (features, rows) at once, unstandardised. For samples, not whole shards."""
        values = np.empty((self.width, self.size))
        dense, levels = np.split(self._lines.feature, [self._lines.dense])
        for span, block in self.scaled(None).blocks():
            values[dense, span] = block.dense
            if block.levels is not None:
                values[levels, span] = block.levels.T.toarray()
        return values

    def stored_range(self) -> tuple[Array, Array] | None:
        return self._lines.stored_range(self.where)

    def sweep(self, duals: Array, weigh: Callable[[slice, Array], Array], beside: int = 0) -> Array:
        """Sum w z (M, p), where `weigh` makes weights (M, B) from a block's indices (K, B)."""
        slopes, intercepts = self._fold(duals)
        raw = mass = np.zeros(())
        for span, block in self.blocks(beside + len(duals)):
            index = block.index(slopes)
            index += intercepts
            weights = weigh(span, index)
            raw, mass = raw + block.total(weights), mass + weights.sum(axis=1, keepdims=True)
        total = ((raw - mass * self._center) / self._scale)[:, self._lines.line]
        return np.concatenate([mass, total], axis=1)

    def index(self, duals: Array) -> Array:
        """z . theta (K, rows) for duals (K, p)."""
        slopes, intercepts = self._fold(duals)
        index = np.empty((len(duals), self.size))
        for span, block in self.blocks(len(duals)):
            np.add(block.index(slopes), intercepts, out=index[:, span])
        return index

    def total(self, weights: Array) -> Array:
        """Sum w z (M, p) for weights (M, rows)."""
        return self.sweep(
            np.zeros((0, 1 + self.width)), lambda span, _: weights[:, span], len(weights)
        )

    def squared_norms(self) -> Array:
        """Roughly |z|^2, for sampling."""
        if self.design.stored_as_requested and self.staged.norms is not None:
            return self.staged.norms[self.where]
        norms, inverse, squares = np.empty(self.size), self._scale[None] ** -2.0, None
        for span, block in self.blocks():
            squares = block.squared(squares)
            norms[span] = 1 + squares.index(inverse)[0]
        return norms

    def grams(self, weights: Array, *, single: bool = False) -> Array:
        """Sum w z z' (K, p, p) for weights (K, rows) of either sign."""
        order, inverse = np.append(0, 1 + self._lines.line), np.append(1, 1 / self._scale)
        if len(weights) > 1 and self.width <= _PAIRWISE_WIDTH:
            blocks = self._lines.blocks(self.where, _GRAM_ROWS, self._offsets, spare=1)
            grams = pairwise_grams(blocks, weights, self._center)
        else:
            single = single and bool((np.abs(np.log10(self._scale)) < 8).all())
            each = [self._gram(own, np.float32 if single else np.float64) for own in weights]
            grams = each[0][None] if len(each) == 1 else np.array(each)
        if (order[1:] < order[:-1]).any():
            grams, inverse = grams.take(order, axis=1).take(order, axis=2), inverse[order]
        grams = grams * inverse
        grams *= inverse[:, None]
        return grams

    def _gram(self, weights: Array, kind: type) -> Array:
        # Smaller weights add nothing, and would slow float32 down with subnormal numbers.
        least = 1e-22 if kind is np.float32 else 0
        above, below = np.flatnonzero(weights > least), np.flatnonzero(weights < -least)
        if len(above):
            own = weights if len(above) == self.size else weights[above]
            total = gram(self._copies(above, kind), own, self._center)
        else:
            total = np.zeros((1 + self.width, 1 + self.width), kind)
        if len(below):
            total -= gram(self._copies(below, kind), -weights[below], self._center)
        return total

    def _copies(self, pick: Array, kind: type) -> Blocks:
        where = self.where if len(pick) == self.size else compose(self.where, pick)
        length = max(_GRAM_ROWS, _GRAM_CELLS // (1 + self._lines.cells))
        return self._lines.blocks(where, length, self._offsets, kind, spare=1)

    def _fold(self, duals: Array) -> tuple[Array, Array]:
        slopes = duals.take(1 + self._lines.feature, axis=1) / self._scale
        return slopes, (duals[:, 0] - slopes @ self._center)[:, None]

    def blocks(self, beside: int = 1) -> Iterator[tuple[slice, Block]]:
        """Spans of the rows with their features, each valid until the next is asked for.

        `beside` is how many vectors the caller will multiply each block by.
        """
        cells = _BLOCK_CELLS
        if SMALL_KERNELS and 0 < beside <= _FEW:
            cells = min(cells, SMALL_PRODUCT // beside)
        length = max(cells // (self._lines.cells + 3 * beside + 3), 64 + 2 * beside)
        return self._lines.blocks(self.where, length, self._offsets)


def rows_by_group(staged: Staged, design: Design) -> Iterator[tuple[Group, Rows]]:
    whole = Rows(staged, slice(0, len(staged.row)), design)
    complete = None if design.complete_in is None else _complete(staged, design.complete_in)
    for i, group in enumerate(staged.groups):
        span = slice(staged.bounds[i], staged.bounds[i + 1])
        if complete is None:
            yield group, whole.subset(span)
        elif complete[span].any():
            yield group, whole.subset(span.start + np.flatnonzero(complete[span]))


def _complete(staged: Staged, nullable: Nullable) -> Array:
    """(n,) bool."""
    complete = np.ones(len(staged.row), bool)
    lines = (line for matrix in staged.numbers for line in matrix)
    for slot, line in zip(staged.slots, lines, strict=True):
        if line.dtype.kind == "f" and slot in nullable.numbers:
            complete &= ~np.isnan(line)
    for position, levels in nullable.categories.items():
        complete &= ~np.isin(staged.levels[position], levels)[staged.codes[position]]
    return complete
