"""Feather, Stata and SPSS files as a source. The needed columns are read whole, by one worker."""

import struct
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

import pyarrow as pa

from counterpoise.data.source import Batch, Source, Split, batch_rows, even_spans
from counterpoise.data.sources.data_file import DataFile
from counterpoise.errors import InputError


@dataclass
class WholeFile(ABC):
    """A file that stores its columns' types."""

    kind: ClassVar[str]
    most_megabytes: ClassVar[int]

    file: DataFile

    def names(self) -> list[str]:
        self.file.require_at_most(self.most_megabytes, f"a {self.kind} file")
        with self._opened() as path:
            return self._names(path)

    def table(self, columns: list[str]) -> pa.Table:
        with self._opened() as path:
            return self._table(path, columns)

    @abstractmethod
    def _names(self, path: str) -> list[str]: ...

    @abstractmethod
    def _table(self, path: str, columns: list[str]) -> pa.Table: ...

    def _errors(self) -> tuple[type[Exception], ...]:
        return pa.ArrowException, ValueError, OSError, EOFError, struct.error

    @contextmanager
    def _opened(self) -> Iterator[str]:
        with self.file.on_disk() as path:
            try:
                yield path
            except InputError:
                raise
            except self._errors() as error:
                cause = " ".join(str(error).split())[:300] if self.file.size else "it is empty"
                raise InputError(
                    f"{self.file.location} cannot be read as a {self.kind} file: {cause}"
                ) from None


@dataclass
class FeatherFile(WholeFile):
    """Arrow's own file format."""

    kind: ClassVar[str] = "Feather"
    most_megabytes: ClassVar[int] = 1_000

    def _names(self, path: str) -> list[str]:
        with pa.OSFile(path) as content:
            return list(pa.ipc.open_file(content).schema.names)

    def _table(self, path: str, columns: list[str]) -> pa.Table:
        positions = {name: position for position, name in enumerate(self._names(path))}
        options = pa.ipc.IpcReadOptions(included_fields=[positions[name] for name in columns])
        with pa.OSFile(path) as content:
            table = pa.ipc.open_file(content, options=options).read_all()
        table.validate(full=True)
        return table.select(columns).replace_schema_metadata()


@dataclass
class WholeFileSplit(Split):
    """All rows of one file."""

    content: WholeFile
    columns: list[str]
    most_rows: int

    def read(self) -> Iterator[Batch]:
        table = self.content.table(self.columns)
        for span in even_spans(len(table), self.most_rows):
            yield Batch(table[span], span.start)


class WholeFileSource(Source):
    """A Feather, Stata or SPSS file."""

    def __init__(self, content: WholeFile) -> None:
        self._content, self.names, self.rows = content, content.names(), None
        self._types: dict[str, pa.DataType] = {}
        self.cleanups = [content.file.release]

    def schema(self, columns: Sequence[str]) -> pa.Schema:
        if new := [name for name in columns if name not in self._types]:
            table = self._content.table(new)
            self._types |= zip(new, table.schema.types, strict=True)
            self.rows = len(table)
        return pa.schema([(name, self._types[name]) for name in columns])

    def splits(self, schema: pa.Schema) -> list[Split]:
        if not self.rows:
            return []
        most = batch_rows(self.rows, len(schema), self.shares)
        return [WholeFileSplit(self._content, schema.names, most)]

    def identity(self) -> dict[str, Any]:
        return self._content.file.identity(self._content.kind.lower()) | {"rows": self.rows}
