"""A nightly study's results over its dates, as one table and one page."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import date
from typing import Any

import pyarrow as pa
from pyarrow import fs

from counterpoise.errors import InputError
from counterpoise.files import REQUESTS_AT_ONCE, absolute, exists, locate, read_bytes, write_bytes
from counterpoise.output.files import SUMMARY, read_summary
from counterpoise.output.input_shape import arm_rows
from counterpoise.output.ownership import digest
from counterpoise.output.tables import estimates_table, write_csv
from counterpoise.report.history import History, Night, history_page

TABLE, PAGE = "history.csv", "history.html"
_DEPTH = 4  # of results below the root, as in YEAR/MONTH/DAY/STUDY
_DATE = re.compile(r"(?<!\d)(\d{4})[-/_]?(\d\d)[-/_]?(\d\d)(?!\d)")
# The page ends with the digests of itself and the table, which tell them from a user's files.
_SEAL = re.compile(rb"<!-- history (\w{64}) (\w{64}) -->\n\Z")


def read_history(root: str) -> History:
    """A result's date is its run date, or else the one in its folder's path."""
    root = absolute(root)
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        folders = _result_folders(root, pool)
        found = list(pool.map(lambda folder: _night(root, folder), folders))
    nights: dict[date, Night] = {}
    for night in (entry for entry in found if isinstance(entry, Night)):
        if (other := nights.setdefault(night.day, night)) is not night:
            raise InputError(
                f"{other.folder} and {night.folder} in {root} are both results for {night.day}. "
                "Give a folder that holds one study, with one result for each date."
            )
    passed_over = [entry for entry in found if isinstance(entry, str)]
    if not nights:
        advice = "Give the ROOT of a study's --output ROOT/{run_date}."
        raise InputError(" ".join([f"{root} holds no dated result.", advice, *passed_over[:3]]))
    return History([nights[day] for day in sorted(nights)], passed_over)


def history_table(history: History) -> pa.Table:
    """A row for each estimate of each date, and one for each date that has no result."""
    records = [
        {"run_date": night.day, "status": "published"}
        | {key: value for key, value in estimate.items() if key != "run_date"}
        | night.figures(estimate.get("method"))
        | {"warnings": len(night.summary.get("warnings", [])), "folder": night.folder}
        for night in history.nights
        for estimate in night.summary["estimates"] or [{}]
    ]
    records += [{"run_date": day, "status": "missing"} for day in history.missing]
    for key in {key for record in records for key in record}:
        kinds = {type(record.get(key)) for record in records} - {type(None)}
        if len(kinds) > 1 and kinds != {int, float}:  # as when a group's label changed its type
            for record in records:
                record[key] = None if record.get(key) is None else str(record[key])
    return estimates_table({"estimates": sorted(records, key=lambda record: record["run_date"])})


def write_history(history: History, output: str, *, overwrite: bool = False) -> list[str]:
    """Write the page and the table, and give their locations."""
    page_at, table_at = (f"{absolute(output)}/{name}" for name in (PAGE, TABLE))
    if not overwrite:
        _require_ours(page_at, table_at)
    write_csv(history_table(history), sink := pa.BufferOutputStream())
    page, table = history_page(history).encode(), sink.getvalue().to_pybytes()
    write_bytes(table_at, table)
    write_bytes(page_at, page + f"<!-- history {digest(page)} {digest(table)} -->\n".encode())
    return [page_at, table_at]


def _require_ours(page_at: str, table_at: str) -> None:
    page, table = read_bytes(page_at) or b"", read_bytes(table_at) or b""
    seal = _SEAL.search(page)
    written = {digest(page[: seal.start()]), digest(table)} if seal else set()
    for number, location in enumerate([page_at, table_at], 1):
        if exists(location) and not (seal and seal[number].decode() in written):
            raise InputError(
                f"{location} is not as this command left it. Move it away, or pass --overwrite."
            )


def _result_folders(root: str, pool: ThreadPoolExecutor) -> list[str]:
    """Relative to the root. The search does not enter a result, whose weights may be many files."""
    filesystem, path = locate(root)

    def entries(folder: str) -> list[fs.FileInfo]:
        return list(filesystem.get_file_info(fs.FileSelector(folder, allow_not_found=True)))

    if filesystem.get_file_info(path).is_file:
        raise InputError(f"{root} is a file. Give the folder that holds the dates' folders.")
    results, level = [], [path]
    for depth in range(_DEPTH + 1):
        listed, level = zip(level, pool.map(entries, level), strict=True), []
        for folder, inside in listed:
            if depth and any(info.base_name == SUMMARY for info in inside):
                results.append(folder[len(path) + 1 :])
            else:
                below = (info for info in inside if info.type == fs.FileType.Directory)
                level += [info.path for info in below if not info.base_name.startswith(".")]
    return sorted(results)


def _night(root: str, folder: str) -> Night | str:
    """The folder's result with its date, or why the folder is passed over."""
    try:
        summary: dict[str, Any] = read_summary(f"{root}/{folder}")
    except InputError as error:
        return str(error)
    for found in _DATE.finditer(summary.get("run_date") or folder):
        with suppress(ValueError):
            return Night(date(*map(int, found.groups())), folder, summary, arm_rows(summary))
    return f"{root}/{folder} has no run date, and no date in its name."
