"""A fitted study, and the sums that the scan which writes its weights gives."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.kernel import Group, Rows
from counterpoise.diagnostics.excluded import ExcludedSums
from counterpoise.diagnostics.recount import Recounted
from counterpoise.diagnostics.sampler import DiagnosticSums
from counterpoise.inference.clusters import ClusterVariances
from counterpoise.inference.delta_method import Scope
from counterpoise.inference.units import UnitSums
from counterpoise.inference.variance import VarianceEstimator
from counterpoise.methods import Applied, Fitted, Plan, Weights
from counterpoise.scan.merging import Largest


@dataclass
class ArmSums:
    """Of one arm's final weights w: their sum, that of w^2, the largest, and sum w z (p,).

    A row with a frequency counts as that many, which share its weight.
    """

    weight: float
    squares: float
    heaviest: Largest
    total: Array | None
    nonzero: Array  # (k,): the rows in which each outcome is not 0
    ones: Array  # (k,): and those in which it is 1

    @classmethod
    def of(cls, applied: Applied, rows: Rows) -> "ArmSums":
        weights, outcomes = applied.weights, rows.outcomes
        counts = [[np.count_nonzero(line != 0), np.count_nonzero(line == 1)] for line in outcomes]
        each = weights if rows.frequency is None else weights / rows.frequency
        sums = float(weights.sum()), float(weights @ each), Largest(each.max())
        return cls(*sums, applied.total, *np.reshape(counts, (-1, 2)).T)


@dataclass
class FinalSums:
    """All that is summed as the weights are written."""

    arms: dict[tuple[Group, int], ArmSums] = field(default_factory=dict)
    variances: dict[int, VarianceEstimator] = field(default_factory=dict)  # of unclustered rows
    rows: dict[int, UnitSums] = field(default_factory=dict)  # of clustered ones, taken singly
    scattered: list[str] = field(default_factory=list)  # shards that left cluster records
    scattered_cells: int = 0
    gathered: DiagnosticSums | None = None  # for the diagnostics
    excluded: ExcludedSums = field(default_factory=dict)


@dataclass(frozen=True)
class Weighted:
    """A study's weights, and what was summed as they were written."""

    plan: Plan
    weights: dict[Group, Weights]
    scopes: list[Scope]  # each group's, in order; the last is the whole study's
    replicates: list[Scope] | None
    imbalances: dict[Group, dict[int, list[float]]]  # of each fitted arm, by round
    sums: FinalSums = field(default_factory=FinalSums)
    clusters: ClusterVariances | None = None
    recounted: Recounted | None = None

    @property
    def variances(self) -> dict[int, VarianceEstimator]:
        """Of each scope."""
        return self.sums.variances if self.clusters is None else self.clusters.scopes

    @property
    def exact(self) -> bool:
        return all(weights.exact for weights in self.weights.values())

    @property
    def shares(self) -> dict[Group, float]:
        """Each group's share of the target population."""
        pairs = zip(self.weights, self.scopes, strict=False)
        return {group: float(scope.mass / self.scopes[-1].mass) for group, scope in pairs}

    @cached_property
    def occurs(self) -> Array:
        """(k,) bool: whether each staged outcome is ever anything but 0."""
        return np.asarray(np.any([arm.nonzero for arm in self.sums.arms.values()], axis=0))

    @cached_property
    def binary(self) -> Array:
        """(k,) bool: whether each staged outcome is 0 or 1 in every row, and not 0 in all."""
        two_valued = [arm.nonzero == arm.ones for arm in self.sums.arms.values()]
        return np.asarray(np.all(two_valued, axis=0) & self.occurs)


def with_whole_study(fitted: Fitted, scopes: list[Scope]) -> tuple[list[Scope], list[Scope] | None]:
    """The groups' scopes and their replicates', each followed by the pooled one under `--by`."""

    def pooled(parts: list[Scope]) -> list[Scope]:
        return parts if fitted.plan.roles.by is None else [*parts, Scope.pool(parts)]

    if fitted.replicates is None:
        return pooled(scopes), None
    return pooled(scopes), pooled([fitted.replicates[group] for group in fitted.methods])


def arm_records(study: Weighted, shares: dict[Group, float]) -> dict[str, Any]:
    arms = {}
    for arm in reversed(study.plan.estimand.arms):
        own = [(study.sums.arms[group, arm], share) for group, share in shares.items()]
        rows = sum(study.plan.profile.totals[group, arm].observations for group in shares)
        weight = sum(share * found.weight for found, share in own)
        arms[study.plan.estimand.names[arm]] = {
            "rows": rows,
            "ess": weight**2 / sum(share**2 * found.squares for found, share in own),
            "max_weight": float(max(share * f.heaviest.value for f, share in own)) * rows / weight,
        }
    return arms
