"""Exact quantiles of the target population, for quantile balance, in a few scans.

Each scan counts the rows in equal bins of a bracket, and the bracket shrinks to the values found
in the bin that holds the quantile. Unlike a sketch, the answer does not depend on the rows' order.
The quantile is the smallest value with at least that share of the mass at or below it.
"""

from dataclasses import dataclass

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.design.roles import MAX_FEATURES, too_many_features
from counterpoise.data.kernel import Rows
from counterpoise.methods import Measure, Plan
from counterpoise.scan.merging import Largest

_BINS = 512


@dataclass
class BinCounts:
    """The mass and the range of values in each bin of each search."""

    mass: Array  # (searches, bins + 2): the outer two hold what lies outside the bracket
    minus_low: Largest  # of the values in each bin
    high: Largest


@dataclass
class QuantileSearch(Measure):
    """A bracket (searches,) around each quantile sought, and the measure that narrows it."""

    slots: Array  # for each search, a position in `Roles.numbers`
    probabilities: Array
    low: Array
    high: Array

    @classmethod
    def start(cls, plan: Plan) -> "QuantileSearch | None":
        """A search for each quantile of each numeric covariate that has more than two values."""
        wanted, roles = sorted(set(plan.settings.quantiles)), plan.roles
        if not wanted:
            return None
        overall = plan.sample(*plan.groups)
        moments = overall.pooled(tuple(overall.moments))
        plain = {t.name for t in roles.terms if t.balanced and not t.categories}
        varied = ~moments.two_valued & (moments.low < moments.high)
        slots = np.repeat(np.flatnonzero(varied & np.isin(roles.numbers, [*plain])), len(wanted))
        if len(slots) + len(plan.design.shown) > MAX_FEATURES:
            raise too_many_features(len(slots) + len(plan.design.shown), "--quantiles")
        probabilities = np.resize(wanted, len(slots))
        search = cls(slots, probabilities, moments.low[slots], moments.high[slots])
        return search if len(slots) else None

    @property
    def done(self) -> bool:
        return bool((self.low >= self.high).all())

    def measure(self, rows: Rows) -> BinCounts:
        shape = (len(self.slots), _BINS + 2)
        mass, minus_low, high = np.zeros(shape), np.full(shape, -np.inf), np.full(shape, -np.inf)
        for part in rows.split(max(4_000_000 // rows.width, 1)):
            values = part.values()
            masses = part.masses
            for i in np.flatnonzero(self.low < self.high):
                observed = ~np.isnan(values[self.slots[i]]) & (masses > 0)
                x, low, top = values[self.slots[i]][observed], self.low[i], self.high[i]
                inner = np.clip((x - low) / (top - low) * _BINS, 0, _BINS - 1).astype(int)
                bins = np.select([x < low, x > top], [0, _BINS + 1], inner + 1)
                mass[i] += np.bincount(bins, masses[observed], _BINS + 2)
                np.maximum.at(minus_low[i], bins, -x)
                np.maximum.at(high[i], bins, x)
        return BinCounts(mass, Largest(minus_low), Largest(high))

    def narrow(self, found: BinCounts) -> None:
        below = found.mass.cumsum(axis=1)
        reached = below >= below[:, -1:] * self.probabilities[:, None] * (1 - 1e-12)
        holder = (np.arange(len(below)), reached.argmax(axis=1))
        searching, observed = self.low < self.high, below[:, -1] > 0
        self.low = np.where(searching & observed, -found.minus_low.value[holder], self.low)
        self.high = np.where(searching & observed, found.high.value[holder], self.low)

    def cuts(self, names: list[str]) -> dict[str, list[tuple[float, float]]]:
        """For each column, its distinct quantiles as (probability, value)."""
        cuts: dict[str, list[tuple[float, float]]] = {}
        for slot, probability, value in zip(self.slots, self.probabilities, self.low, strict=True):
            found = cuts.setdefault(names[slot], [])
            if not found or found[-1][1] != value:
                found.append((float(probability), float(value)))
        return cuts
