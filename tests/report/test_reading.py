"""Results as a product manager reads them: units, groups, arms, and what the terminal prints."""

import numpy as np
import pandas as pd
import pytest

import counterpoise as cp
from counterpoise.refine.poor_overlap import PoorOverlap
from tests.report.test_report import horizons_study, markup, synth_study, verdicts, words
from tests.studies.test_arms import TIERS, make_tiers
from tests.support import STUDY, command, make_table

SMALL = {"treatment": "t", "covariates": "a", "outcomes": "y", "refine": "off"}


def printed(result):
    return " ".join(repr(result).split())


def test_groups_are_shown_by_size_with_the_test_across_them():
    table = make_table(8000)
    table["country"] = np.where(table.id % 2, "Zambia", "c" + (table.id // 2 % 44).astype(str))
    table["y"] += table.t * (table.country == "Zambia")
    result = cp.patt(table, **SMALL, by="country")
    labels = [label.strip() for label in result.charts["groups:y"].layout.yaxis.ticktext]
    assert labels[:2] == ["All", "Zambia"] and len(labels) == 41
    assert repr(result).splitlines()[2].startswith("Zambia")
    for text in (words(result), printed(result)):
        assert "The groups' effects differ (p < 0.001). Above the rest: Zambia" in text
        assert "The 5 smallest groups are only in estimates.csv" in text
    assert "Zambia 4,000" in words(result)
    assert len(result._repr_html_()) < 100_000
    assert "no clear sign that the groups' effects differ" in words(
        cp.patt(table, **SMALL, by="kind")
    )


def test_a_binary_outcome_is_in_percentage_points():
    t, position = np.repeat([1, 0], 2000), np.tile(np.arange(2000), 2)
    result = cp.patt(
        pd.DataFrame({"t": t, "a": position % 2, "y": position < 400 + 100 * t}), **SMALL
    )
    assert "+5.0 percentage points 95% interval: 2.4 to 7.6 pp A lift of +25.0%" in words(result)
    assert "The rate is 25.0% with treatment and 20.0% without." in words(result)
    assert " 5 pp " in printed(result)
    assert result.estimates.estimate[0] == pytest.approx(0.05)
    assert result.charts["points"].data[0].x == pytest.approx([5])


@pytest.mark.parametrize(
    ("options", "phrases"),
    [
        ({}, ["per row", "per unit rise in the treatment rate"]),
        ({"policy_derivative": 0.02, "denominator": "b"}, ["per unit of b", "for a 2-point rise"]),
        ({"policy_derivative": "id", "denominator": 1}, ["in total", "rises by its id"]),
        ({"policy_derivative": "0.01", "denominator": "50"}, ["divided by 50", "a 1-point rise"]),
    ],
)
def test_an_mpe_says_of_what_and_for_what_change(options, phrases):
    result = cp.mpe(make_table(), **SMALL, **options)
    assert all(phrase in text for phrase in phrases for text in (words(result), printed(result)))


def test_a_sum_over_a_window_is_not_called_an_average():
    text = words(synth_study())
    assert "per treated unit, summed over 4 periods" in text
    assert "The total is" in text and "The average is" not in text
    assert "summed from each event to the horizon" in words(horizons_study())


def test_the_command_prints_a_red_verdict(tmp_path):
    table = make_table().assign(w=lambda t: 1 + 500 * (t.id == 1000))
    table.to_parquet(tmp_path / "in.parquet")
    run = command("balance", tmp_path / "in.parquet", **STUDY, weight="w", output=tmp_path / "out")
    for verdict in ("Balance: not balanced", "Overlap: too few", "Weights: extreme"):
        assert f"RED {verdict}." in run.stdout
    assert "RED" not in repr(cp.patt(table, **STUDY))


def test_a_small_arm_with_an_interval_is_no_red_verdict():
    table = make_table().assign(t=lambda t: t.id % 30 == 0)
    assert verdicts(cp.ate(table, **SMALL))["Overlap"] == "caution"


@pytest.mark.parametrize(
    ("study", "options", "model"),
    [
        ("patt", {}, "or the odds of treatment are"),
        ("patt", {"method": "entropy"}, "or the log odds of treatment are"),
        ("patt", {"method": "ipw"}, "take it that the log odds of treatment are linear"),
        ("ate", {}, "one over the chance of each arm"),
        ("ate", {"method": "entropy"}, "the logarithm of the chance of each arm"),
    ],
)
def test_each_methods_model_of_selection_is_stated(study, options, model):
    assert model in words(getattr(cp, study)(make_table(), **SMALL, **options))


@pytest.mark.parametrize("names", [("plus", "pro"), ("control", "<b>treated</b>")])
def test_each_arm_has_its_mean_balance_and_overlap(names, tmp_path):
    table = make_tiers().replace(dict(zip(("plus", "pro"), names, strict=True)))
    result = cp.ate(table, **TIERS, by="site", output=tmp_path)
    page, text, whole = words(result), printed(result), result.estimates[:2]
    assert "The arms differ (p < 0.001)" in page and "The arms differ (p < 0.001)" in text
    for mean in result.summary["arm_means"][:3]:
        arm = result.summary["arms"][mean["arm"]]
        assert f"{mean['arm']} {mean['mean']:.3f}" in page
        assert f"{mean['mean']:.3f} with {mean['arm']}" in text
        assert f"{mean['arm']} {arm['rows']} {arm['ess']:.0f} (" in page
    for record in whole.itertuples():
        assert f"y: {record.arm} against basic" in page
        assert f"95% joint interval: {record.joint_lift_ci_low:+.1%}" in page
        before = result.balance.query("arm == @record.arm and group.isna()").smd_before.abs().max()
        assert f"{record.arm} {before:.3f} 0.000" in page
    assert "<b>" not in markup(result)
    assert cp.Result.load(tmp_path).to_html() == result.to_html()


@pytest.mark.parametrize(
    ("study", "options"),
    [
        ("patt", {"diagnose": "email"}),
        ("patt", {"covariates": "a,email", "tolerance": 0.2}),
        ("patt", {"by": "email", "skip_failed_groups": True}),
        ("compare", {"covariates": "a,email", "methods": "entropy,ipw", "penalty_c": 1}),
    ],
    ids=str,
)
def test_levels_with_few_rows_are_not_named(study, options):
    table = make_table().assign(
        email=lambda t: ("user" + t.id.astype(str) + "@x.org").where(t.id < 1150, "none")
    )
    assert "@x.org" not in getattr(cp, study)(table, **SMALL | options).to_html()


def test_added_features_are_named_with_how_far_they_moved_the_estimate():
    table = make_table(4000).assign(a=lambda t: t.a * (1 - t.t / 3), y=lambda t: t.y + 3 * t.a**2)
    result, plain = (cp.patt(table, **SMALL | {"refine": own}) for own in ("auto", "off"))
    moved = result.estimates.estimate[0] - plain.estimates.estimate[0]
    for text in (words(result), printed(result)):
        assert f": {result.summary['added_features'][0]}" in text and f"by {moved:+.3f}." in text
    assert "Means agree on 1 requested feature" in words(result)
    assert "study added" not in words(plain) + printed(plain)


def test_doubts_about_spread_name_no_added_feature(monkeypatch):
    monkeypatch.setattr(PoorOverlap, "severe", False)  # so that this study has a page
    rng = np.random.default_rng(0)
    x = rng.normal(size=4000)
    t = rng.random(4000) < 1 / (1 + np.exp(1 - x))
    x += 4 * t * (rng.random(4000) < 0.5)
    table = pd.DataFrame({"a": x, "t": t, "y": np.exp(x / 2) + 2 * t + rng.normal(size=4000)})
    with pytest.warns(cp.CounterpoiseWarning):
        result = cp.patt(table, **SMALL | {"refine": "auto"})
    ratios = result.balance.set_index("feature").variance_ratio_after
    assert not ratios[result.summary["added_features"]].between(1 / 25, 25).all()
    assert "25-fold for 'a', so" in words(result)
    assert "shape still differs for a." in words(result)


def test_the_terminal_prints_no_p_value_of_zero():
    table = make_table(4000).assign(y=lambda t: t.y + 1000 * t.t)
    assert " <1e-16 " in printed(cp.patt(table, **SMALL))
