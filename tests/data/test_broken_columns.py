"""Columns that arrive broken give the clean table's result, or a message that names the cause."""

import re
import shlex
from decimal import Decimal
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pytest import approx

import counterpoise as cp
from tests.data.tables_support import EFFECT, SETTINGS, TABLE, effect, patt, with_cell
from tests.support import command

ROWS = len(TABLE)


def refusal(table, **changes):
    with pytest.raises(cp.InputError) as caught:
        patt(table, **changes)
    return str(caught.value)


def advised(message, flag):
    """The first value that the message gives the flag, as a shell would pass it."""
    return shlex.split(re.search(rf"{flag} ('[^']*'|[^\s,]+[^\s,.])", message)[1])[0]


def with_column(name, values):
    return pa.table(TABLE.drop(columns=name)).append_column(name, values)


@pytest.mark.parametrize("covariates", ["a,b,c,kind", "*", "b,a:kind", "b,c:a"])
@pytest.mark.parametrize(
    "empty",
    [
        pa.nulls(ROWS),
        pa.nulls(ROWS, pa.int32()),
        pa.nulls(ROWS, pa.string()),
        [[np.nan] * ROWS],
        [[" "] * ROWS],
    ],
)
def test_an_empty_covariate_is_an_error(empty, covariates):
    table = with_column("a", empty)
    message = refusal(table, covariates=covariates)
    assert "'a' is null or blank in every row" in message and message.endswith("--exclude a.")
    assert np.isfinite(effect(table, covariates=covariates, exclude="a,id"))


def test_so_is_one_that_only_dropped_rows_have():
    table = with_cell("y", np.nan).assign(a=lambda t: t.a.where(t.y.isna()))
    assert "'a' is null or blank in every row" in refusal(table, drop_missing=True)


def test_so_is_one_that_is_empty_in_an_arm():
    table = TABLE.assign(a=TABLE.a.where((TABLE.t == 0) & (TABLE.id % 2 == 0)))
    assert "'a' is null in every treated row" in refusal(table)


@pytest.mark.parametrize("name", ["a", "kind"])
def test_one_that_is_empty_in_a_group_is_named(name):
    table = TABLE.assign(**{name: TABLE[name].where(TABLE.c == 0)})
    with pytest.warns(cp.CounterpoiseWarning, match=f"'{name}' is null in a whole arm of c = 1,"):
        patt(table, by="c")


def test_an_empty_column_may_be_diagnosed():
    assert effect(TABLE.assign(extra=np.nan), diagnose="extra") == approx(EFFECT)


GAPPY = with_cell("y", np.nan, rows=range(50)).assign(kept=TABLE.c.mask(TABLE.index % 7 == 0))


@pytest.mark.parametrize("fill", ["y=0", "Y=0", "y*=0", {"y": 0}])
def test_outcomes_are_filled_by_column(fill):
    study = {"outcomes": "y,kept", "fill_outcomes": fill}
    message = refusal(GAPPY, **study)
    assert "'kept' is null" in message and "'y'" not in message
    assert advised(message, "--fill-outcomes") == "kept=0"
    result = patt(GAPPY, **study, drop_missing=True)
    known = GAPPY.dropna(subset="kept")
    expected = patt(known.fillna(0), outcomes="y,kept").estimates.estimate
    np.testing.assert_allclose(result.estimates.estimate, expected)
    controls, treated = known.y.isna().groupby(known.t).sum()
    counts = result.summary["filled_outcomes_by_arm"]
    assert counts == {"y": {"treated": treated, "control": controls}}


def test_a_bare_fill_is_refused_if_several_outcomes_have_nulls():
    message = refusal(GAPPY, outcomes="y,kept", fill_outcomes=0)
    assert "'kept' in 58 rows, 'y' in 50 rows" in message
    assert "--fill-outcomes kept=0, or all of them with --fill-outcomes '*=0'" in message


@pytest.mark.parametrize(("table", "fill"), [(GAPPY, "*=0"), (GAPPY.assign(kept=TABLE.c), 0)])
def test_a_fill_that_is_clear_is_made(table, fill):
    found = patt(table, outcomes="y,kept", fill_outcomes=fill).estimates.estimate
    np.testing.assert_allclose(found, patt(table.fillna(0), outcomes="y,kept").estimates.estimate)


def test_a_fill_of_a_whole_arm_is_questioned():
    with pytest.warns(cp.CounterpoiseWarning, match="'y' was null in every control row"):
        patt(TABLE.assign(y=TABLE.y.where(TABLE.t == 1)), fill_outcomes="y=0")


def test_a_columns_fill_beats_the_general_one():
    found = patt(GAPPY, outcomes="y,kept", fill_outcomes="kept=1,-2").estimates.estimate
    expected = patt(GAPPY.fillna({"y": -2, "kept": 1}), outcomes="y,kept").estimates.estimate
    np.testing.assert_allclose(found, expected)
    assert "'a', which is no outcome" in refusal(GAPPY, fill_outcomes="a=0")


@pytest.mark.parametrize("fill", [0, "y=0", None])
def test_an_outcome_that_is_all_null_is_an_error(fill):
    assert "'y' is null in" in refusal(TABLE.assign(y=None), fill_outcomes=fill, drop_missing=True)
    message = refusal(TABLE.assign(y=None), fill_outcomes=fill)
    assert re.search("'y' is null in (every row|400 rows, which is all)", message)


def wide(text):
    return "".join(chr(ord(letter) + 0xFEE0) for letter in text)


def spelled_two_ways(values, change):
    return values.mask(values.index % 2 == 0, values.map(change))


@pytest.mark.parametrize("role", [{}, {"by": "kind", "covariates": "a"}, {"cluster": "home"}])
def test_unicode_forms_are_one_level(role):
    clean = TABLE.assign(kind=TABLE.kind + "\xe9", home=(TABLE.id // 4).astype(str) + "\xf1")
    mixed = {n: spelled_two_ways(clean[n], lambda s: normalize("NFD", s)) for n in ("kind", "home")}
    found, expected = patt(clean.assign(**mixed), **role), patt(clean, **role)
    pd.testing.assert_frame_equal(found.estimates, expected.estimates)
    assert list(found.balance.feature) == list(expected.balance.feature)


@pytest.mark.parametrize(
    "change", [str.upper, "{} ".format, "\xa0{}".format, "{}.".format, "{}\0".format, wide]
)
@pytest.mark.parametrize(
    "role", [{}, {"by": "kind", "covariates": "a"}, {"covariates": "kind:c", "categorical": "c"}]
)
def test_levels_that_look_alike_are_both_named(change, role):
    table = TABLE.assign(kind=spelled_two_ways(TABLE.kind, change))
    message = refusal(table, **role)
    assert "'blue" in message and repr(change("blue"))[:-1] in message
    apart = TABLE.assign(kind=spelled_two_ways(TABLE.kind, "{}2".format))
    assert effect(table, **role, distinct_levels=True) == approx(effect(apart, **role))


def test_so_are_arms():
    tiers = spelled_two_ways(TABLE.kind, str.title)
    with pytest.raises(cp.InputError, match="both 'Blue' and 'blue'"):
        cp.ate(TABLE.assign(t=tiers), treatment="t", covariates="a", reference="red")


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("y", TABLE.y + 1e12, "varies by less than 1e-9"),
        ("y", TABLE.y + 1e17, "varies by less than 1e-9"),
        ("y", TABLE.y * 1e-160, "below 1e-100"),
        ("a", TABLE.a * 1e-165, "below 1e-100"),
        ("a", 2**60 + (10 * TABLE.a).astype(int), "varies by less than 1e-9"),
        ("y", (2**63 + TABLE.b.astype("uint64")), "varies by less than 1e-9"),
        ("a", [Decimal(-(10**16)) + round(Decimal(a), 3) for a in TABLE.a], "varies by less"),
    ],
)
def test_magnitudes_past_the_limits_are_refused(name, values, message):
    assert re.search(f"'{name}'.* {message}", refusal(TABLE.assign(**{name: values})))


@pytest.mark.parametrize(
    ("values", "message"),
    [(TABLE.b + 2**60, "varies by less"), (TABLE.a * 1e-165, "below"), (TABLE.a * np.nan, "null")],
)
def test_arrays_are_held_to_the_same(values, message):
    with pytest.raises(cp.InputError, match=message):
        cp.calibrate(values.to_numpy(), values.to_numpy()[:100])


@pytest.mark.parametrize(
    ("name", "values", "scale"),
    [
        ("y", TABLE.y + 5e9, 1),
        ("y", TABLE.y * 1e-100, 1e-100),
        ("y", TABLE.y * 1e98, 1e98),
        ("a", TABLE.a * 1e-99, 1),
        ("a", TABLE.a + 1e11, 1),
        ("b", 2**60 + TABLE.b * 2**30, 1),
        ("w", 1e-99, 1),
        ("w", 1e99, 1),
        ("constant", 2**60 + 1, 1),
    ],
)
def test_magnitudes_within_them_give_the_plain_answer(name, values, scale):
    table = TABLE.assign(w=1.0, constant=1)
    study = {"covariates": "a,b,c,kind,constant", "sample_weight": "w", "refine": "off"}
    found = patt(table.assign(**{name: values}), **study).estimates
    expected, columns = (
        patt(TABLE, refine="off").estimates,
        ["estimate", "std_error", "ci_low", "ci_high"],
    )
    np.testing.assert_allclose(found[columns] / scale, expected[columns], rtol=1e-4)


@pytest.mark.parametrize("words", [("No", "Yes"), ("n", " Y"), ("FALSE", "TRUE")])
@pytest.mark.parametrize("kind", [str, "category"])
def test_yes_and_no_are_an_outcome(words, kind):
    yes = TABLE.y > 12
    table = TABLE.assign(y=yes.map(dict(zip([False, True], words, strict=True))).astype(kind))
    assert effect(table) == approx(effect(TABLE.assign(y=yes)))
    assert "the text 'Maybe'" in refusal(with_cell("y", "Maybe", table))


@pytest.mark.parametrize("first", [b"k", b"\xff"])
@pytest.mark.parametrize("kind", [pa.binary(16), pa.binary(), pa.uuid()])
def test_bytes_are_a_category(first, kind):
    values = [first + level.encode().ljust(15) for level in TABLE.kind]
    assert effect(with_column("kind", pa.array(values, kind))) == approx(EFFECT)


def test_all_of_a_tables_mistakes_are_in_one_message():
    table = TABLE.assign(w=1.0, z=TABLE.y, empty=np.nan)
    cells = {"y": np.nan, "t": 2, "a": np.inf, "w": -1, "id": 1000, "z": "?", "kind": "RED"}
    for row, (name, value) in enumerate((cells | {"b": "n/a"}).items()):
        table = with_cell(name, value, table, [row])
    study = {"covariates": "a,b,kind,empty", "outcomes": "y,z", "sample_weight": "w", "id": "id"}
    heading, *lines = refusal(table, **study).split("\n  - ")
    assert "9 things" in heading
    named = [re.search(r"'(\w+)'", line)[1] for line in lines]
    assert sorted(named) == sorted([*cells, "b", "empty"])


def test_so_are_all_mistyped_names():
    message = refusal(TABLE, treatment="tt", covariates="a,kinds,x_*", outcomes="yy")
    assert all(repr(name) in message for name in ("tt", "kinds", "x_*", "yy"))


DAYS = pd.Timestamp("2024-01-01") + pd.to_timedelta(TABLE.index, "D").to_series(TABLE.index)


@pytest.mark.parametrize("drop_missing", [False, True])
@pytest.mark.parametrize("when", [DAYS, DAYS.astype(str), DAYS[0], 1, TABLE.c + 2023, TABLE.id])
def test_the_advice_for_a_treatment_that_is_null_for_controls_works(when, drop_missing):
    table = TABLE.assign(t=when).assign(t=lambda own: own.t.where(TABLE.t == 1))
    message = refusal(table, drop_missing=drop_missing)
    assert "--drop-missing" not in message
    assert effect(table, treated_value=advised(message, "--treated-value")) == approx(EFFECT)


@pytest.mark.parametrize("factors", [7, 40])
def test_too_many_products_are_refused_before_they_are_made(factors):
    table = TABLE.assign(**{f"x{i}": TABLE.a for i in range(5)})
    assert "to 5,001 or more" in refusal(table, covariates=":".join("*" * factors))


PEOPLE = TABLE.assign(email=[f"person{i}@example.com" for i in range(ROWS)], w=50)
FEW_PEOPLE = PEOPLE.assign(email=PEOPLE.email.where(PEOPLE.index < 3, "none"))
PAIRS = PEOPLE.assign(email=PEOPLE.groupby("t").cumcount().map("p{}@example.com".format))


@pytest.mark.parametrize(
    ("study", "table", "changes"),
    [
        ("patt", PEOPLE, {"diagnose": "email", "sample_weight": "w"}),
        ("patt", PEOPLE, {"covariates": "*", "tolerance": 0.5}),
        ("patt", FEW_PEOPLE, {"covariates": "a,email:b", "tolerance": 0.5}),
        ("patt", PEOPLE, {"covariates": "a,email", "by": "c", "tolerance": 0.5}),
        ("patt", PAIRS, {"covariates": "c", "by": "email", "skip_failed_groups": True}),
        ("compare", PEOPLE, {"covariates": "email", "methods": "entropy,ipw", "penalty_c": 0.1}),
    ],
)
def test_levels_with_few_rows_are_never_named(study, table, changes, tmp_path):
    table.to_parquet(tmp_path / "in.parquet")
    settings = {name: own for name, own in SETTINGS.items() if name != "method"} | changes
    done = command(study, tmp_path / "in.parquet", **settings, output=tmp_path / "out")
    assert done.exit_code == 0, done.output
    for file in [tmp_path / "out/report.html", *(tmp_path / "out").glob("*.csv")]:
        assert "@example.com" not in file.read_text(encoding="utf-8"), file.name


@pytest.mark.parametrize(
    ("outcomes", "changes", "message"),
    [
        (90, {"by": "g", "bootstrap": 10_000}, "--bootstrap x groups x arms x outcomes is 10,000"),
        (2001, {"cluster": "g"}, "arms x outcomes with --cluster is 2 x 2,001"),
        (251, {"by": "id"}, "groups x contrasts x outcomes is 400 x 1 x 251"),
    ],
)
def test_outcomes_count_in_the_limits(outcomes, changes, message):
    many = pd.DataFrame(np.ones((ROWS, outcomes))).add_prefix("y")
    table = TABLE.drop(columns="y").assign(g=TABLE.index % 20).join(many)
    assert message in refusal(table, outcomes="y*", **changes)
