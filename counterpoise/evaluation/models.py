"""Steps 2 to 4 of the balancing paper's Algorithm 3, with the models of its Appendix A.2.

The outcomes are drawn without regard to the treatment, so the true effect is 0.
"""

import importlib.util
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.random import Generator

from counterpoise.arrays import Array
from counterpoise.data.design.treatment import check_treatment, treated_rows
from counterpoise.data.source import even_spans
from counterpoise.errors import InputError
from counterpoise.evaluation.encoding import Encoder, interacting, numbers_of
from counterpoise.evaluation.populations import Population
from counterpoise.logs import log
from counterpoise.scan.threads import cores
from counterpoise.settings.simulation import WorldSettings

_BLOCK_CELLS = 8_000_000
_RIDGE = 1.0  # on standardised features, one row's worth: it only settles collinear columns


@dataclass
class Truth:
    """The true propensities and expected outcomes of n simulated rows, for k outcomes."""

    propensity: Array  # (n,)
    expected: Array  # (n, k)
    residuals: Array  # (training rows, k)

    def of(self, rows: Array) -> "Truth":
        return Truth(self.propensity[rows], self.expected[rows], self.residuals)

    def draw(self, rng: Generator) -> tuple[Array, Array]:
        """Who is treated (n,), and the outcomes (n, k). A row's errors come from one donor row."""
        rows = len(self.propensity)
        treated = (rng.random(rows) < self.propensity).astype(np.int8)
        return treated, self.expected + self.residuals[rng.integers(len(self.residuals), size=rows)]


def require_models(population: Population, specifications: Sequence[str]) -> None:
    """Refuse, before any work, what `Models` could not train."""
    if importlib.util.find_spec("sklearn") is None:
        raise InputError("A simulation needs scikit-learn: pip install 'counterpoise[simulate]'.")
    if "interactions" in specifications and not interacting(population.roles, population.interact):
        raise InputError(
            "The interactions specification needs --interact COL: a covariate, such as a user "
            "segment, that multiplies all the others. Give one, or choose another specification."
        )


class Models:
    """The selection model f and the outcome models g of one specification."""

    def __init__(
        self,
        population: Population,
        training: pa.Table,
        specification: str,
        settings: WorldSettings,
    ) -> None:
        log.info(f"training the {specification} models on {len(training):,} rows")
        roles = population.roles
        treatment = str(roles.treatment)
        treated, counts = treated_rows(treatment, training[treatment], settings.treated_value)
        check_treatment(treatment, counts, settings.treated_value)
        outcomes = np.column_stack([_outcome(training, name) for name in roles.outcomes])
        interact = population.interact if specification == "interactions" else ()
        self._encoder = Encoder(training, roles, interact)
        self._models: _Linear | _Forests
        features = self._encoder.encode(training)
        if specification == "forest":
            self._models = _Forests(features, treated, outcomes, settings.seed)
        else:
            self._models = _Linear(features, treated, outcomes)
        errors = outcomes - self._predict(training)[:, 1:]
        self._residuals = errors - errors.mean(axis=0)

    def truth(self, table: pa.Table) -> Truth:
        predicted = self._predict(table)
        return Truth(predicted[:, 0], predicted[:, 1:], self._residuals)

    def _predict(self, table: pa.Table) -> Array:
        spans = even_spans(len(table), _BLOCK_CELLS // self._encoder.width)
        return np.vstack([self._models.predict(self._encoder.encode(table[s])) for s in spans])


class _Linear:
    def __init__(self, features: Array, treated: Array, outcomes: Array) -> None:
        from sklearn.linear_model import LogisticRegression

        self._selection = LogisticRegression(C=1 / _RIDGE, max_iter=2000).fit(features, treated)
        # The normal equations in float64, by blocks: the matrix itself stays in float32.
        self._center, self._mean = features.mean(axis=0, dtype=np.float64), outcomes.mean(axis=0)
        gram, moment = _RIDGE * np.eye(len(self._center)), 0.0
        for span in even_spans(len(features), _BLOCK_CELLS // len(gram)):
            block = features[span] - self._center
            gram, moment = gram + block.T @ block, moment + block.T @ (outcomes[span] - self._mean)
        self._slopes = np.linalg.solve(gram, moment)

    def predict(self, features: Array) -> Array:
        """(n, 1 + k): the propensity, then the expected outcomes."""
        expected = self._mean + (features - self._center) @ self._slopes
        return np.column_stack([self._selection.predict_proba(features)[:, 1], expected])


class _Forests:
    def __init__(self, features: Array, treated: Array, outcomes: Array, seed: int) -> None:
        from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

        shared: dict[str, Any] = {"n_estimators": 10, "random_state": seed % 2**32}
        shared["n_jobs"] = cores()
        self._selection = RandomForestClassifier(max_depth=15, **shared).fit(features, treated)
        # The paper does not say how many features a split tries. A third is usual in regression.
        self._outcomes = [
            RandomForestRegressor(max_depth=10, max_features=1 / 3, **shared).fit(features, outcome)
            for outcome in outcomes.T
        ]
        for forest in (self._selection, *self._outcomes):
            forest.set_params(n_jobs=1)  # threads would add the trees up in varying order

    def predict(self, features: Array) -> Array:
        expected = [forest.predict(features) for forest in self._outcomes]
        return np.column_stack([self._selection.predict_proba(features)[:, 1], *expected])


def _outcome(table: pa.Table, name: str) -> Array:
    values = numbers_of(table, name)
    if np.isnan(values).any():
        raise InputError(f"The outcome {name!r} has nulls. Fill them or drop those rows first.")
    return values
