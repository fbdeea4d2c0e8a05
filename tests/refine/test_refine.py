"""`--refine auto`: what it finds, what it leaves alone, and that it is the same everywhere."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx

import counterpoise as cp
from benchmarks.biases import DESIGNS, SETTINGS
from counterpoise.data import source
from counterpoise.data.kernel.additions import PRODUCT
from counterpoise.refine import phases
from counterpoise.refine.formulas import Formula, Formulas
from tests.support import LALONDE, REFINED, make_table

QUICK = SETTINGS | {"diagnostics": "none"}


def drawn(name, rows, seed=0):
    return DESIGNS[name](np.random.default_rng(seed), rows)


def errors_off(result, truth):
    """How many standard errors the first estimate is from the truth."""
    found = result.summary["estimates"][0]
    return abs(found["estimate"] - truth) / found["std_error"]


@pytest.fixture
def small_sample(monkeypatch):
    """So that a table of some thousand rows takes the path of a large one."""
    monkeypatch.setattr(phases, "_FEWEST_SAMPLED", 500)
    monkeypatch.setattr(phases, "_MOST_SAMPLED", 500)


@pytest.mark.parametrize(
    ("name", "study", "options"),
    [
        ("segments", cp.patt, {}),
        ("visits", cp.patt, {"method": "entropy", "doubly_robust": True}),
        ("segments", cp.ate, {}),
        ("u_shape", cp.mpe, {}),
        ("u_shape", cp.patt, {"effect_on": "overlap"}),
        ("stray_code", cp.patt, {"method": "entropy"}),
        ("segments", cp.patt, {"tolerance": 0.05}),
    ],
)
def test_it_removes_the_bias_that_equal_means_leave(name, study, options):
    table, truth = drawn(name, 12_000)
    off, auto = (study(table, **QUICK, **options, refine=own) for own in ("off", "auto"))
    assert errors_off(off, truth) > 4
    assert errors_off(auto, truth) < 2.5
    found = auto.estimates.iloc[0]
    assert found.moved_by_added_features == approx(found.estimate - off.estimates.estimate[0])
    assert auto.summary["features"] == off.summary["features"]


def test_names_are_the_formulas_and_the_weights_balance_them():
    rng = np.random.default_rng(1)
    x, z = rng.poisson(8, 6000), rng.poisson(3, 6000)
    t = rng.random(6000) < 0.1 + 0.3 * (x > 9) + 0.2 * (z > 3) * (x > 9)
    y = np.minimum(x, 6) + 2 * (x > 9) * (z > 3) + t + rng.normal(0, 0.3, 6000)
    result = cp.patt(
        pd.DataFrame({"x": x, "z": z, "t": t, "y": y}), **SETTINGS | {"covariates": "x,z"}
    )
    added, balance = result.summary["added_features"], result.balance.set_index("feature")
    assert list(balance.index) == ["x", "z", *added]
    assert "min(x, 6)" in added or "max(x, 6)" in added
    for name in added:
        if not re.search("index|predicted", name):
            names = {"x": x, "z": z, "min": np.minimum, "max": np.maximum}
            values = eval(name.replace("^", "**"), names)
            assert balance.treated_mean_before[name] == approx(values[t].mean())
            assert result.weights[~t] @ values[~t] == approx(values[t].mean())
    assert result.estimates.estimate[0] == approx(result.weights @ (y * (2 * t - 1)))


def test_a_linear_outcome_seldom_gets_any():
    results = [cp.patt(drawn("straight", 1500, seed)[0], **QUICK) for seed in range(30)]
    assert sum(bool(result.summary["added_features"]) for result in results) <= 4


@pytest.mark.parametrize("method", ["entropy", "microsynth"])
def test_lalonde_moves_by_under_a_tenth_of_an_error(lalonde, method):
    off, auto = (
        cp.patt(lalonde, **LALONDE | {"refine": own}, method=method).estimates.iloc[0]
        for own in ("off", "auto")
    )
    assert abs(auto.estimate - off.estimate) < 0.1 * off.std_error


@pytest.mark.parametrize("name", ["u_shape", "stray_code", "visits"])
def test_every_row_shows_what_the_sample_cannot(small_sample, name):
    table, truth = drawn(name, 120_000)
    if name == "u_shape":
        table["y"] -= 0.24 * table.x17**2  # what is left is noise to 500 rows
    off, auto = (cp.patt(table, **QUICK, method="entropy", refine=own) for own in ("off", "auto"))
    assert abs(off.estimates.estimate[0] - truth) > 4 * auto.estimates.std_error[0]
    assert errors_off(auto, truth) < 2.5


@pytest.mark.parametrize("seed", [21, 33, 44])
def test_several_bends_of_a_column_with_stray_codes_are_all_balanced(seed):
    table, truth = DESIGNS["stray_code"](np.random.default_rng([0, seed]), 10_000)
    result = cp.patt(table, **QUICK)
    assert sum("x0" in name for name in result.summary["added_features"]) > 1
    assert errors_off(result, truth) < 2.5


def test_one_control_with_a_far_outcome_stands_for_the_many_treated_rows_like_it():
    table, truth = drawn("straight", 5000)
    rare = table.index.isin([*table.index[table.t][:60], table.index[~table.t][0]])
    table = table.assign(x9=np.where(rare, 8, table.index % 4), y=table.y - 40 * rare)
    assert errors_off(cp.patt(table, **QUICK, refine="off"), truth) > 2.5
    assert abs(cp.patt(table, **QUICK).estimates.estimate[0] - truth) < 0.2


def test_groups_that_bend_opposite_ways_are_each_right():
    table, truth = drawn("u_shape", 16_000)
    table["half"] = np.arange(len(table)) % 2
    table["y"] -= 0.6 * table.half * table.x17**2
    found = cp.patt(table, **QUICK, by="half").estimates
    assert (abs(found.estimate - truth) < 2.5 * found.std_error).all()


def test_a_bend_in_one_of_many_outcomes_is_found():
    table, truth = drawn("u_shape", 8000)
    noise = np.random.default_rng(1).normal(size=(len(table), 12))
    table = table.join(pd.DataFrame(noise).add_prefix("other"))
    found = cp.patt(table, **QUICK | {"outcomes": "other*,y"}).estimates.iloc[-1]
    assert abs(found.estimate - truth) < 2.5 * found.std_error


@pytest.mark.parametrize("sampled", [False, True])
def test_partitioning_order_units_and_runner_change_nothing(
    monkeypatch, request, tmp_path, sampled
):
    if sampled:
        request.getfixturevalue("small_sample")
    table, settings = make_table(5000), REFINED | {"id": "id", "diagnostics": "none"}
    first = cp.patt(table, **settings)
    assert first.summary["added_features"]
    monkeypatch.setattr(source, "_FEWEST_CELLS", 1)
    monkeypatch.setattr(source, "_MOST_ROWS", 1024)
    other = table.sample(frac=1, random_state=0).assign(a=lambda t: 1000 * t.a - 70)
    other.to_parquet(tmp_path / "in.parquet", row_group_size=900)
    for found in (
        cp.patt(other, **settings),
        cp.patt(tmp_path / "in.parquet", **settings, pipeline_options=["--runner=FnApiRunner"]),
    ):
        assert_allclose(found.estimates.estimate, first.estimates.estimate, rtol=1e-6)
        assert_allclose(found.estimates.std_error, first.estimates.std_error, rtol=1e-5)


@pytest.mark.parametrize(("column", "unit"), [("y", 1e98), ("y", 1e-98), ("x0", 1e90)])
def test_extreme_units_do_not_overflow(column, unit):
    table, truth = drawn("spend", 4000)
    found = cp.patt(table.assign(**{column: table[column] * unit}), **QUICK)
    assert found.summary["added_features"]
    assert errors_off(found, truth * (unit if column == "y" else 1)) < 2.5


def test_counts_give_the_long_tables_features_and_estimate():
    table = drawn("visits", 6000)[0][["x0", "t", "y"]].round()
    counted = table.value_counts().reset_index()
    long, short = cp.patt(table, **QUICK), cp.patt(counted, **QUICK, frequency_weight="count")
    assert long.summary["added_features"] == short.summary["added_features"] != []
    assert_allclose(*(own.estimates[["estimate", "std_error"]] for own in (long, short)), rtol=1e-6)


def test_features_that_would_halve_the_effective_rows_are_corrected_for():
    rng = np.random.default_rng(2)
    t = np.arange(6000) < 2000
    x = 2 * np.where(t, rng.beta(0.4, 0.4, 6000), rng.beta(1.6, 1.6, 6000)) - 1
    table = pd.DataFrame({"x": x, "t": t, "y": x**2 + t + rng.normal(0, 0.2, 6000)})
    result = cp.patt(table, **QUICK)
    found = result.estimates.iloc[0]
    assert found.estimate == approx(result.weights @ (table.y * (2 * t - 1)) - found.imbalance_bias)
    assert found.imbalance_bias > found.std_error / 2
    assert found.ci_low < 1 < found.ci_high


def test_a_product_of_equal_factors_is_named_as_a_power():
    formulas = Formulas(["a", "b"])
    square = formulas.add(Formula(PRODUCT, (0, 0), (2.0, 2.0)))
    cube = formulas.add(Formula(PRODUCT, (0, square), (2.0, 0.0)))
    assert formulas.name(formulas.add(Formula(PRODUCT, (cube, 1), (0.0, 0.0)))) == "(a - 2)^3 * b"


def test_small_groups_and_the_bootstrap_still_get_an_answer():
    table = make_table(3000).assign(part=lambda t: np.where(t.id < 1080, "small", "large"))
    found = cp.patt(table, **REFINED, by="part").estimates
    assert found.estimate.notna().all()
    analytic, resampled = (cp.patt(table, **REFINED, bootstrap=n) for n in (None, 200))
    assert resampled.summary["added_features"] == analytic.summary["added_features"] != []
    assert_allclose(resampled.estimates.std_error, analytic.estimates.std_error, rtol=0.2)


def test_a_gate_that_only_the_added_features_would_miss_leaves_them_out():
    table = drawn("u_shape", 6000)[0]
    off, auto = (cp.patt(table, **QUICK, refine=own) for own in ("off", "auto"))
    before, after = (own.summary["arms"]["control"]["max_weight"] for own in (off, auto))
    passed, kept = (
        cp.patt(table, **QUICK, max_weight_gate=g) for g in (1.01 * after, 1.01 * before)
    )
    assert_allclose(passed.weights, auto.weights)
    assert_allclose(kept.weights, off.weights)
    assert "not within the gates" in kept.summary["warnings"][-1]


def test_a_comparison_refines_the_balancing_methods_alone():
    table = make_table(3000)
    found = cp.compare(table, **REFINED, methods="entropy,ipw").estimates
    for method in ("entropy", "ipw"):
        alone = cp.patt(table, **REFINED, method=method)
        assert bool(alone.summary["added_features"]) == (method == "entropy")
        assert_allclose(found.estimate[found.method == method], alone.estimates.estimate)


@pytest.mark.parametrize("others", [0.3, 0.01])
def test_the_first_remedy_for_poor_overlap_covers_the_truth(others):
    """Every row with over 15 visits is treated. If few others are, the mean is out of reach."""
    table, rng = drawn("visits", 20_000)[0][["x0", "x1"]], np.random.default_rng(0)
    t = (table.x0 > 15) | (rng.random(len(table)) < others)
    table = table.assign(t=t, y=rng.normal(3 * np.log1p(table.x0)) + t)
    try:
        advice = cp.patt(table, **QUICK).summary["warnings"][-1]
        assert "x0 is beyond the range of the control rows" in advice
    except cp.BalanceError as refusal:
        assert "--exclude" not in str(refusal)
        advice = str(refusal).split("What to try:")[1].strip().splitlines()[0]
    assert "--effect-on overlap" in advice
    assert errors_off(cp.patt(table, **QUICK, effect_on="overlap"), 1) < 2.5


def test_only_a_straight_line_is_extrapolated_far():
    """Half of the treated rows lie beyond every control, though the overall mean does not."""
    rng = np.random.default_rng(0)
    t = rng.random(4000) < 0.4
    x, noise = rng.normal(4 * t * (rng.random(4000) < 0.5)), rng.normal(size=4000)
    straight, curved = (
        pd.DataFrame({"x": x, "t": t, "y": y + 2 * t + noise}) for y in (x, np.exp(x / 2))
    )
    result = cp.ate(straight, **QUICK)
    assert errors_off(result, 2) < 2.5
    assert "x is beyond the range of the control rows" in result.summary["warnings"][-1]
    with pytest.raises(cp.BalanceError, match=r"(?s)cannot be extrapolated.*--effect-on overlap"):
        cp.ate(curved, **QUICK)
    assert errors_off(cp.patt(curved, **QUICK, effect_on="overlap"), 2) < 2.5


@pytest.mark.parametrize("rows", [4000, 100_000])
def test_a_few_stray_controls_do_not_pass_for_overlap(rows):
    """They stretch the range, and leave a gap."""
    rng = np.random.default_rng(0)
    t = rng.random(rows) < 0.3
    x = rng.normal(4.0 * t * (rng.random(rows) < 0.5))
    x[np.flatnonzero(~t)[:3]] = 7
    table = pd.DataFrame({"x": x, "t": t, "y": np.exp(x / 2) + 2 * t + rng.normal(size=rows)})
    with pytest.raises(cp.BalanceError, match="overlap too little"):
        cp.patt(table, **QUICK)
    assert errors_off(cp.patt(table, **QUICK, effect_on="overlap"), 2) < 2.5
