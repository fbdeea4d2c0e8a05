"""What the diagnostics take from each shard, in the scan that writes its weights."""

from dataclasses import dataclass, field

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.kernel import Rows, Scaler
from counterpoise.diagnostics.points import AFTER, BEFORE, Cell, Points, Units, draw, sample_size
from counterpoise.diagnostics.stability import WeightCounts
from counterpoise.methods import Plan
from counterpoise.scan.store import Store

MOST_JOINT_FEATURES = 2_000  # for diagnostics whose cost is the square of their number
_MOST_EXACT_CELLS = 10_000_000  # held in one place; past it, exact diagnostics scan again


@dataclass
class DiagnosticSums:
    """The sampled rows and exact sums that the diagnostics are made from."""

    points: dict[Cell, list[Points]] = field(default_factory=dict)
    # The variance that sampling adds to a mean, over that of one row.
    noise: dict[Cell, float] = field(default_factory=dict)
    powers: dict[int, Array] = field(default_factory=dict)  # (2, features): sum w x, sum w x^2
    outcomes: dict[int, Array] = field(default_factory=dict)  # (k,): sum w y
    weights: dict[int, WeightCounts] = field(default_factory=dict)


@dataclass
class DiagnosticSampler:
    """Takes the `DiagnosticSums` of a shard's rows."""

    scaler: Scaler
    masses: dict[int, float]  # of each arm
    sizes: dict[int, int]
    weighted: tuple[int, ...]  # the arms whose weights are not just their masses
    draws: int | None  # from each arm; None to take every row
    recount: bool  # whether a further scan will measure every row
    seed: int

    @classmethod
    def of(cls, plan: Plan) -> "DiagnosticSampler":
        settings, sample = plan.settings, plan.sample(*plan.groups)
        features, exact = len(plan.design.shown), settings.diagnostics == "exact"
        columns = len(plan.design.names) + len(plan.roles.outcomes)
        regressors = features if joint_width(plan) <= MOST_JOINT_FEATURES else 0
        size = sample_size(columns, regressors, len(plan.estimand.arms))
        rows = sum(totals.rows for totals in sample.totals.values())
        whole = rows <= size or (exact and rows * columns <= _MOST_EXACT_CELLS)
        return cls(
            sample.scaler,
            {arm: totals.mass for arm, totals in sample.totals.items()},
            {arm: totals.observations for arm, totals in sample.totals.items()},
            plan.estimand.fitted,
            None if whole else size,
            exact and not whole,
            settings.seed,
        )

    @property
    def units(self) -> Units:
        return Units.near(self.scaler.center, self.scaler.scale)

    def cell(self, stage: int, arm: int) -> Cell:
        """An arm that is not weighted is the same before and after, so it is measured once."""
        return stage if arm in self.weighted else BEFORE, arm

    def cells(self, rows: Rows, weights: Array) -> dict[Cell, Array]:
        """The rows' weights in each of their arm's cells."""
        mass = rows.masses
        before = {(BEFORE, rows.arm): mass / self.masses[rows.arm]}
        return before | ({(AFTER, rows.arm): weights} if rows.arm in self.weighted else {})

    def measure(self, rows: Rows, weights: Array, part: str, store: Store) -> DiagnosticSums:
        """`weights` sum to 1 over the whole arm, and are NaN in groups that were left out."""
        if self.recount:
            store.put(kept_name(part), weights)
        if np.isnan(weights).any():
            kept = np.flatnonzero(~np.isnan(weights))
            rows, weights = rows.subset(kept), weights[kept]
        return self._gather(rows, weights) if rows.size else DiagnosticSums()

    def _gather(self, rows: Rows, weights: Array) -> DiagnosticSums:
        arm, units = rows.arm, self.units
        found = DiagnosticSums(outcomes={arm: rows.outcomes @ weights})
        found.weights[arm] = WeightCounts.of(weights, self.sizes[arm], rows.frequency)
        if arm in self.weighted:
            found.powers[arm] = _powers(rows.scaled(self.scaler), weights)
        for cell, own in self.cells(rows, weights).items():
            if self.draws is None:
                points, found.noise[cell] = Points.whole(rows, units, own), 0.0
            else:
                expected, kind = own * self.draws, "f8" if self.recount else "f4"
                points = Points.of(
                    rows.subset(draw(rows.row, expected, self.seed)), units, None, kind
                )
                part = expected - np.floor(expected)
                found.noise[cell] = float(part @ (1 - part)) / self.draws**2
            found.points[cell] = [points] if len(points.row) else []
        return found


def joint_width(plan: Plan) -> float:
    """The features for which two arms' products would cost as much as this study's do."""
    return float(len(plan.design.shown) * (len(plan.estimand.names) / 2) ** 0.5)


def kept_name(part: str) -> str:
    return f"weighed-{part}"


def _powers(rows: Rows, weights: Array) -> Array:
    """A feature far from zero comes less its center, which leaves its variance as it is."""
    powers, squares = np.zeros((2, rows.width)), None
    for span, block in rows.blocks():
        powers[0] += block.total(weights[None, span])[0]
        squares = block.squared(squares)
        powers[1] += squares.total(weights[None, span])[0]
    return rows.in_feature_order(powers.T).T
