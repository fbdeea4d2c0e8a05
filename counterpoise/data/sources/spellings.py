"""Typing a column of text, from a CSV file or from folder names, by the spelling that fits it all.

A spelling is one of the names in `_TYPES`, or a `strptime` format.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from counterpoise.data.columns import DATE_LIKE

POINT, COMMA, TEXT = "decimal point", "decimal comma", "text"
_TYPES = {
    "integer": pa.int64(),
    "unsigned": pa.uint64(),
    POINT: pa.float64(),
    COMMA: pa.float64(),
    "boolean": pa.bool_(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us"),
    "instant": pa.timestamp("us", "UTC"),
    TEXT: pa.string(),
}
_DAYS = (
    *(f"{a}{mark}{b}{mark}{year}" for a, b in (("%d", "%m"), ("%m", "%d"))
      for mark in "/-" for year in ("%Y", "%y")),
    "%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y",
    "%d-%b-%Y", "%d-%b-%y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y",
)  # fmt: skip
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
SPELLINGS = [*_TYPES][:-1] + [day + time for day in _DAYS for time in _TIMES]

# What programs write for a null. In a column of text these are values: NA is also Namibia.
_NULLS = pa.array(["NA", "NaN", "nan", "NULL", "null", "#N/A", r"\N"])
# Leading zeros, hexadecimal digits and more digits than a float holds mark a code, not an amount.
_CODE = r"^(0[0-9xX]|[-+]?[0-9]{17,}$)"
_SPACES = " '\u00a0\u202f\u2019"


def type_of(spelling: str) -> pa.DataType:
    return _TYPES.get(spelling) or (pa.timestamp("us") if ":" in spelling else pa.date32())


def parse(cells: pa.Array, spelling: str) -> pa.Array:
    """The values that the cells spell. Raises ValueError if one is spelled otherwise."""
    return cells if spelling == TEXT else _parse(_without_nulls(cells), spelling)


@dataclass
class Survey:
    """The spellings that fit every cell of one column so far."""

    fitting: list[str] = field(default_factory=lambda: list(SPELLINGS))
    # For two spellings that both fit, a cell that they read differently.
    doubts: dict[tuple[str, str], str] = field(default_factory=dict)

    def add(self, cells: pa.Array) -> None:
        if not self.fitting or not len(cells := _without_nulls(cells).drop_null()):
            return
        if self.fitting[-1] not in _TYPES and _matches(cells[:1], DATE_LIKE).false_count:
            self.fitting = [spelling for spelling in self.fitting if spelling in _TYPES]
        # Most spellings fail on the first cell, and most columns repeat a few values.
        self.fitting = list(_readings(cells[:1], self.fitting))
        if self.fitting != [POINT]:
            cells = cells.unique()
        readings = _readings(cells, self.fitting)
        self.fitting = list(readings)
        rivals = [name for name in readings if name in (POINT, COMMA) or name not in _TYPES]
        for first, second in pairwise(rivals):
            differing = cells.filter(pc.not_equal(readings[first], readings[second]))
            if len(differing):
                self.doubts[first, second] = differing[0].as_py()

    @property
    def spelling(self) -> str:
        return self.fitting[0] if self.fitting else TEXT

    @property
    def doubt(self) -> str | None:
        """A cell whose meaning depends on which of the fitting spellings is meant."""
        open_doubts = (cell for pair, cell in self.doubts.items() if set(pair) <= set(self.fitting))
        return next(open_doubts, None)


def from_folders(cells: pa.Array) -> pa.Array:
    """Hive partition values in the first type that spells each of them back the same way."""
    for spelling in ("integer", "unsigned", POINT, "boolean", "date"):
        for values in _readings(cells, [spelling]).values():
            written = pc.replace_substring_regex(pc.utf8_lower(cells), r"\.0$", "")
            if values.cast(pa.string()).equals(written):
                return values
    return cells


def _readings(cells: pa.Array, spellings: Iterable[str]) -> dict[str, pa.Array]:
    readings = {}
    for spelling in spellings:
        try:
            readings[spelling] = _parse(cells, spelling)
        except ValueError:
            continue
    return readings


def _without_nulls(cells: pa.Array) -> pa.Array:
    marked = pc.is_in(cells, _NULLS)
    return pc.if_else(marked, None, cells) if marked.true_count else cells


def _parse(cells: pa.Array, spelling: str) -> pa.Array:
    if spelling not in _TYPES:
        encoded = cells.dictionary_encode()
        if _matches(encoded.dictionary, DATE_LIKE).false_count:
            raise ValueError("these are no dates")  # pandas would take "today" in any format
        moments = pd.to_datetime(encoded.dictionary.to_pandas(), format=spelling)
        return pa.array(moments).cast(type_of(spelling)).take(encoded.indices)
    if spelling in (POINT, COMMA):
        return _decimals(cells, *(".," if spelling == POINT else ",."))
    values = cells.cast(_TYPES[spelling])
    if spelling in ("integer", "unsigned") and not values.cast(pa.string()).equals(cells):
        raise ValueError("leading zeros would be lost")
    if spelling == "boolean" and pc.min(pc.binary_length(cells)).as_py() == 1:
        raise ValueError("0 and 1 are numbers")
    return values


def _decimals(cells: pa.Array, mark: str, thousands: str) -> pa.Array:
    if _matches(cells, _CODE).true_count:
        raise ValueError("these are codes")
    if mark == "." or not pc.match_substring(cells, ".").true_count:
        try:
            return cells.cast(pa.float64())
        except pa.ArrowInvalid:
            pass
    cells, gap = pc.replace_substring(cells, "\u2212", "-"), f"[{thousands}{_SPACES}]"
    whole = rf"([0-9]*|[1-9][0-9]{{0,2}}({gap}[0-9]{{3}})+)"
    number = rf"(?i)^[-+]?({whole}({re.escape(mark)}[0-9]*)?(e[-+]?[0-9]+)?|inf)$"
    if _matches(cells, number).false_count:
        raise ValueError("these are no numbers")
    plain = pc.replace_substring(pc.replace_substring_regex(cells, gap, ""), mark, ".")
    return plain.cast(pa.float64())


def _matches(cells: pa.Array, pattern: str) -> pa.BooleanArray:
    return pc.match_substring_regex(cells, pattern)
