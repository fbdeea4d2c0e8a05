"""A night's input beside the previous result's."""

from pathlib import Path

import numpy as np
import pytest

import counterpoise as cp
from counterpoise.commands.template import main
from tests.released import studies as released
from tests.support import STUDY, command, flags, make_table

SETTINGS = STUDY | {"refine": "off"}
BEFORE, TONIGHT = make_table(2000, seed=1), make_table(2000, seed=2)
DRAW = np.random.default_rng(0).random(2000)


def nulled(table, column, share):
    return table.assign(**{column: table[column].mask(share > DRAW)})


BROKEN = {
    "a number": (TONIGHT.assign(a=0.5), "'a' is constant"),
    "a flag": (TONIGHT.assign(c=0), "'c' is constant"),
    "a category": (TONIGHT.assign(kind="unknown"), "'kind' is constant"),
    "one with nulls": (nulled(TONIGHT.assign(kind="x"), "kind", 0.03), "'kind' is constant"),
    "nulls": (nulled(TONIGHT, "b", 0.3), r"'b' is null in 3\d.\d% of rows, up from 0.0%"),
    "null levels": (nulled(TONIGHT, "kind", 0.3), "'kind' is null"),
    "nulls in one arm": (
        TONIGHT.assign(a=TONIGHT.a.mask(0.01 + 0.17 * TONIGHT.t > DRAW)),
        "'a' is null in .* of the treated rows",
    ),
    "an arm": (TONIGHT[(TONIGHT.t == 0) | (DRAW < 0.3)], "The treated arm of 't' has"),
    "two": (nulled(TONIGHT.assign(c=1), "a", 0.5), "(?s)'a' is null.*'c' is constant"),
}


@pytest.fixture(scope="module", params=["sampled", "none"])
def previous(request, tmp_path_factory):
    """The settings of a study that has a previous result."""
    folder, settings = tmp_path_factory.mktemp("before"), SETTINGS | {"diagnostics": request.param}
    cp.patt(BEFORE, **settings, output=folder)
    return settings | {"previous": folder}


@pytest.mark.parametrize(("table", "message"), BROKEN.values(), ids=BROKEN)
def test_a_broken_night_is_named_and_not_published(previous, tmp_path, table, message):
    with pytest.raises(cp.GateError, match=message):
        cp.patt(table, **previous, output=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "table",
    [
        TONIGHT[:1300],
        nulled(TONIGHT, "a", 0.05),
        TONIGHT.assign(a=TONIGHT.a * 2 + 1),
        TONIGHT[TONIGHT.kind != "green"],
    ],
    ids=["fewer rows", "some nulls", "shifted", "a level less"],
)
def test_ordinary_drift_passes(previous, table):
    assert cp.patt(table, **previous).summary["rows"]["read"] == len(table)


@pytest.mark.parametrize(
    ("night", "setting"),
    [
        ("a number", {"may_be_constant": "a*"}),
        ("nulls", {"max_null_rise": 0.4}),
        ("an arm", {"max_row_loss": 0.8}),
        ("two", {"previous": "none"}),
    ],
)
def test_each_threshold_is_a_setting(previous, night, setting):
    assert len(cp.patt(BROKEN[night][0], **previous | setting).estimates) == 2


def test_a_threshold_can_be_tightened(previous):
    with pytest.raises(cp.GateError, match=r"--max-null-rise 0\.02"):
        cp.patt(nulled(TONIGHT, "a", 0.05), **previous, max_null_rise=0.02)


def test_a_rare_flag_may_be_absent_and_a_constant_may_stay_so(tmp_path):
    settings = SETTINGS | {"covariates": ["a", "rare", "k"]}
    rare = BEFORE.groupby("t").cumcount() < 2
    cp.patt(BEFORE.assign(rare=rare, k=3), **settings, output=tmp_path)
    assert cp.patt(TONIGHT.assign(rare=False, k=4), **settings, previous=tmp_path).summary["arms"]


@pytest.mark.parametrize("missing", ["informative", "random"])
def test_nulls_count_whatever_they_are_taken_to_mean(previous, missing):
    with pytest.raises(cp.GateError, match=r"'b' is null|for nulls in 'b',"):
        cp.patt(BROKEN["nulls"][0], **previous, missing=missing)


@pytest.mark.parametrize(
    ("column", "name", "night", "sign"),
    [
        ("b", "b>=0", "nulls", "is null"),
        ("kind", "kind=", "null levels", "is null"),
        ("c", "age<=18", "two", "is constant"),
    ],
)
def test_a_column_with_an_equals_sign_in_its_name_is_watched(tmp_path, column, name, night, sign):
    settings = SETTINGS | {"covariates": [name], "quantiles": [0.5]}
    cp.patt(BEFORE.rename(columns={column: name}), **settings, output=tmp_path)
    cp.patt(TONIGHT.rename(columns={column: name}), **settings, previous=tmp_path)
    with pytest.raises(cp.GateError, match=f"'{name}' {sign}"):
        cp.patt(BROKEN[night][0].rename(columns={column: name}), **settings, previous=tmp_path)


@pytest.mark.parametrize("way", [{"fill_outcomes": "y=0"}, {"drop_missing": True}])
def test_null_outcomes_count_too(previous, way):
    with pytest.raises(cp.GateError, match="'y' is null"):
        cp.patt(nulled(TONIGHT, "y", 0.3), **previous, **way)


@pytest.mark.parametrize(
    ("study", "settings"),
    [
        (cp.ate, {"treatment": "kind", "reference": "red", "covariates": "a,c"}),
        (cp.patt, {"by": "kind", "covariates": "a,c"}),
        (cp.compare, {"methods": "entropy,ipw"}),
        (cp.mpe, {}),
        (cp.dose, {"treatment": "b", "covariates": "a,c"}),
    ],
)
def test_every_kind_of_study_is_watched(tmp_path, study, settings):
    study(BEFORE, **STUDY | settings, output=tmp_path)
    study(TONIGHT, **STUDY | settings, previous=tmp_path)
    with pytest.raises(cp.GateError, match=r"(?s)has .* rows.*'a' is null.*'c' is constant"):
        study(BROKEN["two"][0][:900], **STUDY | settings, previous=tmp_path)


@pytest.mark.parametrize("start", [{"start": 3, "treatment": "t"}, {"adopted": "since"}])
def test_a_panels_covariates_are_watched(tmp_path, start):
    def panel(table):
        table = table.assign(since=(3 + table.id % 2).where(table.t == 1))
        long = table.melt(["id", "t", "since", "c"], ["a", "b", "z", "y"], "time")
        return long.assign(time=long.time.map({"a": 1, "b": 2, "z": 3, "y": 4}))

    settings = {"unit": "id", "time": "time", "metrics": "value", "covariates": "c"} | start
    cp.synth(panel(BEFORE), **settings, output=tmp_path)
    cp.synth(panel(TONIGHT), **settings, previous=tmp_path)
    with pytest.raises(cp.GateError, match="'c' is constant"):
        cp.synth(panel(TONIGHT.assign(c=1)), **settings, previous=tmp_path)


def test_a_lost_third_arm_is_noticed(tmp_path):
    settings = SETTINGS | {"treatment": "kind", "reference": "red", "covariates": "a"}
    cp.ate(BEFORE, **settings, output=tmp_path)
    with pytest.raises(cp.GateError, match="green"):
        cp.ate(TONIGHT[TONIGHT.kind != "green"], **settings, previous=tmp_path)


def test_a_released_result_serves_as_the_previous_one():
    folder = Path(released.__file__).parent / "format_1/patt"
    with pytest.raises(cp.GateError, match="'b' is constant"):
        cp.patt(TONIGHT.assign(b=2), **SETTINGS, previous=folder)


def test_the_night_after_a_broken_one_is_held_to_the_last_that_passed(tmp_path, capsys):
    places = {"output": tmp_path / "out/{run_date}", "warm_start": tmp_path / "out/{run_date-1}"}
    data, statuses = tmp_path / "rows.parquet", []
    for day, table in enumerate([BEFORE, TONIGHT.assign(a=0), TONIGHT.assign(a=0), TONIGHT], 1):
        table.to_parquet(data)
        settings = SETTINGS | places | {"run_date": f"2026-01-0{day}"}
        if day == 3:
            statuses.append(main(flags(study="patt", input=data, **settings, rounds=9)))
        else:
            statuses.append(command("patt", data, **settings).exit_code)
    assert statuses == [0, 3, 3, 0]
    assert "2026-01-01" in capsys.readouterr().err
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        "2026-01-01",
        "2026-01-04",
    ]


def test_a_previous_result_that_is_not_there_is_bad_input(tmp_path):
    with pytest.raises(cp.InputError, match="--previous"):
        cp.patt(TONIGHT, **SETTINGS, previous=tmp_path)
