"""What a solver asks of one scan, and how one part of the rows answers."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Protocol, Self

import numpy as np

from counterpoise.arrays import Array
from counterpoise.scan.merging import Largest, merge
from counterpoise.solvers.links import LINKS, Capped, Link

_CURVATURE_CELLS = 2_000_000  # the most per-row curvatures held at once


class Features(Protocol):
    """Rows of standardised features z, the intercept first."""

    size: int

    @property
    def row(self) -> Array: ...

    @property
    def outcomes(self) -> Array: ...

    def sweep(self, duals: Array, weigh: Callable[[slice, Array], Array]) -> Array: ...

    def grams(self, weights: Array, *, single: bool = False) -> Array: ...

    def squared_norms(self) -> Array: ...

    def split(self, rows: int) -> Iterator[Self]: ...


class Masses(Protocol):
    """Each row's mass q, and the cap on its slope G'."""

    def of(self, rows: Any, members: Array) -> Callable[[slice], Array | float]:
        """A function from a span of the rows to masses that broadcast to (k, rows)."""

    def caps(self, rows: Any) -> Array | None: ...


@dataclass
class HessianRequest:
    """Sum q G'' z z' at each member's first trial, less the same at `anchor` if there is one."""

    share: float = 1.0  # of the rows to sample
    anchor: Array | None = None
    single: bool = False  # float32 will do
    seed: int = 0


@dataclass
class Probe:
    """What a solver asks of one scan: the sums at some trial duals."""

    link: str
    members: Array  # (k,): which of the problem's variants are still running
    duals: Array  # (k, L, p): L trial points for each
    hessian: HessianRequest | None = None
    outcomes: bool = False
    keep: bool = False  # the first trial's weights, which only a scan in this process can afford


@dataclass
class Sums:
    """The answer to a probe, for its k members' L trials over p duals."""

    value: Array  # (k, L): sum q G(u)
    total: Array  # (k, L, p): sum w z
    peak: Largest  # (k, L): the largest index
    outcome: Array | None = None  # (k, L, outcomes): sum w y
    hessian: Array | None = None  # (k, p, p)
    sampling_variance: float = 0.0  # of the Hessian's trace
    weights: dict[int, list[Array]] | None = None  # in blocks, by the number of a part's first row

    def rescaled(self, mass: Array) -> "Sums":
        """Once each trial's exponential weights are divided by `mass` (k, L)."""
        outcome = None if self.outcome is None else self.outcome / mass[..., None]
        peak, total = Largest(self.peak.value - np.log(mass)), self.total / mass[..., None]
        return replace(self, value=self.value / mass, total=total, peak=peak, outcome=outcome)


def link_for(name: str, caps: Array | None, span: slice = slice(None)) -> Link:
    return LINKS[name] if caps is None else Capped(LINKS[name], caps[span])


def measure(probe: Probe, rows: Features, masses: Masses) -> Sums:
    count = len(probe.members)
    whole = probe.hessian is None or count == 1
    parts = [rows] if whole else rows.split(max(_CURVATURE_CELLS // count, 1))
    return reduce(merge, (Sweep(probe, part, masses).run() for part in parts))


class Sweep:
    """One probe's pass over some rows: `weigh` takes each block's indices at `duals` in turn."""

    def __init__(self, probe: Probe, rows: Features, masses: Masses) -> None:
        self.probe, self.rows = probe, rows
        count, trials, width = probe.duals.shape
        self.duals = probe.duals.reshape(-1, width)
        if probe.hessian and probe.hessian.anchor is not None:
            self.duals = np.vstack([self.duals, probe.hessian.anchor])
        self._mass_of, self._caps = masses.of(rows, probe.members), masses.caps(rows)
        self._value, self._peak = np.zeros((count, trials)), np.full((count, trials), -np.inf)
        self._outcome = np.zeros((count, trials, len(rows.outcomes))) if probe.outcomes else None
        self._curvature = np.empty((count, rows.size if probe.hessian else 0))
        self._kept: list[Array] = []
        self._latest: tuple[Link, Array, Array, Array | float]

    def run(self) -> Sums:
        with overflow_allowed():
            return self.finish(self.rows.sweep(self.duals, self.weigh))

    def weigh(self, span: slice, indices: Array) -> Array:
        """The weights (k L, rows) of each member's trials."""
        probe, (count, trials) = self.probe, self._value.shape
        link, mass = link_for(probe.link, self._caps, span), self._mass_of(span)
        spread = mass[:, None] if np.ndim(mass) == 2 else mass  # type: ignore[index]
        index = indices[: count * trials].reshape(count, trials, -1)
        slope = link.slope(index)
        weights, values = slope * spread, link.value(index, slope)
        uniform = isinstance(spread, float)
        self._value += spread * values.sum(axis=-1) if uniform else np.vecdot(values, spread)
        np.maximum(self._peak, index.max(axis=-1), out=self._peak)
        self._latest = link, index[:, 0], slope[:, 0], mass
        if probe.hessian:
            self._curvature[:, span] = self.curvature()
            if probe.hessian.anchor is not None:
                before = link.curvature(indices[-1], link.slope(indices[-1]))
                self._curvature[:, span] -= before * mass
        weights = weights.reshape(count * trials, -1)
        if self._outcome is not None:
            self._outcome += (weights @ self.rows.outcomes[:, span].T).reshape(self._outcome.shape)
        if probe.keep:
            self._kept.append(weights[0])
        return weights

    def curvature(self) -> Array:
        """q G'' (k, rows) at the first trials, in the block that was last weighed."""
        link, index, slope, mass = self._latest
        return np.asarray(link.curvature(index, slope) * mass)

    def finish(self, total: Array) -> Sums:
        """`total` is sum w z for the weights that `weigh` gave."""
        probe = self.probe
        sums = Sums(
            self._value, total.reshape(probe.duals.shape), Largest(self._peak), self._outcome
        )
        if probe.hessian:
            sums.hessian, sums.sampling_variance = hessian(
                self._curvature, self.rows, probe.hessian
            )
        if probe.keep:
            sums.weights = {int(self.rows.row[0]): self._kept}
        return sums


def overflow_allowed() -> AbstractContextManager[Any]:
    """A trial that overflows gives sums that are not finite, and the solver rejects it."""
    return np.errstate(over="ignore", invalid="ignore")


def hessian(curvature: Array, rows: Features, request: HessianRequest) -> tuple[Array, float]:
    """Sum curvature z z' (k, p, p), and the variance that sampling adds to its trace."""
    variance = 0.0
    if request.share < 1:
        curvature[0], variance = sample_rows(curvature[0], rows, request)
    return rows.grams(curvature, single=request.single), variance


def sample_rows(curvature: Array, rows: Features, request: HessianRequest) -> tuple[Array, float]:
    """Keep rows in proportion to their share of the Hessian's trace, and reweight those kept."""
    budget = request.share * rows.size
    if np.count_nonzero(curvature) <= budget:
        return curvature, 0.0
    trace = np.abs(curvature) * rows.squared_norms()
    chance = np.minimum(trace * (budget / trace.sum()), 1.0)
    kept = np.random.default_rng([request.seed, rows.size]).random(rows.size) < chance
    variance = float(trace.sum() / budget * (trace @ (1 - chance)))
    return np.divide(curvature, chance, out=np.zeros(rows.size), where=kept), variance
