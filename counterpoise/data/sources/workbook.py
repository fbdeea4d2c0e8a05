"""One sheet of an Excel or OpenDocument workbook as a grid, read by calamine."""

import posixpath
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any, ClassVar

import pyarrow as pa

from counterpoise.data.design.column_names import Lookup, quoted
from counterpoise.data.sources.data_file import DataFile
from counterpoise.data.sources.extras import library
from counterpoise.data.sources.grid import Sheet
from counterpoise.errors import InputError

_MOST_MEGABYTES = 100
_CELLS_AT_ONCE = 1_000_000  # each is a Python object for a while


@dataclass
class Worksheet(Sheet):
    """One sheet of a workbook. A cell with an error, or an uncalculated formula, is empty."""

    kind: ClassVar[str] = "workbook"

    name: str

    @classmethod
    def find(cls, file: DataFile, name: str | None, wanted: Collection[str]) -> "Worksheet":
        """The sheet of this name. Without one, the only sheet that has a `wanted` column."""
        file.require_at_most(_MOST_MEGABYTES, "a workbook")
        with _opened(file) as book:
            names = [s.name for s in book.sheets_metadata if str(s.typ).endswith("WorkSheet")]
            if name is not None and name not in names:
                raise InputError(f"{file.location} has no sheet {name!r}, only {quoted(names)}.")
            widths = {
                n: book.get_sheet_by_name(n, load_merged_cells=False).width
                for n in ([name] if name else names)
            }
        sheets = [cls(file, width, name) for name, width in widths.items() if width]
        if not sheets:
            raise InputError(f"{file.location} is empty.")
        if len(sheets) > 1:
            sheets = [sheet for sheet in sheets if sheet._has_any(wanted)] or sheets
        if len(sheets) > 1:
            raise InputError(
                f"{file.location} has the sheets {quoted(sheet.name for sheet in sheets)}. Name "
                f"one, as in '{file.location}#{sheets[0].name}'."
            )
        return sheets[0]

    def records(self, size: int) -> Iterator[pa.RecordBatch]:
        with _opened(self.file) as book:
            # calamine cannot tell which cells of an OpenDocument sheet are merged.
            merges = ".ods" not in posixpath.basename(self.file.location).lower()
            sheet = book.get_sheet_by_name(self.name, load_merged_cells=merges)
            rows = _rows(sheet, sheet.merged_cell_ranges if merges else [])
            while some := list(islice(rows, min(size, _CELLS_AT_ONCE // self.width + 1))):
                columns = [pa.array(map(_text, c), pa.string()) for c in zip(*some, strict=True)]
                yield pa.record_batch(columns, names=[*map(str, range(len(columns)))])

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"sheet": self.name}

    def _has_any(self, columns: Iterable[str]) -> bool:
        rows = self.top_rows()
        header = self.header_among(rows) if any(map(any, rows)) else []
        return any(map(Lookup(list(set(header))).find, columns))


def _rows(sheet: Any, ranges: list[Any] | None) -> Iterator[list[Any]]:
    """From the first row with a value. Cells that are merged downwards all have the top one's."""
    top, left = sheet.start
    merged: dict[int, list[int]] = {}  # by row, the columns that repeat the row above
    for (first, column), (last, _) in ranges or ():
        if first >= top and 0 <= column - left < sheet.width:
            for row in range(first + 1, min(last, sheet.end[0]) + 1):
                merged.setdefault(row, []).append(column - left)
    above: list[Any] = []
    for number, cells in islice(enumerate(sheet.iter_rows()), top, None):
        for column in merged.get(number, ()):
            cells[column] = above[column]
        yield (above := cells)


def _text(cell: Any) -> str:
    """A number is spelled so that it has one meaning: 1.234 could pass for 1234, but not 1.2340."""
    if not isinstance(cell, float):
        return str(cell)
    if cell.is_integer() and abs(cell) < 2**53:
        return str(int(cell))
    text = repr(cell)
    return text + "0" if text[-4:-3] == "." and "e" not in text else text


@contextmanager
def _opened(file: DataFile) -> Iterator[Any]:
    calamine = library("python_calamine", "excel", file.location)
    with file.on_disk() as path, open(path, "rb") as content:
        try:
            with calamine.CalamineWorkbook.from_filelike(content) as book:
                yield book
        except calamine.CalamineError as error:
            cause = str(error).rstrip(".") if file.size else "it is empty"
            raise InputError(
                f"{file.location} cannot be read as a workbook: {cause}. Save the table alone "
                "as .xlsx, without a password."
            ) from None
