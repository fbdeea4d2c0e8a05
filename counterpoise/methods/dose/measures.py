"""A dose's weights at some duals, and the measures that its solver asks for."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, cast

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.kernel import Rows
from counterpoise.methods import Measure
from counterpoise.methods.dose.terms import DoseRows, DoseTerms
from counterpoise.methods.masses import ArmMasses
from counterpoise.scan.merging import merge
from counterpoise.solvers import ONLY, Probe, Sums, Tails, link_for, sums


@dataclass
class DoseMasses:
    """An arm's masses and caps, for rows that come as terms."""

    masses: ArmMasses

    def of(self, rows: DoseRows, members: Array) -> Callable[[slice], Array | float]:
        return self.masses.of(rows.plain, members)

    def caps(self, rows: DoseRows) -> Array | None:
        return self.masses.caps(rows.plain)


@dataclass
class DoseWeighting:
    """The weights w = q G'(terms . dual) of K variants."""

    terms: DoseTerms
    link: str
    masses: ArmMasses
    duals: Array  # (K, P)

    @property
    def exponential(self) -> bool:
        """If so, the curvatures are the weights."""
        return self.link == "entropy" and self.masses.cap is None

    def of(self, rows: DoseRows) -> tuple[Array, Array]:
        """The weights and the curvatures q G'', each (K, rows)."""
        masses = self.masses.of(rows.plain, np.arange(len(self.duals)))(slice(None))
        link, index = link_for(self.link, self.masses.caps(rows.plain)), rows.index(self.duals)
        slope = link.slope(index)
        return slope * masses, link.curvature(index, slope) * masses


@dataclass
class DoseProbe(Measure):
    """Takes the objective, gradient and Hessian that a solver's probe asks for, over P terms."""

    probe: Probe
    terms: DoseTerms
    masses: ArmMasses

    def measure(self, rows: Rows) -> Sums:
        masses = DoseMasses(self.masses)
        one_pass = not (self.probe.hessian or self.terms.higher.size)
        parts = [self.terms.of(rows)] if one_pass else self.terms.parts(rows)
        return cast(Sums, reduce(merge, (sums.measure(self.probe, part, masses) for part in parts)))


@dataclass
class DoseTails(Measure):
    """Finds the rows whose terms are the most extreme."""

    terms: DoseTerms
    masses: ArmMasses

    def measure(self, rows: Rows) -> Tails:
        norms = replace(self.terms, higher=self.terms.higher[:, :0]).of(rows).squared_norms()
        count = min(Tails.size(self.terms.pairs.shape[1]), rows.size)
        rows = rows.subset(np.sort(np.argpartition(-norms, count - 1)[:count]))
        values = self.terms.of(rows).values(self.terms.scaler).T
        masses = self.masses.of(rows, ONLY)(slice(None)) * np.ones(count)
        return Tails(values[masses > 0], masses[masses > 0])


class PartsMeasure(Measure):
    """A measure of the terms, summed over runs of the rows."""

    weighting: DoseWeighting

    def measure(self, rows: Rows) -> Any:
        return reduce(merge, map(self.of_part, self.weighting.terms.parts(rows, self.size)))

    @property
    def size(self) -> int | None:
        """The most rows in a run."""
        return None

    @abstractmethod
    def of_part(self, rows: DoseRows) -> Any: ...
