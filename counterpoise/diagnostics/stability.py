"""How uneven an arm's weights are, from counts in narrow logarithmic bins."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.design.private_levels import FEWEST_ROWS
from counterpoise.scan.merging import Largest

_PER_DOUBLING = 128  # so a bin is 0.54% wide
_DOUBLINGS = 36  # on each side of the mean weight
_BINS = 2 * _DOUBLINGS * _PER_DOUBLING
_DRAWN_BELOW = 6  # doublings below the mean that the histogram tells apart


@dataclass
class WeightCounts:
    """Of weights that sum to 1 over the arm."""

    zeros: int
    squares: float
    rows: Array  # (bins,)
    mass: Array
    largest: Largest

    @classmethod
    def of(cls, weights: Array, size: int, frequency: Array | None = None) -> "WeightCounts":
        """`size` is the whole arm's. A weight that is the mean, but for rounding, counts as it.

        A row with a frequency counts as that many, which share its weight.
        """
        used = weights > 0
        mass = positive = weights[used]
        zeros, copies = len(weights) - len(mass), None
        if frequency is not None:
            zeros, copies = int(frequency[~used].sum()), frequency[used]
            positive = mass / copies
        position = (np.log2(positive * size) + 1e-9 + _DOUBLINGS) * _PER_DOUBLING
        bins, largest = position.clip(0, _BINS - 1).astype(np.intp), np.zeros(_BINS)
        np.maximum.at(largest, bins, positive)
        return cls(
            zeros,
            float(positive @ mass),
            np.bincount(bins, copies, _BINS).astype(np.int64),
            np.bincount(bins, mass, _BINS),
            Largest(largest),
        )

    @property
    def size(self) -> int:
        return self.zeros + int(self.rows.sum())

    def statistics(self) -> dict[str, Any]:
        """The 99th percentile is the largest weight in the bin that holds it."""
        size, rank = self.size, -(-99 * self.size // 100) - self.zeros
        p99 = self.largest.value[np.searchsorted(self.rows.cumsum(), rank)] if rank > 0 else 0
        scatter = self.squares - 1 / size
        return {
            "sd": (scatter / (size - 1)) ** 0.5 if scatter * size > 1e-12 and size > 1 else 0.0,
            "max": float(self.largest.value.max()),
            "p99": float(p99),
            "ess": 1 / self.squares,
            "zeros": self.zeros,
        }

    def histogram(self) -> list[dict[str, Any]]:
        """Bins of multiples of the mean, from `low` up to `high`, each twice as high as the last.

        A bin of few rows joins the one below it.
        """
        used = np.flatnonzero(self.rows)
        powers = np.maximum(used // _PER_DOUBLING - _DOUBLINGS + _DRAWN_BELOW, 0)
        rows, mass = (np.bincount(powers, of[used]) for of in (self.rows, self.mass))
        bins: list[dict[str, Any]] = []
        for i in range(len(rows) - 1, powers.min() - 1, -1):
            low = 2.0 ** (i - _DRAWN_BELOW)
            if not bins or (bins[-1]["rows"] >= FEWEST_ROWS and rows[: i + 1].sum() >= FEWEST_ROWS):
                bins.append({"low": 0.0, "high": 2 * low, "rows": 0, "weight_share": 0.0})
            bins[-1]["low"] = low if i else 0.0
            bins[-1]["rows"] += int(rows[i])
            bins[-1]["weight_share"] += float(mass[i])
        zeros = {"low": 0.0, "high": 0.0, "rows": self.zeros, "weight_share": 0.0}
        return [zeros, *bins[::-1]] if self.zeros else bins[::-1]
