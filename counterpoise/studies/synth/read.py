"""The first scan of `synth`: read the panel and its side tables, and shuffle them all by unit."""

from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from counterpoise.arrays import Array
from counterpoise.data import columns
from counterpoise.data.design.treatment import check_treatment, treated_rows
from counterpoise.data.kernel import hash_keys
from counterpoise.data.source import Batch, Source
from counterpoise.errors import InputError
from counterpoise.methods.calibration import warm_start
from counterpoise.scan.loop import Phase, Request, Scan
from counterpoise.scan.merging import Largest, merge
from counterpoise.scan.store import Store
from counterpoise.settings.fields import flag
from counterpoise.settings.synth import TABLES, SynthSettings
from counterpoise.studies.long_form import regroup
from counterpoise.studies.long_form.clock import Clock
from counterpoise.studies.synth import side_tables
from counterpoise.studies.synth.layout import ATTRIBUTES, PANEL, TEXTS, Layout

_TREATMENT_VALUES_KEPT = 8
_MOST_TIMES = 40_000


def start(settings: SynthSettings, source: Source) -> Phase:
    given = [name for name in TABLES if getattr(settings, name) is not None]
    others = {
        name: side_tables.open_table(getattr(settings, name), name, settings) for name in given
    }
    layout = Layout.of(settings, source, others.get(ATTRIBUTES))
    schema = source.schema(layout.panel_columns)
    tasks: list[Any] = list(source.splits(schema))
    keys, identity = {PANEL: layout.unit}, source.identity()
    ids, headers = columns.keys(pa.array([], schema.field(layout.unit).type)), {}
    for name, other in others.items():
        keys[name] = side_tables.id_column(other, layout.unit, name)
        headers[name] = side_tables.header_as_id(other, layout.unit, keys[name], ids.type)
        own = other.schema([keys[name], *layout.attributes.get(name, [])])
        tasks += [(name, split) for split in other.splits(own)]
        identity = identity | {name: other.identity()}
    buckets = regroup.bucket_count(source.rows, len(schema))
    request = PanelShuffle(layout, keys, ids, headers, buckets)
    return PanelReadPhase(request, tasks, identity, warm_start.load(settings.warm_start))


@dataclass
class DistinctTimes:
    """A panel's times in order, or only the first and the last if they are too many."""

    ticks: Array
    whole: bool = True

    @classmethod
    def of(cls, ticks: Array, *, whole: bool = True) -> "DistinctTimes":
        distinct = pd.unique(ticks)
        if whole and len(distinct) <= _MOST_TIMES:
            return cls(np.sort(distinct))
        return cls(np.array([distinct.min(), distinct.max()]), whole=False)

    def merge(self, other: "DistinctTimes") -> "DistinctTimes":
        return self.of(np.append(self.ticks, other.ticks), whole=self.whole and other.whole)


@dataclass
class PanelSums:
    """What reading a panel found: its rows, times and treatment values."""

    rows: dict[str, int] = field(default_factory=dict)  # by table
    names: dict[str, list[str]] = field(default_factory=dict)  # in the store, by table
    times: DistinctTimes | None = None
    clocks: dict[Clock, int] = field(default_factory=dict)  # what the times were read by
    earliest_on: Largest | None = None  # minus the first time at which the treatment is on
    treatment: dict[str, int] = field(default_factory=dict)


@dataclass
class PanelShuffle(Request):
    """Its tasks are the panel's splits or batches, and side tables' names with their splits."""

    layout: Layout
    keys: dict[str, str]  # each table's id column
    ids: pa.Array  # empty: the type of the panel's ids, which the other tables' take
    headers: dict[str, pa.Array | None]  # by side table: its header, if that could be an id
    buckets: int

    def measure(self, task: Any, store: Store) -> PanelSums | None:
        table, split = task if isinstance(task, tuple) else (PANEL, task)
        return reduce(merge, (self._scatter(table, b, store) for b in regroup.batches(split)), None)

    def _scatter(self, table: str, batch: Batch, store: Store) -> PanelSums:
        name = f"{table}-{batch.first_row}"
        found = PanelSums({table: len(batch.table)}, {table: [name]})
        units = self._units(batch.table[self.keys[table]], table)
        hashes, rows = hash_keys(units), {"unit": units}
        described = self.layout.attributes.get(table, [])
        values = {name: columns.keys(batch.table[name]) for name in described}
        texts = {f"@{own}": values.pop(own) for own in self.layout.texts if table == PANEL}
        rows |= {f"@{own}": column for own, column in values.items()}
        if table == PANEL:
            self._check_headers(units)
            rows |= self._observations(batch.table, found)
        if texts:
            own = pa.record_batch({"unit": units, "time": rows["time"]} | texts)
            news = _news(own)
            store.scatter(f"{TEXTS}-{name}", own.filter(news), hashes[news], self.buckets)
        store.scatter(name, pa.record_batch(rows), hashes, self.buckets)
        return found

    def _units(self, column: columns.Column, table: str) -> pa.Array:
        units, kind = columns.keys(column), self.ids.type
        where = "the panel" if table == PANEL else flag(table)
        if units.null_count:
            raise InputError(f"The unit {self.keys[table]!r} is null in {where}. Drop those rows.")
        if pa.types.is_floating(units.type):
            exact = 2**24 if columns.value_type(column.type) == pa.float32() else 2**53
            if pc.max(pc.abs(units)).as_py() >= exact:
                raise InputError(
                    f"The ids in {where} are floating-point numbers too large to be exact. Save "
                    "them as integers or text."
                )
        if units.type == kind:
            return units
        try:
            if pa.types.is_floating(units.type) or pa.types.is_decimal(units.type):
                units = units.cast(pa.uint64() if kind == pa.uint64() else pa.int64())
            return units.cast(kind)
        except pa.ArrowException as error:
            raise InputError(
                f"{where} has an id that cannot be in the panel, whose ids are {kind}: {error}"
            ) from None

    def _check_headers(self, units: pa.Array) -> None:
        for table, header in self.headers.items():
            if header is not None and pc.is_in(units, header).true_count:
                raise InputError(
                    f"{flag(table)} seems to have no header: its first line, "
                    f"{self.keys[table]!r}, is a unit of the panel. Start the file with a line "
                    f"that says {self.layout.unit}."
                )

    def _observations(self, table: pa.Table, found: PanelSums) -> dict[str, Array]:
        roles, column = self.layout.roles, table[self.layout.clock.column]
        clock = self.layout.clock.fitted_to(column)
        times, untimed = clock.ticks(column)
        if untimed.any():
            raise InputError(f"The time {clock.column!r} has nulls. Drop those rows.")
        found.times, found.clocks, rows = DistinctTimes.of(times), {clock: 1}, {"time": times}
        for line, name in enumerate(roles.outcomes):
            rows[str(line)] = regroup.narrowed(columns.numbers(name, table[name]))
        if roles.treatment is not None:
            treated_value = self.layout.settings.treated_value
            on, counts = treated_rows(roles.treatment, table[roles.treatment], treated_value)
            rows["on"] = on.astype(np.uint8)
            found.earliest_on = Largest(-times[on].min()) if on.any() else None
            found.treatment = dict(counts.most_common(_TREATMENT_VALUES_KEPT))
        return rows


def _news(rows: pa.RecordBatch) -> Array:
    """The rows that do not just repeat the one before at a later time."""
    times = rows["time"].to_numpy()
    news = np.append(True, times[1:] < times[:-1])
    for column in rows.drop_columns("time").columns:
        news[1:] |= differs(column[1:], column[:-1])
    return news


def differs(left: pa.Array, right: pa.Array) -> Array:
    """Elementwise. Two nulls are alike."""
    if pa.types.is_null(left.type):
        return np.zeros(len(left), bool)
    one_null = pc.xor(left.is_null(), right.is_null())
    return np.asarray(pc.coalesce(pc.not_equal(left, right), one_null))


@dataclass
class PanelReadPhase(Phase):
    """Reads the panel and shuffles it by unit."""

    request: PanelShuffle
    tasks: list[Any]
    identity: dict[str, Any]
    warm: pa.Table | None
    panel: PanelSums | None = None  # if it came as batches, in a scan that ran no tasks
    doing = "reading the panel"

    def scan(self) -> Scan:
        return Scan(self.request, self.tasks)

    def advance(self, sums: PanelSums | None) -> "Phase | Shuffled":
        layout, found = self.request.layout, merge(self.panel, sums) or PanelSums()
        only_side_tables = self.tasks and all(isinstance(task, tuple) for task in self.tasks)
        if only_side_tables and self.panel is None and PANEL in found.rows:
            self.panel = found
            return self
        for table in self.request.keys:
            if table not in found.rows:
                raise InputError(f"{'The input' if table == PANEL else flag(table)} has no rows.")
        if layout.roles.treatment is not None:
            check_treatment(layout.roles.treatment, found.treatment, layout.settings.treated_value)
        if len(found.clocks) > 1:
            raise InputError(
                f"The times in {layout.clock.column!r} are written in several ways. Use one."
            )
        names = {table: sorted(own) for table, own in found.names.items()}
        cells = found.rows[PANEL] * len(layout.panel_columns)
        runs = regroup.runs_of(self.request.buckets, cells)
        return Shuffled(layout, names, runs, found, self.identity, self.warm)


@dataclass(frozen=True)
class Shuffled:
    """A panel in the store, in buckets that hold their units whole."""

    layout: Layout
    names: dict[str, list[str]]  # what each table scattered
    runs: list[tuple[int, int]]  # of buckets, each one task
    found: PanelSums
    identity: dict[str, Any]
    warm: pa.Table | None

    @property
    def rows(self) -> int:
        return self.found.rows[PANEL]

    def table(self, name: str, run: tuple[int, int], store: Store) -> regroup.BucketRows:
        names = (
            [f"{TEXTS}-{own}" for own in self.names[PANEL]] if name == TEXTS else self.names[name]
        )
        return regroup.BucketRows.of(store, names, run)
