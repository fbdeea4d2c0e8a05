"""What to say when part of the target population has no counterpart in an arm."""

from dataclasses import dataclass

from counterpoise.errors import BalanceError
from counterpoise.methods import Plan
from counterpoise.results import Caveat


@dataclass
class PoorOverlap:
    """A share of the target population whose value of a feature is beyond an arm's range."""

    plan: Plan
    arm: int
    feature: int
    share: float

    def caveat(self) -> Caveat:
        message = (
            f"{self._finding()} The estimate takes the outcome to go on there as it does within "
            f"that range, which the data cannot check. To do without that, {self._remedy()}."
        )
        return Caveat("poor overlap", message)

    def refusal(self) -> BalanceError:
        message = (
            f"The arms overlap too little, so there is no estimate.\n{self._finding()} An outcome "
            "is not linear in the covariates, so it cannot be extrapolated to them.\n"
            f"What to try:\n  - {self._remedy()}"
        )
        return BalanceError(self.plan.revealed(message))

    def _finding(self) -> str:
        name, arm = self.plan.design.names[self.feature], self.plan.estimand.names[self.arm]
        return (
            f"For {self.share:.0%} of the target population, {name} is beyond the range of the "
            f"{arm} rows."
        )

    def _remedy(self) -> str:
        if len(self.plan.estimand.arms) > 2:
            return "keep only the rows in the range that all arms share"
        return "estimate the effect on rows that could be in either arm: patt --effect-on overlap"
