"""How far Newton goes along its direction. One scan tries several lengths together."""

from dataclasses import dataclass

import numpy as np

from counterpoise.arrays import Array

_ARMIJO = 1e-4
_ROUNDING = 1e-12  # differences in the objective below this, relative, are noise
# Multiples of the step that one scan tries. The Hessian is measured at the first.
FULL, BACKTRACK, GROPING = (1.0,), (1.0, 0.3, 0.08), (1.0, 0.4, 0.15, 0.04)
WIDE, CAUTIOUS = (1.0, 0.4, 1.5), (0.5, 1.0, 0.15)


@dataclass
class LineSearch:
    """Backtracking with Levenberg's damping, for K variants at once."""

    length: Array  # (K,): of the next step
    damping: Array  # (K,): as a multiple of the imbalance
    ladder: tuple[float, ...]

    def trials(self, members: Array, dual: Array, direction: Array) -> Array:
        """(members, ladder, p)."""
        lengths = self.length[members, None] * np.array(self.ladder)
        return np.asarray(dual[members, None] + lengths[..., None] * direction[members, None])

    def adjust(self, members: Array, moved: Array, best: Array, *, first: bool) -> None:
        """After a round in which these members took their `best` trial, or else did not move."""
        taken = np.where(moved, self.length[members] * np.array(self.ladder)[best], 0)
        if not first:
            factor = np.where(taken >= 1, 0.1, np.where(taken >= 0.4, 1, np.where(moved, 5, 10)))
            self.damping[members] = (self.damping[members] * factor).clip(1e-7, 1e2)
        shortest = min(rung for rung in self.ladder if rung > 0)
        self.length[members] = np.where(moved, 1, self.length[members] * shortest * 0.3)


def sufficient(values: Array, now: Array, predicted: Array) -> Array:
    """Armijo's rule: whether each trial lowers the objective by a share of what was predicted."""
    bar = now + _ARMIJO * np.minimum(predicted, 0) + _ROUNDING * (1 + np.abs(now))
    return np.asarray(np.isfinite(values) & (values <= bar))
