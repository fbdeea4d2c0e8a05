"""A CSV or TSV file as a grid. DuckDB sniffs the dialect and splits the cells."""

import io
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from counterpoise.data.sources.data_file import ENCODING_ADVICE, UTF8, DataFile
from counterpoise.data.sources.grid import Sheet, any_filled
from counterpoise.data.sources.spellings import POINT
from counterpoise.data.sources.text_reader import connect
from counterpoise.errors import InputError

# Left to guess these, DuckDB drops rows that start with # and joins rows between apostrophes.
_QUOTING = {"quote": '"', "escape": '"', "comment": ""}
_QUOTED_NAMES = re.compile(r'"[^"]*"( "[^"]*")+')  # the header of R's write.table
_ADVICE = "Every quote must be closed, and each row must have as many cells as the header."


@dataclass
class CsvSheet(Sheet):
    """A text file, and how its cells are split."""

    kind: ClassVar[str] = "csv"

    encoding: str = UTF8
    delimiter: str = ","
    quoted_start: bool = False  # whether its first two lines start with a quote

    @classmethod
    def sniff(cls, file: DataFile, encoding: str) -> "CsvSheet":
        """Ragged rows are padded here, so that they cannot sway the choice of the delimiter."""
        sheet, lines = cls(file, 0, encoding), _first_lines(file, encoding)
        options = {"delim": " "} if _is_split_by_spaces(lines) else {}
        query = (
            "SELECT Delimiter, len(Columns) FROM sniff_csv($path, all_varchar = true, "
            "header = false, null_padding = true, "
            f"{', '.join(f'{name} = ${name}' for name in _QUOTING | options)})"
        )
        with sheet._connect() as (connection, path):
            found = connection.execute(query, {"path": path} | _QUOTING | options).fetchall()
        [(delimiter, width)] = found
        return cls(file, width + 2, encoding, delimiter, all(x[:1] == '"' for x in lines[:2]))

    def records(self, size: int) -> Iterator[pa.RecordBatch]:
        with self._connect() as (connection, path):
            relation = connection.read_csv(
                path,
                auto_detect=False,
                header=False,
                delimiter=self.delimiter,
                columns={f"c{i}": "VARCHAR" for i in range(self.width)},
                quotechar=_QUOTING["quote"],
                escapechar=_QUOTING["escape"],
                null_padding=True,
                na_values="\n",
                allow_quoted_nulls=False,
                parallel=False,
                hive_partitioning=False,
            )
            yield from relation.to_arrow_reader(size)

    def header(self) -> list[str]:
        rows = self.top_rows()
        header = self.header_among([["", *rows[0]], *rows[1:]] if self._names_rows(rows) else rows)
        if len(header) == 1 and set(header[0]) & set(",;\t"):
            raise InputError(
                f"The rows of {self.file.location} cannot be split into cells like its header "
                f"{header[0][:200]!r}. Look for a quote that is never closed."
            )
        return header

    def check_rows(self, rows: pa.RecordBatch) -> None:
        short = rows.column(self.header_cells - 1).is_null().to_numpy(zero_copy_only=False)
        ragged = np.flatnonzero(short | any_filled(rows.columns[self.header_cells :], len(rows)))
        if len(ragged):
            cells = [cell for c in rows.columns if (cell := c[ragged[0]].as_py()) is not None]
            raise InputError(
                f"{self.file.location} has {self.header_cells} cells in its header but "
                f"{len(cells)} in the row {self.delimiter.join(cells)[:200]!r}. Correct or remove "
                f"that row. A cell that holds {self.delimiter!r} needs quotes, and a quote must "
                "be closed."
            )

    def decimal_mark(self, cell: str, marks: set[str]) -> str | None:
        if len(marks) == 1:
            return next(iter(marks))
        return POINT if not marks and self.delimiter in ", " and "." in cell else None

    def _names_rows(self, rows: list[list[str]]) -> bool:
        """Whether each row starts with a name that has no cell in the header, as R writes them.

        A header that lacks its last name would look the same, so the names must be R's kind:
        distinct, and either in quotes or counting from 1.
        """
        header, *body = rows or [[]]
        if len(header) < 2 or not all(header) or all(row[-1:] == [""] for row in body):
            return False
        if any(len(row) != len(header) + 1 for row in body):
            return False
        names = [row[0] for row in body]
        counted = names == [str(number + 1) for number in range(len(body))]
        return counted or (self.quoted_start and len(set(names)) == len(names))

    def _connect(self) -> AbstractContextManager[tuple[Any, str]]:
        return connect(self.file, self.encoding, 250 + self.width // 8, "CSV", _ADVICE)


def _first_lines(file: DataFile, encoding: str) -> list[str]:
    with file.on_disk(encoding) as path, io.TextIOWrapper(pa.input_stream(path), UTF8) as text:
        lines = [text.readline(1 << 20).strip() for _ in range(5)]
    if "\0" in lines[0]:
        raise InputError(f"{file.location} has null bytes in its first line. {ENCODING_ADVICE}")
    return [line for line in lines if line]


def _is_split_by_spaces(lines: list[str]) -> bool:
    """DuckDB never guesses a space. A list of names with spaces in them is still one column."""
    if len(lines) < 2 or _QUOTED_NAMES.fullmatch(lines[0]):
        return len(lines) > 1
    unquoted = re.sub(r'"[^"]*"', "", "\n".join(lines))
    return not re.search(r"[,;|\t]", unquoted) and all(line.count(" ") > 1 for line in lines)
