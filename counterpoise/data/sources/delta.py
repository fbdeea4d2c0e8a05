"""The current version of a Delta Lake table as a source.

deltalake reads the log, which says which files and rows are live. Those are then read like any
Parquet, by many workers.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from counterpoise.arrays import Array
from counterpoise.data.source import Source, Split, batch_rows
from counterpoise.data.sources.extras import library
from counterpoise.data.sources.listing import DELTA_LOG, files_under, is_folder
from counterpoise.data.sources.parquet import fingerprint, plan_splits, read_footers
from counterpoise.errors import InputError
from counterpoise.files import REQUESTS_AT_ONCE, is_local, read_bytes, write_bytes
from counterpoise.scan.scratch import Scratch

# What a table may ask of its readers, and is provided for here.
_FEATURES = {
    "columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "v2Checkpoint",
    "vacuumProtocolCheck", "variantType",
}  # fmt: skip
_PHYSICAL_NAME = b"delta.columnMapping.physicalName"


def is_delta_table(location: str) -> bool:
    return is_folder(f"{location}/{DELTA_LOG}")


class DeltaSource(Source):
    """The live rows of the Delta Lake table whose `_delta_log` is in the folder `location`."""

    def __init__(self, location: str) -> None:
        self.location = location
        with _log(location) as table:
            if unknown := set(table.protocol().reader_features or ()) - _FEATURES:
                raise InputError(
                    f"The Delta Lake table {location} uses {min(unknown)}, which counterpoise does "
                    "not read. Export it as Parquet."
                )
            self._version, self._schema = table.version(), pa.schema(table.schema().to_arrow())
            mapped = (
                table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none"
            )
            actions = pa.table(table.get_add_actions())
            deleted = _deleted_rows(table)
        if not len(actions):
            raise InputError(f"The Delta Lake table {location} has no rows.")
        self.names = self._schema.names
        self._stored_as = {
            f.name: f.metadata[_PHYSICAL_NAME].decode() for f in self._schema if mapped
        }
        actions = actions.sort_by("path")
        # Listed after the log was read, so that every file of this version is there by now.
        present = {file.location: file for file in files_under(location)}
        files = []
        for path, size in zip(
            actions["path"].to_pylist(), actions["size_bytes"].to_pylist(), strict=True
        ):
            file = present.get(f"{location}/{unquote(path)}")
            if file is None or file.size != size:
                raise InputError(
                    f"The log of the Delta Lake table {location} lists {unquote(path)}, which is "
                    f"{'not in that folder' if file is None else 'of another size'}. Copy the "
                    "table again, whole."
                )
            files.append(file)
        self._footers, partitions = read_footers(files), _partitions(actions)
        for position, footer in enumerate(self._footers):
            footer.partition = {name: values[position] for name, values in partitions.items()}
            footer.counters = {}
            footer.deleted = deleted.get(footer.file.location[len(location) + 1 :])
        assert len(deleted) == sum(footer.deleted is not None for footer in self._footers)
        self.rows = sum(sum(f.row_groups) for f in self._footers) - sum(map(len, deleted.values()))

    def schema(self, columns: Sequence[str]) -> pa.Schema:
        return pa.schema([(name, self._schema.field(name).type) for name in columns])

    def splits(self, schema: pa.Schema) -> list[Split]:
        for footer in self._footers:  # a column that was added later is null in the older files
            for name in schema.names:
                if footer.schema.get_field_index(self._stored_as.get(name, name)) < 0:
                    footer.partition.setdefault(name, None)
        most = batch_rows(self.rows or 0, len(schema), self.shares)
        splits = plan_splits(self._footers, schema, most)
        for split in splits:
            split.stored_as = {k: self._stored_as[k] for k in schema.names if self._stored_as}
        return [*splits]

    def identity(self) -> dict[str, Any]:
        return {
            "kind": "delta",
            "location": self.location,
            "table_version": self._version,
            "files": len(self._footers),
            "rows": self.rows,
            "fingerprint": f"{self._version}-{fingerprint([f.file for f in self._footers])}",
        }


def _partitions(actions: pa.Table) -> dict[str, list[str | None]]:
    """For each partition column, its value in each file."""
    if "partition" not in actions.column_names:
        return {}
    values = pa.Table.from_struct_array(actions["partition"])
    return {name: values[name].cast(pa.string()).to_pylist() for name in values.column_names}


def _deleted_rows(table: Any) -> dict[str, Array]:
    """By the path within the table of each file that has a deletion vector."""
    if "deletionVectors" not in (table.protocol().reader_features or ()):
        return {}
    root = unquote(table.table_uri).rstrip("/") + "/"
    return {
        unquote(uri.as_py()).removeprefix(root): np.flatnonzero(
            ~kept.values.to_numpy(zero_copy_only=False)
        )
        for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors())
        for uri, kept in zip(batch["filepath"], batch["selection_vector"], strict=True)
    }


@contextmanager
def _log(location: str) -> Iterator[Any]:
    """A bucket's log is read from a copy, so that deltalake needs no credentials of its own."""
    deltalake = library("deltalake", "delta", f"the Delta Lake table {location}")
    with Scratch() as folder:
        if not is_local(location):
            names = [file.location[len(location) + 1 :] for file in files_under(location)]
            wanted = [n for n in names if n.startswith(DELTA_LOG) or "deletion_vector_" in n]

            def copy(name: str) -> None:
                write_bytes(f"{folder}/{name}", read_bytes(f"{location}/{name}") or b"")

            with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
                list(pool.map(copy, [name for name in wanted if ".." not in name.split("/")]))
        try:
            yield deltalake.DeltaTable(location if is_local(location) else folder)
        except (deltalake.exceptions.DeltaError, pa.ArrowException, OSError) as error:
            raise InputError(
                f"The log of the Delta Lake table {location} cannot be read: {error}"
            ) from None
