"""Which reader a path gets. A file's extension decides, and what has no known one is Parquet."""

import codecs
import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace

from counterpoise.data.design.column_names import Lookup
from counterpoise.data.source import Source
from counterpoise.data.sources.data_file import (
    COMPRESSIONS,
    DELIMITED,
    ENCODING_ADVICE,
    UTF8,
    DataFile,
)
from counterpoise.data.sources.delta import DeltaSource, is_delta_table
from counterpoise.data.sources.grid import GridSource
from counterpoise.data.sources.labelled import LabelledFile, SpssFile, StataFile
from counterpoise.data.sources.listing import list_files
from counterpoise.data.sources.parquet import ParquetSource
from counterpoise.data.sources.whole_file import FeatherFile, WholeFileSource
from counterpoise.data.sources.workbook import Worksheet
from counterpoise.errors import InputError
from counterpoise.files import absolute
from counterpoise.settings.running import RunSettings

_JSON = (".jsonl", ".ndjson", ".json")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_FEATHER = (".feather", ".arrow", ".ipc")
_LABELLED: dict[str, type[LabelledFile]] = {".dta": StataFile, ".sav": SpssFile, ".zsav": SpssFile}
_SINGLE_FILES = (*DELIMITED, *_JSON, *_WORKBOOKS, *_FEATHER, *_LABELLED)
_UNREAD = {
    suffix: name
    for name, suffixes in {
        "an Avro file": ".avro",
        "an ORC file": ".orc",
        "a SAS file": ".sas7bdat .xpt",
        "an SPSS portable file": ".por",
        "an R file": ".rds .rda .rdata .fst",
        "a pickle": ".pkl .pickle",
        "an HDF5 file": ".h5 .hdf .hdf5",
        "a NumPy file": ".npy .npz",
        "a MATLAB file": ".mat",
        "a database": ".db .sqlite .sqlite3 .duckdb .mdb .accdb .dbf",
        "an XML file": ".xml",
        "a document": ".pdf .html .htm .docx .md .numbers",
        "an archive": ".tar .tgz .7z .rar .xz .zip",
    }.items()
    for suffix in suffixes.split()
}
_SHEET = re.compile(rf"(.+(?:{'|'.join(map(re.escape, _WORKBOOKS))}))#(.+)", re.IGNORECASE)
_AMOUNTS = (  # the settings whose columns must be numbers, whatever labels those have
    "outcomes", "metrics", "denominator", "policy_derivative", "time", "adopted",
    "sample_weight", "frequency_weight", "base_weight", "weight",
)  # fmt: skip


def open_files(location: str, settings: RunSettings) -> Source:
    named = _SHEET.fullmatch(location := absolute(location))
    location, sheet = named.groups() if named else (location, None)
    if is_delta_table(location):
        return DeltaSource(location)
    root, files = list_files(location)
    if len(files) > 1:
        _require_parquet(location, files)
    # Spark writes table.csv as a folder, whose one part may have no extension.
    suffix = _suffix(files[0].location) or (_suffix(location) if len(files) == 1 else "")
    if suffix in _UNREAD:
        raise InputError(
            f"{files[0].location} is {_UNREAD[suffix]} ({suffix}), which counterpoise does not "
            "read. Save the table as Parquet or CSV, or pass it as a DataFrame."
        )
    if suffix not in _SINGLE_FILES:
        return ParquetSource(location, (root, files))
    [file], encoding = files, _encoding(settings) if suffix in DELIMITED + _JSON else None
    try:
        file.hold(encoding)
    except UnicodeError as error:
        raise InputError(
            f"{file.location} cannot be read as {'JSON lines' if suffix in _JSON else 'CSV'}: it "
            f"is not {'utf-8' if encoding == UTF8 else encoding} text ({error}). {ENCODING_ADVICE}"
        ) from None
    try:
        return _open_file(file, suffix, encoding or UTF8, sheet, settings)
    except BaseException:
        file.release()
        raise


def _open_file(
    file: DataFile, suffix: str, encoding: str, sheet: str | None, settings: RunSettings
) -> Source:
    # DuckDB is imported only for the files that need it.
    if suffix in DELIMITED:
        from counterpoise.data.sources.csv import CsvSheet

        return GridSource(CsvSheet.sniff(file, encoding))
    if suffix in _JSON:
        from counterpoise.data.sources.json_lines import JsonGrid

        return GridSource(JsonGrid(file, encoding))
    if suffix in _WORKBOOKS:
        wanted = _given(settings, "treatment", "unit", "id", "outcomes", "covariates")
        return GridSource(Worksheet.find(file, sheet, wanted))
    if suffix in _FEATHER:
        return WholeFileSource(FeatherFile(file))
    return WholeFileSource(_with_roles(_LABELLED[suffix](file), settings))


def _with_roles(content: LabelledFile, settings: RunSettings) -> LabelledFile:
    lookup, treatment = Lookup(content.names()), _given(settings, "treatment")
    items = _given(settings, *_AMOUNTS) + (treatment if getattr(settings, "dosed", False) else [])
    items += [part for ratio in _given(settings, "ratio") for part in ratio.split("/")]
    return replace(
        content,
        amounts=[name for item in items for name in lookup.matches(item)],
        treatment=next(map(lookup.find, treatment), None),
        treated_value=next(iter(_given(settings, "treated_value", "reference")), None),
    )


def _given(settings: RunSettings, *names: str) -> list[str]:
    """The text items of those of these settings that the study has. A number names no column."""
    items: list[str] = []
    for name in names:
        value = getattr(settings, name, None)
        if isinstance(value, str):
            items.append(value)
        elif isinstance(value, Sequence):
            items += value
    return items


def _suffix(location: str) -> str:
    """The extension, under any compression's. A bare .zip is taken to hold a CSV file."""
    stem, suffix = posixpath.splitext(location.lower())
    if suffix not in COMPRESSIONS:
        return suffix
    inner = posixpath.splitext(stem)[1]
    if suffix != ".zip" or inner in _SINGLE_FILES or inner in _UNREAD:
        return inner
    return suffix if inner == ".parquet" else ".csv"


def _encoding(settings: RunSettings) -> str:
    name = getattr(settings, "encoding", None) or UTF8
    try:
        "".encode(name)
    except (LookupError, UnicodeError):
        raise InputError(
            f"--encoding {name} is not known. Try windows-1252, utf-16, shift_jis or gbk."
        ) from None
    return UTF8 if codecs.lookup(name).name == "utf-8" else name


def _require_parquet(location: str, files: Sequence[DataFile]) -> None:
    for file in files:
        if (suffix := _suffix(file.location)) in _SINGLE_FILES or suffix in _UNREAD:
            raise InputError(
                f"{location} takes in {file.location}, but only Parquet is read from several "
                f"files. A {suffix} input must be one file: join them, or name one. For the "
                "Parquet files alone, use a pattern such as '*.parquet'."
            )
