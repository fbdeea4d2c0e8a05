"""The formats that analysts are sent give the clean table's result, or are refused by name."""

import bz2
import json
import re
import sys
import tempfile
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
from pyarrow import fs

import counterpoise as cp
from counterpoise import plain
from counterpoise.data.sources import data_file, listing
from counterpoise.data.sources.inputs import clean_up
from tests.data.tables_support import EFFECT, TABLE, effect, opened, patt, whole_table

CLOSE = pytest.approx(EFFECT, abs=1e-6)
LINES = {"orient": "records", "lines": True, "double_precision": 15}


def zipped(path, **members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


WRITERS = {
    "t.xlsx": lambda path: TABLE.to_excel(path, index=False),
    "indexed.XLSX": lambda path: TABLE.to_excel(path, startrow=3, startcol=2, engine="openpyxl"),
    "t.ods": lambda path: TABLE.to_excel(path, index=False),
    "t.dta": lambda path: TABLE.to_stata(path),
    "labelled.dta": lambda path: TABLE.astype({"kind": "category"}).to_stata(path, version=118),
    "t.dta.gz": lambda path: TABLE.to_stata(path),
    "t.sav": lambda path: pyreadstat.write_sav(TABLE, path),
    "t.feather": lambda path: TABLE.to_feather(path),
    "t.arrow": lambda path: TABLE.astype({"kind": "category"}).to_feather(path, chunksize=7),
    "t.jsonl": lambda path: TABLE.to_json(path, **LINES),
    "t.ndjson.gz": lambda path: TABLE.to_json(path, **LINES),
    "quoted.jsonl": lambda path: TABLE.astype(str).to_json(path, **LINES),
    "array.json": lambda path: TABLE.to_json(path, orient="records", double_precision=15),
    "t.csv.zip": lambda path: TABLE.to_csv(path),
    "t.csv.bz2": lambda path: path.write_bytes(bz2.compress(TABLE.to_csv().encode())),
    "mac.zip": lambda path: zipped(path, **{"t.csv": TABLE.to_csv(), "__MACOSX/._t.csv": "x"}),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_the_clean_result_and_leaves_no_copy(name, tmp_path, monkeypatch):
    WRITERS[name](tmp_path / name)
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    result = patt(tmp_path / name, id="id", diagnostics="none")
    assert result.estimates["estimate"][0] == CLOSE
    assert result.weights.index.tolist() == TABLE["id"].tolist()
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("name", ["t.xlsx", "labelled.dta", "t.jsonl", "t.csv.zip"])
def test_a_worker_reads_a_split_without_the_launchers_copy(name, tmp_path):
    WRITERS[name](tmp_path / name)
    source = opened(tmp_path / name)
    [split] = plain.loads(plain.dumps(source.splits(source.schema(["y", "kind"]))))
    clean_up([source])
    [batch] = split.read()
    assert batch.table["kind"].to_pylist() == TABLE["kind"].tolist()


@pytest.mark.parametrize(
    "name", ["t.xlsx", "t.dta", "t.sav", "t.feather", "t.csv.zip", "t.csv.bz2", "t.jsonl"]
)
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_file_that_was_cut_short_is_refused(name, share, tmp_path):
    WRITERS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(cp.InputError, match=re.escape(name)):
        effect(path)


@pytest.mark.parametrize(
    ("name", "message"),
    [("t.orc", "an ORC file"), ("t.sas7bdat", "a SAS file"), ("t.RDS", "an R file"),
     ("t.pkl.gz", "a pickle"), ("t.avro", "an Avro file"), ("t.data", "needs its extension"),
     ("t.parquet.zip", "an archive")],
)  # fmt: skip
def test_other_formats_are_refused_by_name(name, message, tmp_path):
    (tmp_path / name).write_text("some content")
    with pytest.raises(cp.InputError, match=message):
        effect(tmp_path / name)


def test_an_archive_must_hold_one_text_file(tmp_path):
    with pytest.raises(cp.InputError, match=r"holds 'a\.csv', 'b\.csv'"):
        effect(zipped(tmp_path / "t.zip", **{"a.csv": "x", "b.csv": "x"}))
    with pytest.raises(cp.InputError, match=r"holds 'a\.xlsx', not a CSV"):
        effect(zipped(tmp_path / "u.zip", **{"a.xlsx": "x"}))


@pytest.mark.parametrize("part", ["part-00000", "part-00000-a.csv"])
def test_a_folder_with_one_csv_part(part, tmp_path):
    (folder := tmp_path / "t.csv").mkdir()
    TABLE.to_csv(folder / part)
    (folder / "_SUCCESS").touch()
    assert effect(folder) == CLOSE


def test_only_parquet_is_read_from_several_files(tmp_path):
    TABLE.to_parquet(tmp_path / "t.parquet")
    TABLE.to_csv(tmp_path / "t.csv")
    with pytest.raises(cp.InputError, match=r"t\.csv, but only Parquet"):
        effect(tmp_path)
    assert [effect(tmp_path / "*.parquet"), effect(tmp_path / "*.csv")] == [CLOSE, CLOSE]


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [("t.xlsx", "python_calamine", "excel"), ("t.sav", "pyreadstat", "spss")],
)
def test_a_missing_extra_gives_the_command(name, module, extra, tmp_path, monkeypatch):
    WRITERS[name](tmp_path / name)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(cp.InputError, match=re.escape(f"pip install 'counterpoise[{extra}]'")):
        effect(tmp_path / name)


def test_a_file_past_its_limit_is_refused_unread(tmp_path):
    with (tmp_path / "t.xlsx").open("wb") as file:
        file.truncate(101 * 10**6)
    with pytest.raises(cp.InputError, match="limit for a workbook is 100 MB"):
        effect(tmp_path / "t.xlsx")


@pytest.mark.parametrize("name", ["t.csv.zip", "t.ndjson.gz", "t.xlsx", "t.sav"])
def test_a_file_in_a_bucket_is_downloaded_once(name, tmp_path, monkeypatch):
    (tmp_path / "b").mkdir()
    WRITERS[name](tmp_path / "b" / name)
    downloads = []

    class Bucket(fs.SubTreeFileSystem):
        def open_input_stream(self, *arguments):
            downloads.append(arguments)
            return super().open_input_stream(*arguments)

        def open_input_file(self, path):
            downloads.append(path)
            return super().open_input_file(path)

    bucket = Bucket(str(tmp_path), fs.LocalFileSystem())
    for module in (data_file, listing):
        monkeypatch.setattr(module, "locate", lambda location: (bucket, location[5:]))
    assert effect(f"gs://b/{name}") == CLOSE
    assert len(downloads) == 1


def test_the_sheet_is_the_one_with_the_columns_or_else_is_named(tmp_path):
    notes = pd.DataFrame({"variable": ["t", "y"], "meaning": ["treated", "spend"]})
    for name, last in ("one.xlsx", notes), ("two.xlsx", TABLE[:99]):
        with pd.ExcelWriter(tmp_path / name) as book:
            for sheet, table in (
                ("Notes", notes),
                ("All", TABLE),
                ("Last", last),
                ("Blank", notes[[]][:0]),
            ):
                table.to_excel(book, sheet_name=sheet, index=False)
    assert effect(tmp_path / "one.xlsx") == effect(tmp_path / "two.xlsx#All") == CLOSE
    with pytest.raises(cp.InputError, match=r"sheets 'All', 'Last'.*two\.xlsx#All"):
        effect(tmp_path / "two.xlsx")
    with pytest.raises(cp.InputError, match="no sheet 'Other'"):
        effect(tmp_path / "two.xlsx#Other")


def test_a_workbooks_cells(tmp_path):
    book, day = openpyxl.Workbook(), pd.Timestamp("2024-02-01")
    rows = [
        ["group", "n", "flag", "when", 2024],
        ["a", 1.234, True, day, 1e-5],
        [None, 5.125, False, day + pd.Timedelta("6h"), "#N/A"],
        ["b", "7", None, None, 1e20],
    ]
    for row in [[], *rows]:
        book.active.append([None, *row])
    book.active.merge_cells("B3:B4")
    book.save(tmp_path / "t.xlsx")
    assert whole_table(tmp_path / "t.xlsx").to_pydict() == {
        "group": ["a", "a", "b"],
        "n": [1.234, 5.125, 7],
        "flag": [True, False, None],
        "when": [day, day + pd.Timedelta("6h"), None],
        "2024": [1e-5, None, 1e20],
    }


def test_json_keys_may_come_late_and_unused_ones_may_hold_anything(tmp_path):
    rows = [{"id": 2**63 + i, "a/b.c": 1.234, "junk": [i] if i % 2 else "x"} for i in range(30_000)]
    rows[-1]["late"] = True
    (path := tmp_path / "t.jsonl").write_text("\ufeff" + "\n".join(map(json.dumps, rows)))
    table = whole_table(path, "id", "a/b.c", "late")
    assert table.slice(29_998).to_pylist() == [
        {"id": 2**63 + 29_998, "a/b.c": 1.234, "late": None},
        {"id": 2**63 + 29_999, "a/b.c": 1.234, "late": True},
    ]


@pytest.mark.parametrize("orient", ["columns", "split", "values"])
def test_json_that_is_not_rows_is_refused(orient, tmp_path):
    TABLE.to_json(tmp_path / "t.json", orient=orient)
    with pytest.raises(cp.InputError, match="one object for each row"):
        effect(tmp_path / "t.json")


def write_labelled(path, table, labels):
    if path.suffix == ".dta":
        table.to_stata(path, value_labels=labels)
    else:
        pyreadstat.write_sav(table, path, variable_value_labels=labels)
    return path


@pytest.mark.parametrize("name", ["t.dta", "t.sav"])
def test_value_labels_make_categories_but_not_of_amounts(name, tmp_path):
    codes, kinds = pd.factorize(TABLE["kind"])
    labels = {
        "kind": dict(enumerate(kinds)),
        "b": {0: "none"},
        "c": {0: "No", 1: "Yes"},
        "t": {0: "Control", 1: "Trained"},
    }
    path = write_labelled(tmp_path / name, TABLE.assign(kind=codes), labels)
    for value in (None, "Trained", 1):
        assert effect(path, treated_value=value) == CLOSE
    as_outcome = {"outcomes": "c", "covariates": "a,b,kind"}
    assert effect(path, **as_outcome) == pytest.approx(effect(TABLE, **as_outcome))
    assert set(whole_table(path, "kind")["kind"].to_pylist()) == set(kinds)


@pytest.mark.parametrize("name", ["t.dta", "t.sav"])
def test_a_treatment_whose_0_is_labelled_treated_is_not_reversed(name, tmp_path):
    labels = {"t": {0: "treated", 1: "control"}}
    path = write_labelled(tmp_path / name, TABLE.assign(t=1 - TABLE["t"]), labels)
    with pytest.raises(cp.InputError, match="--treated-value"):
        effect(path)
    assert effect(path, treated_value="treated") == CLOSE


@pytest.mark.parametrize("name", ["t.dta", "t.sav"])
def test_codes_that_share_a_label_stay_apart(name, tmp_path):
    labels = {"kind": {0: "warm", 1: "warm", 2: "cold"}, "b": {0: "few", 1: "few"}}
    table = TABLE.assign(kind=pd.factorize(TABLE["kind"])[0])
    path = write_labelled(tmp_path / name, table, labels)
    assert set(whole_table(path, "kind")["kind"].to_pylist()) == {"warm (0)", "warm (1)", "cold"}
    assert effect(path) == CLOSE


@pytest.mark.parametrize(
    ("study", "role"),
    [(cp.balance, "weight"), (cp.mpe, "denominator"), (cp.mpe, "policy_derivative")],
)
def test_a_labelled_column_is_numbers_in_a_role_that_needs_them(study, role, tmp_path):
    table = TABLE.assign(w=TABLE["c"] + 1)
    path = write_labelled(tmp_path / "t.dta", table, {"w": {1: "single", 2: "double"}})
    settings = {"treatment": "t", "covariates": "a", "outcomes": "y", role: "w"}
    found, expected = (study(data, **settings).estimates["estimate"][0] for data in (path, table))
    assert found == pytest.approx(expected)


def test_declared_missing_values_are_null(tmp_path):
    table = pd.DataFrame({"n": [1.0, 99.0, np.nan], "text": ["a", "", "b"]})
    pyreadstat.write_sav(table, tmp_path / "t.sav", missing_ranges={"n": [99]})
    read = whole_table(tmp_path / "t.sav").to_pandas()
    assert read.isna().to_dict("list") == {"n": [False, True, True], "text": [False, True, False]}
