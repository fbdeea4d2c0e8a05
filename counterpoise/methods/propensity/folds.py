"""Variants of one logistic model, each with its own penalty, held-out fold or replicate."""

from dataclasses import dataclass

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.kernel import Rows, mix
from counterpoise.methods.replicates import Multipliers


@dataclass(frozen=True)
class Model:
    """A logistic model's penalty, as scikit-learn's C and l1_ratio, and its number of folds.

    One fold means no cross-fitting.
    """

    penalty_c: float | None = None
    l1_ratio: float = 0.0
    folds: int = 1


@dataclass
class Folds(Multipliers):
    """The fits that are made together: a member for each fold of each model.

    A member's multiplier is 0 in the fold that it holds out.
    """

    count: int
    models: list[Model]
    seed: int
    model: Array  # (count,): each member's position in `models`
    held: Array  # (count,): the fold that it holds out, and so gives weights to
    folds: Array  # (count,): out of how many
    replicates: Multipliers | None = None  # one for each model

    @classmethod
    def of(cls, models: list[Model], seed: int, replicates: Multipliers | None = None) -> "Folds":
        folds = np.array([model.folds for model in models])
        model = np.repeat(np.arange(len(models)), folds)
        held = np.concatenate([np.arange(count) for count in folds])
        return cls(len(model), models, seed, model, held, folds[model], replicates)

    @property
    def trivial(self) -> bool:
        return self.count == 1 and self.replicates is None

    @property
    def training_share(self) -> Array:
        return np.asarray(np.maximum(self.folds - 1, 1) / self.folds)

    def draw(self, keys: Array, members: Array) -> Array:
        training = ~self._held_out(keys, members) | (self.folds[members, None] == 1)
        return self._resampled(training, keys, members)

    def weighted(self, rows: Rows) -> Array:
        """Multipliers (count, rows) of the rows that each member gives weights to."""
        members = np.arange(self.count)
        held = self._held_out(rows.key, members)
        if self.replicates is None:
            return held.astype(float)
        return np.asarray(held * self.replicates.of_rows(rows, self.model)(slice(None)))

    def averaged(self, drawn: Array, copies: Array) -> Array:
        return drawn if self.replicates is None else self.replicates.averaged(drawn, copies)

    def by_model(self, sums: Array) -> Array:
        """Add up (count, ...) over each model's folds."""
        return np.add.reduceat(sums, np.flatnonzero(self.held == 0))

    def _held_out(self, keys: Array, members: Array) -> Array:
        # A salt of its own keeps the folds independent of the bootstrap's multipliers.
        uniform = (mix(keys ^ mix(mix(np.array([self.seed])))) >> np.uint64(11)) * 2.0**-53
        counts, which = np.unique(self.folds[members], return_inverse=True)
        fold = (counts[:, None] * uniform).astype(np.int8)
        return np.asarray(fold[which] == self.held[members, None].astype(np.int8))

    def _resampled(self, chosen: Array, keys: Array, members: Array) -> Array:
        if self.replicates is None:
            return chosen.astype(float)
        return np.asarray(chosen * self.replicates.draw(keys, self.model[members]))
