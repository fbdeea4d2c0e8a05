"""A BigQuery table, view or query as a source: Arrow streams of one Storage Read API session."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any
from uuid import uuid4

import pyarrow as pa

from counterpoise.data.columns import conform
from counterpoise.data.source import Batch, Source, Split, batch_rows
from counterpoise.data.sources.bigquery_client import SCHEME, Connection, quoted, reported
from counterpoise.data.sources.bigquery_query import QueryRows, drop_dataset, every_partition
from counterpoise.errors import InputError
from counterpoise.settings.running import PROJECT, RunSettings

_TABLE = re.compile(rf"({PROJECT})[.:](\w+)\.([\w\- ]+)")
_PROJECT_IN_QUERY = re.compile(rf"\bFROM\s+`?({PROJECT})`?\.`?\w+`?\.", re.IGNORECASE)
_READABLE = ("TABLE", "SNAPSHOT")
_MOST_STREAMS = 1000  # the service's limit
_ROWS_PER_STREAM = 10**11  # row numbers set aside for each


@dataclass
class StreamSplit(Split):
    """One stream of a read session, cut into batches of `most_rows`.

    A stream gives the same rows in the same order each time, but not in the same messages.
    """

    connection: Connection
    name: str
    schema: pa.Schema  # the session's, whose columns are in the table's order
    first_row: int
    most_rows: int
    wanted: pa.Schema | None = None  # if the columns' types were promised before the session

    def read(self) -> Iterator[Batch]:
        held, count, row = list[pa.RecordBatch](), 0, self.first_row
        for rows in self._messages():
            held.append(rows)
            count += len(rows)
            while count >= self.most_rows:
                table = pa.Table.from_batches(held)
                yield self._batch(table[: self.most_rows], row)
                held = table[self.most_rows :].to_batches()
                count, row = count - self.most_rows, row + self.most_rows
        if count:
            yield self._batch(pa.Table.from_batches(held), row)

    def _batch(self, table: pa.Table, row: int) -> Batch:
        table = table.combine_chunks()
        return Batch(table if self.wanted is None else conform(table, self.wanted), row)

    def _messages(self) -> Iterator[pa.RecordBatch]:
        # After a transient error the client asks again from the row that it had reached.
        with reported("BigQuery stopped sending rows"):
            for message in self.connection.reader.read_rows(self.name):
                if message.row_count:
                    content = pa.py_buffer(message.arrow_record_batch.serialized_record_batch)
                    yield pa.ipc.read_record_batch(content, self.schema)


class BigQuerySource(Source):
    """The table or view at `location`, bq://project.dataset.table, or with None `--query`."""

    ordered = False

    def __init__(self, location: str | None, settings: RunSettings) -> None:
        if settings.bigquery_endpoint and not settings.bigquery_storage_endpoint:
            raise InputError("Reading from an emulator also needs --bigquery-storage-endpoint.")
        self._what = f"{location or '--query'} cannot be read"
        self._sessions: dict[frozenset[str], Any] = {}
        self._token = uuid4().hex
        self._query: QueryRows | None = None
        with reported(self._what):
            if location is None:
                self._open_query(str(settings.query), settings)
            else:
                self._open_table(location, settings)
            if (query := self._query) is not None:
                query.describe()
                self.names, self.rows = [*query.types, *query.protected], None
                self.cleanups = [partial(drop_dataset, self._connection, query.dataset)]

    def schema(self, columns: Sequence[str]) -> pa.Schema:
        if self._query is None:
            read = _arrow_schema(self._session(columns))
            return pa.schema([(name, read.field(name).type) for name in columns])
        if protected := [name for name in columns if name in self._query.protected]:
            raise InputError(
                f"{self._what}: a policy tag keeps you from {', '.join(map(repr, protected))}. Ask "
                "for the Fine-Grained Reader role, or leave those columns out of the study."
            )
        return pa.schema([(name, self._query.types[name]) for name in columns])

    def splits(self, schema: pa.Schema) -> list[Split]:
        session, wanted = self._session(schema.names), None if self._query is None else schema
        read, most = _arrow_schema(session), batch_rows(self.rows or 0, len(schema), self.shares)
        return [
            StreamSplit(self._connection, stream.name, read, i * _ROWS_PER_STREAM, most, wanted)
            for i, stream in enumerate(session.streams)
        ]

    def identity(self) -> dict[str, Any]:
        return {"kind": "bigquery", "rows": self.rows} | self._identity

    def _open_table(self, location: str, settings: RunSettings) -> None:
        if not (parts := _TABLE.fullmatch(location.removeprefix(SCHEME))):
            raise InputError(f"{location} must have the form bq://project.dataset.table.")
        name, self._connection = ".".join(parts.groups()), Connection.of(settings, parts[1])
        table = self._connection.client.get_table(name, retry=self._connection.retry)
        self._table, self.rows = table, table.num_rows
        self.names = [field.name for field in table.schema]
        if table.table_type not in _READABLE:
            rows = " WHERE ".join(filter(None, [quoted(name), every_partition(table)]))
            self._query = QueryRows(self._connection, rows, self._scratch)
        # The rows of a view, and rows that were streamed in, change with no sign in the metadata.
        settled = self._query is None and table.streaming_buffer is None
        version = f"{table.modified.isoformat()} {table.etag}" if settled else self._token
        self._identity = {"location": SCHEME + name, "fingerprint": version}

    def _open_query(self, query: str, settings: RunSettings) -> None:
        named = _PROJECT_IN_QUERY.search(query)
        self._connection = Connection.of(settings, named[1] if named else None)
        self._query = QueryRows.of_query(self._connection, query, self._scratch)
        self._identity = {"query": query, "fingerprint": self._token}

    @property
    def _scratch(self) -> str:
        return f"{self._connection.project}._counterpoise_{self._token}"

    def _session(self, columns: Sequence[str]) -> Any:
        if (key := frozenset(columns)) not in self._sessions:
            with reported(self._what):
                table = self._table if self._query is None else self._query.copy(columns)
                self.rows = table.num_rows
                batches = (self.rows or 0) // batch_rows(self.rows or 0, len(columns)) + 1
                self._sessions[key] = self._connection.reader.create_read_session(
                    parent=f"projects/{self._connection.project}",
                    read_session={
                        "table": table.to_bqstorage(),
                        "data_format": "ARROW",
                        "read_options": {
                            "selected_fields": list(columns),
                            "row_restriction": every_partition(table),
                            "arrow_serialization_options": {"buffer_compression": "LZ4_FRAME"},
                        },
                    },
                    max_stream_count=min(batches, _MOST_STREAMS),
                    retry=self._connection.retry,
                )
        return self._sessions[key]


def _arrow_schema(session: Any) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(session.arrow_schema.serialized_schema))
