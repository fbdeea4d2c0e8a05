"""Functions of the features. Each has a number, and the requested features' own come first."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from counterpoise.data.kernel.additions import CAP, FLOOR, INDEX, PRODUCT, STEP, Additions, Layer


@dataclass(frozen=True)
class Formula:
    """One function, of the features and formulas that have these numbers."""

    kind: str
    sources: tuple[int, ...]
    values: tuple[float, ...]  # a knot; two shifts; or an index's intercept and slopes
    label: str = ""  # an index's name


@dataclass
class Formulas:
    """Every formula that a search has thought of."""

    features: list[str]
    formulas: list[Formula] = field(default_factory=list)

    @cached_property
    def _numbers(self) -> dict[Formula, int]:
        return {formula: len(self.features) + i for i, formula in enumerate(self.formulas)}

    def get(self, number: int) -> Formula | None:
        """None for a requested feature."""
        return self.formulas[number - len(self.features)] if number >= len(self.features) else None

    def add(self, formula: Formula) -> int:
        if formula not in self._numbers:
            self._numbers[formula] = len(self.features) + len(self.formulas)
            self.formulas.append(formula)
        return self._numbers[formula]

    def bend(self, kind: str, source: int, knot: float) -> int:
        return self.add(Formula(kind, (int(source),), (float(knot),)))

    def product(self, *factors: tuple[int, float]) -> int:
        """Of two numbers, each less a shift."""
        (left, first), (right, second) = sorted(factors)
        return self.add(Formula(PRODUCT, (int(left), int(right)), (float(first), float(second))))

    def roots(self, number: int) -> list[int]:
        """The features and indices that it multiplies, or the one that it bends."""
        formula = self.get(number)
        if formula is None or formula.kind == INDEX:
            return [number]
        return [root for source in formula.sources for root in self.roots(source)]

    def name(self, number: int) -> str:
        formula = self.get(number)
        if formula is None:
            return self.features[number]
        if formula.kind == INDEX:
            return formula.label
        if formula.kind == PRODUCT:
            powers = Counter(self._factors(formula)).items()
            return " * ".join(name if power == 1 else f"{name}^{power}" for name, power in powers)
        source, knot = self.name(formula.sources[0]), _number(formula.values[0])
        spelled = {CAP: f"min({source}, {knot})", FLOOR: f"max({source}, {knot})"}
        return spelled.get(formula.kind, f"{source} > {knot}")

    def _factors(self, product: Formula) -> Iterator[str]:
        for number, shift in zip(product.sources, product.values, strict=True):
            inner = self.get(number)
            if inner is not None and inner.kind == PRODUCT and not shift:
                yield from self._factors(inner)
            else:
                yield self._factor(number, shift)

    def _factor(self, number: int, shift: float) -> str:
        name, formula = self.name(number), self.get(number)
        if formula.kind == STEP if formula else not name.isidentifier():
            name = f"({name})"
        return f"({name} {'-' if shift > 0 else '+'} {_number(abs(shift))})" if shift else name

    def compile(self, numbers: Sequence[int]) -> Additions:
        """A program whose outputs are these features and formulas."""
        depths: dict[int, int] = {}
        self._measure_depths(numbers, depths)
        needed = {n: formula for n in sorted(depths) if (formula := self.get(n)) is not None}
        indices = [formula for formula in needed.values() if formula.kind == INDEX]
        direct = [*numbers, *(s for f in needed.values() if f.kind != INDEX for s in f.sources)]
        inputs = sorted({number for number in direct if number not in needed})
        indexed = sorted({s for formula in indices for s in formula.sources})

        def layer_of(number: int) -> tuple[int, str]:
            return depths[number], needed[number].kind

        order = sorted(needed, key=layer_of)
        line = {number: i for i, number in enumerate([*inputs, *order])}
        layers = []
        for (_, kind), members in itertools.groupby(order, layer_of):
            own = [needed[number] for number in members]
            if kind == INDEX:
                layers.append(_index_layer(own, indexed))
            else:
                sources = [[line[source] for source in formula.sources] for formula in own]
                layers.append(Layer(kind, np.array(sources), np.array([f.values for f in own])))
        outputs = [line[number] for number in numbers]
        return Additions(
            np.array(inputs, int), np.array(indexed, int), layers, np.array(outputs, int)
        )

    def _measure_depths(self, numbers: Iterable[int], depths: dict[int, int]) -> int:
        """Of these and all that they need. Gives the greatest."""
        deepest = 0
        for number in numbers:
            if number not in depths:
                formula = self.get(number)
                depths[number] = 1 + self._measure_depths(formula.sources, depths) if formula else 0
            deepest = max(deepest, depths[number])
        return deepest


def _index_layer(indices: list[Formula], indexed: list[int]) -> Layer:
    column = {number: 1 + i for i, number in enumerate(indexed)}
    values = np.zeros((len(indices), 1 + len(column)))
    for own, index in zip(values, indices, strict=True):
        own[[0, *(column[source] for source in index.sources)]] = index.values
    return Layer(INDEX, np.zeros((len(indices), 0), int), values)


def _number(value: float) -> str:
    return f"{value:.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"
