"""A file with a JSON object on each line, or one array of objects, as a grid."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, ClassVar

import pyarrow as pa
import pyarrow.compute as pc

from counterpoise.data.sources.grid import CELLS_PER_BATCH, Grid, trimmed
from counterpoise.data.sources.spellings import POINT
from counterpoise.data.sources.text_reader import connect
from counterpoise.errors import InputError

_MOST_KEYS = 20_000
_MEGABYTES = 600  # for DuckDB, which reads in buffers of twice the largest object allowed
_OBJECTS = "read_json_objects($path, format = 'auto', hive_partitioning = false)"
_ADVICE = 'It must have one object for each row, as from to_json(orient="records", lines=True).'


@dataclass
class JsonGrid(Grid):
    """A file of JSON objects, with a column for every key. One that an object lacks is null."""

    kind: ClassVar[str] = "json"

    encoding: str
    keys: list[str] = field(default_factory=list)

    def header(self) -> list[str]:
        query = f"SELECT json_type(json), json_keys(json) FROM {_OBJECTS}"
        keys, rows = dict[str, None](), 0
        with self._connect() as (connection, path):
            for batch in connection.sql(query, params={"path": path}).to_arrow_reader(2048):
                keys |= dict.fromkeys(batch[1].flatten().unique().to_pylist())
                rows += len(batch)
                if batch[0].unique().to_pylist() != ["OBJECT"] or len(keys) > _MOST_KEYS:
                    raise InputError(f"{self.file.location} is not a table. {_ADVICE}")
        if rows < 2:
            state = "holds a single object" if rows else "is empty"
            raise InputError(f"{self.file.location} {state}. {_ADVICE}")
        self.keys = list(keys)
        return self.keys

    def cells(self, positions: Sequence[int], most_rows: int) -> Iterator[list[pa.Array]]:
        pointers = ["/" + self.keys[i].replace("~", "~0").replace("/", "~1") for i in positions]
        query = f"SELECT json_extract_string(json, $pointers) FROM {_OBJECTS}"
        size = min(most_rows, CELLS_PER_BATCH // len(positions) + 1)
        with self._connect() as (connection, path):
            found = connection.sql(query, params={"path": path, "pointers": pointers})
            for batch in found.to_arrow_reader(size):
                yield [trimmed(pc.list_element(batch[0], i)) for i in range(len(positions))]

    def decimal_mark(self, cell: str, marks: set[str]) -> str | None:
        return POINT if "." in cell else None

    def _connect(self) -> AbstractContextManager[tuple[Any, str]]:
        return connect(self.file, self.encoding, _MEGABYTES, "JSON lines", _ADVICE)
