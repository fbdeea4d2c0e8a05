"""What a study estimates: which arms are weighted, to resemble whom, and how they are compared."""

from dataclasses import dataclass
from typing import Any

CONTROL, TREATED = BOTH = (0, 1)


@dataclass(frozen=True)
class Contrast:
    """One arm's mean less another's, or with no `reference` the arm's mean itself."""

    arm: int
    reference: int | None

    def gradient(self, arms: int) -> list[int]:
        """In the means of that many arms. The contrast is its product with them."""
        return [(arm == self.arm) - (arm == self.reference) for arm in range(arms)]


@dataclass(frozen=True)
class Estimand:
    """A target population, the arms that are weighted to it, and the contrasts of their means.

    Arms are numbered as in `names`, and every array of means has a line for each of those.
    """

    fitted: tuple[int, ...]  # the arms that get weights
    population: tuple[int, ...]  # the arms whose rows the effect is an average over
    arms: tuple[int, ...] = BOTH  # those that have rows
    names: tuple[str, ...] = ("control", "treated")
    contrasts: tuple[Contrast, ...] = (Contrast(TREATED, CONTROL),)
    targets: dict[str, float] | None = None  # the population's means, if given and not estimated
    # The MPE's weight is 1 + exp(u): an arm stands for itself, and by exp(u) for the other arm.
    marginal: bool = False
    levels: tuple[Any, ...] = ()  # with --reference: each arm's value of the treatment

    def label(self, contrast: Contrast) -> Any:
        """The `arm` of this contrast's records, or None if they need none."""
        if self.levels or len(self.contrasts) > 1:
            return (self.levels or self.names)[contrast.arm]
        return None

    @property
    def compared(self) -> range:
        """The arms whose balance is measured against arm 0, the controls or the reference."""
        return range(1, len(self.names))

    @property
    def many_arms(self) -> bool:
        return len(self.names) > 2

    def target_arms(self, arm: int) -> tuple[int, ...]:
        """The arms whose means this arm's fit must reach."""
        if self.targets is not None:
            return ()
        return tuple(other for other in self.population if other != arm or not self.marginal)
