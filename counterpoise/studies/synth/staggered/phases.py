"""The scans of a staggered study: the arms' moments, the solvers' rounds, and the influences."""

from dataclasses import dataclass, replace

import numpy as np

from counterpoise.errors import BalanceError, InputError
from counterpoise.estimands.estimand import CONTROL, TREATED
from counterpoise.results import Caveat, Conclusion
from counterpoise.scan.loop import Phase, Scan
from counterpoise.studies.long_form.restate import Record
from counterpoise.studies.synth import effects, records
from counterpoise.studies.synth.comparisons import Averages, CohortComparison, comparisons_of
from counterpoise.studies.synth.grid import Grids
from counterpoise.studies.synth.selection import HISTORY, LEVEL, MATCHED
from counterpoise.studies.synth.staggered.fit import LINEAR, CohortFit, Match
from counterpoise.studies.synth.staggered.grams import ArmGrams, ArmSizes, TrialGrams, TrialSums
from counterpoise.studies.synth.staggered.influence import (
    InfluenceScan,
    InfluenceSums,
    ReadingWeights,
)
from counterpoise.studies.synth.staggered.spread import ClusterInfluences
from counterpoise.studies.synth.staggered.vectors import Vectors

_MOST_CELLS = 6_000_000  # of the comparisons' Gram matrices, of which a study holds about 20
_SPARE_DONORS = 3  # beyond one for each feature
_LESS = "Match less with --match-periods, or use --method sdid."
_ALONE = "An arm of one unit or cluster shows nothing of its own noise, so there is no interval."
_UNSUPPORTED = ["by", "frequency_weight", "base_weight", "bootstrap"]
_UNSUPPORTED += ["placebos", "tolerance", "max_weight", "solver", "diagnose"]


def start(grids: Grids, method: str) -> Phase:
    grids.layout.settings.refuse(
        _UNSUPPORTED, "where units start, enter or leave at different times"
    )
    vectors, comparisons = Vectors.of(grids), comparisons_of(grids)
    if sum(len(vectors.used_by(comparison)) ** 2 for comparison in comparisons) > _MOST_CELLS:
        raise InputError(
            f"There are {len(comparisons):,} comparisons with too many features each: the limit on "
            f"comparisons x features^2 is {_MOST_CELLS:,}. Use --match-periods, a longer --period, "
            "--donors never, or fewer metrics and covariates."
        )
    return ArmsPhase(ArmGrams(grids, vectors, comparisons), method)


def _matches(selection: str, k: int, comparison: CohortComparison) -> dict[str, Match]:
    """By reading, the published one first."""
    readings = (MATCHED, HISTORY, LEVEL) if selection == "unknown" else (selection,)
    return {
        reading: Match(k, comparison.held if reading == MATCHED else 0, reading == LEVEL)
        for reading in readings
    }


@dataclass
class ArmsPhase(Phase):
    """Measures each comparison's arms, and sets up its fits."""

    request: ArmGrams
    link: str

    def scan(self) -> Scan:
        return Scan(self.request, self.request.grids.census.names)

    def advance(self, sums: ArmSizes) -> Phase:
        grids, vectors, planned = self.request.grids, self.request.vectors, self.request.comparisons
        settings, matched = grids.layout.settings, grids.matched()
        donors, treated = sums.units.T
        maps = [
            {
                match: match.maps(comparison, vectors, matched)
                for match in _matches(settings.selection, k, comparison).values()
            }
            for k, comparison in enumerate(planned)
        ]
        needed = (
            np.array([max(len(f) for f, _, _ in by_match.values()) for by_match in maps])
            + _SPARE_DONORS
        )
        need = f"it takes {_SPARE_DONORS + 1} more than there are features. {_LESS}"
        kept, caveats = effects.usable(planned, treated, donors >= needed, grids, need)
        comparisons, fits = list[CohortComparison](), list[CohortFit]()
        for k in np.flatnonzero(kept).tolist():
            found = [
                CohortFit.of(
                    replace(match, comparison=len(comparisons)),
                    mapping,
                    sums.grams[k],
                    sums.units[k],
                )
                for match, mapping in maps[k].items()
            ]
            missed = [place for fit in found if (place := fit.missed()) is not None]
            if missed and not planned[k].lead:
                raise BalanceError(_unreachable(grids, planned[k], missed[0]))
            if not missed:
                comparisons.append(planned[k])
                fits += found
        for fit in fits:
            fit.begin(self.link, settings.stop_at)
        return CohortFitPhase(grids, vectors, comparisons, self.link, fits, caveats).next_phase()

    def progress(self) -> str:
        return f"describing {len(self.request.comparisons):,} comparisons"


def _names(grids: Grids) -> list[str]:
    """Of the places in v."""
    periods = grids.layout.features(grids.timed.periods, len(grids.labels))
    return ["", *grids.covariate_names, *periods]


def _unreachable(grids: Grids, comparison: CohortComparison, place: int) -> str:
    return (
        f"Balance cannot be reached, so there is no estimate. The cohort of "
        f"{grids.labels[comparison.start]} differs in {_names(grids)[place]} in a way that none of "
        f"its donors in {grids.labels[comparison.compared[0]]} do.\nWhat to try:\n"
        "  - only if that cannot affect the metrics, --exclude it, or pool rare levels with "
        "--min-category-rows\n  - stop before the donors run short, with --end"
    )


@dataclass
class CohortFitPhase(Phase):
    """Advances every fit by one round in each scan."""

    grids: Grids
    vectors: Vectors
    comparisons: list[CohortComparison]
    link: str
    fits: list[CohortFit]
    caveats: list[Caveat]

    @property
    def running(self) -> list[CohortFit]:
        return [fit for fit in self.fits if fit.solver is not None]

    def scan(self) -> Scan:
        owners, duals = [], []
        for fit in self.running:
            trials = fit.trials() @ fit.features
            duals.append(np.zeros((len(trials), self.vectors.width)))
            duals[-1][:, self.vectors.used_by(self.comparisons[fit.match.comparison])] = trials
            owners += [fit.match.comparison] * len(trials)
        request = TrialGrams(
            self.grids,
            self.vectors,
            self.comparisons,
            self.link,
            np.array(owners),
            np.vstack(duals),
        )
        return Scan(request, self.grids.census.names)

    def advance(self, sums: TrialSums) -> Phase:
        first = 0
        for fit in self.running:
            trials = range(first, first + len(fit.trials()))
            first = trials.stop
            fit.update(np.array([sums.grams[trial] for trial in trials]), sums.peaks.value[trials])
        return self.next_phase()

    def next_phase(self) -> Phase:
        """This one while any fit is running, and then the last scan."""
        if self.running:
            return self
        grids, settings = self.grids, self.grids.layout.settings
        fitted, readings = {fit.match: fit for fit in self.fits}, dict[str, list[CohortFit]]()
        for k, comparison in enumerate(self.comparisons):
            for name, match in _matches(settings.selection, k, comparison).items():
                readings.setdefault(name, []).append(fitted[match])
        published = next(iter(readings.values()))
        treated = np.transpose([(fit.units[TREATED], fit.masses[TREATED]) for fit in published])
        averages = Averages.of(self.comparisons, treated[0], treated[1], grids)
        scan = InfluenceScan(grids, self.vectors, self.comparisons, averages, self.link, {})
        for name, fits in readings.items():
            scan.readings[name] = ReadingWeights.of(fits, scan)
        return InfluencePhase(
            scan, self._balance(published), self.caveats + self._signed(published)
        )

    def _balance(self, fits: list[CohortFit]) -> list[Record]:
        """Of each cohort's first comparison after its start, among its units of longest history.

        With `level`, the donors' means are moved to the level of the treated.
        """
        grids, vectors, names, rows, done = self.grids, self.vectors, _names(self.grids), [], set()
        centers = np.append(np.zeros(1 + vectors.covariates), vectors.centers)
        scales = np.append(
            np.ones(1 + vectors.covariates), vectors.scales.repeat(len(grids.labels))
        )
        if (covariates := grids.covariates) is not None:
            first = slice(1, 1 + vectors.covariates)
            centers[first], scales[first] = (
                covariates.scaler.center[covariates.kept],
                covariates.scaler.scale[covariates.kept],
            )
        for fit, comparison in zip(fits, self.comparisons, strict=True):
            if comparison.lead or comparison.start in done:
                continue
            done.add(comparison.start)
            used, places = vectors.used_by(comparison), fit.places[1:]
            lines, at = fit.features[1:], np.searchsorted(used, places)
            deviation = scales[places] * fit.deviation[1:]
            treated = centers[places] + scales[places] * fit.arms[TREATED, 0, at]
            gaps = np.array([0 * treated, lines @ fit.arms[CONTROL, 0], lines @ fit.weighted_means])
            rows += effects.balance_rows(
                [names[place] for place in places],
                treated + gaps * deviation,
                deviation,
                grids.labels[comparison.start],
                places > 0,
            )
        return rows

    def _signed(self, fits: list[CohortFit]) -> list[Caveat]:
        pairs = zip(fits, self.comparisons, strict=True)
        starts = sorted(
            {
                comparison.start
                for fit, comparison in pairs
                if fit.link == LINEAR and not comparison.lead
            }
        )
        message = (
            f"No mix of donors matches the units that start in "
            f"{', '.join(self.grids.labels[start] for start in starts[:10])}"
            f"{' and later' if len(starts) > 10 else ''} in every comparison. Some weights are "
            "negative there, as in a regression, and the intervals allow for that."
        )
        return [Caveat("negative weights", message)] if starts else []

    def progress(self) -> str:
        return f"{len(self.running):,} of {len(self.fits):,} fits still to balance"


@dataclass
class InfluencePhase(Phase):
    """Writes the weights, and ends with the study's `Conclusion`."""

    request: InfluenceScan
    balance: list[Record]
    caveats: list[Caveat]
    doing = "fitted; writing the weights"

    def scan(self) -> Scan:
        return Scan(self.request, self.request.grids.census.names)

    def advance(self, sums: InfluenceSums) -> Conclusion:
        grids, averages, readings = self.request.grids, self.request.averages, []
        corrected = grids.layout.settings.variance == "auto"
        for name, reading in self.request.readings.items():
            spread = sums.spreads[name]
            if isinstance(spread, ClusterInfluences):
                spread = spread.spread(corrected=corrected)
            alone = spread.fewest < 2  # the same in every reading
            squares, fourths = spread.powers
            freedom = np.maximum(squares**2 / fourths - 1, 1)
            if not corrected:
                freedom[:] = np.inf
            readings.append(reading.means.effects(spread.variance, freedom, grids))
        found = readings[0]
        for metric, estimates in found.items():
            for j, estimate in enumerate(estimates):
                if len(readings) > 1:
                    estimates[j] = records.spanning(*(reading[metric][j] for reading in readings))
                if alone[j]:
                    estimates[j] = effects.without_interval(estimate, _ALONE)
        conclusion = effects.conclusion(grids, averages, found, sums.arms, self.balance)
        conclusion = replace(conclusion, caveats=self.caveats)
        periods = grids.timed.periods
        return records.finished(conclusion, grids.layout, periods, grids.counts, self.request.link)
