"""A dose's last scan: write every row's weight, and sum what the errors and the checks need."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import cast

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.design.excluded import ExcludedColumn, excluded_name
from counterpoise.data.kernel import DROPPED, Design, Group, Rows, Shard, Staged, rows_by_group
from counterpoise.diagnostics.excluded import checked_columns
from counterpoise.diagnostics.stability import WeightCounts
from counterpoise.estimands.estimand import TREATED
from counterpoise.inference.clusters import ClusterSums, scatter_clusters
from counterpoise.inference.delta_method import Scope
from counterpoise.inference.dose_errors import ContrastSums, DoseClusterRequest
from counterpoise.methods import Fitted
from counterpoise.methods.dose.distribution import doses_of
from counterpoise.methods.dose.plan import DosePlan
from counterpoise.methods.dose.weights import SLOPE, SPLINE, DoseWeights, part_size
from counterpoise.scan.loop import OneScan, Phase, Request
from counterpoise.scan.merging import merge
from counterpoise.scan.store import Store
from counterpoise.studies.cross_section.weighted import (
    ArmSums,
    FinalSums,
    Weighted,
    with_whole_study,
)
from counterpoise.studies.cross_section.weights_table import weights_table
from counterpoise.studies.dose.excluded import ExcludedDoseSums

_CELLS_PER_BUCKET = 10_000_000


@dataclass
class DoseSums(FinalSums):
    """All that is summed as a dose's weights are written."""

    # (2, powers, p): sum b z in each group, under the rows' own shares and under the weights
    products: dict[Group, Array] = field(default_factory=dict)
    of_rows: dict[int, ContrastSums] = field(default_factory=dict)  # in each scope
    counts: WeightCounts | None = None
    left_out: dict[str, ExcludedDoseSums] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class DoseWeighted(Weighted):
    """A dose's weights, and what was summed as they were written."""

    plan: DosePlan
    sums: DoseSums = field(default_factory=DoseSums)
    contrasts: Array  # (1 + grid, coefficients): the slope, then the curve at each dose
    of_clusters: dict[int, ContrastSums] | None = None


def start(fitted: Fitted) -> Phase:
    plan = cast(DosePlan, fitted.plan)
    weights = {group: cast(DoseWeights, job.weights()) for group, job in fitted.methods.items()}
    scopes = [Scope(w.means, np.array(w.total_mass), np.ones(())) for w in weights.values()]
    scopes, resampled = with_whole_study(fitted, scopes)
    imbalances = {group: job.imbalances() for group, job in fitted.methods.items()}
    study = DoseWeighted(
        plan=plan,
        weights=dict(weights),
        scopes=scopes,
        replicates=resampled,
        imbalances=imbalances,
        contrasts=_contrasts(plan),
    )
    request = DoseWeighRequest(
        plan.design,
        weights,
        scopes,
        study.contrasts,
        plan.roles.id,
        plan.sample(*weights).totals[TREATED].observations,
        _buckets(study),
        corrected=plan.settings.variance == "auto",
        excluded=checked_columns(plan),
    )
    return OneScan(request, plan.profile.shards, study, "sums", "fitted; writing the weights")


def _contrasts(plan: DosePlan) -> Array:
    curve = np.zeros((0, 0)) if plan.spline is None else plan.spline.at(plan.spline.grid).T
    contrasts = np.zeros((1 + len(curve), SPLINE.start + curve.shape[1]))
    contrasts[0, SLOPE], contrasts[1:, SPLINE] = 1, curve
    return contrasts


def _buckets(study: DoseWeighted) -> int:
    """Of the shuffle that sums the influences within clusters."""
    roles = study.plan.roles
    if not (roles.cluster and roles.outcomes):
        return 0
    lines = study.contrasts.shape[1] * (1 + len(roles.outcomes)) * (2 if roles.by else 1)
    return int(
        min(study.plan.profile.rows * (lines + len(study.contrasts)) // _CELLS_PER_BUCKET + 1, 4096)
    )


@dataclass
class DoseWeighRequest(Request):
    """Writes a shard's weights, and sums its correlations and influences."""

    design: Design
    weights: dict[Group, DoseWeights]
    scopes: list[Scope]  # one for each group, in order; the last is that of the whole study
    contrasts: Array
    id: str | None
    observations: int
    cluster_buckets: int
    corrected: bool  # whether the variances are, for small samples
    excluded: list[str]  # columns whose correlations are checked, though they are no features

    def measure(self, task: Shard, store: Store) -> DoseSums:
        sums, clusters, tables = DoseSums(), list[ClusterSums](), []
        position = {group: i for i, group in enumerate(self.weights)}
        for arm in task.arms:
            staged = task.read(arm, store)
            weights = np.zeros(len(staged.row))
            for group, rows in self._fitted_groups(staged):
                found = self._weigh(rows, group, position[group], sums, clusters)
                counts = WeightCounts.of(found, self.observations, rows.frequency)
                weights[rows.where], sums.counts = found, merge(sums.counts, counts)
            tables.append((staged, weights))
        if self.excluded:
            sums.left_out = self._sum_excluded(store.get(excluded_name(task.name)), tables)
        store.put_weights(task.name, weights_table(tables, self.id).drop_columns("treated"))
        if clusters:
            scatter_clusters(store, task.name, clusters, self.cluster_buckets)
            sums.scattered.append(task.name)
        return sums

    def _fitted_groups(self, staged: Staged) -> Iterator[tuple[Group, Rows]]:
        """The rows of each group that has weights. Dropped rows and skipped groups have none."""
        if staged.arm != DROPPED:
            for group, rows in rows_by_group(staged, self.design):
                if group in self.weights:
                    yield group, rows

    def _sum_excluded(
        self, columns: dict[str, ExcludedColumn], parts: list[tuple[Staged, Array]]
    ) -> dict[str, ExcludedDoseSums]:
        first, sums = min(staged.row.min() for staged, _ in parts), dict[str, ExcludedDoseSums]()
        for staged, weights in parts:
            for group, rows in self._fitted_groups(staged):
                doses = self.weights[group].weighting.terms.powers.at(doses_of(rows))[1]
                at, both = rows.row - first, np.array([rows.masses, weights[rows.where]])
                for name in self.excluded:
                    found = ExcludedDoseSums.of(columns[name], at, doses, both)
                    sums[name] = merge(sums.get(name), found)
        return sums

    def _weigh(
        self, rows: Rows, group: Group, at: int, sums: DoseSums, clusters: list[ClusterSums]
    ) -> Array:
        """Add the rows to the sums, and return their weights among those of all groups."""
        fitted, weights, done = self.weights[group], np.empty(rows.size), 0
        if self.cluster_buckets:
            clusters.append(ClusterSums(rows.key, TREATED))
        most = part_size(fitted.responses, len(self.contrasts))
        for part in fitted.weighting.terms.parts(rows, most):
            span, done = slice(done, done + part.size), done + part.size
            applied = fitted.with_influences(part, corrected=self.corrected)
            weights[span], cell = applied.weights, (group, TREATED)
            sums.arms[cell] = merge(sums.arms.get(cell), ArmSums.of(applied, part.plain))
            both = np.array([part.plain.masses / fitted.total_mass, applied.weights])
            lines = (both[:, None] * part.powers).reshape(-1, part.size)
            products = part.plain.total(lines).reshape(2, len(part.powers), -1)
            sums.products[group] = merge(sums.products.get(group), products)
            if not fitted.responses:
                continue
            for scope in {at, len(self.scopes) - 1}:
                of_group, pooled = self.scopes[at], self.scopes[scope]
                influence, levers = applied.influence, applied.levers
                if scope != at:  # the groups' shares are estimated too
                    moved = (of_group.means - pooled.means)[..., None] * part.plain.masses
                    influence = (influence * of_group.mass + moved) / pooled.mass
                    levers = levers * (of_group.mass / pooled.mass)
                found = ContrastSums.of(
                    influence, levers, self.contrasts, part.plain.frequency, applied.leverage
                )
                sums.of_rows[scope] = merge(sums.of_rows.get(scope), found)
                if self.cluster_buckets:
                    clusters[-1].add(scope, span, np.hstack([influence, levers[:, None]]), None)
        return np.asarray(weights * (self.scopes[at].mass / self.scopes[-1].mass))


def sum_clusters(study: DoseWeighted) -> Phase | DoseWeighted:
    if not (buckets := list(range(_buckets(study)))):
        return study
    request = DoseClusterRequest(sorted(study.sums.scattered), study.contrasts)
    return OneScan(request, buckets, study, "of_clusters", "summing within clusters")
