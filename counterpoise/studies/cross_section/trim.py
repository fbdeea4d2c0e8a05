"""The steps of `--trim`: fit a propensity, stage the rows again, and count that in the errors."""

import math
from dataclasses import dataclass, fields, replace

import numpy as np

from counterpoise.data.design.profile import Profile, totals_of
from counterpoise.data.kernel import DROPPED, Design, Group, Shard, moments_of, rows_by_group
from counterpoise.errors import BalanceError
from counterpoise.estimands.estimand import BOTH
from counterpoise.methods import Fitted, Plan, WorkSums, over_arms
from counterpoise.methods.propensity.common_support import CommonSupportFit
from counterpoise.methods.propensity.trimming import TrimmedMethod, TrimModel, TrimRule
from counterpoise.scan.loop import Discard, Phase, Request, Scan, WithSideTasks
from counterpoise.scan.store import Store
from counterpoise.settings.baselines import BaselineSettings
from counterpoise.studies.cross_section.finish import finish
from counterpoise.studies.cross_section.kept_rows import kept_profile

_BANDWIDTH = 2.0  # times rows^(-1/5), in log odds


@dataclass(frozen=True, kw_only=True)
class TrimmedPlan(Plan):
    """A plan whose profile describes the kept rows alone. The others have a mass of 0."""

    models: dict[Group, TrimModel]
    untrimmed: Plan


def start(plan: Plan) -> Phase | Plan:
    if not isinstance(plan.settings, BaselineSettings) or plan.settings.trim is None:
        return plan
    whole = [g for g in plan.groups if all((g, arm) in plan.profile.moments for arm in BOTH)]
    if not whole:
        return plan  # the fit says which arm is missing
    fits = {group: CommonSupportFit.start(plan, group) for group in whole}
    return PropensityPhase(plan, -math.log(plan.settings.trim / (1 - plan.settings.trim)), fits)


@dataclass
class PropensityPhase(Phase):
    """Fits each group's propensity, and then measures its Hessian."""

    plan: Plan
    cut: float
    fits: dict[Group, CommonSupportFit]
    doing = "fitting the propensity to trim by"

    def scan(self) -> Scan:
        work = {group: wanted for group, fit in self.fits.items() if (wanted := fit.work())}
        return self.plan.scan(work or {g: job.fit.curvature_work() for g, job in self.fits.items()})

    def advance(self, sums: dict[Group, WorkSums]) -> Phase:
        if not any(fit.work() for fit in self.fits.values()):
            models = {group: self._model(group, found) for group, found in sums.items()}
            return TrimPhase(self.plan, models)
        for group, found in sums.items():
            self.fits[group].update(found)
        return self

    def _model(self, group: Group, sums: WorkSums) -> TrimModel:
        job = self.fits[group]
        if not job.solved and not (job.separated and self.plan.settings.skip_failed_groups):
            where = "" if group is None else f" In group {self.plan.roles.by}={group}:"
            reasons = " ".join(job.failure(self.plan).reasons)
            raise BalanceError(f"--trim finds no rows to keep.{where} {reasons}")
        arms = job.fit.arms
        rule = TrimRule(self.plan.design, arms.scaler, job.dual, self.cut * job.solved)
        hessian = over_arms(sums, "probe").hessian[0] * arms.masses.min()
        rows = sum(totals.observations for totals in self.plan.sample(group).totals.values())
        bandwidth = min(_BANDWIDTH * rows**-0.2, self.cut)
        return TrimModel(rule, hessian, job.fit.regressors.free, bandwidth)


@dataclass
class TrimRequest(Request):
    """Stages a shard again with no mass in the trimmed rows, and describes the kept ones."""

    design: Design
    rules: dict[Group, TrimRule]

    def measure(self, task: Shard, store: Store) -> Profile:
        parts = {arm: f"{task.part(arm)}-trimmed" for arm in task.arms if arm != DROPPED}
        profile = Profile(shards=[replace(task, parts=task.parts | parts)])
        for arm, name in parts.items():
            staged = task.read(arm, store)
            masses = np.ones(len(staged.row)) if staged.mass is None else staged.mass.copy()
            for group, rows in rows_by_group(staged, self.design):
                if group in self.rules:
                    masses[rows.where] *= self.rules[group].keeps(rows)
                kept = rows.subset(np.flatnonzero(masses[rows.where]))
                if (moments := moments_of(kept)) is not None:
                    profile.totals[group, arm] = totals_of(kept)
                    profile.moments[group, arm] = moments
            store.put(name, replace(staged, mass=masses))
        return profile


@dataclass
class TrimPhase(Phase):
    """Applies the rules, and ends with a `TrimmedPlan`."""

    plan: Plan
    models: dict[Group, TrimModel]
    doing = "trimming"

    def scan(self) -> Scan:
        rules = {group: model.rule for group, model in self.models.items()}
        return Scan(TrimRequest(self.plan.design, rules), self.plan.profile.shards)

    def advance(self, sums: Profile) -> WithSideTasks:
        plan, read = self.plan, self.plan.profile
        shards = {shard.name: shard for shard in sums.shards}
        in_order = [shards[shard.name] for shard in read.shards]
        profile = replace(kept_profile(plan, sums.totals, sums.moments, _refusal), shards=in_order)
        values = {member.name: getattr(plan, member.name) for member in fields(plan)}
        untrimmed = replace(plan, profile=replace(read, shards=[]))
        spent = [shard.part(arm) for shard in read.shards for arm in shard.arms if arm != DROPPED]
        trimmed = TrimmedPlan(**values, models=self.models, untrimmed=untrimmed)
        return WithSideTasks(replace(trimmed, profile=profile), [Discard(spent)])


def _refusal(arm: str) -> str:
    return (
        f"--trim leaves {arm} without rows, as their propensities are all beyond it. Use patt "
        "--effect-on overlap, which needs no threshold, or a smaller --trim."
    )


def measure_cuts(fitted: Fitted) -> Phase | Fitted:
    """One more scan for a trimmed study, so that its errors count the fitted propensity."""
    plan = fitted.plan
    if not isinstance(plan, TrimmedPlan) or not plan.roles.outcomes:
        return fitted
    methods = {
        group: TrimmedMethod(method, plan.models[group], plan.estimand.population)
        for group, method in fitted.methods.items()
    }
    return finish(replace(fitted, methods=dict(methods)), "fitted; measuring the rows at the cuts")
