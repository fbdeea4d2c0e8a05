"""CSV as spreadsheets save it gives the clean result, or a message that names the cause."""

import csv
import gzip
import re

import pandas as pd
import pytest
from pyarrow import fs

from counterpoise.errors import InputError
from tests.data.tables_support import EFFECT, SETTINGS, TABLE, effect, whole_table, with_cell
from tests.support import command, summary_of, weights_of

CLEAN = TABLE.to_csv(index=False)
GERMAN = TABLE.to_csv(index=False, sep=";", decimal=",")
DAYS = pd.Timestamp("2024-01-10") + pd.to_timedelta(TABLE["b"], "D")


def text(table=TABLE, **columns):
    return table.assign(**columns).to_csv(index=False)


def saved(folder, content, name="table.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def read(path):
    return whole_table(path).to_pydict()


def as_r_writes(separator, table=TABLE):
    named = table.set_axis((table.index + 1).astype(str))
    return named.to_csv(sep=separator, index_label=False, quoting=csv.QUOTE_NONNUMERIC)


FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "quoted decimal commas": TABLE.to_csv(index=False, decimal=","),
    "tabs": CLEAN.replace(",", "\t"),
    "mark and CRLF": "\ufeff" + TABLE.iloc[:, 1:].to_csv(index=False, lineterminator="\r\n"),
    "empty rows": CLEAN.replace("\n1007,", "\n\n,,,,,,\n  \n1007,") + ",,,,,,\n\n",
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "title": "Pilot study\nSaved on Monday, by Ann\n\n" + CLEAN,
    "padded title": "Pilot study;;;;;;\n;;;;;;\n" + GERMAN,
    "separator hint": "sep=;\n" + GERMAN,
    "all quoted": TABLE.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 9).replace("\n1100,", "\r1100,"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "capital names": TABLE.rename(columns=str.upper).to_csv(index=False),
    "R's write.table": as_r_writes(" "),
    "R's with tabs": as_r_writes("\t", TABLE.sample(frac=1, random_state=0)),
    "R's with decimal commas": as_r_writes(" ").replace(".", ","),
    "R's without quotes": as_r_writes(" ").replace('"', ""),
    "R's without row names": TABLE.to_csv(index=False, sep=" ", quoting=csv.QUOTE_NONNUMERIC),
    "spaces": CLEAN.replace(",", ", "),
    "pandas index": TABLE.to_csv(),
    "booleans": text(t=TABLE["t"].map({0: "FALSE", 1: "TRUE"}), c=TABLE["c"] == 1),
    "yes and no": text(c=TABLE["c"].map({0: "no", 1: "yes"})),
    "thousands": text(b=(TABLE["b"] * 500_000).map("{:,}".format)),
    "hashes and apostrophes": text(
        id="#1", kind=TABLE["kind"].replace({"red": "'r", "blue": "b'"})
    ),
    "versions": text(
        kind=TABLE["kind"].map({"red": "1.2.10", "blue": "2.1.11", "green": "4.9.12"})
    ),
    "line breaks": text(kind=TABLE["kind"].replace("red", 'dark,\n"red"')),
    **{
        form: text(b=DAYS.dt.strftime(form))
        for form in ("%F", "%F %T", "%FT%TZ", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y %H:%M", "%b %d, %Y")
    },
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_give_the_clean_result(form, tmp_path):
    assert effect(saved(tmp_path, FORMS[form])) == pytest.approx(EFFECT, abs=1e-6)


REFUSALS = {
    "day or month": (text(b="01/02/2024"), "'01/02/2024' may have the day or the month first"),
    "mark": ("t;a;b;c;kind;y\n1;1.234;1;1;x;1\n", "'1.234' may have a decimal mark"),
    "short row": (CLEAN.replace("\n1007,", "\n7,8\n1007,"), "but 2 in the row '7,8'"),
    "long row": (CLEAN.replace("\n1007,", "\n1007,5,"), "but 8 in the row '1007,5,"),
    "open quote": (CLEAN.replace("\n1007,", '\n"1007,'), "quote"),
    "Latin-1": (CLEAN.replace("red", "rosé").encode("latin-1"), "--encoding"),
    "UTF-16": (CLEAN.encode("utf-16"), "--encoding"),
    "UTF-16 without a mark": (CLEAN.encode("utf-16-le"), "--encoding utf-16"),
    "a late accent": (CLEAN.encode() + "1,1,1,1,é,1,1\n".encode("cp1252"), "--encoding"),
    "a name too few": (
        CLEAN.replace(",y\n", "\n", 1).replace(",t\n", ",y\n", 1).replace("id,", "t,", 1),
        "but 7 in the row",
    ),
    "totals": (CLEAN + "Total,1,2,3,,1,9\n", "seems to hold totals"),
    "a huge row": (CLEAN + "x" * 2_100_000 + "\n", "Maximum line size"),
    "stray covariate": (text(with_cell("a", "n.a.")), "the text 'n.a.'"),
    "stray outcome": (GERMAN + "1;0,5;1;1;red;1;oops\n", "the text 'oops'"),
    "stray date": (text(with_cell("b", "today", TABLE.assign(b=DAYS.astype(str)))), "'today'"),
    "percent": (text(b=TABLE["b"].astype(str) + "%"), "numbers saved as text, such as '0%'"),
    "second header": (CLEAN + CLEAN, "the text 'y'"),
    "repeated name": (CLEAN.replace("id,", "a,", 1), "2 columns named 'a'"),
    "header only": (CLEAN.splitlines()[0], "no rows"),
    "nothing": ("", "is empty"),
}


@pytest.mark.parametrize("form", REFUSALS)
def test_refusals_name_the_cause(form, tmp_path):
    content, message = REFUSALS[form]
    with pytest.raises(InputError, match=re.escape(message)):
        effect(saved(tmp_path, content))


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["007", "7"], ["007", "7"]),
        (["0x1F", "31"], ["0x1F", "31"]),
        ([str(2**64 - 1), "1"], [2**64 - 1, 1]),
        ([str(2**70 + 1), "1"], [str(2**70 + 1), "1"]),
        ([str(-(2**70) - 1), "1"], [str(-(2**70) - 1), "1"]),
        ([f"+{2**60 + 1}", f"+{2**60}"], [f"+{2**60 + 1}", f"+{2**60}"]),
        (["NA", "", "2"], [None, None, 2]),
        (["NA", "", "EU"], ["NA", None, "EU"]),
        (["1.234", "2,5", "1\u00a0000", "\u22121"], [1234, 2.5, 1000, -1]),
        (["1.234", "0.125"], [1.234, 0.125]),
    ],
)
def test_cells(cells, values, tmp_path):
    assert read(saved(tmp_path, "n;x\n" + "".join(f"1;{cell}\n" for cell in cells)))["x"] == values


def test_one_column_beside_a_pandas_index_keeps_its_header(tmp_path):
    assert read(saved(tmp_path, pd.DataFrame({"unit": [7, 8]}).to_csv())) == {"unit": [7, 8]}
    assert read(saved(tmp_path, "Title,\nunit,age\n7,8\n")) == {"unit": [7], "age": [8]}


def test_other_columns_settle_the_decimal_mark(tmp_path):
    assert read(saved(tmp_path, "a;b\n1.234;0,5\n"))["a"] == [1234]
    assert read(saved(tmp_path, "a;b\n1.234;0.5\n"))["a"] == [1.234]


def test_the_last_row_counts_for_types_and_quoting(tmp_path, monkeypatch):
    monkeypatch.setattr("counterpoise.data.sources.grid.CELLS_PER_BATCH", 50_000)
    lines = "a,b,c,d\n" + "1,1,x,01/02/2024\n" * 60_000
    columns = read(saved(tmp_path, lines + '0.5,01,"y,z",01/13/2024\n'))
    assert [values[-1] for values in columns.values()][:3] == [0.5, "01", "y,z"]
    assert (len(columns["d"]), str(columns["d"][0])) == (60_001, "2024-01-02")
    with pytest.raises(InputError, match="quote must be closed"):
        read(saved(tmp_path, lines + '1,1,x,"open\n1,1,x,01/02/2024\n'))


def test_a_path_is_only_a_path(tmp_path):
    (folder := tmp_path / "c=5").mkdir()
    saved(folder, "other\n1\n", "it's 1.csv.gz")
    path = saved(folder, gzip.compress(CLEAN.encode()), "it's [1].csv.gz")
    assert effect(path) == pytest.approx(EFFECT, abs=1e-6)


def test_the_command_line_numbers_only_the_data_rows(tmp_path):
    path = saved(tmp_path, "Title\n\n" + FORMS["empty rows"])
    done = command("patt", path, **SETTINGS, output=tmp_path / "out")
    assert done.exit_code == 0, done.output
    assert summary_of(tmp_path / "out")["estimates"][0]["estimate"] == pytest.approx(EFFECT)
    weights = weights_of(tmp_path / "out")
    assert weights["row"].tolist() == TABLE.index.tolist()
    assert weights["treated"].tolist() == TABLE["t"].tolist()


def test_a_remote_file_is_read_through_a_local_copy(tmp_path, monkeypatch):
    bucket = fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem())
    for module in ("listing", "data_file"):
        monkeypatch.setattr(
            f"counterpoise.data.sources.{module}.locate", lambda at: (bucket, at[5:])
        )
    (tmp_path / "b").mkdir()
    saved(tmp_path / "b", CLEAN)
    assert effect("gs://b/table.csv") == pytest.approx(EFFECT, abs=1e-6)


@pytest.mark.parametrize("encoding", ["windows-1252", "utf-16", "UTF-16-BE", "gb18030", "utf8"])
def test_an_encoding_is_named(encoding, tmp_path):
    path = saved(tmp_path, CLEAN.replace("red", "rosé€").encode(encoding))
    assert "rosé€" in whole_table(path, "kind", encoding=encoding)["kind"].to_pylist()
    assert effect(path, encoding=encoding) == pytest.approx(EFFECT, abs=1e-6)


@pytest.mark.parametrize(
    ("encoding", "message"),
    [("klingon", "not known"), ("zip", "not known"), ("ascii", "not ascii text")],
)
def test_a_wrong_encoding_is_refused(encoding, message, tmp_path):
    with pytest.raises(InputError, match=message):
        effect(saved(tmp_path, CLEAN.replace("red", "rosé")), encoding=encoding)


def test_a_list_of_names_with_spaces_is_one_column(tmp_path):
    cities = ["New York", "Rio de Janeiro", "Oslo"]
    assert read(saved(tmp_path, "\n".join(["city name", *cities]))) == {"city name": cities}
