"""The contract between a study's phases and a method of weighting one group."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

from counterpoise.arrays import Array
from counterpoise.data.kernel import Group, Rows
from counterpoise.methods.plan import Plan, Work, WorkSums
from counterpoise.methods.replicates import Multipliers, Tally


@dataclass
class Failure:
    """Why a group cannot be balanced, and what would do."""

    reasons: list[str]
    remedies: list[str] = field(default_factory=list)
    tolerance: float | None = None
    max_weight: float | None = None


class Job(ABC):
    """Work that takes some scans. The jobs of all groups share them."""

    @abstractmethod
    def work(self) -> Work:
        """The measures for the next scan. It is empty once the job is done."""

    @abstractmethod
    def update(self, sums: WorkSums) -> None: ...


@dataclass
class Applied:
    """The final weights of some rows of one arm."""

    weights: Array  # (n,). Over the whole arm they sum to 1.
    influence: Array  # (arms, k, n): of each row on each arm's mean of each outcome
    # Sum w z in the group's scaling, or None if the weights are just the arm's own masses.
    total: Array | None = None
    # For small-sample corrections: what the features leave of the outcomes (k, n), unless that is
    # just the outcomes less the arm's mean, and the share of its own noise that each row's
    # prediction absorbs (n,), unless that is just its weight.
    residuals: Array | None = None
    leverage: Array | None = None
    # (n,): each row's share of the population that the arms are weighted to, if not by its mass.
    target: Array | None = None
    mass: Array | None = None  # (n,): each row's influence on `Weights.mass`, if there is one


class Weights(ABC):
    """A fitted weighting, small enough to send to every worker."""

    means: Array  # (arms, k): each arm's estimated mean of each outcome
    imbalance_bias: Array | None = None  # (arms, k): already taken off the means, if there is one
    uncorrected = False  # whether there are too few rows to tell what it adds
    relaxed: Array | None = None  # (features,): imbalance allowed where balance was out of reach
    exact = True  # whether it promises balance. If not, the imbalance left is only reported.
    allowance: Array | None = (
        None  # (arms, k): a bias that stays in the means, and widens intervals
    )
    mass: float | None = None  # of the target population, if the fit chooses that

    @abstractmethod
    def apply(self, rows: Rows) -> Applied: ...

    def without_influence(self, rows: Rows) -> Applied:
        """A weighted arm's weights, residuals and targets, if those are quicker to give alone."""
        return self.apply(rows)

    def indices(self, arm: int) -> dict[int | None, Array]:
        """The slopes (features,) of an arm's weights, under None, and of each outcome by number."""
        return {}

    def duals(self) -> list[dict[str, Any]]:
        """Records for a later warm start."""
        return []

    def details(self) -> dict[str, Any]:
        """JSON data about the fit, for the summary."""
        return {}


class Refit(Job):
    """A weighting fitted again in every replicate."""

    @abstractmethod
    def means(self) -> Array:
        """(replicates, arms, k), all NaN in a replicate that failed."""

    def mass(self, tallied: Array) -> Array:
        """(replicates,): the target population's, given that of its arms' rows."""
        return tallied


class Method(Job):
    """The job that fits one group's weights."""

    @property
    def failed(self) -> bool:
        """Whether it is known by now that there will be no weights."""
        return False

    def imbalances(self) -> dict[int, list[float]]:
        """For each fitted arm, the imbalance left after each round so far."""
        return {}

    def failures(self, plan: Plan) -> list[Failure]:
        """Once the job is done: why there are no weights, or nothing if there are."""
        return []

    @abstractmethod
    def weights(self) -> Weights: ...

    def refined(self, plan: Plan, group: Group) -> "Method":
        """This finished job started again, for a plan with added features."""
        raise NotImplementedError("this method's features are never added to")

    def refit(self, multipliers: Multipliers, tallies: dict[int, Tally]) -> Refit:
        raise NotImplementedError("the settings refuse a bootstrap of this method")


@dataclass(frozen=True)
class Fitted:
    """Each group's finished method, and once it is resampled its replicates."""

    plan: Plan
    methods: dict[Group, Method]
    replicates: dict[Group, Any] | None = None
