"""Deciding the features, from the study's terms and the profile of the whole input."""

import itertools
from collections.abc import Container, Mapping
from functools import reduce

import numpy as np

from counterpoise.data.columns import MISSING, POOLED
from counterpoise.data.design.levels import too_many_levels
from counterpoise.data.design.private_levels import is_private, public_labels
from counterpoise.data.design.profile import Profile
from counterpoise.data.design.roles import MAX_FEATURES, Roles, Term, too_many_features
from counterpoise.data.kernel import Category, Design, Moments, Products
from counterpoise.settings.study import StudySettings

# For each numeric column: its quantiles to balance, as (probability, value).
Cuts = Mapping[str, list[tuple[float, float]]]


def build_design(roles: Roles, settings: StudySettings, profile: Profile, cuts: Cuts) -> Design:
    """The missing values' fills start at zero: their means are not known yet."""
    builder = _Builder(roles, profile, centre=settings.targets is None)
    builder.add_products(settings.moments)
    builder.add_cuts(cuts)
    builder.add_categories(settings)
    builder.add_indicators()
    design = builder.design
    if len(design.shown) > MAX_FEATURES:
        widest = max(design.categories, key=lambda c: len(c.levels), default=None)
        if widest and len(widest.levels) > design.numbers:
            raise too_many_levels(len(design.shown), design.terms[widest.first])
        raise too_many_features(len(design.shown), "Expanding the covariates")
    design.balanced = np.array(builder.balanced, bool)
    return design


class _Builder:
    def __init__(self, roles: Roles, profile: Profile, *, centre: bool) -> None:
        self.centre = centre  # given targets are means of the products as the user wrote them
        self.roles, self.profile = roles, profile
        numbers = roles.numbers
        self.slot = {name: slot for slot, name in enumerate(numbers)}
        self.plain = {t.name: t for t in roles.terms if len(t.numbers) == 1 and not t.categories}
        self.overall: Moments = reduce(Moments.merge, profile.moments.values())
        self.design = Design(list(numbers), list(numbers), len(numbers), np.zeros(0, bool))
        self.design.hidden = np.array([self.slot[n] for n in numbers if n not in self.plain], int)
        self.balanced = [name in self.plain and self.plain[name].balanced for name in numbers]
        self.used = set(self.plain)
        self.gaps = [self.slot[name] for name in self.plain if name in profile.nulls]

    def add(self, name: str, term: str, balanced: bool) -> None:
        # Tables, targets and warm starts find a feature by name, and a column may be named a^2.
        name = unused_name(name, self.used)
        self.used.add(name)
        self.design.names.append(name)
        self.design.terms.append(term)
        self.balanced.append(balanced)

    def add_products(self, moments: int) -> None:
        wanted = [(t, t.name) for t in self.roles.terms if len(t.numbers) > 1 and not t.categories]
        given = {term.numbers for term, _ in wanted}
        two_valued = self.overall.two_valued
        wanted += [
            (Term((name,) * power), f"{name}^{power}")
            for name, term in self.plain.items()
            if term.balanced and not two_valued[self.slot[name]]
            for power in range(2, moments + 1)
            if (name,) * power not in given
        ]
        for degree in sorted({len(term.numbers) for term, _ in wanted}):
            alike = [(term, name) for term, name in wanted if len(term.numbers) == degree]
            shifts = [self._shifts(term, moments) for term, _ in alike]
            for (term, name), shift in zip(alike, shifts, strict=True):
                if any(number in self.profile.nulls for number in term.numbers):
                    self.gaps.append(len(self.design.names))
                source = term.name if name == term.name else term.numbers[0]
                self.add(f"{name} (centred)" if any(shift) else name, source, term.balanced)
            factors = [[self.slot[number] for number in term.numbers] for term, _ in alike]
            self.design.products.append(Products(np.array(factors), np.array(shifts)))

    def _shifts(self, term: Term, moments: int) -> list[float]:
        """Centre a factor far from zero, if the lower terms are balanced so that it is equivalent.

        The square of a year is all but a multiple of the year, and would look balanced with it.
        """
        names = term.numbers
        nulls = {name for name in names if name in self.profile.nulls}
        if term.categories:
            alone = (t for t in self.roles.terms if t.balanced and not t.numbers)
            complete = len(names) == 1 and any(t.categories == term.categories for t in alone)
        else:
            complete = all(name in self.plain and self.plain[name].balanced for name in names) and (
                len(names) == 2 or (len(set(names)) == 1 and len(names) <= moments + 1)
            )
        if not (complete and self.centre) or (nulls and len({*names, *term.categories}) > 1):
            return [0.0] * len(names)
        slots = [self.slot[name] for name in names]
        low, high = self.overall.low[slots], self.overall.high[slots]
        return list(np.where(np.abs(low) > 10 * (high - low), low, 0.0))

    def add_cuts(self, cuts: Cuts) -> None:
        flat = [(name, *cut) for name, own in cuts.items() for cut in own]
        for name, probability, _ in flat:
            self.add(f"{name}<=q{100 * probability:g}", name, True)
        self.design.cut_slots = np.array([self.slot[name] for name, _, _ in flat], int)
        self.design.cut_values = np.array([value for _, _, value in flat])

    def add_categories(self, settings: StudySettings) -> None:
        """A level with very few rows is pooled if it is only diagnosed, and otherwise unnamed."""
        positions = {crossed: i for i, crossed in enumerate(self.roles.categories)}
        for term in (term for term in self.roles.terms if term.categories):
            counts = self.profile.levels[term.categories]
            rows = self.profile.level_rows.get(term.categories, counts)
            levels = sorted(
                level for level in counts if counts[level] >= settings.min_category_rows
            )
            if not term.balanced:
                levels = [level for level in levels if not is_private(level, rows[level])]
            pooled = len(levels) < len(counts)
            if (features := len(self.design.names) + len(levels)) > 2 * MAX_FEATURES:
                raise too_many_levels(features, term.name)
            times = [self.slot[name] for name in term.numbers]
            first, shifts = len(self.design.names), self._shifts(term, 1)
            self.design.categories.append(
                Category(positions[term.categories], levels, pooled, first, times, shifts)
            )
            suffix = "".join(f":{name}" for name in term.numbers)
            if any(shifts):
                suffix += " (centred)"
            # The settings, which a result shows anyway, must be able to name a feature.
            prefix = f"{':'.join(term.categories)}="
            named = {
                key.removeprefix(prefix).removesuffix(suffix) for key in settings.tolerance or ()
            }
            unnamed = {level: rows[level] for level in levels if level not in named}
            labels = public_labels(levels, unnamed if settings.targets is None else {})
            for label in labels + [POOLED] * pooled:
                if any(name in self.profile.nulls for name in term.numbers):
                    self.gaps.append(len(self.design.names))
                self.add(prefix + label + suffix, term.name, term.balanced)

    def add_indicators(self) -> None:
        design = self.design
        for gap in self.gaps:
            self.add(f"{design.names[gap]}={MISSING}", design.terms[gap], self.balanced[gap])
        design.gaps, design.fills = np.array(self.gaps, int), np.zeros(len(self.gaps))


def unused_name(name: str, used: Container[str]) -> str:
    """A feature's name, numbered if another already has it."""
    copies = (f"{name} ({copy})" for copy in itertools.count(2))
    return next(free for free in itertools.chain([name], copies) if free not in used)
