"""The files that one run's findings become, and reading them back."""

import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from counterpoise.errors import InputError
from counterpoise.files import (
    REQUESTS_AT_ONCE,
    absolute,
    exists,
    is_local,
    locate,
    read_bytes,
    read_parquet,
    write_bytes,
)
from counterpoise.methods.calibration import warm_start
from counterpoise.output.ownership import SUMMARY, Published, digest, weight_parts
from counterpoise.output.tables import estimates_table, read_csv, write_csv
from counterpoise.registry import STUDIES
from counterpoise.report.page import View
from counterpoise.results import FORMAT, Findings
from counterpoise.scan.threads import cores

REPORT = "report.html"
_IN_EVERY_SUMMARY = {"format", "study", "estimates", "tables", "weights", "run_id"}


def render(findings: Findings, run_date: str | None = None) -> dict[str, bytes]:
    """Every file but the summary and the weights, by its name in the folder."""
    estimates = estimates_table(findings.summary | {"run_date": run_date})
    tables = {"estimates": estimates} | findings.tables
    files = {f"{name}.csv": _written(write_csv, table) for name, table in tables.items()}
    if findings.duals is not None:
        files[warm_start.FILE] = _written(pq.write_table, findings.duals)
    return files | {REPORT: page_of(findings).encode()}


def view_of(findings: Findings) -> View:
    return STUDIES[findings.summary["study"]].view()


def page_of(findings: Findings) -> str:
    return str(view_of(findings).page(findings))


def rebuild_report(folder: str) -> str:
    """Write the folder's page again, and return where it is. One that was edited is kept."""
    folder = absolute(folder)
    findings, location = read_findings(folder), f"{folder}/{REPORT}"
    page, summary = page_of(findings).encode(), read_summary(folder)
    ours = read_bytes(location) == page or REPORT in Published.read(folder).unchanged_files()
    if exists(location) and not ours:
        raise InputError(
            f"{location} was changed after it was written, so it is kept. Move it away first."
        )
    write_bytes(location, page)
    # The summary says which page is ours, and another version of counterpoise writes another.
    if isinstance(digests := summary.get("files"), dict) and digests.get(REPORT) != digest(page):
        digests[REPORT] = digest(page)
        write_bytes(f"{folder}/{SUMMARY}", _as_json(summary))
    return location


def render_summary(findings: Findings, weights: str, **more: Any) -> bytes:
    """`weights` is their folder, relative to the output."""
    types = {
        name: {field.name: str(field.type) for field in table.schema}
        for name, table in findings.tables.items()
    }
    return _as_json(findings.summary | {"weights": weights, "tables": types} | more)


def _as_json(summary: dict[str, Any]) -> bytes:
    return json.dumps(summary, indent=2, allow_nan=False, ensure_ascii=False).encode() + b"\n"


def read_summary(folder: str) -> dict[str, Any]:
    filesystem, path = locate(f"{folder}/{SUMMARY}")
    try:
        with filesystem.open_input_stream(path) as file:
            summary = json.loads(file.read())
    except FileNotFoundError:
        raise InputError(f"{folder} holds no result of a study: it has no {SUMMARY}.") from None
    except (OSError, ValueError) as error:
        raise InputError(f"{folder} holds no result: {error}") from None
    is_ours = isinstance(summary, dict) and summary.keys() >= _IN_EVERY_SUMMARY
    if not is_ours or summary["format"] != FORMAT:
        raise InputError(f"{folder}/{SUMMARY} is not a result in format {FORMAT}.")
    return dict(summary)


def read_findings(folder: str) -> Findings:
    summary, tables = read_summary(folder), {}
    for name, types in summary["tables"].items():
        filesystem, path = locate(f"{folder}/{name}.csv")
        schema = pa.schema([(column, pa.type_for_alias(kind)) for column, kind in types.items()])
        try:
            with filesystem.open_input_stream(path) as file:
                tables[name] = read_csv(file, schema)
        except (OSError, ValueError, KeyError) as error:
            raise InputError(
                f"{folder}/{name}.csv is missing or was changed ({error}). Run the study again."
            ) from None
    return Findings(summary, tables)


def read_weights(folder: str, summary: dict[str, Any]) -> pa.Table:
    """All of the run's parts, and no file that the user has put beside them."""
    location = f"{folder}/{summary['weights']}"
    names = weight_parts(location, summary["run_id"])
    try:
        with ThreadPoolExecutor(cores() if is_local(folder) else REQUESTS_AT_ONCE) as pool:
            parts = list(pool.map(read_parquet, [f"{location}/{name}" for name in names]))
    except (OSError, pa.ArrowInvalid) as error:
        raise _lost_weights(folder, summary, f"cannot be read ({error})") from None
    if "weight_parts" in summary:
        whole = len(parts) == summary["weight_parts"]
    else:  # 0.2.0 did not count them
        by_row = summary.get("weights_of", "rows") == "rows"
        whole = not by_row or sum(map(len, parts)) == summary["rows"]["read"]
    if not (parts and whole):
        raise _lost_weights(folder, summary, "no longer has the files that the run wrote")
    return pa.concat_tables(parts, promote_options="default")


def _lost_weights(folder: str, summary: dict[str, Any], state: str) -> InputError:
    if Published.read(folder).run not in (None, summary["run_id"]):
        return InputError(
            f"This result's weights are gone: a later run has overwritten {folder}. Use "
            "Result.load for that run's, or read .weights before overwriting."
        )
    return InputError(f"{folder}/{summary['weights']} {state}. Restore it, or run the study again.")


def _written(write: Callable[[pa.Table, pa.NativeFile], None], table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    write(table, sink)
    return bytes(sink.getvalue().to_pybytes())
