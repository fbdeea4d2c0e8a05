"""The steps of `synth`, up to the choice among its kinds of study."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from counterpoise.data.design.checks import unnamed_fills
from counterpoise.data.source import Source
from counterpoise.errors import InputError
from counterpoise.estimands.estimand import TREATED, Contrast, Estimand
from counterpoise.estimands.standard import ON_TREATED
from counterpoise.methods import Plan
from counterpoise.scan.loop import Phase, Scan, Steps
from counterpoise.settings.synth import FOR_FEW, SynthSettings
from counterpoise.studies.cross_section.phases import PREPARE, Step
from counterpoise.studies.cross_section.read import ReadPhase
from counterpoise.studies.synth import read, timing
from counterpoise.studies.synth.conclude import FEW_TREATED, SyntheticControl
from counterpoise.studies.synth.few import study as few_study
from counterpoise.studies.synth.grid import Census, Gridded, GridRequest, Grids
from counterpoise.studies.synth.layout import TREATED_IDS
from counterpoise.studies.synth.pivot import Pivoted, PivotRequest
from counterpoise.studies.synth.staggered import phases as staggered_study
from counterpoise.studies.synth.timing import Timed

TIMING: tuple[Step, ...] = (
    timing.find_origin,  # Shuffled -> Timed
    timing.see_times,  # Timed -> Timed
    timing.find_periods,  # Timed -> Timed
)


_ONE_ARM = Estimand((TREATED,), (TREATED,), (TREATED,), contrasts=(Contrast(TREATED, None),))


class Panel(Steps):
    """A study of a table with a row for each unit and time."""

    def steps(self) -> Sequence[Step]:
        return (*TIMING, pivot)


def start(settings: SynthSettings, source: Source) -> Phase:
    return Panel(read.start(settings, source))


def pivot(timed: Timed) -> Phase:
    """How many units are treated may show only as they are pivoted, and call for the other way."""
    settings, listed = timed.panel.layout.settings, timed.panel.found.rows.get(TREATED_IDS)
    few = settings.method_for(few=listed is not None and listed < FEW_TREATED) in FOR_FEW
    wide = timed.periods.start and not few
    return PivotPhase(PivotRequest.of(timed) if wide else GridRequest(timed))


@dataclass
class PivotPhase(Phase):
    """Stages each unit's history, and goes on with the kind of study that it calls for."""

    request: PivotRequest | GridRequest

    def scan(self) -> Scan:
        return Scan(self.request, self.request.timed.panel.runs)

    def advance(self, sums: Pivoted) -> Any:
        timed = self.request.timed
        _refuse(timed, sums)
        panel, counts = timed.panel, replace(sums.counts, rows=timed.panel.rows)
        staging, settings = self.request.staging, panel.layout.settings
        if isinstance(sums, Gridded):
            assert sums.census is not None
            staggered = settings.own_starts and not timed.periods.start
            if staggered and (start := _only_start(sums.census, timed)):
                return pivot(timed.starting(start))
            grids = Grids(timed, counts, sums.census)
            if not staging.roles.terms:
                return GridStudy(None, grids, position=len(PREPARE)).resume(None)
            return GridStudy(ReadPhase(staging, [], _ONE_ARM), grids).advance(sums.profile)
        if settings.method_for(few=counts.treated < FEW_TREATED) in FOR_FEW:
            return PivotPhase(GridRequest(timed))
        if settings.placebos:
            settings.refuse(["ratio"], "with --placebos and balancing weights")
        if sums.objections.changing:
            raise InputError(min(sums.objections.changing))
        reading = ReadPhase(staging, [], ON_TREATED, panel.identity, panel.rows, panel.warm)
        return SyntheticControl(reading, panel.layout, timed.periods, counts).advance(sums.profile)

    def progress(self) -> str:
        timed = self.request.timed
        return f"read {timed.panel.rows:,} rows; reshaping {len(timed.periods.labels):,} periods"


@dataclass
class GridStudy(Steps):
    """Describes the covariates, and then compares the cohorts with their donors."""

    grids: Grids

    def steps(self) -> Sequence[Step]:
        return (*PREPARE, self._compare)

    def _compare(self, plan: Plan | None) -> Phase | Grids:
        grids = self.grids.described(plan)
        if not grids.layout.settings.treats:
            return grids
        sizes = grids.census.cohorts.values()
        few = 2 * sum(size for size in sizes if size < FEW_TREATED) > sum(sizes)
        method = grids.layout.settings.method_for(few=few)
        return (few_study if method in FOR_FEW else staggered_study).start(grids, method)


def _only_start(census: Census, timed: Timed) -> int | None:
    """The start, if all the treated have the same one and every unit is there throughout."""
    settings = timed.panel.layout.settings
    if not any(history for _, history in census.treated):
        if settings.treatment is not None and census.treated:
            raise InputError(
                f"The treatment {settings.treatment!r} never switches on within a unit, so "
                "it does not show when they started. Say when with --start or --adopted."
            )
        raise InputError(
            "No unit starts within the data, after a period in which it was untreated."
        )
    (start, _), *others = census.treated
    return None if others or census.turnover.any() else start


def _refuse(timed: Timed, found: Pivoted) -> None:
    counts, objections = found.counts, found.objections
    if objections.switched_off:
        time, message = min(objections.switched_off)
        raise InputError(f"{message} {_ending(timed, time)}")
    for metric, values in objections.recorded.items():
        if not values:
            raise InputError(f"The metric {metric!r} is null in every row.")
    settings = timed.panel.layout.settings
    if not settings.fill_zero and (unnamed := unnamed_fills(counts.filled, settings)):
        raise InputError(unnamed[0])
    if not counts.donors and timed.periods.start:
        cause = "none of --donor-ids is in the panel" if counts.absent_donors else "all are treated"
        raise InputError(f"No unit can be a donor: {cause}.")


def _ending(timed: Timed, off: float) -> str:
    """Advice for a treatment that switches off at this time."""
    calendar, times = timed.calendar, timed.panel.found.times
    assert times is not None
    known = calendar.decoded(times.ticks) if times.whole else timed.periods.edges - 1
    earlier = known[(known < off) & (known >= calendar.origin)]
    keep = "or keep it at 1 if its effect may last."
    if not len(earlier):
        return f"Remove such units, {keep}"
    end = calendar.clock.label(np.max(earlier))
    if calendar.clock.moment(end, "--end", last=True) >= off:
        end += "T00:00"  # a date alone stands for its whole day
    return f"Study the time until then with --end {end}, {keep}"
