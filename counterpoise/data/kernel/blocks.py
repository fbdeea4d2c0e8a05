"""The features of as many rows as stay in cache, and the products that scans take of them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import threadpool_info

from counterpoise.arrays import Array

_GIL_ENTRIES = 500  # `np.matmul` keeps the GIL unless its result has more
_FOLDED = 2048
# With AVX-512, OpenBLAS takes a product of up to this many multiplications without first copying
# its factors. Elsewhere it always copies them, which costs as much as three products with a vector.
SMALL_PRODUCT = 950_000
SMALL_KERNELS = any(
    pool.get("architecture") in ("SkylakeX", "Cooperlake", "SapphireRapids")
    for pool in threadpool_info()
)
_ONE_BY_ONE = 1 if SMALL_KERNELS else 3


@dataclass(slots=True)
class Block:
    """Each feature is a line: first the dense ones, then the levels of the large categories."""

    dense: Array  # (lines, rows)
    levels: Any = None  # (rows, lines): a sparse array of ones
    copied: bool = False  # whether `dense` may be overwritten

    def index(self, slopes: Array) -> Array:
        """slopes (K, lines) times the features: (K, rows)."""
        index = combinations(slopes[:, : len(self.dense)], self.dense)
        if self.levels is not None:
            index += (self.levels @ slopes[:, len(self.dense) :].T).T
        return np.asarray(index)

    def total(self, weights: Array) -> Array:
        """Each line's sum (M, lines) under weights (M, rows)."""
        total = weighted_sums(weights, self.dense)
        return total if self.levels is None else np.hstack([total, weights @ self.levels])

    def squared(self, spare: "Block | None") -> "Block":
        """The features' squares, which spend this block: they may overwrite it, or `spare`."""
        out = spare.dense if spare and spare.dense.shape == self.dense.shape else None
        out = self.dense if self.copied else out
        return Block(np.square(self.dense, out=out), self.levels)

    def range(self) -> tuple[Array, Array]:
        """Each line's least and greatest value, nulls aside."""
        low, high = _reduce(np.fmin, self.dense), _reduce(np.fmax, self.dense)
        if self.levels is None:
            return low, high
        rows, lines = self.levels.shape
        counts = np.bincount(self.levels.indices, minlength=lines)
        return np.append(low, counts == rows), np.append(high, counts > 0)


def combinations(slopes: Array, dense: Array) -> Array:
    """`slopes @ dense`, in whichever way is quickest for their shapes."""
    if 1 < len(slopes) <= _ONE_BY_ONE:
        return np.concatenate([combinations(line[None], dense) for line in slopes])
    if dense.flags.f_contiguous and len(slopes) > 1:  # twice as quick this way round
        return np.ascontiguousarray(np.dot(dense.T, slopes.T.copy()).T)
    # `dot` releases the GIL sooner than `matmul`, but would copy a view.
    return np.asarray(np.dot(slopes, dense) if dense.flags.forc else slopes @ dense)


def weighted_sums(weights: Array, dense: Array) -> Array:
    """`weights @ dense.T`, with the GIL released: a view is summed in enough pieces for that."""
    if 1 < len(weights) <= _ONE_BY_ONE:
        return np.concatenate([weighted_sums(line[None], dense) for line in weights])
    if dense.flags.forc:
        return np.asarray(np.dot(weights, dense.T))
    pieces = _GIL_ENTRIES // max(len(weights) * len(dense), 1) + 1
    length = dense.shape[1] // pieces
    whole = pieces * length
    left = weights[:, :whole].reshape(len(weights), pieces, length).transpose(1, 0, 2)
    right = dense[:, :whole].reshape(len(dense), pieces, length).transpose(1, 2, 0)
    return np.asarray((left @ right).sum(axis=0) + weights[:, whole:] @ dense[:, whole:].T)


def _reduce(extreme: np.ufunc, dense: Array) -> Array:
    """Along each line. A row-major block is folded first, to lengthen NumPy's inner loop."""
    lines, length = dense.shape
    fold = _FOLDED // max(lines, 1)
    if lines and 1 < fold < length // 2 and dense.flags.f_contiguous:
        whole = length - length % fold
        folded = extreme.reduce(dense.T[:whole].reshape(-1, fold * lines), axis=0)
        dense = np.vstack([folded.reshape(fold, lines), dense.T[whole:]]).T
    return np.asarray(extreme.reduce(dense, axis=1))
