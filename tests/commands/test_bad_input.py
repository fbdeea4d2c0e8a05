"""Each bad input's exit status and message, from the command line and from Python."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import counterpoise as cp
from counterpoise.errors import CounterpoiseError, InputError
from tests.data.tables_support import SETTINGS, TABLE, patt, with_cell
from tests.support import command, flags, make_table

WEIGHTED = TABLE.assign(w=1.0)
MANY = make_table(6000).assign(user=lambda table: "u" + table["id"].astype(str))
FIRST_TREATED = TABLE.index[TABLE["t"] == 1][:3]


def case(name, table, message, status=2, **changes):
    return pytest.param(table, changes, status, message, id=name)


DATA = [
    case("null outcome", with_cell("y", None), "'y' is null in 1 row.*fill-outcomes y=0.*drop-m"),
    case("infinite outcome", with_cell("y", np.inf), "'y' is infinite in 1 row", drop_missing=True),
    case("null treatment", with_cell("t", None, rows=[1, 2]), "'t' is null in 2 rows.*drop-miss"),
    case("infinite treatment", with_cell("t", np.inf), r"'t'.*'inf' \(1 row"),
    case("infinite covariate", with_cell("a", -np.inf), "'a' is infinite in 1 row"),
    case("huge covariate", with_cell("a", 1e200), "'a' has values beyond"),
    case("huge outcome", with_cell("y", 1e200), "'y' is beyond 1e100"),
    case("null weight", with_cell("w", None, WEIGHTED), "'w' is null in 1 row", sample_weight="w"),
    case("negative weight", with_cell("w", -1, WEIGHTED), "'w' is negative in 1", base_weight="w"),
    case("infinite weight", with_cell("w", np.inf, WEIGHTED), "'w' is infinite", sample_weight="w"),
    case("no weight", TABLE.assign(w=TABLE["t"]), "0 in every control row", sample_weight="w"),
    case("text weight", TABLE, "'kind' must hold numbers", covariates="a", sample_weight="kind"),
    case(
        "continuous groups", TABLE, r"in 380 more groups\.\s.*\s.*fewer, larger groups", 3, by="y"
    ),
    case("text outcome", TABLE, "'kind' must hold numbers", covariates="a", outcomes="kind"),
    case("stray cell", with_cell("a", "n/a").astype({"a": str}), "'a' holds numbers.*'n/a'"),
    case("numbers as text", TABLE.astype({"b": str}), "'b' holds numbers.*--categorical b"),
    case("yes and no", TABLE.assign(t=TABLE["t"].map({0: "no", 1: "yes"})), "'no'.*'yes'.*d-value"),
    case("one and two", TABLE.assign(t=TABLE["t"] + 1), "'1'.*'2'.*--treated-value"),
    case("an amount", TABLE.assign(t=TABLE.a), "has many, such as.*use the study `dose`.$"),
    case("third value", with_cell("t", 2), r"two values.*'2' \(1 row"),
    case("one arm", TABLE.assign(t=1), "needs both treated rows and controls"),
    case("absent value", TABLE, "'x' must be exactly one of", treated_value="x"),
    case("no rows", TABLE[:0], "no rows"),
    case("all dropped", TABLE.assign(y=np.nan), "left no rows", drop_missing=True),
    case("repeated id", with_cell("id", 1000), "1000 is repeated in 2 rows.*--cluster", id="id"),
    case(
        "repeated id among null ones",
        with_cell("id", None, with_cell("id", 1000), range(200, 400)),
        "1000.0 is repeated",
        id="id",
        drop_missing=True,
    ),
    case("null id", with_cell("id", None), "'id' is null in 1 row", id="id"),
    case("null cluster", TABLE.assign(g=None), "'g' is null in 400 rows", cluster="g"),
    case("id as category", MANY, "'user'.*limit of 5,000", covariates="a,user"),
    case("id as group", MANY, "'user' has more than 2,000 groups", by="user"),
    case("lists", TABLE.assign(a=[[1]] * len(TABLE)), "'a' has type list"),
    case("outcome as covariate", TABLE, "'y' is an outcome", covariates="a,y"),
    case("treatment in a product", TABLE, "'t' is the treatment", covariates="a,a:t"),
    case("treatment as outcome", TABLE, "'t' is the treatment", outcomes="t"),
    case("mistyped column", TABLE, "no column 'Kinds'. Did you mean 'kind'", covariates="Kinds"),
    case("unheard-of column", TABLE, "'zzz'. The choices are 'id', 'a', 'b'", covariates="zzz"),
    case("mistyped feature", TABLE, "mean 'kind=red'", tolerance="kind=rde=0.1"),
    case("mistyped factor", TABLE, "no column 'knd'", covariates="a:knd"),
    case("half a product", TABLE, "no column 'a:'", covariates="a:"),
    case("column or list", TABLE.assign(**{"a,b": 1}), r"'a,b' is a column, and also.*'a\?b'"),
    case("empty pattern", TABLE, "matches no column", covariates="x_*"),
    case("all excluded", TABLE, "no column to balance", exclude="*"),
    case("stray --categorical", TABLE, "not among the covariates", categorical="id"),
    case("half a ratio", TABLE, "A/B", ratio="y"),
    case("treated-only level", with_cell("kind", "pink", rows=FIRST_TREATED), "kind=pink", 3),
    case("no moments", TABLE, "--moments cannot be.*from 1 to 8", moments=0),
    case("unknown method", TABLE, "--method cannot be.*entropy", method="entropi"),
    case("level in percent", TABLE, "--level cannot be.*below 1", level=95),
    case("negative tolerance", TABLE, "--tolerance cannot be", tolerance=-1),
    case("tolerance of no column", TABLE, "--tolerance.*'age'", tolerance="age=0.1"),
    case("fill with text", TABLE, "--fill-outcomes cannot be", fill_outcomes="zero"),
    case("skip without groups", TABLE, "not supported without --by", skip_failed_groups=True),
]


def refused(done, status, message, output):
    assert done.exit_code == status, done.output
    assert re.search(message, done.stderr, re.DOTALL), done.stderr
    assert not (output / "summary.json").exists()


@pytest.mark.parametrize(("table", "changes", "status", "message"), DATA)
def test_bad_data_and_settings(table, changes, status, message, tmp_path):
    with pytest.raises(CounterpoiseError, match=f"(?s){message}") as caught:
        patt(table, **changes)
    assert caught.value.exit_status == status
    table.to_parquet(tmp_path / "in.parquet")
    done = command("patt", tmp_path / "in.parquet", **SETTINGS | changes, output=tmp_path / "out")
    refused(done, status, message, tmp_path / "out")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (with_cell("a", "?"), r"'a' holds numbers, but also the text '\?'"),
        (with_cell("a", "-", rows=range(300)), "but also the text '-'"),
        (with_cell("y", "?"), r"'y' must hold numbers. It has the text '\?'"),
        (pd.concat([TABLE, TABLE["a"]], axis=1), "2 columns named 'a'"),
        (TABLE.astype({"a": complex}), "'a' cannot be read"),
        (TABLE.to_numpy(), "must be a pandas or Polars DataFrame"),
    ],
)
def test_bad_frames(data, message):
    with pytest.raises(InputError, match=message):
        patt(data)


def test_a_column_given_for_its_name_is_not_quoted():
    with pytest.raises(
        cp.InputError, match=r"^--treatment cannot be a Series: it must be one name$"
    ):
        cp.patt(TABLE, treatment=TABLE["t"], covariates="a")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    shards = {
        "good": TABLE,
        "short": TABLE.drop(columns="a"),
        "stray": with_cell("a", "oops").astype({"a": str}),
    }
    for name, second in shards.items():
        (folder / name).mkdir()
        TABLE.to_parquet(folder / name / "0.parquet")
        second.to_parquet(folder / name / "1.parquet")
    whole = (folder / "good/0.parquet").read_bytes()
    twice = pa.Table.from_pandas(TABLE)
    pq.write_table(twice.append_column("a", twice["b"]), folder / "twice.parquet")
    (folder / "nothing").mkdir()
    contents = {
        "cut.parquet": whole[:-100],
        "damaged.parquet": whole[:4] + bytes(6000) + whole[6004:],
        "binary.csv": whole,
        "broken.toml": b"moments = ",
        "mistyped.toml": b"momnets = 2",
        "wrong.toml": b"moments = 'two'",
        "switch.toml": b"drop_missing = 'maybe'",
        "number.toml": b"exclude = 5.5",
    }
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    return folder


COMMANDS = {
    "": "INPUT is required",
    "absent.parquet": "No data file.*absent.parquet",
    "absent.csv": "No data file.*absent.csv",
    "nothing": "No data file",
    "cut.parquet": "cut.parquet cannot be read as Parquet",
    "damaged.parquet": "damaged.parquet cannot be read as Parquet",
    "binary.csv": "binary.csv cannot be read as CSV",
    "twice.parquet": "2 columns named 'a'",
    "short": "'a' is missing from .*1.parquet",
    "stray": "cannot be combined.*1.parquet.*'oops'",
    "good --id id": "is repeated in 2 rows",
    "good short": "one INPUT",
    "good --momnets 2": "No such option: --momnets. Did you mean '--moments'",
    "good --runer=DirectRunner": "No such option: --runer",
    "good --moments": "--moments.*requires an argument",
    "good --moments 2 --moments 3": "more than once",
    "good --config absent.toml": "absent.toml cannot be read",
    "good --config broken.toml": "broken.toml cannot be read",
    "good --config mistyped.toml": "momnets. Did you mean 'moments'",
    "good --config wrong.toml": "--moments cannot be 'two'",
    "good --config switch.toml": "true or false",
    "good --config number.toml": "--exclude cannot be 5.5",
    "good --warm-start nothing": "nothing",
}


@pytest.mark.parametrize("line", COMMANDS)
def test_bad_files_and_flags(line, files, tmp_path, monkeypatch):
    monkeypatch.chdir(files)
    done = command("patt", *flags(**SETTINGS, output=tmp_path), *line.split())
    refused(done, 2, COMMANDS[line], tmp_path)


@pytest.mark.parametrize("name", ["treatment", "covariates", "output"])
def test_required_flags(name, files, tmp_path):
    settings = {k: v for k, v in (SETTINGS | {"output": tmp_path}).items() if k != name}
    refused(command("patt", files / "good", **settings), 2, f"--{name} is required", tmp_path)


def test_fills_may_be_given_one_by_one(tmp_path):
    with_cell("y", None).assign(z=lambda t: t.y).to_parquet(tmp_path / "in.parquet")
    given = flags(**SETTINGS | {"outcomes": "y,z"}, output=tmp_path / "out")
    fills = ["--fill-outcomes", "y=0", "--fill-outcomes", "z=0"]
    assert command("patt", tmp_path / "in.parquet", *given, *fills).exit_code == 0
    assert cp.Result.load(tmp_path / "out").summary["filled_outcomes"] == {"y": 1, "z": 1}


def test_the_help_says_what_each_command_is_for():
    text = " ".join(command("--help").stdout.split())
    assert "by weighting the controls to resemble them." in text and "... patt" not in text
