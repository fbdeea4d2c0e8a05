"""The study of few treated units: every comparison fitted with its placebos, and the results."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from counterpoise.arrays import Array
from counterpoise.diagnostics.warnings import NO_INTERVAL
from counterpoise.inference.variance import VarianceEstimator
from counterpoise.results import Caveat, Conclusion
from counterpoise.scan.loop import OneScan, Phase, Scan
from counterpoise.settings.fields import flag
from counterpoise.studies.long_form.restate import Record
from counterpoise.studies.synth import effects, records
from counterpoise.studies.synth.comparisons import (
    Averages,
    Casting,
    CohortComparison,
    comparisons_of,
)
from counterpoise.studies.synth.effects import ArmMeans, ArmTotals, Effects
from counterpoise.studies.synth.few.estimators import Paths
from counterpoise.studies.synth.few.gather import GatherUnits, WriteUnitWeights, joined, spelled
from counterpoise.studies.synth.few.placebo_errors import (
    DRAWS,
    FEWEST_DONORS,
    MEASURES,
    StandIns,
    widest,
    with_errors,
)
from counterpoise.studies.synth.grid import Grids, PanelGrid

_LEAST_WEIGHT, _DONORS_IN_SUMMARY = 1e-9, 5
_OF_EXACT_BALANCE = ("tolerance", "max_weight", "solver", "precision", "diagnose")
_NO_PLACEBOS = (
    f"An interval needs {FEWEST_DONORS} or more donors that are present and untreated throughout."
)


def start(grids: Grids, method: str) -> Phase:
    return GatherPhase(GatherUnits.of(grids), method)


@dataclass
class GatherPhase(Phase):
    """Gathers the units and fits them. One more scan writes the weights."""

    request: GatherUnits
    method: str
    doing = "fitting the synthetic controls and their placebos"

    def scan(self) -> Scan:
        return Scan(self.request, self.request.grids.census.names)

    def advance(self, sums: list[tuple[PanelGrid, Array]]) -> Phase:
        grids = self.request.grids
        study = _PlaceboStudy(grids, *joined(sums), self.method)
        weights = WriteUnitWeights(
            grids, study.grid.ids, np.array([study.shares, study.weights[0]])
        )
        return OneScan(weights, grids.census.names, study.conclusion(), None, "writing the weights")


class _PlaceboStudy:
    """M metrics of n units, in K comparisons with C cells."""

    def __init__(self, grids: Grids, grid: PanelGrid, covariates: Array, method: str) -> None:
        self.grids, self.grid, self.covariates, self.method = grids, grid, covariates, method
        self.settings, planned = grids.layout.settings, comparisons_of(grids)
        treated, donors = Casting(planned, grid).of(slice(None))
        kept, self.caveats = effects.usable(
            planned, treated.sum(axis=1), donors.sum(axis=1) > 0, grids, "it needs at least one."
        )
        self.comparisons = [
            comparison for comparison, used in zip(planned, kept, strict=True) if used
        ]
        self.treated, self.donors = treated[kept], donors[kept]
        sizes = self.treated.sum(axis=1)
        self.averages = averages = Averages.of(self.comparisons, sizes, sizes, grids)
        pool, ever = np.flatnonzero(self.donors.all(axis=0)), self.treated.sum(axis=0) > 0
        draws = self.settings.placebos or (DRAWS if grids.timed.periods.start else DRAWS // 2)
        self.stand_ins = StandIns.draw(pool, int(ever.sum()), draws, self.settings.seed)
        metrics, cells = len(grid.values), len(averages.period)
        self.cell_shares = averages.shares * sizes[averages.comparison]
        self.shares = averages.shares[averages.post] @ self.treated[averages.comparison]
        self.means = np.zeros((2, metrics, cells))
        self.errors = np.zeros((MEASURES, metrics, cells, len(self.stand_ins.units)))
        self.weights = np.zeros((metrics, len(ever)))  # of the donors, after the start
        self.balance: list[Record] = []
        self.history: dict[int, Array] = {}  # by metric: the means (2, periods) before the start
        self._matched, described = grids.matched(), set()
        for k, comparison in enumerate(self.comparisons):
            first = not comparison.lead and comparison.start not in described
            if first:
                described.add(comparison.start)
            self._fit(k, int(ever[: self.treated[k].argmax()].sum()), describe=first)

    def _fit(self, k: int, skipped: int, *, describe: bool) -> None:
        comparison, cells = self.comparisons[k], self.averages.comparison == k
        units = np.flatnonzero(self.treated[k] | self.donors[k])
        cast = self.stand_ins.cast(self.treated[k], self.donors[k], skipped)
        groups, donors = (members[:, units] for members in cast)
        for m, values in enumerate(self.grid.values[:, :, units]):
            before = np.arange(*comparison.matched)
            used = before[self._matched[m, before]] if self._matched[m, before].any() else before
            after = values[slice(*comparison.compared)].T
            paths = Paths(values[used].T, after, self.covariates[:, units].T, groups, donors)
            found, self.errors[:, m, cells] = with_errors(self.method, paths)
            treated = groups[0] @ after
            self.means[:, m, cells] = treated - found.after[0], treated
            share = self.cell_shares[self.averages.post, cells].sum()
            self.weights[m, units] += share * found.weights[0]
            if describe:
                offset = (groups[0] - found.weights[0]) @ after[:, 0] - found.after[0, 0]
                mixes = np.array([groups[0], donors[0] / donors[0].sum(), found.weights[0]])
                self._describe(comparison, m, mixes, units, offset, np.isin(before, used))

    def _describe(
        self,
        comparison: CohortComparison,
        m: int,
        mixes: Array,
        units: Array,
        offset: float,
        used: Array,
    ) -> None:
        """`mixes` (3, units) has the treated, and the donors before and after weighting."""
        grids, span = self.grids, range(*comparison.matched)
        metric, lines = grids.layout.roles.outcomes[m], self.grid.values[m, span][:, units]
        names = [grids.timed.periods.name(metric, (t, t + 1)) for t in span]
        means, cohort = mixes @ lines.T + [[0], [0], [offset]], grids.labels[comparison.start]
        self.history[m] = means[::-2]
        if m == 0 and (covariates := grids.covariates) is not None:
            raw = (
                self.covariates[:, units].T * covariates.scaler.scale[covariates.kept]
                + covariates.scaler.center[covariates.kept]
            )
            every = np.ones(len(covariates.kept), bool)
            self.balance += effects.balance_rows(
                grids.covariate_names, mixes @ raw, raw.std(axis=0), cohort, every
            )
        self.balance += effects.balance_rows(names, means, lines.std(axis=1), cohort, used)

    def _effects(self) -> Effects:
        grids, draws = self.grids, self.errors.shape[-1]
        means = ArmMeans.of(self.means @ self.cell_shares.T, grids)
        errors = widest(self.cell_shares @ self.errors)
        if not draws:
            errors = np.zeros((*errors.shape[:-1], 1))
        changes = means.of_metrics(np.array([errors, 0 * errors]))
        # About zero, and not about their mean: a bias that placebos share is an error too.
        variance = VarianceEstimator.of(changes / np.sqrt(max(draws, 1)), np.zeros(2))
        variance.first = 0 * variance.first
        freedom = np.full(len(self.averages.keys), self.stand_ins.degrees_of_freedom, float)
        found, sizes = means.effects(variance, freedom, grids), iter(np.abs(changes[0]))
        for estimates in found.values():
            for j, (estimate, placebos) in enumerate(zip(estimates, sizes, strict=False)):
                if not draws:
                    estimates[j] = effects.without_interval(estimate, _NO_PLACEBOS)
                elif estimate.estimate is not None:
                    reach = abs(estimate.estimate) - 1e-12 * abs(
                        estimate.treated_mean or 0
                    )  # for rounding
                    p_value = (1 + np.count_nonzero(placebos >= reach)) / (1 + draws)
                    estimates[j] = replace(estimate, details={"placebo_p_value": float(p_value)})
        return found

    def conclusion(self) -> Conclusion:
        grids, averages, found = self.grids, self.averages, self._effects()
        arms = {
            "treated": ArmTotals.of(self.shares, self.shares > 0),
            "control": ArmTotals.of(self.weights[0], self.donors.sum(axis=0) > 0),
        }
        conclusion = effects.conclusion(grids, averages, found, arms, self.balance)
        donors, draws = self._donors(), len(self.stand_ins.units)
        tables = conclusion.tables | {"donors": donors}
        if grids.timed.periods.start:
            tables["periods"] = self._by_period(found)
            tables["event_study"] = records.event_study_of(tables["periods"])
        first = donors.filter(pc.equal(donors["outcome"], grids.layout.roles.outcomes[0]))
        facts = conclusion.facts | {
            "placebos": {"drawn": draws, "balanced": draws},
            "heaviest_donors": first[:_DONORS_IN_SUMMARY].to_pylist(),
        }
        caveats = self.caveats + ([] if draws else [Caveat(NO_INTERVAL, _NO_PLACEBOS)])
        if unused := [flag(name) for name in _OF_EXACT_BALANCE if self.settings.given(name)]:
            message = f"{', '.join(unused)} had no effect: {self.method} needs no exact balance."
            caveats.append(Caveat("unused", message))
        conclusion = replace(conclusion, caveats=caveats, facts=facts, tables=tables)
        return records.finished(
            conclusion, grids.layout, grids.timed.periods, grids.counts, self.method
        )

    def _donors(self) -> pa.Table:
        ids, rows = self.grid.ids.to_pylist(), []
        for metric, weights in zip(self.grids.layout.roles.outcomes, self.weights, strict=True):
            order = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights > _LEAST_WEIGHT)]
            rows += [
                {"outcome": metric, "unit": spelled(ids[i]), "weight": weights[i]} for i in order
            ]
        return records.table_of(rows, {"outcome": "string", "unit": "string"}, ["weight"])

    def _by_period(self, found: Effects) -> pa.Table:
        grids, averages, rows = self.grids, self.averages, []
        periods, roles = grids.timed.periods, grids.layout.roles
        for metric, estimates in found.items():
            means = np.array(
                [self.history[roles.outcomes.index(part)] for part in grids.layout.parts(metric)]
            )
            for i, label in enumerate(periods.labels):
                time = i - periods.start
                row: Record = {"period": label, "position": time}
                if i < periods.matching:
                    row |= records.matching_period(means[:, ::-1, i])
                else:
                    row |= estimates[averages.keys.index(("event", time))].record()
                    row["window"] = "validation" if time < 0 else "post"
                if time >= 0:
                    j = averages.keys.index(("to", time))
                    total = effects.summed(grids, averages, estimates[j], j).record()
                    row |= {f"cumulative_{key}": total[key] for key in records.INTERVALS}
                rows.append(row | {"outcome": metric})
        return records.periods_table(rows, ["placebo_p_value"])
