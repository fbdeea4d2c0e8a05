"""A whole study as one transform, over Arrow tables from anywhere."""

import secrets
from collections.abc import Iterator, Sequence, Sized
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
import pandas as pd
import pyarrow as pa
from apache_beam.transforms.window import GlobalWindows

from counterpoise.data.columns import conform
from counterpoise.data.source import Batch, Source, Split, batch_rows, even_spans
from counterpoise.data.sources.inputs import opened_sources
from counterpoise.errors import InputError
from counterpoise.output.previous import previous_result
from counterpoise.output.publishing import Run
from counterpoise.registry import start_study
from counterpoise.settings.study import StudySettings
from counterpoise.transforms.begin import USUAL_ROUNDS, Begin, require_few_rounds
from counterpoise.transforms.publish import Publish
from counterpoise.transforms.rounds import Rounds, Stage

_MANY_ROWS = 10**8  # the count is not known, so shards are sized as for a large table


class Balance(beam.PTransform):
    """Run a study on a PCollection of Arrow tables, record batches or DataFrames with `schema`.

    It writes the output folder that `settings` names and gives one element, the summary. Elements
    have no order, so the settings need an `id`. The graph holds `rounds` scans; if the study needs
    more, the job fails and publishes nothing.
    """

    def __init__(
        self, settings: StudySettings, schema: pa.Schema, rounds: int = USUAL_ROUNDS
    ) -> None:
        super().__init__()
        require_few_rounds(settings)
        settings.refuse(["query"], "in Balance, which reads its input PCollection")
        if rounds < 1:
            raise InputError(f"rounds cannot be {rounds}: it must be at least 1.")
        self.rounds, self.run = rounds, Run.plan(settings)
        source = _Elements(schema)
        with opened_sources() as others:
            study = start_study(settings, source)
        study.gate = previous_result(settings)
        self._begin = Begin(study, self.run)
        self.run.read_from([source, *others], settings)
        self._schema = source.needed

    def expand(self, tables: beam.PCollection) -> beam.PCollection:
        if not (tables.is_bounded and tables.windowing.is_default()):
            raise InputError("Balance needs a bounded PCollection in the global window.")
        return (
            tables
            | "Batch" >> beam.ParDo(_Gather(self._schema))
            | Stage(tables.pipeline | self._begin, self.run.store)
            | Rounds(self.rounds - 1, self.run.store)
            | Publish(self.run)
        )


class _Elements(Source):
    """Stands for a PCollection while the study is planned, and notes the columns that it needs."""

    rows, ordered = None, False

    def __init__(self, schema: pa.Schema) -> None:
        self.names, self._whole, self.needed = schema.names, schema, schema

    def schema(self, columns: Sequence[str]) -> pa.Schema:
        return pa.schema([(name, self._whole.field(name).type) for name in columns])

    def splits(self, schema: pa.Schema) -> Sequence[Split]:
        self.needed = schema
        return []

    def identity(self) -> dict[str, Any]:
        return {"kind": "pcollection"}


@dataclass
class _Held(Split):
    """Elements are checked as they are staged, where a flaw stops the study in good order."""

    elements: list[Any]
    schema: pa.Schema

    def read(self) -> Iterator[Batch]:
        table = pa.concat_tables(map(self._table, self.elements))
        for span in even_spans(len(table), batch_rows(_MANY_ROWS, len(self.schema))):
            # A random number names the shard. A retry stages it under another, and one is counted.
            yield Batch(table[span].combine_chunks(), secrets.randbits(62))

    def _table(self, element: Any) -> pa.Table:
        if not isinstance(element, pa.Table | pa.RecordBatch | pd.DataFrame):
            raise InputError(
                "Balance takes Arrow tables, record batches or DataFrames, not "
                f"{type(element).__name__}. Gather rows with beam.BatchElements first."
            )
        table = pa.table(element)
        if missing := sorted(set(self.schema.names) - set(table.column_names)):
            raise InputError(f"An element lacks column {missing[0]!r}, which the schema has.")
        return conform(table.select(self.schema.names), self.schema)


class _Gather(beam.DoFn):
    """Small elements are staged together, because every later scan opens each shard."""

    def __init__(self, schema: pa.Schema) -> None:
        self.schema, self.most = schema, batch_rows(_MANY_ROWS, len(schema))

    def start_bundle(self) -> None:
        self.held, self.rows = list[Any](), 0

    def process(self, element: Any) -> Iterator[Any]:
        self.held.append(element)
        self.rows += len(element) if isinstance(element, Sized) else self.most
        if self.rows >= self.most // 2:
            yield self._release()

    def finish_bundle(self) -> Iterator[Any]:
        if self.held:
            yield GlobalWindows.windowed_value(self._release())

    def _release(self) -> _Held:
        held = _Held(self.held, self.schema)
        self.start_bundle()
        return held
