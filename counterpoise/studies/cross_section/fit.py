"""Fitting the weights of every group in shared scans, and what to say if some cannot be."""

from dataclasses import dataclass, field, replace
from itertools import islice

from counterpoise.data.kernel import Group
from counterpoise.errors import BalanceError, InputError
from counterpoise.inference import bootstrap
from counterpoise.methods import Failure, Fitted, Method, Plan, WorkSums
from counterpoise.methods.registry import start_method
from counterpoise.scan.loop import Phase, Scan

_HESSIAN_CELLS = 60_000_000  # about half a gigabyte of state
_GROUPS_NAMED = 20
_CORRECTABLE = 0.25  # standard deviations of imbalance, up to which a regression can be trusted


def start(plan: Plan) -> Phase | Fitted:
    groups, width = plan.groups, len(plan.design.names)
    if len(groups) > 1 and len(groups) * len(plan.estimand.fitted) * width**2 > _HESSIAN_CELLS:
        raise InputError(
            f"--by {plan.roles.by!r} makes {len(groups):,} groups of {width:,} features. The limit "
            f"on weighted arms x groups x features^2 is {_HESSIAN_CELLS:,}: use fewer of either."
        )
    bootstrap.check_size(plan)
    phase = FitPhase(plan)
    for group in groups:
        totals = plan.sample(group).totals
        empty = [a for a in plan.estimand.arms if a not in totals or not totals[a].base_mass]
        if not empty:
            phase.jobs[group] = start_method(plan, group)
        else:
            phase.failures[group] = [
                Failure([f"It has no {plan.estimand.names[empty[0]]} rows with any weight."])
            ]
    return phase if phase.jobs else phase.conclude()


@dataclass
class FitPhase(Phase):
    """Advances every group's method by one round in each scan."""

    plan: Plan
    jobs: dict[Group, Method] = field(default_factory=dict)
    failures: dict[Group, list[Failure]] = field(default_factory=dict)
    rounds: int = 0

    def scan(self) -> Scan:
        return self.plan.scan({g: work for g, job in self.jobs.items() if (work := job.work())})

    def advance(self, sums: dict[Group, WorkSums]) -> Phase | Fitted:
        self.rounds += 1
        for group, found in sums.items():
            self.jobs[group].update(found)
        return self if any(job.work() for job in self.jobs.values()) else self.conclude()

    def conclude(self) -> Fitted:
        """The groups that were fitted. Raises unless the others may be skipped."""
        plan = self.plan
        failures = self.failures | {
            group: own for group, job in self.jobs.items() if (own := job.failures(plan))
        }
        failures = {group: failures[group] for group in plan.groups if group in failures}
        fitted = {group: job for group, job in self.jobs.items() if group not in failures}
        if failures and not (fitted and plan.settings.skip_failed_groups):
            raise BalanceError(plan.revealed(_explain(failures, plan, some_fitted=bool(fitted))))
        skipped = {
            group: " ".join(reason.strip() for failure in own for reason in failure.reasons)
            for group, own in failures.items()
        }
        return Fitted(replace(plan, skipped=skipped), fitted)

    def progress(self) -> str:
        if not self.rounds:
            return f"read {self.plan.profile.rows:,} rows; {len(self.plan.design.shown):,} features"
        left = [own[-1] for job in self.jobs.values() for own in job.imbalances().values() if own]
        state = f"imbalance {max(left):.1e}" if left else "infeasible, finding out how far"
        return f"round {self.rounds}: {state}"


def _explain(failures: dict[Group, list[Failure]], plan: Plan, *, some_fitted: bool) -> str:
    lines = ["Balance cannot be reached, so there is no estimate."]
    for group, own in islice(failures.items(), _GROUPS_NAMED):
        heading = "" if group is None else f"Group {plan.roles.by}={group}: "
        lines += [heading + "\n".join(failure.reasons) for failure in own]
    if len(failures) > _GROUPS_NAMED:
        lines.append(f"So it is in {len(failures) - _GROUPS_NAMED:,} more groups.")
    every = [failure for own in failures.values() for failure in own]
    remedies: list[str] = []
    if all(failure.max_weight for failure in every):
        remedies.append(f"raise the cap: --max-weight {max(f.max_weight or 0 for f in every):g}")
    elif remedy := _overlap_remedy(plan, failures):
        remedies.append(remedy)
    if all(failure.tolerance for failure in every):
        # No feature's present tolerance may shrink, or an arm that balanced might stop doing so.
        least = max(
            *(f.tolerance or 0 for f in every), *(plan.settings.tolerance or {}).values(), 0
        )
        option = f"--tolerance {least:g}"
        if plan.settings.solver != "newton":
            option += " --solver newton"
        if least <= _CORRECTABLE or not plan.roles.metrics:
            remedies.append(f"allow some imbalance: {option}")
        else:
            lines.append(f"With {option} the estimate would only be an extrapolation.")
    remedies += list(dict.fromkeys(r for failure in every for r in failure.remedies))[:8]
    if len(failures) > _GROUPS_NAMED:
        remedies.append(f"make fewer, larger groups than --by {plan.roles.by} does")
    if some_fitted:
        remedies.append("leave these groups out with --skip-failed-groups")
    if remedies:
        lines += ["What to try:", *(f"  - {remedy}" for remedy in remedies)]
    return "\n".join(lines)


def _overlap_remedy(plan: Plan, failures: dict[Group, list[Failure]]) -> str | None:
    """Overlap weights exist wherever both arms have rows that a plane does not set apart."""
    settings, estimand = plan.settings, plan.estimand
    compares = settings.study in ("patt", "ate", "mpe") and len(estimand.arms) == 2
    if not compares or estimand.targets or getattr(settings, "effect_on", None) == "overlap":
        return None
    if not all(failure.tolerance for own in failures.values() for failure in own):
        return None
    for group in failures:
        sample = plan.sample(group)
        first, second = sample.moments.values()
        apart = (first.high < second.low) | (second.high < first.low)
        fewest = min(totals.rows for totals in sample.totals.values())
        if apart[plan.design.balanced].any() or plan.design.balanced.sum() >= fewest:
            return None
    command = "" if settings.study == "patt" else "patt "
    return f"estimate the effect on rows that could be in either arm: {command}--effect-on overlap"
