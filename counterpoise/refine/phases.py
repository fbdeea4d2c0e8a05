"""The search as phases of a study: a scan for the sample, and up to two of every row."""

import itertools
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.kernel import Group
from counterpoise.data.kernel.expansion import is_large
from counterpoise.methods import Fitted, Plan
from counterpoise.refine import census
from counterpoise.refine.added import design_with
from counterpoise.refine.arm_sample import SearchScope
from counterpoise.refine.candidates import Families
from counterpoise.refine.formulas import Formulas
from counterpoise.refine.poor_overlap import PoorOverlap
from counterpoise.refine.sample import SampledRows, SampleRequest
from counterpoise.refine.search import LARGEST, ArmSearch
from counterpoise.refine.strata import FittedGroup
from counterpoise.scan.loop import Phase, Scan
from counterpoise.scan.merging import merge

_MOST_SEARCHED = 600  # features
_SAMPLED_CELLS, _FEWEST_SAMPLED, _MOST_SAMPLED = 2_000_000, 3_000, 16_000  # in each of two arms
_LARGE_GROUPS, _LARGE_SHARE = 4, 0.1
_SUSPECTS, _SUSPECT_BAR = 4, 5.0  # covariates that the screen of every row passes on
_MATERIAL = 0.1  # standard errors by which features must move an estimate, to be added
_MOST_IN_ARM, _MOST_IF_COSTLY = 100, 30
_PASSES, _PASSES_BEFORE_CENSUS = 12, 4
_CENSUSES = 2


def start(fitted: Fitted) -> Phase | Plan:
    """Ends with the plan, whose design has any features to add. They have no moments yet."""
    plan = fitted.plan
    weights = {group: method.weights() for group, method in fitted.methods.items()}
    masses = {group: plan.sample(group).mass(plan.estimand.population) for group in weights}
    total = sum(masses.values())
    largest = sorted(masses, key=lambda group: -masses[group])[:_LARGE_GROUPS]
    large = [g for g in largest if _LARGE_SHARE * total <= masses[g] and len(masses) > 1]
    groups = {
        group: FittedGroup(
            weights[group],
            mass / total,
            mass,
            plan.estimand,
            large.index(group) if group in large else -1,
        )
        for group, mass in masses.items()
    }
    features = _searched_features(plan, groups)
    return SamplePhase(plan, groups, features) if len(features) else plan


def _searched_features(plan: Plan, groups: dict[Group, FittedGroup]) -> Array:
    """Those that are balanced and vary. Of very many, those that count most in an index."""
    design, sample = plan.design, plan.sample(*groups)
    usable = design.balanced & ~sample.pooled(plan.estimand.arms).constant
    usable &= (sample.scaler.scale < LARGEST) & (sample.scaler.scale > 1 / LARGEST)
    for category in filter(is_large, design.categories):
        usable[category.features] = False
    if usable.sum() <= _MOST_SEARCHED:
        return np.flatnonzero(usable)
    slopes = _slopes(groups, plan.estimand.fitted[0], None)
    sizes = np.abs(np.array([*slopes.values(), 1 / sample.scaler.scale])) * sample.scaler.scale
    sizes = (sizes / np.linalg.norm(sizes, axis=1, keepdims=True).clip(1e-300)).max(axis=0)
    return np.sort(np.argsort(-(sizes.round(4) + usable), kind="stable")[:_MOST_SEARCHED])


def _slopes(
    groups: dict[Group, FittedGroup], arm: int, stratum: int | None
) -> dict[int | None, Array]:
    """Of an arm's indices, averaged over the groups of a stratum."""
    within = [group for group in groups.values() if stratum in (None, group.stratum)]
    total = sum(group.share for group in within)
    parts = (
        {name: own * (group.share / total) for name, own in group.weights.indices(arm).items()}
        for group in within
    )
    return dict(reduce(merge, parts))


@dataclass
class SamplePhase(Phase):
    """Draws the sample, and searches it."""

    plan: Plan
    groups: dict[Group, FittedGroup]
    features: Array  # that are searched
    doing = "looking for features to add"

    @cached_property
    def shares(self) -> dict[int, float]:
        """Of each arm's rows."""
        totals, lines = self.plan.sample(*self.groups).totals, len(self.plan.roles.outcomes)
        rows = _SAMPLED_CELLS / (len(self.features) + 2 * lines)
        rows = np.clip(rows, _FEWEST_SAMPLED, _MOST_SAMPLED) * max(2 / len(totals), 0.25)
        if all(own.rows <= 2 * rows for own in totals.values()):
            return dict.fromkeys(totals, 1.0)
        return {arm: min(float(rows / own.rows), 1.0) for arm, own in totals.items()}

    def scan(self) -> Scan:
        plan, shares = self.plan, self.shares
        request = SampleRequest(
            plan.design, self.groups, tuple(shares), self.features, shares, plan.settings.seed
        )
        return Scan(request, plan.profile.shards)

    def advance(self, sums: list[SampledRows]) -> Phase | Plan:
        strata = sorted({group.stratum for group in self.groups.values()} - {-1})
        pairs = itertools.product([None, *strata], self.plan.estimand.fitted)
        search = CensusPhase(
            self.plan,
            self.groups,
            self.features,
            SampledRows.joined(sums),
            Formulas(self.plan.design.names),
            [self._scope(arm, stratum) for stratum, arm in pairs],
        )
        known, whole = Families(), min(self.shares.values()) == 1 or not search.searches
        for own in search.searches:
            own.run(known, _PASSES if whole else _PASSES_BEFORE_CENSUS)
            known |= own.scope.chosen
        return search.conclude() if whole else search.listed()

    def _scope(self, arm: int, stratum: int | None) -> SearchScope:
        plan, slopes = self.plan, _slopes(self.groups, arm, stratum)
        of = f" ({plan.estimand.names[arm]})" if len(plan.estimand.fitted) > 1 else ""
        labels = [f"predicted {name}{of}" for name in plan.roles.outcomes] + [
            f"selection index{of}"
        ]
        selection = predictions = None
        if slopes:
            lines = np.array(list(slopes.values()))[:, self.features]
            selection, predictions = lines[0], lines[1:]
        deviations = np.sqrt(plan.sample(*self.groups).variance(arm))[self.features]
        most = _MOST_IF_COSTLY if plan.costly_hessians else _MOST_IN_ARM
        return SearchScope(arm, stratum, selection, predictions, labels, deviations, most)


@dataclass
class CensusPhase(Phase):
    """A search that has seen the sample. Each scan tests a short list on every row."""

    plan: Plan
    groups: dict[Group, FittedGroup]
    features: Array
    sample: SampledRows
    formulas: Formulas
    scopes: list[SearchScope]
    fixed: list[int] = field(default_factory=list)  # the lines that the list is tested beside
    families: Families = field(default_factory=dict)  # the list
    centers: Array | None = None  # of both
    arms: dict[int, census.Searched] = field(default_factory=dict)
    scans: int = 0
    doing = "testing features on every row"

    @cached_property
    def searches(self) -> list[ArmSearch]:
        every = (ArmSearch(own, self.sample, self.features, self.formulas) for own in self.scopes)
        return [search for search in every if search.possible]

    def listed(self) -> "CensusPhase":
        length = max(census.LISTED // len(self.searches), census.LISTED // 4)
        if self.scans and self.plan.costly_hessians:
            length //= 2
        lists = [census.short_list(own, length, again=self.scans > 0) for own in self.searches]
        turns = itertools.chain(*itertools.zip_longest(*(own.items() for own in lists)))
        chosen = {n: family for own in self.scopes for n, family in own.chosen.items()}
        self.families = (
            dict(itertools.islice(filter(None, turns), len(chosen) + 2 * census.LISTED)) | chosen
        )
        roots = {root for number in self.families for root in self.formulas.roots(number)}
        linear = {number for own in self.scopes for number in own.fixed}
        self.fixed = sorted(root for root in roots if root in linear or not self.formulas.get(root))
        self.fixed += sorted(n for n in linear - roots if self.formulas.get(n))
        self.centers = self.searches[0].evaluate([*self.fixed, *self.families]).mean(axis=1)
        screened = slice(0 if self.scans else None)
        for own in reversed(self.searches):
            deviations = np.sqrt(np.square(own.residuals).mean(axis=1) + own.fit.variances * 1e-6)
            self.arms[own.scope.arm] = census.Searched(
                self.features[screened], own.means[screened], deviations
            )
        return self

    def scan(self) -> Scan:
        plan, program = self.plan, self.formulas.compile([*self.fixed, *self.families])
        assert self.centers is not None
        request = census.CensusRequest(
            plan.design, self.groups, plan.estimand.arms, program, self.centers, self.arms
        )
        return Scan(request, plan.profile.shards)

    def advance(self, sums: dict[int, dict[int, census.CensusSums]]) -> Phase | Plan:
        self.scans += 1
        tested = {self.formulas.roots(number)[0] for number in self.families}
        further = False
        for search in self.searches:
            scope, whole = search.scope, census.sums_for(search, sums)
            before = set(scope.chosen)
            assert whole.own is not None
            search.lay_out([*self.fixed, *self.families], self.centers)
            search.select(whole.own, self.families | scope.chosen, whole.tails)
            if scope.stratum is None and whole.bends is not None:
                sizes = search.curvature(whole.bends) * ~np.isin(self.features, list(tested))
                worst = np.argsort(-sizes, kind="stable")[:_SUSPECTS]
                scope.suspects = self.features[worst[sizes[worst] > _SUSPECT_BAR]].tolist()
            found = not set(scope.chosen) <= before and np.abs(scope.shifts).max() > 1
            further = further or (found and not self.plan.costly_hessians)
            further = further or (bool(scope.suspects) and len(scope.chosen) < scope.most)
        if not further or self.scans == _CENSUSES:
            return self.conclude()
        for search in self.searches:
            search.admit_suspects()
        return self.listed()

    def conclude(self) -> Plan:
        plan, sample = self.plan, self.plan.sample(*self.groups)
        whole_arms = (search for search in self.searches if search.scope.stratum is None)
        found = (PoorOverlap.find(plan, arm, sample.moments[arm.scope.arm]) for arm in whole_arms)
        overlaps, steps = sorted(filter(None, found), key=lambda overlap: -overlap.share), []
        if any(group.weights.mass is not None for group in self.groups.values()):
            # Such weights choose their own population.
            overlaps, steps = [], [step for overlap in overlaps for step in overlap.steps()]
        for overlap in overlaps:
            if overlap.severe and _is_material(overlap.sample.scope):
                raise overlap.refusal()
        material = (scope.chosen for scope in filter(_is_material, self.scopes))
        turns = itertools.chain(steps, *itertools.zip_longest(*material))
        if numbers := [number for number in turns if number is not None]:
            overall = sample.pooled(plan.estimand.arms)
            design = design_with(numbers, plan.design, overall, self.searches[0])
            plan = replace(plan, design=design)
        return replace(plan, doubts=(*plan.doubts, *(overlap.caveat() for overlap in overlaps[:1])))


def _is_material(scope: SearchScope) -> bool:
    return bool(np.abs(scope.shifts).max(initial=0) > _MATERIAL)
