"""The names and types that a result's columns get in BigQuery."""

import json
import re
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from counterpoise.data.columns import is_text, value_type
from counterpoise.errors import InputError
from counterpoise.files import read_parquet

STAMPS = {"run_date": "DATE", "run_id": "STRING"}
_COLUMN = re.compile(r"[\w \-&%=+:'<>#|]{1,300}")  # what BigQuery allows
_RESERVED = re.compile(
    "_TABLE_|_FILE_|_PARTITION|_ROW_TIMESTAMP|__ROOT__|_COLIDENTIFIER|_CHANGE_SEQUENCE_NUMBER|"
    "_CHANGE_TYPE|_CHANGE_TIMESTAMP",
    re.IGNORECASE,
)
_LABELS = ("group", "arm")
Types = dict[str, str]  # BigQuery's, by column


def loadable_type(field: pa.Field, parts: list[str]) -> pa.DataType:
    """A type that BigQuery loads, and that keeps every key as distinct as it was."""
    kind = value_type(field.type)
    if kind == pa.uint64():
        return pa.decimal128(20)
    if pa.types.is_timestamp(kind) and kind.unit == "ns":
        counts = (read_parquet(part)[field.name].cast(pa.int64()).to_numpy() for part in parts)
        exact = not any((nanoseconds % 1000).any() for nanoseconds in counts)
        return pa.timestamp("us", kind.tz) if exact else pa.string()
    if pa.types.is_duration(kind):
        return pa.int64()
    return pa.string() if field.name == "arm" or pa.types.is_time(kind) else field.type


def with_stable_types(table: pa.Table) -> pa.Table:
    """A label is text whatever its column holds, as is a list. A column of nulls has no type."""
    columns = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_nested(column.type):
            columns[name] = pa.array(map(json.dumps, column.to_pylist()), pa.string())
        elif name not in STAMPS and not pa.types.is_null(column.type):
            columns[name] = column.cast(pa.string()) if name in _LABELS else column
    return pa.table(columns)


def check_names(columns: Iterable[str]) -> None:
    taken = set(STAMPS)
    for name in columns:
        if name.lower() in taken:
            why = f"to BigQuery it is the same as our column {name.lower()!r}"
        elif _RESERVED.match(name) or not _COLUMN.fullmatch(name):
            why = "BigQuery does not allow it"
        else:
            taken.add(name.lower())
            continue
        raise InputError(f"--output-dataset cannot have a column named {name!r}: {why}. Rename it.")


def schema_fields(types: Types) -> list[Any]:
    from google.cloud.bigquery import SchemaField

    return [SchemaField(name, kind) for name, kind in types.items()]


def bigquery_type(field: pa.Field) -> str:
    kind, types = value_type(field.type), pa.types
    if is_text(kind) or types.is_fixed_size_binary(kind):
        return "BYTES" if "binary" in str(kind) else "STRING"
    if types.is_decimal(kind):
        return "NUMERIC" if kind.scale <= 9 and kind.precision - kind.scale <= 29 else "BIGNUMERIC"
    for name, matches in {
        "INT64": types.is_integer,
        "FLOAT64": types.is_floating,
        "BOOL": types.is_boolean,
        "DATE": types.is_date,
        "TIMESTAMP": types.is_timestamp,
    }.items():
        if matches(kind):
            return name
    raise InputError(f"--output-dataset cannot hold column {field.name!r}, which is {kind}.")
