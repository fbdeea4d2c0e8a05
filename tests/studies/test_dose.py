"""`dose`: against published figures, dense calculations, finite differences and the truth."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import counterpoise as cp
from counterpoise.methods.dose.distribution import DoseHistogram
from examples import dose as example
from tests.support import command, weights_of
from tests.test_docs import run_command, run_python

pytestmark = pytest.mark.filterwarnings("ignore::counterpoise.errors.CounterpoiseWarning")
ROLES = {"treatment": "d", "covariates": "a,b,kind", "outcomes": "y"}
PLAIN = ROLES | {"refine": "off", "variance": "hc0"}


def response(dose):
    return 2 * np.log1p(dose)


def spending(rows=1500, seed=0):
    """Many zeros and a long tail. The effect varies with `a`, and averages `response`."""
    rng = np.random.default_rng(seed)
    a, b, kind = rng.normal(size=rows), rng.normal(size=rows), rng.choice(list("pqr"), rows)
    index = 0.7 * a + 0.4 * b + 0.5 * ((kind == "p") - 1 / 3)
    d = (rng.random(rows) < expit(0.5 + 0.7 * index)) * rng.lognormal(0.3 * index, 0.8)
    y = response(d) + 0.2 * d * a + 1.5 * index + rng.normal(size=rows)
    return pd.DataFrame({"a": a, "b": b, "kind": kind, "d": d, "y": y})


def features(table):
    return pd.get_dummies(table[["a", "b", "kind"]]).to_numpy(float)


def correlations(values, table, weights):
    x = features(table)
    x = (x - np.average(x, 0, weights)) / x.std(axis=0)
    return np.average(x * values.to_numpy()[:, None], 0, weights) / values.std(ddof=0)


def figures(result, column="estimate"):
    """The slopes, then the curves, by their labels."""
    both = pd.concat([result.estimates.assign(dose=-1.0), result.tables["curve"]])
    labels = [key for key in ("group", "outcome", "dose") if key in both]
    return both.set_index(both[labels].map(str).agg(" ".join, axis=1))[column]


def test_the_slope_and_the_weights_match_weightit(lalonde):
    covariates = "age,educ,married,nodegree,re74,race"
    result = cp.dose(
        lalonde, treatment="re75", covariates=covariates, outcomes="re78", refine="off"
    )
    assert result.estimates["estimate"][0] == pytest.approx(0.1716644828, 1e-7)
    assert 1 / (result.weights**2).sum() == pytest.approx(373.158263, 1e-7)


@pytest.mark.parametrize("settings", [{}, {"method": "microsynth"}, {"max_weight": 3}], ids=str)
def test_weights_keep_the_means_and_remove_the_correlations(settings):
    table = spending()
    result = cp.dose(table, **PLAIN, **settings)
    weights, values = result.weights.to_numpy(), np.c_[features(table), table["d"]]
    assert weights @ values == pytest.approx(values.mean(axis=0), abs=1e-7)
    assert correlations(table["d"], table, weights) == pytest.approx(0, abs=1e-7)
    assert weights.max() * len(table) <= settings.get("max_weight", np.inf) + 1e-6
    slope = np.polyfit(table["d"], table["y"], 1, w=np.sqrt(weights))[0]
    assert result.estimates["estimate"][0] == pytest.approx(slope, 1e-6)
    before = correlations(table["d"], table, None)
    assert result.balance["correlation_before"].to_numpy() == pytest.approx(before)


@pytest.mark.parametrize(
    "settings",
    [{}, {"method": "microsynth", "by": "half"}, {"refine": "auto"}, {"tolerance": 0.05}],
    ids=str,
)
def test_influences_are_derivatives_in_the_sample_weights(settings):
    table = spending(1800).assign(cluster=np.arange(1800) % 10, half=np.arange(1800) // 1000)
    mass = np.random.default_rng(0).uniform(0.5, 2, len(table))
    settings = PLAIN | settings | {"cluster": "cluster", "sample_weight": "mass"}

    def study(masses):
        return cp.dose(table.assign(mass=masses), **settings)

    found, step = study(mass), 1e-4
    moved = [figures(study(mass * (1 + step * (table["cluster"] == c)))) for c in range(10)]
    expected = np.sqrt(sum(((own - figures(found)) / step) ** 2 for own in moved))
    errors = figures(found, "std_error")
    # A tolerance's units, and where a power is capped, count as fixed.
    close = 0.03 if "tolerance" in settings or settings["refine"] == "auto" else 1e-3
    assert errors.to_numpy() == pytest.approx(expected[errors.index].to_numpy(), rel=close)


def test_the_band_covers_a_curve_that_bends():
    covered, errors = [], []
    for seed in range(40):
        curve = cp.dose(spending(2000, seed), **ROLES).tables["curve"]
        truth = response(curve["dose"])
        covered.append(((curve["ci_low"] < truth) & (truth < curve["ci_high"])).mean())
        errors.append(np.interp([0, 0.5, 1, 3], curve["dose"], curve["estimate"] - truth))
    assert 0.93 <= np.mean(covered) <= 0.975
    assert np.mean(errors, axis=0) == pytest.approx(0, abs=0.06)


def test_higher_powers_are_balanced_only_where_they_need_it():
    rng, table = np.random.default_rng(1), spending(6000)
    table["d"] = np.exp(0.3 * table["a"]) * rng.uniform(-1, 1, len(table))
    table["y"] = table["d"] + table["a"] + rng.normal(size=len(table))
    found, plain = cp.dose(table, **ROLES), cp.dose(table, **PLAIN)
    assert found.summary["dose"]["higher_powers"]["square"][0] == "a"
    assert correlations(table["d"] ** 2, table, found.weights)[0] == pytest.approx(0, abs=1e-6)
    assert correlations(table["d"] ** 2, table, plain.weights)[0] > 0.3
    table["d"] = rng.uniform(-1, 1, len(table))
    assert cp.dose(table, **ROLES).summary["dose"]["higher_powers"] == {}


def test_features_are_added_where_the_outcome_is_not_linear_in_them():
    table = spending(8000)
    bend = np.abs(table["a"] + 0.3)
    table["y"] += 6 * (bend - bend.mean())
    found, plain = cp.dose(table, **ROLES), cp.dose(table, **PLAIN)

    def worst(result):
        curve = result.tables["curve"]
        return (np.abs(curve["estimate"] - response(curve["dose"])) / curve["std_error"]).max()

    assert worst(found) < 3.5 < worst(plain)
    added = found.balance.set_index("feature").loc[found.summary["added_features"]]
    assert 20 * added["correlation_after"].abs().max() < added["correlation_before"].abs().max()


def test_the_band_allows_for_a_confounder_that_was_lost_by_chance():
    table = spending(8000)
    table.loc[table.index % 5 < 2, "a"] = np.nan

    def held(**settings):
        curve = cp.dose(table, **ROLES, **settings).tables["curve"]
        return response(curve["dose"]).between(curve["ci_low"], curve["ci_high"]).mean()

    assert held(missing="informative") < 0.6
    assert min(held(), held(missing="random")) > 0.85


def test_the_curve_may_jump_at_zero():
    table = spending(6000)
    table["y"] += 3 * (table["d"] > 0)
    curve = cp.dose(table, **ROLES).tables["curve"]
    truth = response(curve["dose"]) + 3 * (curve["dose"] > 0)
    assert curve["dose"][0] == 0
    assert (np.abs(curve["estimate"] - truth) < 4 * curve["std_error"]).all()
    assert curve["dose"].max() == pytest.approx(table["d"][table["d"] > 0].quantile(0.99), rel=0.2)


@pytest.mark.parametrize("levels", [2, 4, 14])
def test_a_dose_with_few_values_has_a_curve_at_those(levels):
    rng, table = np.random.default_rng(2), spending(5000)
    table["d"] = rng.binomial(levels - 1, expit(0.3 * table["a"]))
    table["y"] = np.sqrt(table["d"]) + table["a"] + 0.1 * rng.normal(size=len(table))
    curve = cp.dose(table, **ROLES).tables["curve"]
    assert set(curve["dose"]) <= set(table["d"])
    assert len(curve) >= min(levels, 9)
    truth = np.sqrt(curve["dose"]) + table["a"].mean()
    assert curve["estimate"].to_numpy() == pytest.approx(truth, abs=0.05)


def test_the_doses_units_and_the_rows_order_do_not_matter():
    table = spending(3000).query("d > 0")
    found = cp.dose(table, **ROLES).estimates
    moved = cp.dose(table.assign(d=1e6 - 250 * table["d"])[::-1], **ROLES).estimates
    assert -250 * moved["estimate"][0] == pytest.approx(found["estimate"][0], 1e-6)
    assert 250 * moved["std_error"][0] == pytest.approx(found["std_error"][0], 1e-6)


def test_counts_give_the_result_of_the_repeated_rows():
    table = spending(600).assign(n=np.arange(600) % 4)
    counted = cp.dose(table, **ROLES, frequency_weight="n", refine="off")
    repeated = cp.dose(table.loc[table.index.repeat(table["n"])], **ROLES, refine="off")
    for column in ("estimate", "ci_low"):
        pd.testing.assert_series_equal(figures(counted, column), figures(repeated, column))


def test_a_histogram_does_not_depend_on_how_the_rows_were_split():
    doses = np.random.default_rng(0).standard_cauchy(20_000).round(4)
    whole = DoseHistogram.of(doses, np.ones(len(doses)))
    first, second, third = (
        DoseHistogram.of(part, np.ones(len(part))) for part in np.split(doses, [50, 9000])
    )
    merged = third.merge(first).merge(second)
    assert (merged.values.tolist(), merged.rows.tolist()) == (
        whole.values.tolist(),
        whole.rows.tolist(),
    )
    assert whole.dropped > 0
    assert whole.zeros == (doses == 0).sum()


def test_groups_are_pooled_by_their_size_and_compared():
    table = spending(3000).assign(half=np.arange(3000) // 2000)
    table["y"] += table["half"] * table["d"]
    result = cp.dose(table, **PLAIN, by="half")
    whole, first, second = result.estimates["estimate"]
    assert first == pytest.approx(cp.dose(table[:2000], **PLAIN).estimates["estimate"][0])
    assert whole == pytest.approx((2 * first + second) / 3)
    assert result.summary["heterogeneity"][0]["p_value"] < 1e-3


def test_the_bootstrap_agrees_with_the_analytic_errors():
    table = spending(3000)
    table["d"] = table["d"].clip(0, 4)
    analytic, resampled = cp.dose(table, **ROLES), cp.dose(table, **ROLES, bootstrap=200)
    assert resampled.summary["bootstrap"]["failed"] == 0
    errors = figures(analytic, "std_error").to_numpy()
    assert figures(resampled, "std_error").to_numpy() == pytest.approx(errors, rel=0.25)
    assert (np.abs(figures(resampled, "ci_low") - figures(analytic, "ci_low")) < errors).all()


def test_a_rare_level_with_no_dose_is_a_near_miss():
    table = spending()
    table.loc[table.index[table["d"] == 0][:6], "kind"] = "rare"
    with pytest.warns(cp.CounterpoiseWarning, match="quite uncorrelated with 'kind=rare'"):
        found = cp.dose(table, **PLAIN)
    expected = cp.dose(table.query("kind != 'rare'"), **PLAIN).estimates
    assert found.estimates["estimate"][0] == pytest.approx(expected["estimate"][0], abs=0.02)
    with pytest.raises(cp.BalanceError, match="leave out --tolerance"):
        cp.dose(table, **PLAIN, tolerance=0)


def test_levels_of_one_row_leave_the_curve_as_it_was():
    table = spending(3000)
    expected = cp.dose(table, **PLAIN).tables["curve"]
    table.loc[:7, "kind"] = list("abcdefgh")
    both = cp.dose(table, **PLAIN).tables["curve"].merge(expected, on="dose")
    assert len(both) > 0.9 * len(expected)
    assert ((both["estimate_x"] - both["estimate_y"]).abs() < both["std_error_y"]).all()


def test_a_stray_dose_is_named_and_spoils_only_the_slope():
    table = spending(3000)
    table.loc[0, "d"] = 99_999
    with pytest.warns(cp.CounterpoiseWarning, match="that row decides the slope"):
        curve = cp.dose(table, **ROLES).tables["curve"]
    assert response(curve["dose"]).between(curve["ci_low"], curve["ci_high"]).mean() > 0.8


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda t: t["d"] * (t["kind"] != "p"), cp.BalanceError, "'kind=p'"),
        (lambda t: t["a"], cp.BalanceError, "'a'"),
        (lambda t: 3.0, cp.InputError, "is the same in every row"),
        (lambda t: t["d"].where(t["a"] < 2), cp.InputError, "dose 'd' is null"),
        (lambda t: t["kind"], cp.InputError, "'d'"),
    ],
)
def test_a_dose_that_cannot_be_studied_is_refused(change, error, message):
    with pytest.raises(error, match=message):
        cp.dose(spending().assign(d=change), **ROLES)


def test_beam_gives_the_same_answer_and_a_page_that_leads_with_the_curve(tmp_path):
    table = spending(3000).assign(half=np.arange(3000) % 2, home=np.arange(3000) // 3)
    table = table.rename(columns={"y": "<y>"})
    table.to_parquet(tmp_path / "in.parquet", row_group_size=700)
    settings, out = ROLES | {"by": "half", "cluster": "home", "outcomes": "<y>"}, tmp_path / "out"
    done = command("dose", tmp_path / "in.parquet", "--runner=FnApiRunner", **settings, output=out)
    assert "slope for one unit of 'd'" in done.stdout
    found, expected = cp.Result.load(out), cp.dose(table, **settings)
    for name in ("estimates", "curve"):
        pd.testing.assert_frame_equal(found.tables[name], expected.tables[name], rtol=1e-6)
    assert weights_of(out).sort_values("row")["weight"].to_numpy() == pytest.approx(
        expected.weights
    )
    page = (out / "report.html").read_text(encoding="utf-8")
    assert (
        page.index('data-figure="curve:') < page.index("Slope for") < page.index('"correlations"')
    )
    assert "<y>" not in page
    assert {"curve:<y>", "correlations"} <= found.charts.keys()


def test_an_excluded_confounder_stays_in_the_checks():
    table = spending(3000)
    with pytest.warns(cp.CounterpoiseWarning, match="still correlated with 'a', which --exclude"):
        result = cp.dose(table, **PLAIN, exclude="a,kind")
    expected = correlations(table["d"], table, result.weights)[[0, 2, 3, 4]]
    found = result.balance.set_index("feature").loc[["a", "kind=p", "kind=q", "kind=r"]]
    assert found["correlation_after"].to_numpy() == pytest.approx(expected)


def test_the_worked_example_recovers_its_curve_and_the_pages_command_runs(tmp_path, monkeypatch):
    curve = example.main(tmp_path).tables["curve"]
    truth = example.true_minutes(curve["dose"])
    assert truth.between(curve["ci_low"], curve["ci_high"]).mean() > 0.8
    assert (curve["estimate"] - truth).abs().median() < 0.3
    assert (tmp_path / "result" / "curve.csv").exists()
    monkeypatch.chdir(tmp_path)
    assert "is in curve.csv" in run_command("docs/dose.md", "dose")
    assert run_python("docs/dose.md")["result"].estimates["estimate"][0] == pytest.approx(-1.3, 0.1)


def test_weights_need_no_outcome():
    result = cp.dose(spending(), treatment="d", covariates="a,b,kind")
    assert result.summary["max_abs_correlation"] < 1e-8
    assert "worst correlation" in repr(result)
    assert "Correlations before and after" in result.to_html()


def test_a_group_without_complete_rows_can_be_skipped():
    table = spending(1800).assign(third=np.arange(1800) % 3)
    table["a"] = table["a"].mask(table["third"] == 2)
    settings = PLAIN | {"by": "third", "missing": "random"}
    with pytest.raises(cp.BalanceError, match=r": group third=2 has no row.*--skip-failed-groups"):
        cp.dose(table, **settings)
    found = cp.dose(table, **settings, skip_failed_groups=True)
    expected = cp.dose(table.dropna(), **settings).estimates["estimate"]
    assert found.estimates["estimate"].to_numpy() == pytest.approx(expected)
    assert [skipped["group"] for skipped in found.summary["skipped_groups"]] == [2]
    assert found.summary["rows"]["dropped"] == 600
