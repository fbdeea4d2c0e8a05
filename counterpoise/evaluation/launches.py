"""The launches that `power` rehearses: sets of a panel's units, and lengths of test."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from counterpoise.arrays import Array
from counterpoise.data import columns
from counterpoise.data.design.column_names import suggestion
from counterpoise.data.sources.inputs import open_source
from counterpoise.errors import InputError
from counterpoise.settings.fields import flag
from counterpoise.settings.power import PowerSettings
from counterpoise.studies.long_form import regroup
from counterpoise.studies.synth import side_tables
from counterpoise.studies.synth.few.detection import Rehearsal
from counterpoise.studies.synth.few.gather import spelled
from counterpoise.studies.synth.few.placebo_errors import FEWEST_DONORS
from counterpoise.studies.synth.untreated import read_untreated

_FEWEST_MATCHED = 4  # periods before a rehearsed test


class Launches:
    """A history, and the sets of its units to rehearse a launch in."""

    def __init__(self, data: Any, settings: PowerSettings) -> None:
        self.settings, self._reading = settings, settings.for_reading()
        source = open_source(data, self._reading)
        self._grids, self._grid, self._covariates = read_untreated(self._reading, source)
        self.identity, self._ids = source.identity(), list(map(spelled, self._grid.ids.to_pylist()))
        self._sets = dict(self._named_sets())
        if (largest := max(map(len, self._sets.values()))) > len(self._ids) - FEWEST_DONORS:
            raise InputError(
                f"A launch in {largest:,} of {len(self._ids):,} units leaves fewer than "
                f"{FEWEST_DONORS} donors."
            )
        periods, longest = len(self._grids.labels), max(settings.test_periods)
        if periods < longest + _FEWEST_MATCHED:
            raise InputError(
                f"Rehearsing a test of {longest} periods takes {longest + _FEWEST_MATCHED} of "
                f"history, and there are {periods}. Add earlier data, or shorten --test-periods."
            )

    def _named_sets(self) -> Iterator[tuple[str, list[int]]]:
        settings = self.settings
        for name, units in (settings.candidates or {}).items():
            yield name, self._positions(units, "candidates")
        found = [] if settings.treated_ids is None else [self._listed("treated_ids")]
        for size in settings.size or ():
            everyone = settings.eligible_ids is None
            pool = list(range(len(self._ids))) if everyone else self._listed("eligible_ids")
            if size > len(pool):
                raise InputError(
                    f"--size {size} is more than the {len(pool):,} units to choose from."
                )
            found += _some_sets(pool, size, settings.sets, settings.seed)
        yield from (("+".join(self._ids[i] for i in units), units) for units in found)

    def _listed(self, setting: str) -> list[int]:
        unit = self._grids.layout.unit
        source = side_tables.open_table(getattr(self.settings, setting), setting, self._reading)
        column = side_tables.id_column(source, unit, setting)
        if column != unit and column in self._ids:
            raise InputError(
                f"{flag(setting)} seems to have no header: its first line, {column!r}, is a unit "
                f"of the panel. Start the file with a line that says {unit}."
            )
        splits = source.splits(source.schema([column]))
        batches = (batch for split in splits for batch in regroup.batches(split))
        units = [key for batch in batches for key in columns.keys(batch.table[column]).to_pylist()]
        if not units:
            raise InputError(f"{flag(setting)} has no rows.")
        return self._positions(list(map(spelled, units)), setting)

    def _positions(self, units: list[str], setting: str) -> list[int]:
        known = {unit: i for i, unit in enumerate(self._ids)}
        for unit in units:
            if unit not in known:
                advice = suggestion(unit, self._ids)
                raise InputError(f"{flag(setting)}: no unit of the panel is {unit!r}. {advice}")
        return sorted({known[unit] for unit in units})

    def table(self) -> pd.DataFrame:
        """A row for each metric, length of test and set, ranked within the first two."""
        metrics, parts = self._grids.layout.roles.outcomes, []
        sizes = sorted({len(units) for units in self._sets.values()})
        for metric, values in zip(metrics, self._grid.values, strict=True):
            for periods in self.settings.test_periods:
                found = pd.concat([self._rehearsed(values, periods, size) for size in sizes])
                has_lifts = found["detectable_lift"].notna().all()
                ranked_by = "detectable_lift" if has_lifts else "detectable_effect"
                found = found.sort_values(ranked_by, kind="stable")
                ranks = 1 + np.arange(len(found))
                labels = {"outcome": metric, "test_periods": periods, "rank": ranks}
                parts.append(found.assign(**labels)[[*labels, *found.columns]])
        return pd.concat(parts, ignore_index=True)

    def _rehearsed(self, values: Array, periods: int, size: int) -> pd.DataFrame:
        settings = self.settings
        sets = {name: units for name, units in self._sets.items() if len(units) == size}
        before = values[:-periods][-(settings.match_periods or len(values)) :]
        rehearsal = Rehearsal.of(
            settings.method,
            before.T,
            values[-periods:].T,
            self._covariates.T,
            np.array(list(sets.values())),
            settings.seed,
        )
        effect = rehearsal.detectable(settings.power, settings.level)
        baseline = np.where(rehearsal.baseline > 0, rehearsal.baseline, np.nan)
        found = {
            "set": list(sets),
            "size": size,
            "detectable_lift": effect / baseline,
            "detectable_effect": effect,
            "baseline": rehearsal.baseline,
            "std_error_per_period": rehearsal.error,
        }
        if settings.lift is not None:
            chance = rehearsal.chance(settings.lift * rehearsal.baseline, settings.level)
            found["power"] = np.where(np.isnan(baseline), np.nan, chance)
        return pd.DataFrame(found)


def _some_sets(pool: list[int], size: int, most: int, seed: int) -> list[list[int]]:
    """All of them, or a random choice."""
    if math.comb(len(pool), size) <= most:
        return list(map(list, itertools.combinations(pool, size)))
    rng, found = np.random.default_rng([seed, size]), set[tuple[int, ...]]()
    while len(found) < most:
        found.add(tuple(sorted(rng.choice(pool, size, replace=False).tolist())))
    return list(map(list, sorted(found)))
