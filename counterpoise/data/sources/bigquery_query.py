"""The rows of a query, a view or an external table, which must be copied before they are read."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

import pyarrow as pa

from counterpoise.data.sources.bigquery_client import Connection, best_effort, quoted
from counterpoise.errors import InputError

# Strings, quoted names and comments: a semicolon in one of these ends no statement.
_QUOTED = re.compile(
    r"""(\'\'\'|\"\"\"|['"`])(?:\\.|[^\\])*?\1|(?:--|#)[^\n]*|/\*.*?\*/""", re.DOTALL
)
_RECURSIVE = re.compile(r"[\s(]*WITH\s+RECURSIVE\b", re.IGNORECASE)
_PROTECTED = re.compile(r"protected by policy tag .*? on columns? ((?:[\w.:-]+(?:, )?)+)")
_KEPT_FOR = timedelta(hours=12)  # twice the life of a read session
_ARROW_TYPES = {  # as the Storage Read API sends them. The rest come as text.
    "INTEGER": pa.int64(),
    "INT64": pa.int64(),
    "FLOAT": pa.float64(),
    "FLOAT64": pa.float64(),
    "BOOLEAN": pa.bool_(),
    "BOOL": pa.bool_(),
    "NUMERIC": pa.decimal128(38, 9),
    "BIGNUMERIC": pa.decimal256(76, 38),
    "BYTES": pa.binary(),
    "DATE": pa.date32(),
    "TIME": pa.time64("us"),
    "DATETIME": pa.timestamp("us"),
    "TIMESTAMP": pa.timestamp("us", "UTC"),
    "INTERVAL": pa.month_day_nano_interval(),
}


@dataclass
class QueryRows:
    """Rows that SQL gives. Their columns are known for free, and only `copy` runs the query."""

    connection: Connection
    rows: str  # what follows FROM, or a query of its own if it is `whole`
    dataset: str  # for the copy: a new one, of this run's own
    whole: bool = False
    location: str | None = None
    types: dict[str, pa.DataType] = field(default_factory=dict)
    protected: list[str] = field(default_factory=list)  # columns that this user may not read
    _copies: dict[frozenset[str], Any] = field(default_factory=dict)

    @classmethod
    def of_query(cls, connection: Connection, query: str, dataset: str) -> "QueryRows":
        """As a subquery it can only read, and BigQuery skips the columns that are not selected.

        A recursive query must stay at the top level, where its first words show that it only reads.
        """
        bare = _QUOTED.sub(lambda found: " " * len(found[0]), query)
        statement, _, rest = bare.partition(";")
        if rest.strip():
            raise InputError("--query must be one SELECT statement, not a script.")
        query, whole = query[: len(statement)], bool(_RECURSIVE.match(bare))
        return cls(connection, query if whole else f"(\n{query}\n)", dataset, whole)

    def describe(self) -> None:
        """A column under a policy tag stops the study only if the study uses it."""
        from google.api_core.exceptions import BadRequest, Forbidden

        while True:
            without = (
                f" EXCEPT ({', '.join(map(quoted, self.protected))})" if self.protected else ""
            )
            try:
                trial = self.connection.dry_run(self._select(f"*{without}"))
                break
            except Forbidden as error:
                listed = ", ".join(_PROTECTED.findall(str(error))).split(", ")
                names = {name.rstrip(".").rpartition(".")[2] for name in listed}
                if not (new := names - {"", *self.protected}):
                    raise
                self.protected, refusal = self.protected + sorted(new), error
            except BadRequest:
                if self.protected:  # the query renames them, so they cannot be left out by name
                    raise refusal from None
                raise
        self.location = trial.location
        self.types = {column.name: _arrow_type(column) for column in trial.schema}

    def copy(self, columns: Sequence[str]) -> Any:
        """A table that has these columns, and expires."""
        for held, table in self._copies.items():
            if held.issuperset(columns):
                return table
        self.connection.with_retries(self._create_dataset)
        name = f"{self.dataset}.rows_{len(self._copies)}"
        select = self._select(", ".join(map(quoted, columns)))
        self.connection.query(f"CREATE OR REPLACE TABLE {quoted(name)} AS {select}", self.location)
        table = self.connection.client.get_table(name, retry=self.connection.retry)
        self._copies[frozenset(self.types if self.whole else columns)] = table
        return table

    def _select(self, columns: str) -> str:
        return self.rows if self.whole else f"SELECT {columns} FROM {self.rows}"

    def _create_dataset(self) -> None:
        from google.cloud.bigquery import Dataset

        client = self.connection.client
        retry = self.connection.retry
        dataset = Dataset(self.dataset)
        dataset.location = self.location
        dataset.default_table_expiration_ms = _KEPT_FOR // timedelta(milliseconds=1)
        dataset = client.create_dataset(dataset, exists_ok=True, retry=retry)
        # By default a project's viewers and editors can read a new dataset. Leave only its creator.
        dataset.access_entries = [
            entry for entry in dataset.access_entries if entry.entity_type != "specialGroup"
        ]
        client.update_dataset(dataset, ["access_entries"], retry=retry)


def drop_dataset(connection: Connection, name: str) -> None:
    with best_effort(f"The temporary dataset {name} cannot be removed"):
        connection.client.delete_dataset(
            name, delete_contents=True, not_found_ok=True, retry=connection.retry
        )


def every_partition(table: Any) -> str:
    """A filter that keeps all rows, if the table refuses to be read without one."""
    external = table.external_data_configuration
    hive = external and external.hive_partitioning
    partitioning = table.time_partitioning or table.range_partitioning
    if hive and hive.require_partition_filter:
        column = quoted(hive.to_api_repr()["fields"][0])
    elif partitioning and table.require_partition_filter:
        column = quoted(partitioning.field) if partitioning.field else "_PARTITIONTIME"
    else:
        return ""
    return f"{column} IS NULL OR {column} IS NOT NULL"


def _arrow_type(column: Any) -> pa.DataType:
    if column.fields:
        kind = pa.struct([(inner.name, _arrow_type(inner)) for inner in column.fields])
    else:
        kind = _ARROW_TYPES.get(column.field_type, pa.string())
    return pa.list_(kind) if column.mode == "REPEATED" else kind
