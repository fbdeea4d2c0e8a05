"""The doses' distribution, in one scan and a fixed size, whatever the order of the rows."""

from dataclasses import dataclass

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.kernel import Moments, Rows
from counterpoise.methods import Measure

_MOST_BINS = 2048
_MAGNITUDE = np.int64(2**63 - 1)  # the bits of a float other than its sign


@dataclass
class DoseHistogram:
    """Counts of doses that agree in all but their last `dropped` bits, as few as will do.

    Doses with few values are therefore counted exactly. Zero always has a bin of its own.
    """

    values: Array  # (bins,): the least dose in each, in order
    rows: Array  # (bins,)
    dropped: int

    @classmethod
    def of(cls, doses: Array, rows: Array, dropped: int = 0) -> "DoseHistogram":
        order = np.argsort(doses)
        doses = doses[order] + 0.0  # which turns -0 into 0
        bits = doses.view(np.int64) & _MAGNITUDE
        while True:
            keys = ((bits >> dropped) + 1) * np.sign(doses).astype(np.int64)
            starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
            if len(starts) <= _MOST_BINS:
                return cls(doses[starts], np.add.reduceat(rows[order], starts), dropped)
            dropped += 1

    def merge(self, other: "DoseHistogram") -> "DoseHistogram":
        values, rows = np.append(self.values, other.values), np.append(self.rows, other.rows)
        return self.of(values, rows, max(self.dropped, other.dropped))

    @property
    def zeros(self) -> int:
        return int(self.rows[self.values == 0].sum())


@dataclass
class DoseDistribution:
    """The doses of the rows with any mass. The histogram counts rows; the moments weigh them."""

    histogram: DoseHistogram
    moments: Moments

    @property
    def mean(self) -> float:
        return float(self.moments.mean[0])

    @property
    def deviation(self) -> float:
        return float(np.sqrt(self.moments.scatter[0] / self.moments.mass))


@dataclass
class DescribeDoses(Measure):
    """Takes a `DoseDistribution`."""

    def measure(self, rows: Rows) -> DoseDistribution | None:
        rows = rows.subset(np.flatnonzero(rows.masses))
        if not rows.size:
            return None
        doses, masses, frequency = doses_of(rows), rows.masses, rows.frequency
        low = doses.min()
        above = np.average(doses - low, weights=masses)
        figures = [low, doses.max(), above, masses @ (doses - low - above) ** 2]
        histogram = DoseHistogram.of(doses, np.ones(rows.size) if frequency is None else frequency)
        return DoseDistribution(histogram, Moments(masses.sum(), *np.array(figures)[:, None]))


def doses_of(rows: Rows) -> Array:
    doses = rows.dose
    assert doses is not None
    return doses
