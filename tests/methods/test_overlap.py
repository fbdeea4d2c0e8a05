"""Overlap weights and trimming: against published figures, finite differences and the truth."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import counterpoise as cp
from tests.support import LALONDE, STUDY, command, make_table, summary_of, weights_of

pytestmark = pytest.mark.filterwarnings("ignore::counterpoise.errors.CounterpoiseWarning")
PLAIN = STUDY | {"variance": "hc0", "diagnostics": "none"}
OVERLAP = PLAIN | {"effect_on": "overlap"}


def propensity(table):
    features = pd.get_dummies(table[STUDY["covariates"]], drop_first=True).astype(float)
    model = LogisticRegression(C=1e12, solver="newton-cholesky", tol=1e-12)
    return model.fit(features, table["t"]).predict_proba(features)[:, 1]


def uneven(rng, rows):
    """Poor overlap, and an effect that varies so much that the population matters."""
    x = rng.normal(size=(rows, 2))
    chance = expit(2 * x[:, 0] - 0.5)
    t, effect = rng.random(rows) < chance, 1 + 4 * x[:, 0]
    y = x.sum(axis=1) + t * effect + 0.5 * rng.normal(size=rows)
    return pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "t": t, "y": y}), chance, effect


def test_overlap_weights_match_weightit(lalonde):
    result = cp.patt(lalonde, **LALONDE, effect_on="overlap")
    (found,), arms = result.summary["estimates"], result.summary["arms"]
    assert [found["estimate"], found["std_error"]] == pytest.approx([1242.200631, 738.749039], 1e-7)
    sizes = [arms["control"]["ess"], arms["treated"]["ess"]]
    assert sizes == pytest.approx([166.101431, 145.635949], 1e-7)
    assert result.summary["max_abs_smd"] < 1e-8


def test_overlap_weights_are_the_chance_of_the_other_arm(tmp_path):
    table = make_table(900)
    table.to_parquet(tmp_path / "in.parquet")
    out = tmp_path / "out"
    done = command("patt", tmp_path / "in.parquet", **OVERLAP, output=out, id="id")
    chance = (table["t"] - propensity(table)).abs()
    expected = chance / chance.groupby(table["t"]).transform("sum")
    assert weights_of(out).sort_values("id")["weight"].to_numpy() == pytest.approx(expected, 1e-6)
    assert done.exit_code == 0
    assert "could have been in either arm" in summary_of(out)["population"]["description"]


@pytest.mark.parametrize("settings", [{}, {"by": "c", "ratio": "y/z"}], ids=str)
def test_overlap_influences_are_derivatives_in_the_sample_weights(settings):
    table = make_table(660, seed=1).assign(cluster=np.arange(660) % 22)
    mass = np.random.default_rng(0).uniform(0.5, 2, len(table))
    settings = OVERLAP | settings | {"covariates": ["a", "b", "kind"], "cluster": "cluster"}

    def study(masses):
        return cp.patt(table.assign(mass=masses), **settings, sample_weight="mass").estimates

    found, step = study(mass), 1e-4
    moved = [study(mass * (1 + step * (table["cluster"] == c)))["estimate"] for c in range(22)]
    expected = np.linalg.norm((np.array(moved) - found["estimate"].to_numpy()) / step, axis=0)
    assert found["std_error"].to_numpy() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("settings", [{"effect_on": "overlap"}, {"trim": 0.05}], ids=str)
@pytest.mark.parametrize("apart", ["level", "cap"])
def test_rows_that_only_one_arm_has_drop_out(apart, settings):
    table = make_table(900).assign(excess=0.0)
    extra = make_table(60, seed=5).assign(t=1, y=1e3, excess=0.0)
    extra = extra.assign(kind="gold") if apart == "level" else extra.assign(excess=extra["b"] + 1)
    settings = PLAIN | settings | {"covariates": [*STUDY["covariates"], "excess"]}
    found = cp.patt(pd.concat([table, extra], ignore_index=True), **settings)
    expected = cp.patt(table, **settings).estimates
    for column in ("estimate", "std_error"):
        assert found.estimates[column].to_numpy() == pytest.approx(expected[column], 0.01)


@pytest.mark.parametrize("settings", [{"effect_on": "overlap"}, {"trim": 0.05}], ids=str)
@pytest.mark.parametrize("noise", [0, 0.3])
def test_arms_that_do_not_overlap_are_refused(settings, noise):
    table = make_table(500)
    table["a"] = 5 * table["t"] + noise * table["a"]
    with pytest.raises(cp.BalanceError, match="either arm: 'a'"):
        cp.patt(table, **PLAIN, **settings)


@pytest.mark.parametrize("study", [cp.patt, cp.ate])
@pytest.mark.parametrize("method", ["microsynth", "ipw"])
def test_a_trimmed_study_is_that_of_the_kept_rows(study, method):
    table = make_table(900)
    kept = np.abs(propensity(table) - 0.5) <= 0.2
    found = study(table, **STUDY, method=method, trim=0.3, variance="hc0")
    expected = study(table[kept], **PLAIN, method=method)
    assert found.estimates["estimate"].to_numpy() == pytest.approx(expected.estimates["estimate"])
    assert (found.weights.to_numpy()[~kept] == 0).all()
    for name, arm in expected.summary["arms"].items():
        assert found.summary["arms"][name] == pytest.approx(arm)
    left_out = table["t"][~kept].value_counts()
    assert found.summary["population"]["trimmed_rows"] == {
        "treated": left_out[1],
        "control": left_out[0],
    }


@pytest.mark.parametrize("settings", [{"effect_on": "overlap"}, {"trim": 0.2}], ids=str)
def test_intervals_count_the_fitted_propensity(settings):
    """Each group is an independent study."""
    rng = np.random.default_rng(3)
    _, chance, effect = uneven(rng, 2_000_000)
    counts = chance * (np.abs(chance - 0.5) <= 0.3 if "trim" in settings else 1 - chance)
    truth, table = np.average(effect, weights=counts), uneven(rng, 200_000)[0]
    roles = {"treatment": "t", "covariates": "a,b", "outcomes": "y", "by": "draw", "refine": "off"}
    table["draw"] = np.arange(len(table)) % 200
    found = cp.patt(table, **roles, **settings, diagnostics="none").estimates.iloc[1:]
    assert 0.91 <= ((found["ci_low"] < truth) & (found["ci_high"] > truth)).mean() < 0.99
    assert found["std_error"].mean() == pytest.approx(found["estimate"].std(), rel=0.12)


@pytest.mark.parametrize("settings", [{"effect_on": "overlap"}, {"trim": 0.2}], ids=str)
def test_the_bootstrap_agrees_with_the_analytic_error(settings):
    table = uneven(np.random.default_rng(0), 3000)[0].assign(half=np.arange(3000) % 2)
    settings = settings | {"treatment": "t", "covariates": "a,b", "outcomes": "y", "by": "half"}
    analytic, resampled = cp.patt(table, **settings), cp.patt(table, **settings, bootstrap=300)
    expected = analytic.estimates["std_error"].to_numpy()
    assert resampled.estimates["std_error"].to_numpy() == pytest.approx(expected, rel=0.12)
    assert analytic.summary["population"]["differences"][0]["feature"] == "a"


def test_a_group_that_trimming_empties_can_be_skipped():
    table = make_table(2000)
    table["t"] = np.where((table["c"] == 1) & (table["id"] % 20 > 0), 0, table["t"])
    settings = PLAIN | {"covariates": "a,b", "by": "c", "trim": 0.2}
    with pytest.raises(cp.BalanceError, match="arm of group c=1 without rows"):
        cp.patt(table, **settings)
    summary = cp.patt(table, **settings, skip_failed_groups=True).summary
    assert [own["group"] for own in summary["skipped_groups"]] == [1]


@pytest.mark.parametrize("method", ["ipw", "cbps"])
def test_baselines_allow_for_the_imbalance_that_they_leave(method):
    """The outcome is linear, and the logistic model is wrong."""
    rng = np.random.default_rng(0)
    x = rng.lognormal(size=(20_000, 2))
    t = rng.random(len(x)) < expit(np.log(x[:, 0]).clip(-1, 1) - 1)
    y = x.sum(axis=1) + t + rng.normal(size=len(x))
    table = pd.DataFrame({"a": x[:, 0].clip(0, 8), "b": x[:, 1], "t": t, "y": y})
    table["y"] += 3 * table["a"] - x[:, 0]
    settings = {"treatment": "t", "covariates": "a,b", "outcomes": "y", "method": method}
    (found,) = cp.patt(table, **settings).summary["estimates"]
    (plain,) = cp.patt(table, **settings, variance="hc0").summary["estimates"]
    assert found["estimate"] == plain["estimate"]
    assert found["ci_low"] < 1 < found["ci_high"]
    assert not plain["ci_low"] < 1 < plain["ci_high"]
    assert found["estimate"] - found["imbalance_bias"] == pytest.approx(1, abs=0.06)


def test_trimming_on_beam_gives_the_same_answer_and_says_whom_it_is_for(tmp_path):
    table, settings = make_table(900), STUDY | {"trim": 0.3, "bootstrap": 40}
    table.to_parquet(tmp_path / "in.parquet")
    out = tmp_path / "out"
    done = command("patt", tmp_path / "in.parquet", "--runner=FnApiRunner", **settings, output=out)
    pd.testing.assert_frame_equal(
        cp.Result.load(out).estimates, cp.patt(table, **settings).estimates
    )
    for text in (done.stdout, (out / "report.html").read_text(encoding="utf-8")):
        assert "treated rows whose chance of treatment was 30% to 70%" in text


@pytest.mark.parametrize("seed", range(6))
def test_overlap_weights_find_the_effect_when_a_rule_enrols_all_heavy_users(seed):
    """An added step that only treated rows pass starts at certainty, and must stay there."""
    rng = np.random.default_rng(seed)
    visits = rng.negative_binomial(2, 0.25, 8000)
    t = (visits > 10) | (rng.random(len(visits)) < 0.08)
    y = 4 * np.sqrt(visits) + 2 * t + rng.normal(0, 2, len(visits))
    table = pd.DataFrame({"visits": visits, "t": t, "y": y})
    result = cp.patt(table, treatment="t", covariates="visits", outcomes="y", effect_on="overlap")
    (found,) = result.summary["estimates"]
    assert result.summary["added_features"]
    assert abs(found["estimate"] - 2) < 3 * found["std_error"] < 0.4


@pytest.mark.parametrize("settings", [{"effect_on": "overlap"}, {"trim": 0.3}], ids=str)
def test_the_population_is_described_under_the_defaults_with_nulls(settings):
    table = make_table(3000)
    table["b"] = table["b"].where(table["id"] % 10 > 0)
    summary = cp.patt(table, **STUDY | {"refine": "auto"}, **settings).summary
    assert summary["estimates"][0]["ci_low"] < 1 < summary["estimates"][0]["ci_high"]
    assert summary["estimates"][0]["complete_rows_estimate"] == pytest.approx(1, abs=0.2)
    assert summary["population"]["differences"][0]["feature"] == "a"


@pytest.mark.parametrize(
    ("lost", "named"), [([0], "control"), ([1], "treated"), ([0, 1], "control")], ids=str
)
@pytest.mark.parametrize("settings", [{}, {"trim": 0.05}], ids=str)
def test_a_group_without_complete_rows_is_skipped_for_the_arm_that_it_lost(lost, named, settings):
    table = make_table(900).assign(third=np.arange(900) % 3)
    gaps = (table["third"] == 2) & table["t"].isin(lost)
    settings = PLAIN | settings | {"by": "third", "missing": "random", "skip_failed_groups": True}
    summary = cp.patt(table.assign(a=table["a"].mask(gaps)), **settings).summary
    assert summary["skipped_groups"] == [
        {"group": 2, "reason": f"It has no {named} rows with any weight."}
    ]
    assert summary["rows"]["dropped"] == gaps.sum()
