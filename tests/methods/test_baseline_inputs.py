"""The baselines on awkward tables, on tables that they must refuse, and on Beam."""

import numpy as np
import pandas as pd
import pytest

import counterpoise as cp
from counterpoise import plain
from counterpoise.errors import BalanceError, InputError
from counterpoise.scan.loop import Study
from tests.methods.baseline_oracles import estimates, run
from tests.support import STUDY, command, make_table, summary_of

pytestmark = pytest.mark.filterwarnings("ignore::counterpoise.errors.CounterpoiseWarning")
COVARIATES = STUDY["covariates"]
MODELS = [{"method": "ipw"}, {"method": "cbps"}]
METHODS = [*MODELS, {"method": "ipw", "doubly_robust": True}]
each_model = pytest.mark.parametrize("settings", MODELS, ids=str)
each_method = pytest.mark.parametrize("settings", METHODS, ids=str)


def assert_same(found, expected):
    for column in ("estimate", "std_error"):
        assert estimates(found, column) == pytest.approx(estimates(expected, column), abs=2e-5)


@each_method
def test_redundant_shifted_and_merely_diagnosed_columns_change_nothing(settings):
    table = make_table()
    more = table.assign(same=7.0, total=table["a"] + 2 * table["b"], b=table["b"] + 1e9)
    more["watched"] = table["a"] ** 2
    found = run(more, **settings, covariates=[*COVARIATES, "same", "total"], diagnose=["watched"])
    assert_same(found, run(table, **settings))


@each_method
def test_a_missing_value_is_its_own_indicator(settings):
    table = make_table()
    gap = np.arange(len(table)) % 7 == 0
    filled = table.assign(a=table["a"].mask(gap, 0), gap=gap)
    expected = run(filled, **settings, covariates=[*COVARIATES, "gap"])
    assert_same(run(table.assign(a=table["a"].mask(gap)), **settings), expected)


@pytest.mark.parametrize("settings", [*METHODS, {"method": "ipw", "penalty_c": 0.01}], ids=str)
def test_whole_sample_weights_repeat_rows(settings):
    table = make_table().assign(times=lambda t: t["id"] % 3)
    expected = run(table.loc[table.index.repeat(table["times"])], **settings)
    found = run(table, **settings, sample_weight="times")
    assert estimates(found) == pytest.approx(estimates(expected), abs=1e-6)


@each_model
@pytest.mark.parametrize("column", ["kind", "dose"])
def test_controls_unlike_any_treated_row_get_no_weight(settings, column):
    table = make_table().assign(dose=0.0)
    odd = (table["t"] == 0) & (table["id"] % 9 == 0)
    table.loc[odd, column] = "rare" if column == "kind" else 1 + table["b"][odd]
    found = run(table, **settings, covariates=[*COVARIATES, "dose"])
    assert np.asarray(found.weights)[odd].sum() < 1e-6
    assert_same(found, run(table[~odd], **settings))


def separated(how, rows):
    table = make_table(rows).assign(u=lambda t: np.sin(t["id"]), v=lambda t: np.cos(3 * t["id"]))
    some = table.index[table["t"] == 1][:3]
    if how == "level":
        table.loc[some, "kind"] = "rare"
    elif how == "complete":
        table["t"] = (table["u"] > table["v"]).astype(int)
    else:
        table["v"] = table["u"]
        table.loc[some[:1], "v"] += 0.1
        if how == "overshoot":  # with few treated rows, Newton's first step goes far past certainty
            table.loc[(table["id"] % 25 != 0) & (table.index != some[0]), "t"] = 0
    return table


@each_method
@pytest.mark.parametrize("rows", [400, 20_000])
@pytest.mark.parametrize(
    ("how", "named"),
    [("level", "'kind=rare':")]
    + [(how, "'[uv]'(,| and) '[uv]':") for how in ("complete", "quasi", "overshoot")],
)
def test_separation_names_the_columns(settings, how, named, rows):
    with pytest.raises(BalanceError, match=f"separated by {named}"):
        run(separated(how, rows), **settings, covariates=[*COVARIATES, "u", "v"])


def test_a_level_that_only_controls_have_separates_for_other_populations():
    table = make_table()
    table.loc[table.index[table["t"] == 0][:3], "kind"] = "rare"
    for population in ("controls", "all"):
        with pytest.raises(BalanceError, match="'kind=rare': some control rows"):
            run(table, population, method="ipw")


def test_separation_inside_a_fold_is_found():
    table = make_table()
    table.loc[[*table.index[table["t"] == 1][:9], table.index[table["t"] == 0][0]], "kind"] = "rare"
    with pytest.raises(BalanceError, match=r"kind=rare.*outside their fold"):
        run(table, method="ipw", folds=3)


@each_model
def test_a_far_outlier_is_not_separation(settings):
    table = make_table()
    table.loc[table.index[table["t"] == 1][0], "a"] = 100
    assert np.isfinite(estimates(run(table, **settings), "std_error")).all()


def test_a_penalty_fits_separated_arms_but_the_outcome_model_cannot():
    table, settings = separated("level", 400), {"method": "ipw", "penalty_c": 1}
    assert run(table, **settings).summary["max_abs_smd"] > 0.1
    with pytest.raises(BalanceError, match="kind=rare"):
        run(table, **settings, doubly_robust=True)


@pytest.mark.parametrize("settings", [*METHODS, {"doubly_robust": True}], ids=str)
def test_a_separated_group_can_be_skipped(settings):
    table = make_table(800).assign(side=lambda t: t["id"] % 2)
    table.loc[table.index[(table["t"] == 1) & (table["side"] == 1)][:3], "kind"] = "rare"
    found = run(table, **settings, by="side", skip_failed_groups=True)
    expected = estimates(run(table[table["side"] == 0], **settings))
    assert estimates(found)[:2] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "ipw", "tolerance": 0.1}, "--tolerance is not supported with --method ipw"),
        ({"method": "cbps", "max_weight": 5}, "--max-weight is not"),
        ({"method": "ipw", "base_weight": "b"}, "--base-weight is not"),
        ({"method": "ipw", "solver": "momentum"}, "--solver momentum is not"),
        ({"method": "ipw", "warm_start": "folder"}, "--warm-start is not"),
        ({"method": "cbps", "folds": 3}, "--folds is not supported with --method cbps"),
        ({"tune": True}, "--tune is not"),
        ({"method": "ipw", "tune": True, "penalty_c": 1}, "--penalty-c is not"),
        ({"method": "ipw", "l1_ratio": 0.5}, "without --penalty-c"),
        ({"doubly_robust": True, "outcomes": []}, "needs --outcomes"),
        ({"method": "ipw", "population": "all", "targets": {"a": 0}}, "with --targets"),
    ],
)
def test_unsupported_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        run(make_table(), **settings)


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "ipw", "tune": True, "bootstrap": 20},
        {"method": "cbps", "doubly_robust": True, "bootstrap": 20},
        {"method": "cbps", "outcomes": []},
    ],
    ids=str,
)
def test_the_state_survives_serialisation_between_scans(settings, monkeypatch):
    expected, advance = run(make_table(), **settings), Study.advance

    def through_bytes(study, sums):
        study.state, sums = plain.loads(plain.dumps((study.state, sums)))
        advance(study, sums)

    monkeypatch.setattr(Study, "advance", through_bytes)
    found = run(make_table(), **settings)
    pd.testing.assert_frame_equal(found.estimates, expected.estimates, rtol=1e-12, atol=0)
    assert np.asarray(found.weights) == pytest.approx(np.asarray(expected.weights))


def test_beam_gives_the_same_answer(tmp_path):
    table, settings = make_table(), {"method": "ipw", "folds": 3, "doubly_robust": True, "id": "id"}
    settings["variance"] = "auto"
    table.to_parquet(tmp_path / "in.parquet")
    arguments = ["patt", tmp_path / "in.parquet", "--runner=FnApiRunner"]
    done = command(*arguments, **STUDY, **settings, output=tmp_path / "out")
    assert done.exit_code == 0
    found = [record["std_error"] for record in summary_of(tmp_path / "out")["estimates"]]
    assert found == pytest.approx(estimates(run(table, **settings), "std_error"))


def test_indicators_that_separate_only_together_are_named():
    table = pd.DataFrame({"a": [0, 1, 0, 1] * 9, "b": [0, 0, 1, 1] * 9})
    table["t"] = (table.a == 0) & (table.b == 0)
    with pytest.raises(cp.BalanceError, match="separated by 'a', 'b'"):
        cp.patt(table, treatment="t", covariates=["a", "b"], method="ipw")
