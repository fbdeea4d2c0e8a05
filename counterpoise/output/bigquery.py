"""A run's weights, estimates and balance as BigQuery tables, with one run for each date.

Each is loaded from Parquet into a table of its own that expires. One transaction then replaces the
date's rows in each, so a reader sees one whole run, and doing it all again does no harm.
BigQuery cancels one of two transactions on a table, even for different dates, so it is repeated.
"""

import tempfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import partial
from typing import Any
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq

from counterpoise.data.sources.bigquery_client import (
    SCHEME,
    Connection,
    best_effort,
    quoted,
    reported,
)
from counterpoise.errors import InputError
from counterpoise.files import is_local, read_parquet, writing
from counterpoise.output.bigquery_schema import (
    STAMPS,
    Types,
    bigquery_type,
    check_names,
    loadable_type,
    schema_fields,
    with_stable_types,
)
from counterpoise.output.ownership import weight_parts, weights_suffix
from counterpoise.output.tables import estimates_table
from counterpoise.results import Findings
from counterpoise.settings.running import RunSettings

_TABLES = ("weights", "estimates", "balance", "curve")
_SPELLINGS = {"INTEGER": "INT64", "FLOAT": "FLOAT64", "BOOLEAN": "BOOL"}
_KEPT_FOR = timedelta(hours=12)


@dataclass
class Dataset:
    """The BigQuery dataset that a run's tables go to."""

    connection: Connection
    name: str  # project.dataset
    day: str

    @classmethod
    def checked(cls, settings: RunSettings) -> "Dataset":
        """Find what would stop the tables from being written, before the study runs."""
        project, _, name = str(settings.output_dataset).removeprefix(SCHEME).rpartition(".")
        connection = Connection.of(settings, project)
        day = settings.run_date or datetime.now(UTC).date().isoformat()
        dataset = cls(connection, f"{project or connection.project}.{name}", day)
        beside = [f"weight_{method}" for method in getattr(settings, "methods", ())]
        for key in filter(None, (getattr(settings, role, None) for role in ("id", "unit"))):
            check_names([*(beside or ["weight"]), "treated", "arm", key])
        with reported(f"--output-dataset {dataset.name} cannot be used"):
            connection.client.get_dataset(dataset.name, retry=connection.retry)
            present = [table for table in _TABLES if dataset._columns(table)]
            may_replace = settings.run_date or settings.overwrite
            if not may_replace and any(map(dataset._has_day, present)):
                raise InputError(
                    f"{dataset.name} already has a run for today, {day}. Pass --overwrite or "
                    "--run-date to replace it."
                )
            with ExitStack() as drafts:  # nothing short of doing it shows that tables may be made
                dataset._draft(drafts, STAMPS)
            for table in present:
                connection.dry_run(f"{dataset._delete(table)} AND FALSE")
        return dataset

    def write(self, run: str, findings: Findings, weights: str) -> None:
        """Replace the date's rows with this run's. `weights` is the folder of its parts."""
        small = {"estimates": estimates_table(findings.summary)}
        small |= {name: table for name, table in findings.tables.items() if name in _TABLES}
        with reported(f"{self.name} cannot be written"), ExitStack() as drafts:
            loaded = {name: self._load_small(drafts, table) for name, table in small.items()}
            if parts := [f"{weights}/{n}" for n in weight_parts(weights, run)]:
                loaded["weights"] = self._load_weights(
                    drafts, f"{weights}/part-*{weights_suffix(run)}", parts
                )
            statements = [
                self._delete(table)
                for table in _TABLES
                if self._prepare(table, loaded[table][1] if table in loaded else None)
            ]
            for table, (draft, types) in loaded.items():
                columns = ", ".join(map(quoted, types))
                statements.append(
                    f"INSERT INTO {self._quoted(table)} (run_date, run_id, {columns}) "
                    f"SELECT {self._date}, '{bytes.fromhex(run).hex()}', {columns} "
                    f"FROM {quoted(draft)}"
                )
            self.connection.query(
                ";\n".join(["BEGIN TRANSACTION", *statements, "COMMIT TRANSACTION"])
            )

    @property
    def _date(self) -> str:
        return f"DATE '{date.fromisoformat(self.day)}'"

    def _quoted(self, table: str) -> str:
        return quoted(f"{self.name}.{table}")

    def _delete(self, table: str) -> str:
        return f"DELETE FROM {self._quoted(table)} WHERE run_date = {self._date}"

    def _has_day(self, table: str) -> bool:
        select = f"SELECT 1 AS found FROM {self._quoted(table)} WHERE run_date = {self._date}"
        return bool(self.connection.query(f"{select} LIMIT 1"))

    def _columns(self, table: str) -> Types:
        """Those of one of our tables, or none if it does not exist."""
        from google.api_core.exceptions import NotFound

        try:
            found = self.connection.client.get_table(f"{self.name}.{table}", self.connection.retry)
        except NotFound:
            return {}
        types = {f.name.lower(): _SPELLINGS.get(f.field_type, f.field_type) for f in found.schema}
        if not STAMPS.items() <= types.items():
            raise InputError(
                f"{self.name}.{table} is not a table of results: it lacks run_date or run_id. "
                "Choose another --output-dataset."
            )
        return types

    def _prepare(self, table: str, types: Types | None) -> bool:
        """Make the table able to hold these columns, and say whether it exists."""
        from google.cloud.bigquery import Table, TimePartitioning

        known = self._columns(table)
        if types is None:
            return bool(known)
        if not known:
            new = Table(f"{self.name}.{table}", schema_fields(STAMPS | types))
            new.time_partitioning = TimePartitioning(field="run_date")
            self.connection.client.create_table(new, exists_ok=True, retry=self.connection.retry)
            known = self._columns(table)  # another date's run may have made it first
        for name, kind in types.items():
            held = known.get(name.lower(), kind)
            if held != kind and (table == "weights" or (kind, held) != ("INT64", "FLOAT64")):
                raise InputError(
                    f"Column {name!r} is {held} in {self.name}.{table}, but {kind} "
                    "in this run. Choose another --output-dataset."
                )
        for name, kind in types.items():
            if name.lower() not in known:
                change = f"ADD COLUMN IF NOT EXISTS {quoted(name)} {kind}"
                self.connection.query(f"ALTER TABLE {self._quoted(table)} {change}")
        return True

    def _draft(self, drafts: ExitStack, types: Types) -> str:
        from google.cloud.bigquery import Table

        draft = Table(name := f"{self.name}._counterpoise_{uuid4().hex}", schema_fields(types))
        draft.expires = datetime.now(UTC) + _KEPT_FOR
        self.connection.client.create_table(draft, exists_ok=True, retry=self.connection.retry)
        drafts.callback(self._drop, name)
        return name

    def _drop(self, table: str) -> None:
        with best_effort(f"The temporary table {table} cannot be removed"):
            self.connection.client.delete_table(table, self.connection.retry, not_found_ok=True)

    def _load(
        self, drafts: ExitStack, schema: pa.Schema, start: Callable[[str, Any], Any]
    ) -> tuple[str, Types]:
        from google.cloud.bigquery import LoadJobConfig

        check_names(schema.names)
        types = {field.name: bigquery_type(field) for field in schema}
        name = self._draft(drafts, types)
        config = LoadJobConfig(
            source_format="PARQUET", schema=schema_fields(types), write_disposition="WRITE_TRUNCATE"
        )
        self.connection.with_retries(
            lambda: start(name, config).result(retry=self.connection.retry)
        )
        return name, types

    def _load_small(self, drafts: ExitStack, table: pa.Table) -> tuple[str, Types]:
        stable = with_stable_types(table)
        return self._load(drafts, stable.schema, partial(self._upload, lambda: [stable]))

    def _load_weights(self, drafts: ExitStack, pattern: str, parts: list[str]) -> tuple[str, Types]:
        """From a bucket BigQuery fetches the files itself, unless a column must change its type."""
        stored = read_parquet(parts[0]).schema
        schema = pa.schema([(field.name, loadable_type(field, parts)) for field in stored])

        def load_stored(table: str, config: Any) -> Any:
            client, retry = self.connection.client, self.connection.retry
            return client.load_table_from_uri(pattern, table, job_config=config, retry=retry)

        if schema == stored and not is_local(pattern):
            return self._load(drafts, schema, load_stored)
        cast = partial(self._upload, lambda: (read_parquet(part).cast(schema) for part in parts))
        return self._load(drafts, schema, cast)

    def _upload(self, tables: Callable[[], Iterable[pa.Table]], table: str, config: Any) -> Any:
        """As one file, because a table may have only so many load jobs a day."""
        first = next(parts := iter(tables()))
        with tempfile.TemporaryFile() as file:
            with writing(tempfile.gettempdir()), pq.ParquetWriter(file, first.schema) as writer:
                writer.write_table(first)
                for part in parts:
                    writer.write_table(part)
            return self.connection.client.load_table_from_file(
                file, table, rewind=True, num_retries=0, job_config=config
            )
