"""What is known about the doses before any weighting."""

from dataclasses import dataclass

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.kernel import Group
from counterpoise.estimands.estimand import TREATED
from counterpoise.methods import Plan
from counterpoise.methods.calibration.goal import varying
from counterpoise.methods.dose.bases import DoseBasis, LineBasis, SplineBasis
from counterpoise.methods.dose.distribution import DoseDistribution
from counterpoise.methods.dose.terms import DosePowers, DoseTerms
from counterpoise.methods.reference_levels import without_reference_levels

_NARROW = 50  # features


@dataclass(frozen=True, kw_only=True)
class DosePlan(Plan):
    """A plan whose doses are described. All groups share the curve's basis, so that they pool."""

    doses: dict[Group, DoseDistribution]
    powers: dict[Group, DosePowers]  # of the groups whose doses vary
    spline: SplineBasis | None

    @property
    def narrow(self) -> bool:
        """Whether a Gram matrix of the terms costs about as little as a scan."""
        return int(self.design.requested.sum()) <= _NARROW

    def terms(self, group: Group) -> DoseTerms:
        return DoseTerms(self.sample(group).scaler, self.powers[group])

    def bases(self, group: Group) -> list[DoseBasis]:
        """The line, then any spline."""
        line = LineBasis(self.doses[group].mean, self.doses[group].deviation)
        return [line] if self.spline is None else [line, self.spline]

    def independent(self, group: Group) -> Array:
        """(p,) bool: the constant and the balanced features that vary, but for reference levels."""
        sample = self.sample(group)
        means = sample.moments[TREATED].mean
        return without_reference_levels(varying(self, sample), self.design, means)

    def units(self, group: Group) -> Array:
        """(p,): each z's standard deviation, by which sum w b z becomes a correlation."""
        sample = self.sample(group)
        moments = sample.moments[TREATED]
        units = np.sqrt(moments.scatter / moments.mass) / sample.scaler.scale
        return np.append(1, np.where(units > 0, units, 1))
