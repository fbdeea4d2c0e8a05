"""Scans of the fitted rows, a stratum at a time: a large group, or all the small ones together."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.kernel import Design, Group, Rows, Shard, Staged, rows_by_group
from counterpoise.estimands.estimand import Estimand
from counterpoise.methods import Weights
from counterpoise.scan.loop import Request
from counterpoise.scan.store import Store


@dataclass
class FittedRows:
    """n rows of one arm in one stratum, with what their groups' fits say of them."""

    rows: Rows
    stratum: int
    residuals: Array  # (k, n): what the requested features leave of the outcomes
    weight: Array  # (n,): over all groups, an arm's sum to 1
    target: Array  # (n,): each row's share of the target population

    @classmethod
    def joined(cls, parts: list["FittedRows"]) -> "FittedRows":
        if len(parts) == 1:
            return parts[0]
        rows = Rows.joined([part.rows for part in parts])
        columns = zip(*((part.residuals, part.weight, part.target) for part in parts), strict=True)
        return cls(rows, parts[0].stratum, *(np.concatenate(c, axis=-1) for c in columns))


@dataclass
class FittedGroup:
    """One group's weights, and its place in the study."""

    weights: Weights
    share: float  # of the target population
    mass: float  # of its own part of that population
    estimand: Estimand
    stratum: int  # a large group is also searched alone; the rest share a number

    def describe(self, rows: Rows) -> FittedRows:
        weight = target = rows.masses * ((rows.arm in self.estimand.population) / self.mass)
        if rows.arm not in self.estimand.fitted:  # it is not searched, so only its target counts
            residuals: Array = np.zeros(rows.outcomes.shape)
        else:
            applied = self.weights.without_influence(rows)
            weight = applied.weights
            target = target if applied.target is None else applied.target
            if applied.residuals is None:
                residuals = rows.outcomes - self.weights.means[rows.arm][:, None]
            else:
                residuals = applied.residuals
        return FittedRows(rows, self.stratum, residuals, weight * self.share, target * self.share)


@dataclass
class StrataRequest(Request):
    """Joins small groups' rows, so that most of a scan's cost does not grow with their number."""

    design: Design
    groups: dict[Group, FittedGroup]
    arms: tuple[int, ...]

    @abstractmethod
    def chosen(self, rows: Rows) -> Array:
        """(n,) bool: which of an arm's rows, of any group, are to be measured."""

    def parts(self, task: Shard, store: Store, length: int) -> Iterator[FittedRows]:
        """The shard's chosen rows, under twice this many at a time."""
        for arm in sorted(set(self.arms) & set(task.arms)):
            waiting, sizes = defaultdict[int, list[FittedRows]](list), defaultdict[int, int](int)
            for part in self._by_group(task.read(arm, store), length):
                waiting[part.stratum].append(part)
                sizes[part.stratum] += part.rows.size
                if sizes[part.stratum] >= length:
                    del sizes[part.stratum]
                    yield FittedRows.joined(waiting.pop(part.stratum))
            yield from map(FittedRows.joined, waiting.values())

    def _by_group(self, staged: Staged, length: int) -> Iterator[FittedRows]:
        chosen = self.chosen(Rows(staged, slice(0, len(staged.row)), self.design))
        for name, rows in rows_by_group(staged, self.design):
            if name in self.groups:
                among = chosen[rows.where]
                kept = rows if among.all() else rows.subset(np.flatnonzero(among))
                yield from map(self.groups[name].describe, kept.split(length))
