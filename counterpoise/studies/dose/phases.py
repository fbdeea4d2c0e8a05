"""The steps of a dose's study, in order. All its rows are one arm."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import reduce

from counterpoise.data.kernel import Group
from counterpoise.data.source import Source
from counterpoise.errors import InputError
from counterpoise.estimands.estimand import TREATED, Estimand
from counterpoise.inference import bootstrap
from counterpoise.methods import Failure, Fitted, Method, Plan, WorkSums
from counterpoise.methods.dose.bases import SplineBasis
from counterpoise.methods.dose.distribution import DescribeDoses, DoseDistribution
from counterpoise.methods.dose.method import DoseMethod
from counterpoise.methods.dose.plan import DosePlan
from counterpoise.methods.dose.survey import DoseSurvey
from counterpoise.methods.dose.terms import DosePowers, PowerProducts
from counterpoise.refine import phases as search
from counterpoise.results import Conclusion
from counterpoise.scan.loop import Phase, Scan, Steps
from counterpoise.scan.merging import merge
from counterpoise.settings.study import StudySettings
from counterpoise.studies.cross_section import read
from counterpoise.studies.cross_section.describe import AddedMomentsPhase
from counterpoise.studies.cross_section.finish import finish
from counterpoise.studies.cross_section.fit import FitPhase
from counterpoise.studies.cross_section.phases import PREPARE, Step
from counterpoise.studies.dose import null_readings, weigh
from counterpoise.studies.dose.conclude import conclude

_MOST_CELLS = 4_000_000  # of groups x features^2. A group holds about 16 times that in matrices.


class DoseStudy(Steps):
    """A study of a table with a row, and a dose, for each unit."""

    def steps(self) -> Sequence[Step]:
        return (*PREPARE, self._estimate)

    def _estimate(self, plan: Plan) -> Phase | Conclusion:
        return null_readings.start(plan, DoseEstimation)


class DoseEstimation(Steps):
    """From a prepared plan to its conclusion, under one reading of the nulls."""

    def steps(self) -> Sequence[Step]:
        return (
            DescribeDosesPhase,  # Plan -> DosePlan
            refine,  # DosePlan -> DosePlan
            start_fit,  # DosePlan -> Fitted
            bootstrap.start,  # Fitted -> Fitted
            weigh.start,  # Fitted -> DoseWeighted
            weigh.sum_clusters,  # DoseWeighted -> DoseWeighted
            conclude,
        )


def start(settings: StudySettings, estimand: Estimand, source: Source) -> Phase:
    return DoseStudy(read.start(settings, estimand, source))


@dataclass
class DescribeDosesPhase(Phase):
    """Takes each group's distribution of doses, and then the products of their powers."""

    plan: Plan
    doses: dict[Group, DoseDistribution] = field(default_factory=dict)
    doing = "describing the doses"

    def __post_init__(self) -> None:
        groups, width = len(self.plan.groups), len(self.plan.design.names)
        if groups * width**2 > _MOST_CELLS:
            raise InputError(
                f"dose limits groups x features^2 to {_MOST_CELLS:,}, and this is {groups:,} x "
                f"{width:,}^2. Use fewer of either."
            )

    @property
    def _powers(self) -> dict[Group, DosePowers]:
        return {
            g: DosePowers.plain(doses) for g, doses in self.doses.items() if doses.deviation > 0
        }

    def scan(self) -> Scan:
        if not self.doses:
            return self.plan.everywhere(DescribeDoses(), (TREATED,))
        powers = self._powers.items()
        return self.plan.scan({g: {TREATED: {"all": PowerProducts(plain)}} for g, plain in powers})

    def advance(self, sums: dict[Group, WorkSums]) -> Phase | DosePlan:
        plan, found = self.plan, {group: arms[TREATED]["all"] for group, arms in sums.items()}
        if not self.doses:
            self.doses = {group: doses for group, doses in found.items() if doses is not None}
            if not self._powers:
                where = "every row" if plan.roles.by is None else "all the rows of each group"
                raise InputError(f"The dose {plan.roles.dose!r} is the same in {where}.")
            return self
        powers = {
            g: plain.orthonormal(found[g] / found[g][0, 0]) for g, plain in self._powers.items()
        }
        whole = reduce(merge, self.doses.values())
        values = {member.name: getattr(plan, member.name) for member in fields(plan)}
        spline = SplineBasis.choose(whole.histogram, len(powers))
        return DosePlan(**values, doses=self.doses, powers=powers, spline=spline)


def refine(plan: DosePlan) -> Phase | DosePlan:
    if plan.settings.refine == "off" or not plan.roles.outcomes:
        return plan
    surveys: dict[Group, Method] = {group: DoseSurvey.start(plan, group) for group in plan.powers}
    return DoseRefinement(finish(Fitted(plan, surveys), "looking for features to add"))


@dataclass
class DoseRefinement(Steps):
    """Ends with a plan that has any features that the search adds."""

    def steps(self) -> Sequence[Step]:
        return search.start, self._take_moments

    def _take_moments(self, plan: Plan) -> Phase | Plan:
        return AddedMomentsPhase(plan) if plan.design.added else plan


def start_fit(plan: DosePlan) -> Phase | Fitted:
    bootstrap.check_size(plan)
    phase = FitPhase(plan)
    for group in plan.groups:
        if not plan.sample(group).totals[TREATED].base_mass:
            phase.failures[group] = [Failure(["It has no rows with any weight."])]
        elif group not in plan.powers:
            phase.failures[group] = [Failure(["Its rows all have the same dose."])]
        else:
            phase.jobs[group] = DoseMethod.start(plan, group)
    return phase if phase.jobs else phase.conclude()
