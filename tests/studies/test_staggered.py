"""Staggered starts, against R's did, one study for each comparison, and the truth."""

import numpy as np
import pandas as pd
import pytest

import counterpoise as cp
from benchmarks import panel_designs as designs
from benchmarks.panel_coverage import repeated
from counterpoise.studies.long_form import regroup
from counterpoise.studies.synth import grid
from tests.support import command

STUDY = designs.ROLLOUT
PLAIN_DID = {"selection": "level", "match_periods": 1, "validation_periods": 0, "variance": "hc0"}
PER_PERIOD = ["estimate_per_period", "std_error_per_period"]


def rollout(units=900, **more):
    return designs.rollout(np.random.default_rng(0), units, **more).data


def by_time(result):
    return result.tables["event_study"].set_index("event_time")


@pytest.mark.parametrize(
    ("donors", "overall", "first", "later"),
    [
        ("never", [-0.03995128, 0.01203401], [-0.01993182, 0.01182636], [-0.05095737, -0.13725874]),
        (
            "not-yet",
            [-0.03976363, 0.01205242],
            [-0.0189222, 0.01204457],
            [-0.05358935, -0.13627435],
        ),
    ],
)
def test_callaway_and_santanna(reference_data, donors, overall, first, later):
    """From did 2.5.1."""
    keys = {"unit": "countyreal", "time": "year", "metrics": "lemp", "adopted": "first.treat"}
    data = pd.read_parquet(reference_data / "mpdta.parquet")
    found = cp.synth(data, **keys, **PLAIN_DID, donors=donors)
    np.testing.assert_allclose(found.estimates[PER_PERIOD].iloc[0], overall, atol=1e-8)
    np.testing.assert_allclose(by_time(found).loc[0, PER_PERIOD].astype(float), first, atol=1e-8)
    np.testing.assert_allclose(by_time(found).estimate_per_period[[1, 2]], later, atol=1e-8)


@pytest.mark.parametrize(
    "settings",
    [
        {"selection": "matched"},
        {"selection": "level", "method": "entropy"},
        {"selection": "history", "cluster": "town", "sample_weight": "w"},
    ],
    ids=str,
)
def test_a_cohort_against_the_never_treated_is_a_study_with_one_start(settings):
    data = rollout()
    data["kind"] = np.array(["a", "b", "c"])[data.unit % 3]
    data["town"], data["w"] = data.unit // 7, 0.5 + data.unit % 4
    settings = settings | {"covariates": "age,kind", "variance": "hc0", "ratio": "y/z"}
    data["z"] = 30 + np.sqrt(data.y.shift(fill_value=9) ** 2)
    found = cp.synth(data, **STUDY | settings, donors="never").tables["cohorts"]
    expected = cp.synth(data[data.adopted.isna() | (data.adopted == 6)], **STUDY | settings)
    assert "periods" in expected.tables
    own, post = found[found.cohort == "6"], expected.estimates.query("window == 'post'")
    np.testing.assert_allclose(own.estimate_per_period, post.estimate_per_period, rtol=1e-6)
    np.testing.assert_allclose(own.std_error_per_period, post.std_error_per_period, rtol=0.02)
    assert own.std_error_per_period.iloc[0] == pytest.approx(
        post.std_error_per_period.iloc[0], 1e-5
    )


def plain_did(data):
    """Each treated unit-period's change from just before its start, less the donors'."""
    wide = data.pivot(index="unit", columns="time", values="y")
    start, effects = data.groupby("unit").adopted.first().fillna(np.inf), []
    for cohort in (4, 6, 9):
        for time in range(cohort, 12):
            change = wide[time] - wide[cohort - 1]
            effects.append(change[start == cohort].dropna() - change[start > time].mean())
    return pd.concat(effects).mean()


@pytest.mark.parametrize("gaps", [False, True])
def test_units_may_enter_and_leave(gaps):
    data = rollout(churn=0.3)
    study = STUDY | PLAIN_DID | {"covariates": None}
    if gaps:
        data = data.sample(frac=0.9, random_state=0)
        with pytest.raises(cp.InputError, match=r"missing a row.*--fill-zero.*--allow-gaps"):
            cp.synth(data, **study)
    found = cp.synth(data, **study, allow_gaps=gaps)
    assert found.estimates.estimate_per_period[0] == pytest.approx(plain_did(data))
    assert "no period just before their start" in found.summary["warnings"][0]


def test_the_error_is_the_jackknifes_so_it_counts_shared_donors():
    data, study = rollout(60), STUDY | PLAIN_DID | {"covariates": None}
    estimates = [plain_did(data[data.unit != unit]) for unit in range(60)]
    found = cp.synth(data, **study | {"variance": "auto"}).estimates.std_error_per_period[0]
    assert found == pytest.approx(np.std(estimates) * np.sqrt(59), rel=0.04)


def test_effects_that_grow_and_differ_by_cohort_are_recovered():
    data = rollout(20_000, churn=0.1)
    found = cp.synth(data, **STUDY, selection="level")
    treated, events = data[data.time >= data.adopted], by_time(found)
    by_event = treated.groupby(treated.time - treated.adopted).effect.mean()
    truth = by_event.reindex(events.index, fill_value=0)
    assert events.index.tolist() == list(range(-6, 8))
    assert ((events.estimate - truth).abs() < 3 * events.std_error).all()
    cohorts = found.tables["cohorts"]
    np.testing.assert_allclose(
        cohorts.estimate, treated.groupby("adopted").effect.mean(), atol=0.05
    )
    assert found.summary["validation"] == "passed"
    assert {"event_study:y", "cohorts:y"} <= found.charts.keys()


def test_intervals_cover():
    found = repeated(lambda rng: designs.rollout(rng, 400), 40, selection="level")
    assert found["covered"] >= 0.85


def test_a_trend_before_the_start_shows_in_the_placebos():
    data = rollout(3_000)
    data["y"] += 0.8 * (data.time - data.adopted + 2).clip(0).fillna(0)
    found = cp.synth(data, **STUDY)
    assert by_time(found).ci_low[-1] > 0.5
    assert by_time(found).ci_low[-4] < 0


@pytest.mark.parametrize("method", ["microsynth", "sdid"])
def test_a_unit_is_no_donor_once_it_has_started(method):
    data = rollout(200)
    study = STUDY | {"method": method, "placebos": 9 if method == "sdid" else None}
    moved = data.assign(y=data.y + 100 * ((data.adopted == 9) & (data.time >= 9)))
    found, expected = (cp.synth(own, **study).tables["cohorts"].estimate for own in (moved, data))
    np.testing.assert_allclose(found - expected, [0, 0, 100], atol=1e-6)


def test_a_column_that_switches_on_says_the_same_in_any_order(monkeypatch, tmp_path):
    data = rollout(churn=0.2)
    data = data[~(data.groupby("unit").time.transform("max") < data.adopted)]
    expected = cp.synth(data, **STUDY)
    monkeypatch.setattr(regroup, "CELLS_PER_TASK", 20_000)
    monkeypatch.setattr(grid, "CELLS_PER_TASK", 2_000)
    data.eval("on = time >= adopted").sample(frac=1, random_state=0).to_parquet(tmp_path / "in")
    study = designs.KEYS | {"covariates": "age", "treatment": "on"}
    assert command("synth", tmp_path / "in", **study, output=tmp_path / "out").exit_code == 0
    found = cp.Result.load(tmp_path / "out")
    pd.testing.assert_frame_equal(
        found.tables["event_study"], expected.tables["event_study"], rtol=1e-6
    )
    weights = found.weights_table
    assert [weights.weight[weights.treated].sum(), weights.donor_weight.sum()] == pytest.approx(
        [1, 1]
    )


def test_the_last_cohort_serves_only_as_donors_if_all_are_treated():
    data = rollout().dropna()
    found = cp.synth(data, **STUDY)
    expected = cp.synth(data, **STUDY, end=8)
    assert found.tables["cohorts"].cohort.tolist() == ["4", "6"]
    assert found.estimates.estimate.iloc[-1] == pytest.approx(expected.estimates.estimate.iloc[-1])
    assert "lack of donors" in found.summary["warnings"][0]
    with pytest.raises(cp.InputError, match="No treated period has enough donors"):
        cp.synth(data, **STUDY, donors="never")


def test_a_cohort_out_of_reach_gets_a_regressions_weights():
    data = rollout()
    data.loc[data.unit == data.unit[data.adopted.isna()].iloc[0], ["adopted", "age"]] = 2, 9.0
    found = cp.synth(data, **STUDY, selection="history", donors="never", validation_periods=0)
    wide = data.pivot(index="unit", columns="time", values="y")
    units = data.groupby("unit").first()
    x, y = np.column_stack([np.ones(900), units.age, wide[[0, 1]]]), wide.loc[:, 2:].mean(axis=1)
    residuals = y - x @ np.linalg.lstsq(x[units.adopted.isna()], y[units.adopted.isna()])[0]
    alone = found.tables["cohorts"].iloc[0]
    assert alone.estimate == pytest.approx(residuals[units.adopted == 2].item())
    assert np.isnan(alone.ci_low)
    assert (
        "start in 2 in every comparison. Some weights are negative" in found.summary["warnings"][0]
    )


def test_small_cohorts_get_sdid():
    known = designs.rollout(np.random.default_rng(0), 45)
    found = cp.synth(known.data, **STUDY, placebos=30)
    post = found.summary["estimates"][-1]
    assert found.summary["settings"]["method"] == "sdid"
    assert post["ci_low"] < known.truth * post["periods"] < post["ci_high"]
    assert {"event_study:y", "donors:y"} <= found.charts.keys()


def test_a_treatment_that_switches_off_needs_the_end_that_is_advised():
    data = rollout().eval("on = (time >= adopted) & (time < 10 + unit % 2)")
    study = designs.KEYS | {"treatment": "on"}
    with pytest.raises(cp.InputError, match=r"switches off at 10 .* --end 9"):
        cp.synth(data, **study)
    expected = cp.synth(data[data.time <= 9], **study)
    pd.testing.assert_frame_equal(cp.synth(data, **study, end=9).estimates, expected.estimates)


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (lambda d: d.assign(adopted=d.adopted + d.time), {}, "'adopted' changes within unit"),
        (lambda d: d.assign(adopted=np.nan), {}, "No unit starts within the data"),
        (lambda d: d.assign(adopted="2024-01-01"), {}, "Write both the same way"),
        (lambda d: d.eval("on = adopted > 0"), {"adopted": None, "treatment": "on"}, "--start or"),
        (None, {"start": 4}, "--adopted is not supported with --start"),
        (None, {"adopted": None, "treated_ids": [1]}, "--treated-ids needs --start"),
        (None, {"bootstrap": 20}, "--bootstrap is not supported where units start"),
    ],
)
def test_bad_input(change, settings, message):
    with pytest.raises(cp.InputError, match=message):
        cp.synth((change or pd.DataFrame.copy)(rollout(300)), **STUDY | settings)


def test_a_level_that_no_donor_has_is_named():
    data = rollout().assign(kind=lambda d: np.where((d.adopted == 4) & (d.unit < 99), "new", "old"))
    with pytest.raises(cp.BalanceError, match="cohort of 4 differs in kind="):
        cp.synth(data, **STUDY | {"covariates": "kind"})
