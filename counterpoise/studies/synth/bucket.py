"""The units of some buckets: who was treated and when, their attributes, and their metrics."""

import shlex
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from counterpoise.arrays import Array
from counterpoise.data import columns
from counterpoise.errors import InputError
from counterpoise.scan.merging import merge
from counterpoise.scan.store import Store
from counterpoise.studies.long_form.regroup import ranked
from counterpoise.studies.synth.layout import ATTRIBUTES, DONOR_IDS, PANEL, TREATED_IDS
from counterpoise.studies.synth.read import differs
from counterpoise.studies.synth.timing import Timed, adoption_times


@dataclass
class PanelCounts:
    """What a panel held, for the summary."""

    rows: int = 0
    treated: int = 0
    donors: int = 0  # that are never treated
    unlisted: int = 0  # units of the panel that are in neither list
    absent_donors: int = 0
    filled_unit_periods: int = 0
    filled: dict[str, int] = field(default_factory=dict)  # null metrics


@dataclass
class Objections:
    """Errors whose wording, or whether they are errors at all, depends on the whole panel."""

    switched_off: list[tuple[float, str]] = field(default_factory=list)  # each with its time
    changing: list[str] = field(default_factory=list)  # attributes that had to be averaged
    recorded: dict[str, int] = field(default_factory=dict)  # each metric's values that are not null


class Bucket:
    """The study's units in a run of buckets, in the order of their ids."""

    def __init__(self, timed: Timed, run: tuple[int, int], store: Store) -> None:
        self.timed, self.layout, self.periods = timed, timed.panel.layout, timed.periods
        self.counts, self.objections = PanelCounts(), Objections()
        tables = dict.fromkeys([*timed.panel.names, *self.layout.described])
        self._tables = {table: timed.panel.table(table, run, store) for table in tables}
        self._rows = self._tables[PANEL]
        self._code, self.units = ranked(self._rows.column("unit"))
        moment, distinct = ranked(self._rows.numbers("time"))
        self._moment, self._times = moment, timed.calendar.decoded(distinct.to_numpy())
        period, self.never = self.periods.of(self._times), len(self.periods.labels)
        self._period = period[moment]
        self._used = ((period >= 0) & (period < self.never))[moment]
        self.start = self._starts()  # (units,): each one's first treated period, or `never`
        if DONOR_IDS in self._tables:
            self._keep(self._donors(self._tables[DONOR_IDS].column("unit")) | self.treated)
        self.counts.treated = int(self.treated.sum())
        self.counts.donors = len(self.units) - self.counts.treated

    @property
    def treated(self) -> Array:
        return self.start < self.never

    def id(self, code: Any) -> str:
        return repr(self.units[int(code)].as_py())

    def _starts(self) -> Array:
        if TREATED_IDS in self._tables:
            treated = self._listed(self._tables[TREATED_IDS].column("unit"))
            return np.where(treated, self.periods.start, self.never)
        if not self.layout.settings.treats:
            return np.full(len(self.units), self.never)
        if self.layout.adoption is None:
            return self._switched_on()
        values = self._attribute(self.layout.adoption.column, None)
        times, never = adoption_times(values, self.timed)
        clock, edges = self.timed.calendar.clock, self.periods.edges
        if self.timed.calendar.sums or clock.spelling or clock.frequency:
            start = self.periods.of(times).clip(0, self.never)  # a period is a span, and holds it
        else:
            start = np.searchsorted(edges[:-1], times)
        return np.where(never, self.never, start)

    def _listed(self, ids: pa.Array) -> Array:
        if len(absent := ids.filter(~_among(ids, self.units))):
            raise InputError(
                f"--treated-ids has units absent from the panel, such as {absent[0].as_py()!r}. "
                "Remove them or, if they were idle throughout, give each a row of zeros."
            )
        return _among(self.units, ids)

    def _switched_on(self) -> Array:
        """A column may also just mark the treated, in all their rows, if --start says when."""
        calendar, on, times = self.timed.calendar, self._rows.numbers("on") == 1, self._times
        count = (
            len(times) if calendar.end is None else np.searchsorted(times, calendar.end, "right")
        )
        first_on, last_off = np.full(len(self.units), count), np.full(len(self.units), -1)
        np.minimum.at(first_on, self._code[on], self._moment[on])
        ever = first_on < count
        off = np.flatnonzero(~on & ever[self._code] & (self._moment < count))
        np.maximum.at(last_off, self._code[off], self._moment[off])
        if (last_off >= first_on).any():
            self._note_switching_off(off[self._moment[off] >= first_on[self._code[off]]])
        if self.layout.settings.start is None:
            start = np.append(self.periods.of(times[:count]).clip(0), self.never)[first_on]
            return np.asarray(start)
        off = off[self._moment[off] < first_on[self._code[off]]]
        last_off[:], start = -1, np.searchsorted(times, calendar.origin)
        np.maximum.at(last_off, self._code[off], self._moment[off])
        for code in np.flatnonzero((last_off >= 0) & ((last_off >= start) | (first_on < start))):
            label = calendar.clock.label
            raise InputError(
                f"The treatment {self.layout.roles.treatment!r} switches on at "
                f"{label(times[first_on[code]])} for unit {self.id(code)}, but --start is "
                f"{label(calendar.origin)}. Correct --start or, if units start at different "
                "times, leave it out."
            )
        return np.where(ever, self.periods.start, self.never)

    def _note_switching_off(self, rows: Array) -> None:
        row, clock = rows[self._moment[rows].argmin()], self.timed.calendar.clock
        time = self._times[self._moment[row]].item()
        message = (
            f"The treatment {self.layout.roles.treatment!r} switches off at {clock.label(time)} "
            f"for unit {self.id(self._code[row])}, and later periods would dilute the effect."
        )
        self.objections.switched_off.append((time, message))

    def _donors(self, ids: pa.Array) -> Array:
        donors = _among(self.units, ids)
        if len(both := np.flatnonzero(donors & self.treated)):
            raise InputError(
                f"Unit {self.id(both[0])} is both treated and in --donor-ids. Remove it from one."
            )
        self.counts.absent_donors = len(ids.unique()) - int(donors.sum())
        return donors

    def _keep(self, kept: Array) -> None:
        self.counts.unlisted = int((~kept).sum())
        self._used &= kept[self._code]
        self._code = np.where(kept, kept.cumsum() - 1, -1)[self._code]
        self.units, self.start = self.units.filter(kept), self.start[kept]

    def attributes(self) -> dict[str, pa.Array]:
        """Each unit's values from before its start."""
        periods = self.periods
        until = periods.edges[
            np.full(len(self.units), periods.start) if periods.start else self.start
        ]
        names = {name for own in self.layout.described.values() for name in own}
        used = names.intersection(self.layout.roles.schema.names)
        return {name: self._attribute(name, until) for name in sorted(used)}

    def _attribute(self, name: str, until: Array | None) -> pa.Array:
        """Its earliest value that is not null. With one start for all, numbers are averaged.

        Only times before `until` (units,) count, unless a unit has none.
        """
        (table,) = (table for table, names in self.layout.described.items() if name in names)
        rows, codes = self._tables[table], self._code
        if table != PANEL:
            codes = pc.index_in(rows.column("unit"), self.units).fill_null(-1).to_numpy()
        if not len(self.units):
            return rows.column(f"@{name}")[:0]
        values, any_row = rows.column(f"@{name}"), np.full(len(self.units) + 1, -1)
        any_row[codes] = np.arange(len(codes))  # the last place takes the units that are left out
        if len(lacking := np.flatnonzero(any_row[:-1] < 0)):
            raise InputError(f"Unit {self.id(lacking[0])} has no row in --attributes. Give it one.")
        found = values.take(any_row.clip(0))
        if not (differs(values, found.take(codes % len(found))) & (codes >= 0)).any():
            return found[:-1]
        times = np.zeros(len(codes))
        counted = (codes >= 0) & np.asarray(values.is_valid())
        if table != ATTRIBUTES:
            times = self.timed.calendar.decoded(rows.numbers("time"))
            if until is not None:
                earliest = np.full(len(found), times.max())
                np.minimum.at(earliest, codes, times)
                counted &= (times < until[codes]) | (times == earliest[codes])
        order = np.flatnonzero(counted)
        order = order[np.argsort(times[order], kind="stable")]
        dated = table != ATTRIBUTES and until is not None
        return self._settled(name, values.take(order), codes[order], dated=dated)

    def _settled(self, name: str, values: pa.Array, codes: Array, *, dated: bool) -> pa.Array:
        """One value for each unit, from its values in the order of time."""
        present, at = np.unique(codes, return_index=True)
        first = np.full(len(self.units), -1)
        first[present] = at
        found = values.take(pa.array(first, mask=first < 0))
        changes = np.flatnonzero(differs(values, found.take(codes)))
        staggered = self.layout.settings.own_starts and not self.periods.start
        if not len(changes) or (dated and staggered):
            return found
        code, later = codes[changes[0]], values[changes[0]].as_py()
        message = (
            f"The attribute {name!r} changes within unit {self.id(code)}"
            f"{' before the start' if dated else ''}, from {found[code].as_py()!r} to {later!r}. "
            "Give each unit one value"
        )
        message += " or, to match it in every period, make it one of --metrics." if dated else "."
        if not dated or name not in self.layout.roles.numbers:
            raise InputError(message)
        self.objections.changing.append(message)
        total = np.bincount(codes, columns.numbers(name, values), len(first))
        return pa.array(total / np.bincount(codes, minlength=len(first)).clip(1), mask=first < 0)

    def metrics(self, units: slice) -> Array:
        """(metrics, periods, units). NaN marks a unit's absence, if each has its own start."""
        size, outcomes = units.stop - units.start, self.layout.roles.outcomes
        mask = self._used
        if size < len(self.units):
            mask = mask & (self._code >= units.start) & (self._code < units.stop)
        rows: Any = slice(None) if mask.all() else np.flatnonzero(mask)
        lines = [self._rows.numbers(str(line))[rows] for line in range(len(outcomes))]
        cells = self._period[rows] * size + (self._code[rows] - units.start)
        if self._may_be_absent and (blank := reduce(np.logical_and, map(np.isnan, lines))).any():
            lines, cells = [line[~blank] for line in lines], cells[~blank]
        counts = np.bincount(cells, minlength=self.never * size)
        absent = self._absences(counts, units)
        lines = [self._finite(*own, cells, units) for own in zip(outcomes, lines, strict=True)]
        if self.timed.calendar.sums:
            grid = np.array([np.bincount(cells, line, len(counts)) for line in lines])
        else:
            grid = np.zeros((len(lines), len(counts)), np.result_type(np.float32, *lines))
            for own, line in zip(grid, lines, strict=True):
                own[cells] = line
        if absent is not None:
            grid[:, absent] = np.nan
        return grid.reshape(len(lines), -1, size)

    @property
    def _may_be_absent(self) -> bool:
        settings = self.layout.settings
        return settings.own_starts and not (settings.fill_zero or self.layout.roles.fills)

    def _cell(self, cell: Any, units: slice) -> str:
        period, unit = divmod(int(cell), units.stop - units.start)
        return f"unit {self.id(units.start + unit)} in period {self.periods.labels[period]}"

    def _absences(self, rows: Array, units: slice) -> Array | None:
        """Given the rows in each cell, those that have none and are not to be filled."""
        settings = self.layout.settings
        if settings.period is None and rows.max() > 1:
            clock = self.timed.calendar.clock
            summing = "day, week or month" if clock.dated and not clock.spelling else "1"
            raise InputError(
                f"There are {rows.max():,} duplicate rows for {self._cell(rows.argmax(), units)}. "
                f"Remove the extra ones, or sum them with --period {summing}."
            )
        if not (count := len(rows) - int(np.count_nonzero(rows))):
            return None
        if settings.fill_zero:
            self.counts.filled_unit_periods += count
            return None
        gaps, advice = rows == 0, "If no row means that nothing happened, pass --fill-zero."
        if settings.own_starts:
            present = rows.reshape(self.never, -1) > 0
            inside = (
                np.logical_or.accumulate(present) & np.logical_or.accumulate(present[::-1])[::-1]
            )
            gaps &= inside.ravel() & (not settings.allow_gaps)
            advice += " If the unit was just not observed then, pass --allow-gaps."
        if gaps.any():
            raise InputError(
                f"The panel is missing a row for {self._cell(gaps.argmax(), units)}. {advice}"
            )
        return np.asarray(rows == 0)

    def _finite(self, metric: str, values: Array, cells: Array, units: slice) -> Array:
        recorded, fills = self.objections.recorded, self.layout.roles.fills
        recorded[metric] = recorded.get(metric, 0) + len(values)
        if values.dtype.kind != "f" or np.isfinite(values).all():
            return values
        if len(infinite := cells[np.isinf(values)]):
            raise InputError(
                f"The metric {metric!r} is infinite for {self._cell(infinite[0], units)}."
            )
        nulls = np.isnan(values)
        if metric not in fills and not self.layout.settings.fill_zero:
            raise InputError(
                f"The metric {metric!r} is null for {self._cell(cells[nulls][0], units)}. If a "
                "null means that nothing happened, pass --fill-outcomes "
                f"{shlex.quote(f'{metric}=0')}; --fill-zero fills every metric."
            )
        recorded[metric] -= int(nulls.sum())
        self.counts.filled = merge(self.counts.filled, {metric: int(nulls.sum())})
        return np.where(nulls, fills.get(metric, 0), values.astype(float))


def _among(values: pa.Array, others: pa.Array) -> Array:
    return np.asarray(pc.is_in(values, others))
