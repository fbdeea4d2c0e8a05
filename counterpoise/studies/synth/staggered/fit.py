"""One comparison's balancing weights in one reading, from Gram matrices of the units' vectors v.

If no weights that are all positive or zero balance, as happens to a small cohort, it gets the
weights of least variance that do, of which some are negative: a regression's.
"""

from dataclasses import dataclass

import numpy as np

from counterpoise.arrays import Array
from counterpoise.estimands.estimand import CONTROL, TREATED
from counterpoise.scan.merging import Largest
from counterpoise.solvers import (
    LINKS,
    RUNNING,
    SOLVED,
    HessianPolicy,
    Newton,
    Problem,
    Sums,
    solve_symmetric,
)
from counterpoise.studies.synth.comparisons import CohortComparison
from counterpoise.studies.synth.staggered.vectors import Vectors

LINEAR = "linear"  # the link of a regression's weights, 1 + index
_ROUNDS = 25
_CONSTANT, _MISSED = 1e-7, 1e-5  # in standard deviations


@dataclass(frozen=True)
class Match:
    """What one fit matches: a comparison's periods but the last `held`, less any own mean."""

    comparison: int
    held: int
    levelled: bool

    def maps(
        self, comparison: CohortComparison, vectors: Vectors, matched: Array
    ) -> tuple[Array, Array, Array]:
        """As functions of the comparison's part of v: the features (p, q), of which the first is 1,
        and the outcomes (M, periods compared, q). Also the place in v that names each feature.
        """
        used, first = vectors.used_by(comparison), 1 + vectors.covariates
        identity, before = np.eye(len(used)), comparison.matched[1] - comparison.matched[0]
        lines = identity[first:].reshape(len(matched), -1, len(used))
        features, outcomes, places = [identity[:first]], lines[:, before:].copy(), [used[:first]]
        for m, history in enumerate(lines[:, : before - self.held]):
            wanted = np.flatnonzero(
                matched[m, comparison.matched[0] : comparison.matched[1] - self.held]
            )
            mean = 0 * history[0]
            if self.levelled:  # one of the differences from a mean follows from the others
                mean = (history[wanted] if len(wanted) else history).mean(axis=0)
                wanted = wanted[1:]
            features.append(history[wanted] - mean)
            places.append(vectors.places[m, comparison.matched[0] + wanted])
            outcomes[m] -= mean
        return np.vstack(features), outcomes, np.concatenate(places)


@dataclass
class CohortFit:
    """The donors' balancing weights for one comparison, with p features of q places in v.

    A donor's weight is its share of their mass times slope(dual . z), where the features
    z = `features` v have the mean (1, 0, ...) among the treated.
    """

    match: Match
    features: Array  # (p, q)
    places: Array  # (p,)
    deviation: Array  # (p,): that each feature was divided by
    outcomes: Array  # (M, periods compared, q)
    arms: Array  # (2, q, q): the mean of v v' among the donors and the treated
    masses: Array  # (2,): of the arms
    units: Array  # (2,)
    link: str
    dual: Array  # (p,)
    gram: Array  # (q, q): the donors' mean of curvature v v' at `dual`
    solver: Newton | None = None  # until it is done

    @classmethod
    def of(
        cls, match: Match, maps: tuple[Array, Array, Array], grams: Array, units: Array
    ) -> "CohortFit":
        """With a regression's weights."""
        (features, outcomes, places), masses = maps, grams[:, 0, 0]
        arms = grams / masses[:, None, None]
        means = arms[:, 0] @ features.T
        variances = np.vecdot(features @ arms, features) - means**2
        gaps = means[TREATED] - means[CONTROL]
        deviation = np.sqrt(np.maximum(variances.mean(axis=0), 0))
        kept = (deviation > _CONSTANT) | (np.abs(gaps) > _CONSTANT)
        scale = np.where(deviation > _CONSTANT, deviation, 1)
        centred = (features - np.outer(means[TREATED], features[0])) / scale[:, None]
        kept[0] = False
        features = np.vstack([features[:1], centred[kept]])
        described = np.append(0, places[kept]), np.append(1, scale[kept])
        fit = cls(
            match,
            features,
            *described,
            outcomes,
            arms,
            masses,
            units,
            LINEAR,
            np.zeros(0),
            arms[CONTROL],
        )
        fit._regress()
        return fit

    @property
    def hessian(self) -> Array:
        return np.asarray(self.features @ self.gram @ self.features.T)

    @property
    def _target(self) -> Array:
        return np.eye(len(self.features))[0]

    def _regress(self) -> None:
        self.link, self.gram = LINEAR, self.arms[CONTROL]
        hessian = self.hessian
        self.dual = solve_symmetric(hessian, (self._target - hessian[0])[None])[0]

    @property
    def weighted_means(self) -> Array:
        """(q,): sum w v over the donors."""
        return self._total(self.dual, self.gram)

    def _total(self, dual: Array, gram: Array) -> Array:
        if self.link == "entropy":
            return np.asarray(gram[0])
        return np.asarray(gram[0] + dual @ self.features @ gram)

    def missed(self) -> int | None:
        """The place of a feature that no weights balance, not even negative ones."""
        gaps = np.abs(self.features @ self.weighted_means - self._target)
        return int(self.places[1 + gaps[1:].argmax()]) if gaps.max() > _MISSED else None

    def begin(self, link: str, precision: float) -> None:
        """MicroSynth's weights are the regression's if none of those is negative."""
        count, self.link = len(self.features), link
        if count == 1:
            return
        zeros = np.zeros((1, count))
        problem = Problem(link, self._target[None], zeros, zeros, np.ones(count, bool), precision)
        policy = HessianPolicy("exact", int(self.units[CONTROL]), count)
        first = self.dual if LINKS[link].quadratic else 0 * self.dual
        self.solver = Newton.start(problem, policy, first, max_rounds=_ROUNDS)

    def trials(self) -> Array:
        """(L, p): the duals that the next scan must try."""
        assert self.solver is not None
        return self.solver.probe().duals[0]

    def update(self, grams: Array, peaks: Array) -> None:
        """With each trial's sum of curvature v v' (L, q, q), and its largest index."""
        assert self.solver is not None
        solver, trials, grams = self.solver, self.trials(), grams / self.masses[CONTROL]
        with np.errstate(over="ignore", invalid="ignore"):
            totals = np.array([self._total(*trial) for trial in zip(trials, grams, strict=True)])
            totals = totals @ self.features.T
            values = totals[:, 0]
            if self.link != "entropy":
                values = 0.5 * (values + np.vecdot(trials, totals))
            hessian = self.features @ grams[0] @ self.features.T
        solver.update(Sums(values[None], totals[None], Largest(peaks[None]), None, hessian[None]))
        if solver.status[0] == SOLVED:
            self.dual = solver.dual[0]
            self.gram = grams[np.abs(trials - self.dual).sum(axis=1).argmin()]
        elif solver.status[0] != RUNNING:
            self._regress()
        if solver.status[0] != RUNNING:
            self.solver = None

    def residuals(self) -> Array:
        """(M, periods compared, q): each outcome less its weighted regression on the features."""
        outcomes = self.outcomes.reshape(-1, self.outcomes.shape[2])
        beta = solve_symmetric(self.hessian, outcomes @ self.gram @ self.features.T)
        return np.asarray((outcomes - beta @ self.features).reshape(self.outcomes.shape))
