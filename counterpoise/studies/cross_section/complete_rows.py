"""`--missing random`: a plan that passes over the rows with a null covariate."""

from dataclasses import dataclass, replace

import numpy as np

from counterpoise.data.columns import MISSING
from counterpoise.data.design.profile import Profile, Totals, totals_of
from counterpoise.data.kernel import Group, Moments, Rows, moments_of
from counterpoise.data.kernel.features import Nullable
from counterpoise.methods import Measure, Plan, WorkSums
from counterpoise.scan.loop import Phase, Scan
from counterpoise.studies.cross_section.kept_rows import Cell, kept_profile


def nullable(plan: Plan) -> Nullable | None:
    """The balanced covariates that have nulls, if any do."""
    roles, profile = plan.roles, plan.profile
    terms = [term for term in roles.terms if term.balanced]
    names = {name for term in terms for name in term.numbers} & profile.nulls.keys()
    numbers = [slot for slot, name in enumerate(roles.numbers) if name in names]
    categories = {
        roles.categories.index(crossed): levels
        for crossed in dict.fromkeys(term.categories for term in terms if term.categories)
        if (levels := [level for level in profile.levels[crossed] if MISSING in level])
    }
    return Nullable(numbers, categories) if numbers or categories else None


def start(plan: Plan) -> Phase | Plan:
    if plan.settings.missing != "random" or (columns := nullable(plan)) is None:
        return plan
    return CompleteRowsPhase(replace(plan, design=replace(plan.design, complete_in=columns)))


@dataclass
class Description:
    """The totals and the features' moments of the complete rows of one arm of one group."""

    totals: Totals
    moments: Moments


@dataclass
class Describe(Measure):
    """Takes a `Description` of the rows that have any mass."""

    def measure(self, rows: Rows) -> Description | None:
        rows = rows if rows.mass is None else rows.subset(np.flatnonzero(rows.mass))
        moments = moments_of(rows)
        return None if moments is None else Description(totals_of(rows), moments)


@dataclass
class CompleteRowsPhase(Phase):
    """Ends with a plan whose profile describes the complete rows alone."""

    plan: Plan
    doing = "describing the complete rows"

    def scan(self) -> Scan:
        return self.plan.everywhere(Describe(), self.plan.estimand.arms)

    def advance(self, sums: dict[Group, WorkSums]) -> Plan:
        plan = self.plan
        described: dict[Cell, Description] = {
            (group, arm): found["all"]
            for group, arms in sums.items()
            for arm, found in arms.items()
            if found["all"] is not None
        }
        totals = {cell: description.totals for cell, description in described.items()}
        moments = {cell: description.moments for cell, description in described.items()}
        profile = kept_profile(plan, totals, moments, _refusal)
        dropped = profile.dropped + _rows(plan.profile) - _rows(profile)
        return replace(plan, profile=replace(profile, dropped=dropped))


def _rows(profile: Profile) -> int:
    return sum(totals.rows for totals in profile.totals.values())


def _refusal(arm: str) -> str:
    return f"--missing random leaves nothing to compare: {arm} has no row without a null covariate."
