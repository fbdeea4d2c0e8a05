"""The default errors and intervals, against direct calculations and published figures."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize, stats

import counterpoise as cp
from counterpoise.inference.margins import EventRates, beyond_bias, widened
from tests.support import LALONDE, make_table

PLAIN = {"diagnostics": "none", "refine": "off"}
SMALL = {"treatment": "t", "covariates": ["a", "b"], "outcomes": ["y"]} | PLAIN


def only(table, **options):
    return cp.patt(table, **SMALL | options).summary["estimates"][0]


@pytest.mark.parametrize(
    ("study", "options", "error"),
    [
        ("patt", {}, 804.0),
        ("patt", {"method": "entropy"}, 803.0),
        ("ate", {"method": "entropy"}, 1616.7),
        ("mpe", {}, 1825.1),
    ],
)
def test_hc2_on_lalonde(lalonde, study, options, error):
    settings = LALONDE | PLAIN | options | {"variance": "auto"}
    assert getattr(cp, study)(lalonde, **settings).estimates.std_error[0] == approx(error, abs=0.06)


@pytest.mark.parametrize("clustered", [False, True])
def test_errors_match_dense_matrices(clustered):
    table = make_table(150).assign(town=lambda t: 100 * t.t + t.id**2 % 31)
    cluster = {"cluster": "town"} if clustered else {}
    result = cp.patt(table, **SMALL, **cluster, method="entropy")
    z, w = np.c_[np.ones(150), table.a, table.b], result.weights.to_numpy()
    y, control = table.y.to_numpy(), (table.t == 0).to_numpy()
    hat = z @ np.linalg.solve((z.T * w * control) @ z, z.T * w * control)
    residuals = y - hat @ y
    residuals[~control] -= residuals[~control].mean()
    absorbed = np.where(control[:, None], hat, w * ~control)  # of each row's noise, by each row
    members = pd.get_dummies(table.town if clustered else table.id).to_numpy(float).T
    leverage = np.diag((members * w) @ absorbed @ members.T) / (members @ w)
    influence = members @ (np.where(control, -w, w) * residuals) / np.sqrt(1 - leverage)
    (found,) = result.summary["estimates"]
    assert found["std_error"] == approx(influence.std() * len(influence) ** 0.5, rel=1e-6)
    law = stats.t(found["degrees_of_freedom"], found["estimate"], found["std_error"])
    assert (found["ci_low"], found["ci_high"]) == approx(law.interval(0.95))
    assert found["p_value"] == approx(2 * law.cdf(0))


def test_with_nothing_to_balance_it_is_welchs_interval():
    rng = np.random.default_rng(2)
    t = np.arange(46) < 6
    table = pd.DataFrame(
        {"t": t, "a": 1.0, "y": np.outer(rng.normal(size=23), [1, -1]).ravel() * (1 + 2 * t)}
    )
    found, welch = (
        only(table, covariates="a"),
        stats.ttest_ind(table.y[t], table.y[~t], equal_var=False),
    )
    assert found["degrees_of_freedom"] == approx(welch.df)
    assert (found["ci_low"], found["ci_high"]) == approx(tuple(welch.confidence_interval()))


@pytest.mark.parametrize(
    ("events", "sizes", "interval"),
    [((56, 48), (70, 80), (0.0524, 0.3339)), ((5, 0), (56, 29), (-0.0381, 0.1926))],
)
def test_newcombes_published_intervals(events, sizes, interval):
    rates = np.divide(events, sizes)
    law = EventRates(np.array([True]), np.array([1.0, -1]), rates[:, None], np.c_[list(sizes)])
    below, above = law.margins(np.array([1.959964]))[:, 0]
    assert rates[0] - rates[1] + np.array([-below, above]) == approx(interval, abs=6e-5)


def test_an_arm_without_an_event_is_still_uncertain():
    table = make_table().assign(y=lambda t: (t.t == 0) & (t.id % 60 == 0))
    found, treated = only(table), table.t.sum()
    assert found["ci_high"] - found["estimate"] > 2 / treated
    assert found["p_value"] > 0.05


@pytest.mark.parametrize("kind", ["skewed", "rare"])
def test_a_lopsided_interval_reaches_zero_at_its_p_value(kind):
    rng, table = np.random.default_rng(1), make_table(3000)
    table = table[(table.t == 0) | (table.id % 8 == 0)]
    paid = rng.random(len(table)) < 0.03 + 0.03 * table.t
    table = table.assign(y=paid * (rng.lognormal(size=len(table)) if kind == "skewed" else 1))
    found = only(table)
    assert found["ci_high"] - found["estimate"] > 1.2 * (found["estimate"] - found["ci_low"])
    level = optimize.brentq(
        lambda level: only(table, level=level)["ci_low"], 0.2, 0.9999, xtol=1e-6
    )
    assert found["p_value"] == approx(1 - level, abs=1e-5)


@pytest.mark.parametrize(
    "options", [{}, {"cluster": "home"}, {"ratio": "y/z", "outcomes": []}, {"outcomes": "c"}]
)
def test_ample_data_pays_under_one_percent(options):
    table = make_table(12_000).assign(home=lambda t: t.id // 3)
    auto, hc0 = (only(table, **options, variance=variance) for variance in ("auto", "hc0"))
    assert (auto["ci_high"] - auto["ci_low"]) / (hc0["ci_high"] - hc0["ci_low"]) == approx(
        1, abs=0.004
    )
    assert hc0["degrees_of_freedom"] is None


def few_treated(count):
    table = make_table()
    return table[(table.t == 0) | (table.t.cumsum() <= count)]


@pytest.mark.parametrize(
    ("table", "options", "reason"),
    [
        (few_treated(4), {}, "treated arm has 4 rows"),
        (make_table().assign(town=lambda t: t.id % 4), {"cluster": "town"}, "4 clusters"),
        (
            make_table().assign(s=lambda t: 1 + 9000 * (t.id == 1000)),
            {"sample_weight": "s", "covariates": "c"},
            "effective rows",
        ),
        (
            make_table().assign(town=lambda t: t.id.clip(upper=1024)),
            {"cluster": "town"},
            "One cluster has nearly all",
        ),
        (few_treated(12), {"bootstrap": 39}, "bootstrap's interval would cover too seldom"),
        (
            few_treated(40).assign(y=lambda t: t.id % 40 == 0),
            {"bootstrap": 39},
            "too skewed or too rare",
        ),
    ],
)
def test_no_interval_comes_with_its_reason(table, options, reason):
    found = only(table, **options)
    assert found["estimate"] is not None
    assert [found[key] for key in ("std_error", "ci_low", "p_value", "lift_ci_low")] == [None] * 4
    assert reason in found["note"]
    if "bootstrap" in options:  # its advice leads to one
        assert only(table)["ci_low"] is not None


def test_five_rows_give_an_interval():
    assert 3 < only(few_treated(5))["degrees_of_freedom"] < 5


def test_a_group_in_which_nobody_paid_has_no_interval_of_zero_width():
    table = make_table().assign(y=lambda t: t.y * t.c)
    records = cp.patt(table, **SMALL, by="c").summary["estimates"]
    assert [record["ci_low"] is None for record in records] == [False, True, False]
    assert "is 0 in every one" in records[1]["note"]


def test_too_few_replicates_for_percentiles_give_students_interval():
    found = only(make_table(), bootstrap=20)
    law = stats.t(19, found["estimate"], found["std_error"])
    assert (found["ci_low"], found["ci_high"]) == approx(law.interval(0.95))
    assert found["lift_ci_low"] == approx(found["ci_low"] / found["control_mean"], rel=0.03)


@pytest.mark.parametrize("bias", [0, 0.2, -1, 5])
def test_an_allowance_for_bias_widens_the_interval_and_the_p_value_alike(bias):
    margin = widened(np.array(1.0), np.array(bias))
    assert 0.74 + abs(bias) < margin <= 1 + abs(bias)
    assert beyond_bias(-margin, np.array(bias)) == approx(1)


def test_few_degrees_of_freedom_do_not_stretch_a_skewed_interval_out_of_all_proportion():
    x, noise = np.random.default_rng(0).normal(size=(2, 806))
    table = pd.DataFrame({"x": x, "t": np.arange(806) < 6, "y": np.exp(noise / 2)})
    found = cp.patt(table, treatment="t", covariates="x", outcomes="y").estimates.iloc[0]
    assert found.degrees_of_freedom < 10
    assert 1.2 < (found.ci_high - found.estimate) / (found.estimate - found.ci_low) < 2.5
