"""Means, variances and ranges of features, in a form that merges without cancellation."""

from dataclasses import dataclass

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.kernel.rows import Rows


@dataclass
class Moments:
    """Weighted by the rows' masses. Nulls are left out of the range, and make the rest NaN."""

    mass: float
    low: Array
    high: Array
    above: Array  # the mean less `low`, which keeps its digits if the column is offset by 1e9
    scatter: Array  # the sum of squared deviations

    @property
    def mean(self) -> Array:
        return self.low + self.above

    def mean_less(self, center: Array) -> Array:
        return (self.low - center) + self.above

    @property
    def constant(self) -> Array:
        return np.asarray(self.low == self.high)

    @property
    def two_valued(self) -> Array:
        """Only rows at the two ends of the range make the variance this large."""
        largest = self.mass * self.above * (self.high - self.low - self.above)
        return np.asarray(self.scatter >= largest * (1 - 1e-11))

    def beside(self, other: "Moments") -> "Moments":
        """With further features of the same rows."""
        pairs = zip(
            (self.low, self.high, self.above, self.scatter),
            (other.low, other.high, other.above, other.scatter),
            strict=True,
        )
        return Moments(self.mass, *map(np.concatenate, pairs))

    def merge(self, other: "Moments") -> "Moments":
        with np.errstate(invalid="ignore", over="ignore"):
            mass, low = self.mass + other.mass, np.fmin(self.low, other.low)
            gap = other.mean_less(low) - self.mean_less(low)
            return Moments(
                mass,
                low,
                np.fmax(self.high, other.high),
                self.mean_less(low) + gap * (other.mass / mass),
                self.scatter + other.scatter + gap**2 * (self.mass * (other.mass / mass)),
            )


def moments_of(rows: Rows, norms: Array | None = None) -> Moments | None:
    """None if no row has any mass.

    The same pass can fill `norms`, indexed like the staged rows, with each row's squared size
    against the rows seen so far. That is close enough to |z|^2 for sampling the Hessian.
    """
    if rows.mass is not None and not rows.mass.all():
        rows = rows.subset(np.flatnonzero(rows.mass))
    if not rows.size:
        return None
    masses, known = rows.masses[None], rows.stored_range()
    low, high = known or np.full((2, rows.width), np.nan)
    (first, second), origin, squares = np.zeros((2, rows.width)), None, None
    seen, sizes = 0.0, np.empty(rows.size, np.float32)
    with np.errstate(invalid="ignore", over="ignore"):
        for span, block in rows.blocks():
            if known is None:
                least, most = block.range()
                low, high = np.fmin(low, least), np.fmax(high, most)
            if origin is None:
                origin = np.where(np.abs(low) > 50 * (high - low), low, 0)
                origin[len(block.dense) :] = 0
                shifted = origin.any()
            if shifted:
                block.dense = block.dense - origin[: len(block.dense), None]
            first += block.total(masses[:, span])[0]
            squares = block.squared(squares)
            second += squares.total(masses[:, span])[0]
            seen += masses[:, span].sum()
            if norms is not None:
                sizes[span] = squares.index(seen / (second[None] + 1e-290))
        if norms is not None:
            norms[rows.where] = 1 + np.minimum(sizes, 1e30)
        mass, varies = float(seen), (low != high) | np.isnan(first)
        above = np.where(varies, (origin - low) + first / mass, 0)
        scatter = np.where(varies, np.maximum(second - first * (first / mass), 0), 0)
    return Moments(mass, *(rows.in_feature_order(a) for a in (low, high, above, scatter)))
