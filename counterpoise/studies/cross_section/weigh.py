"""The last scan: write every row's weight, and sum what the estimates and the checks need."""

from dataclasses import dataclass

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.kernel import DROPPED, Design, Group, Rows, Shard, rows_by_group
from counterpoise.data.source import bucket_runs, even_spans
from counterpoise.diagnostics.assessment import Assessment
from counterpoise.diagnostics.excluded import checked_columns, sum_excluded
from counterpoise.diagnostics.sampler import DiagnosticSampler
from counterpoise.inference.clusters import ClusterRequest, ClusterSums, scatter_clusters
from counterpoise.inference.delta_method import DeltaMethod, Scope
from counterpoise.inference.units import ArmUnits, UnitSums
from counterpoise.inference.variance import VarianceEstimator
from counterpoise.methods import Applied, Fitted, Plan, Weights
from counterpoise.scan.loop import OneScan, Phase, Request
from counterpoise.scan.merging import merge
from counterpoise.scan.store import Store
from counterpoise.studies.cross_section.conclude import checked_balances
from counterpoise.studies.cross_section.weighted import (
    ArmSums,
    FinalSums,
    Weighted,
    with_whole_study,
)
from counterpoise.studies.cross_section.weights_table import weights_table

_INFLUENCE_CELLS, _FEWEST_ROWS = 100_000, 4096  # weighed at once, to stay in cache
_MOST_CELLS = 2_000_000  # of influences held at once
_CELLS_PER_BUCKET = 5_000_000


def start(fitted: Fitted) -> Phase:
    plan, jobs = fitted.plan, fitted.methods
    estimand, roles = plan.estimand, plan.roles
    weights = {group: job.weights() for group, job in jobs.items()}
    scopes = []
    for group, found in weights.items():
        mass = plan.sample(group).mass(estimand.population) if found.mass is None else found.mass
        scopes.append(Scope(found.means, np.array(mass), np.array(plan.denominator(group))))
    scopes, resampled = with_whole_study(fitted, scopes)
    sampler = None if plan.settings.diagnostics == "none" else DiagnosticSampler.of(plan)
    request = WeighRequest(
        plan.design,
        weights,
        scopes,
        DeltaMethod.of(estimand, roles),
        roles.id,
        _buckets(plan),
        sampler,
        corrected=_corrected(plan),
        excluded=checked_columns(plan),
    )
    imbalances = {group: job.imbalances() for group, job in jobs.items()}
    study = Weighted(plan, weights, scopes, resampled, imbalances)
    return OneScan(request, plan.profile.shards, study, "sums", "fitted; writing the weights")


def _corrected(plan: Plan) -> bool:
    return plan.settings.variance == "auto" and bool(plan.roles.metrics)


def _buckets(plan: Plan) -> int:
    """Of the shuffle that sums the influences within clusters."""
    roles, arms = plan.roles, len(plan.estimand.names)
    cells = plan.profile.rows * (6 + (1 + arms) * len(roles.metrics)) * (2 if roles.by else 1)
    return min(cells // _CELLS_PER_BUCKET + 1, 4096) if roles.cluster else 0


@dataclass
class WeighRequest(Request):
    """Writes a shard's weights, and sums its balance, influences and diagnostics."""

    design: Design
    weights: dict[Group, Weights]
    scopes: list[Scope]  # one for each group, in order; the last is that of the whole study
    delta: DeltaMethod
    id: str | None
    cluster_buckets: int
    sampler: DiagnosticSampler | None
    corrected: bool  # whether the variances are, for small samples
    excluded: list[str]  # columns whose balance is checked, though they are no features

    def measure(self, task: Shard, store: Store) -> FinalSums:
        sums, clusters, tables = FinalSums(), list[ClusterSums](), []
        position = {group: i for i, group in enumerate(self.weights)}
        for arm in task.arms:
            staged = task.read(arm, store)
            weights = np.full(len(staged.row), np.nan)
            for group, rows in () if arm == DROPPED else rows_by_group(staged, self.design):
                if group in self.weights:
                    weights[rows.where] = self._weigh(rows, group, position[group], sums, clusters)
            if self.sampler is not None and arm != DROPPED:
                rows = Rows(staged, slice(0, len(weights)), self.design)
                gathered = self.sampler.measure(rows, weights, task.part(arm), store)
                sums.gathered = merge(sums.gathered, gathered)
            weights = np.where(np.isnan(weights), 0, weights * self.delta.factor(self.scopes[-1]))
            tables.append((staged, weights))
        store.put_weights(task.name, weights_table(tables, self.id, self.delta.estimand))
        sums.excluded = sum_excluded(self.excluded, task, tables, store)
        if clusters:
            cells = scatter_clusters(store, task.name, clusters, self.cluster_buckets)
            sums.scattered, sums.scattered_cells = [task.name], cells
        return sums

    def _weigh(
        self, whole: Rows, group: Group, at: int, sums: FinalSums, clusters: list[ClusterSums]
    ) -> Array:
        """Add the rows to the sums, and return their weights among those of all groups."""
        arm, weights = whole.arm, np.empty(whole.size)
        if self.cluster_buckets:
            clusters.append(ClusterSums(whole.key, arm))
        lines, arms = 1 + len(whole.staged.outcomes), len(self.delta.estimand.names)
        step = max(_INFLUENCE_CELLS // lines, min(_FEWEST_ROWS, _MOST_CELLS // (lines * arms) + 1))
        for span in even_spans(whole.size, step):
            rows = whole.subset(span)
            applied = self.weights[group].apply(rows)
            weights[span] = applied.weights
            sums.arms[group, arm] = merge(sums.arms.get((group, arm)), ArmSums.of(applied, rows))
            for scope in {at, len(self.scopes) - 1}:
                influence = self.delta.influence(self.scopes[scope], self.scopes[at], applied, rows)
                units = self._units(scope, at, applied, rows) if self.corrected else None
                if not self.cluster_buckets:
                    variance = VarianceEstimator.of_rows(influence, arm, units, rows.frequency)
                    sums.variances[scope] = merge(sums.variances.get(scope), variance)
                    continue
                clusters[-1].add(scope, span, influence, units)
                if units is not None:
                    described = UnitSums.of([units], len(influence))
                    sums.rows[scope] = merge(sums.rows.get(scope), described)
        return np.asarray(weights * (self.scopes[at].mass / self.scopes[-1].mass))

    def _units(self, scope: int, at: int, applied: Applied, rows: Rows) -> ArmUnits:
        """The rows of the group at position `at`, as units of a scope."""
        group, arm, residuals = self.scopes[at], rows.arm, applied.residuals
        if residuals is None:
            residuals = rows.outcomes - group.means[arm][:, None]
        (residuals,) = self.delta.linearised(
            self.scopes[scope], residuals[None], slice(arm, arm + 1)
        )
        weights, leverage = (
            applied.weights * (group.mass / self.scopes[scope].mass),
            applied.leverage,
        )
        if leverage is None:
            # An unweighted arm's pooled mean is its plain one, whatever the groups.
            leverage = applied.weights if arm in self.delta.estimand.fitted else weights
        return ArmUnits(arm, weights, residuals, leverage, copies=rows.frequency)


def sum_clusters(study: Weighted) -> Phase | Weighted:
    if not (buckets := _buckets(study.plan)):
        return study
    # The buckets allow for a cluster to each row, and large clusters leave far fewer records.
    runs = bucket_runs(buckets, study.sums.scattered_cells, _CELLS_PER_BUCKET)
    estimand, roles = study.plan.estimand, study.plan.roles
    contrasts = np.array([own.gradient(len(estimand.names)) for own in estimand.contrasts], float)
    groups = 0 if roles.by is None else len(study.weights)
    request = ClusterRequest(sorted(study.sums.scattered), contrasts, len(roles.metrics), groups)
    return OneScan(request, runs, study, "clusters", "summing within clusters")


def recount(study: Weighted) -> Phase | Weighted:
    if study.sums.gathered is None or not DiagnosticSampler.of(study.plan).recount:
        return study
    checked_balances(study)
    request = Assessment(study.plan, study.sums.gathered).recount()
    return OneScan(request, study.plan.profile.shards, study, "recounted", "exact diagnostics")
