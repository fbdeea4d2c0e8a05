"""`synth`, against published figures and against `patt` on a table that pandas pivoted."""

import json

import apache_beam as beam
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import counterpoise as cp
from benchmarks import histories
from benchmarks.over_time import panel_coverage
from counterpoise.data import source
from counterpoise.pipelines.options import pipeline_options
from counterpoise.settings.synth import SynthSettings
from counterpoise.studies.long_form import regroup
from counterpoise.studies.synth import pivot
from counterpoise.transforms import Balance
from tests.support import command, summary_of, weights_of

STUDY = histories.panel_study(5) | {"selection": "matched"}
LISTED = STUDY | {"treatment": None}
NUMBERS = ["estimate", "std_error", "ci_low", "ci_high", "lift"]
SEATTLE = {
    "unit": "ID",
    "time": "time",
    "start": 13,
    "treatment": "Intervention",
    "validation_periods": 0,
    "covariates": "TotalPop,BLACK,HISPANIC,Males_1521,HOUSEHOLDS,FAMILYHOUS,FEMALE_HOU,"
    "RENTER_HOU,VACANT_HOU",
}


@pytest.fixture
def panel():
    return histories.panel(400, 8, 5, 0, lift=0.05)


def treated_ids(panel):
    return panel.unit[panel.treated == 1].unique()


def by_pivoting(panel, held_out=(4,), **settings):
    metrics = panel.pivot(index="unit", columns="time", values=["m0", "m1"])
    wide = panel.drop(columns=["m0", "m1", "time"]).groupby("unit").first().reset_index()
    for m in ("m0", "m1"):
        for t in range(min(held_out)):
            wide[f"x_{m}_{t}"] = metrics[m][t].to_numpy()
        for window, times in (("validation", held_out), ("post", (5, 6, 7))):
            wide[f"y_{m}_{window}"] = metrics[m][list(times)].sum(axis=1).to_numpy()
    study = {"treatment": "treated", "covariates": "age,x_*", "outcomes": "y_*", "id": "unit"}
    return cp.patt(wide, **study | {"refine": "off", "missing": "informative"} | settings)


def assert_alike(found, expected, rtol=1e-6):
    np.testing.assert_allclose(found.estimates[NUMBERS], expected.estimates[NUMBERS], rtol=rtol)


def test_seattle(reference_data):
    data = pd.read_parquet(reference_data / "seattledmi.parquet")
    found = cp.synth(data, **SEATTLE, metrics="i_felony,i_misdemea,i_drugs,any_crime")
    totals = found.estimates[["treated_mean", "control_mean"]].to_numpy().T * 39
    exact = [[46, 45, 20, 788], [68.221977, 71.799579, 23.758598, 986.434023]]
    np.testing.assert_allclose(totals, exact, atol=1e-5, rtol=0)
    assert (found.weights_table.query("not treated").weight > 0).sum() == 211
    assert found.summary["validation"] == "untested"


def test_seattle_with_nine_metrics_runs_once_the_advice_is_followed(reference_data, tmp_path):
    metrics = "i_robbery,i_aggassau,i_burglary,i_larceny,i_felony,i_misdemea,i_drugsale,i_drugposs"
    path, study = (
        reference_data / "seattledmi.parquet",
        SEATTLE | {"metrics": metrics + ",any_crime"},
    )
    refused = command("synth", path, **study, output=tmp_path)
    assert refused.exit_code == 3
    tolerance = float(refused.stderr.split("--tolerance ")[1].split()[0])
    found = cp.synth(pd.read_parquet(path), **study, tolerance=tolerance)
    assert found.summary["max_abs_smd"] <= tolerance + 1e-7


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"method": "entropy"},
        {"bootstrap": 30},
        {"by": "half"},
        {"cluster": "pair"},
        {"sample_weight": "w"},
        {"base_weight": "w"},
        {"max_weight": 3},
        {"tolerance": 0.05},
        {"moments": 2},
    ],
    ids=str,
)
def test_it_is_patt_on_the_wide_table(settings):
    panel = histories.panel(900, 8, 5, 0, lift=0.05)
    panel = panel.assign(half=panel.unit % 2, pair=panel.unit // 2, w=1 + panel.unit % 3)
    found, expected = cp.synth(panel, **STUDY, **settings), by_pivoting(panel, **settings)
    assert_alike(found, expected, 1e-4)
    np.testing.assert_allclose(found.weights.sort_index(), expected.weights, atol=1e-8)


def test_periods_add_up(panel):
    found = cp.synth(panel, **STUDY, validation_periods=2)
    assert_alike(found, by_pivoting(panel, (3, 4)))
    periods = found.tables["periods"].query("outcome == 'm0'")
    assert periods.window.tolist() == ["matching"] * 3 + ["validation"] * 2 + ["post"] * 3
    assert periods.position.tolist() == list(range(-5, 3))
    weighted = (panel.m0 * panel.unit.map(found.weights)).groupby([panel.treated, panel.time]).sum()
    np.testing.assert_allclose(periods[["control_mean", "treated_mean"]].T, weighted.unstack())
    np.testing.assert_allclose(periods.cumulative_estimate[5:], periods.estimate[5:].cumsum())
    assert periods.cumulative_ci_low.iloc[-1] == found.estimates.ci_low[1]
    assert "@" not in json.dumps([r["outcome"] for r in found.summary["estimates"]])


def test_a_ratio_is_of_each_windows_sums(panel):
    found = cp.synth(panel, **STUDY, ratio="m0/m1")
    expected = by_pivoting(panel, ratio="y_m0_validation/y_m1_validation,y_m0_post/y_m1_post")
    assert_alike(found, expected)
    means = found.tables["periods"].pivot(
        index="position", columns="outcome", values="control_mean"
    )
    np.testing.assert_allclose(means["m0/m1"], means.m0 / means.m1)


def test_excluded_history_is_reported_but_not_matched(panel):
    found = cp.synth(panel, **STUDY | {"metrics": "m0,m1"}, exclude="m1,m0@0")
    assert_alike(found, by_pivoting(panel, exclude="x_m1_*,x_m0_0"))
    assert found.balance.query("balanced").feature.tolist() == ["age", "m0@1", "m0@2", "m0@3"]


def test_a_metrics_tolerance_covers_its_periods(panel):
    found = cp.synth(panel, **STUDY, tolerance="m1=0.1")
    assert_alike(found, by_pivoting(panel, tolerance="x_m1_*=0.1"), 1e-4)


def test_many_buckets_and_shuffled_rows_change_nothing(panel, monkeypatch):
    expected = cp.synth(panel, **STUDY, bootstrap=20)
    monkeypatch.setattr(regroup, "CELLS_PER_TASK", 5_000)
    monkeypatch.setattr(pivot, "CELLS_PER_TASK", 600)
    monkeypatch.setattr(source, "_FEWEST_CELLS", 1)
    monkeypatch.setattr(source, "_MOST_ROWS", 1024)
    found = cp.synth(panel.sample(frac=1, random_state=0), **STUDY, bootstrap=20)
    assert_alike(found, expected, 1e-5)
    pd.testing.assert_series_equal(found.weights.sort_index(), expected.weights, atol=1e-9)


def test_side_tables_from_files(panel, tmp_path):
    """The ids are too large for a double to tell apart, and are text in one of the files."""
    panel["unit"] += 2**62
    donors = panel.unit[(panel.treated == 0) & (panel.unit % 5 > 0)].unique()
    panel.drop(columns=["age", "treated"]).to_parquet(tmp_path / "panel", partition_cols=["time"])
    pd.DataFrame({"who": treated_ids(panel).astype(str)}).to_parquet(tmp_path / "treated.parquet")
    pd.DataFrame({"unit": [*donors, 5]}).to_csv(tmp_path / "donors.csv", index=False)
    panel[["unit", "age"]].drop_duplicates().to_parquet(tmp_path / "ages.parquet")
    tables = {"treated_ids": "treated.parquet", "donor_ids": "donors.csv"}
    tables = {
        key: tmp_path / name for key, name in (tables | {"attributes": "ages.parquet"}).items()
    }
    study = {key: value for key, value in LISTED.items() if value is not None}
    ran = command("synth", tmp_path / "panel", **study, **tables, output=tmp_path / "out")
    assert ran.exit_code == 0
    expected = by_pivoting(panel[(panel.treated == 1) | panel.unit.isin(donors)])
    assert_alike(cp.Result.load(tmp_path / "out"), expected)
    assert sorted(weights_of(tmp_path / "out").unit) == expected.weights_table.unit.tolist()
    assert summary_of(tmp_path / "out")["panel"]["absent_donors"] == 1
    assert len(pd.read_csv(tmp_path / "out" / "periods.csv")) == 16


@pytest.mark.parametrize("spell", [int, "u{}".format])
def test_a_list_of_ids_does_not_lose_its_first_to_the_header(panel, tmp_path, spell):
    panel["unit"] = panel.unit.map(spell)
    lines, path = "\n".join(map(str, treated_ids(panel))), tmp_path / "ids.csv"
    path.write_text(lines)
    with pytest.raises(cp.InputError, match="--treated-ids seems to have no header"):
        cp.synth(panel, **LISTED, treated_ids=path)
    path.write_text(f"who\n{lines}")
    assert_alike(cp.synth(panel, **LISTED, treated_ids=path), by_pivoting(panel))


@pytest.mark.parametrize(
    "form", [list, set, pd.Series, lambda ids: pd.DataFrame({"unit": ids}), lambda ids: ids * 1.0]
)
def test_ids_in_memory_match_text_and_stay_out_of_the_settings(panel, form):
    panel["unit"] += 7_654_000
    ids = treated_ids(panel)
    found = cp.synth(panel.astype({"unit": str}), **LISTED, treated_ids=form(ids))
    assert_alike(found, by_pivoting(panel))
    assert str(ids[0]) not in json.dumps(found.summary["settings"])


def test_a_treatment_may_switch_on_at_the_start_and_attributes_change_after(panel):
    changed = panel.assign(
        treated=np.where(panel.treated & (panel.time >= 5), "yes", "no"),
        age=panel.age + (panel.time >= 5) * panel.m0,
    )
    assert_alike(cp.synth(changed[::-1], **STUDY, treated_value="yes"), by_pivoting(panel))


def test_categories_as_ids_and_attributes(panel):
    panel["city"] = pd.Series(["a", "b", None]).take(panel.unit % 3).to_numpy()
    coded = panel.assign(unit=panel.unit.map("u{}".format)).astype(
        {"unit": "category", "city": "category"}
    )
    found = cp.synth(coded, **STUDY | {"covariates": "*", "metrics": "m0,m1"})
    assert_alike(found, by_pivoting(panel, covariates="age,city,x_*"))


def test_fill_zero(panel):
    absent = (panel.index % 13 == 0) | ((panel.unit == 3) & (panel.time < 5))
    panel.loc[absent, ["m0", "m1"]], panel.loc[1, "m1"] = 0, np.nan
    found = cp.synth(panel[~absent], **STUDY, fill_zero=True)
    assert_alike(found, by_pivoting(panel.fillna(0)))
    assert found.summary["panel"]["filled_unit_periods"] == absent.sum()
    assert found.summary["filled_outcomes"] == {"m1": 1}


def spread_over(panel, edges, times):
    """The same panel with a row at each of `times`. Those outside the `edges` hold junk."""
    period = np.searchsorted(edges, times, "right") - 1
    steps = pd.DataFrame(
        {"at": times, "time": period.clip(0, 7), "junk": (period < 0) | (period > 7)}
    )
    rows = panel.merge(steps, on="time")
    shares = rows.time.map(steps[~steps.junk].time.value_counts())
    metrics = {m: np.where(rows.junk, 1e6 * rows.treated, rows[m] / shares) for m in ("m0", "m1")}
    return rows.assign(time=rows["at"], **metrics)


WEEKS = pd.date_range("2024-02-07", periods=9, freq="7D")
MONTHS = pd.date_range("2024-01-01", periods=9, freq="MS")
LOCAL = pd.date_range("2024-03-06", periods=9, tz="America/New_York")  # one day has 23 hours


@pytest.mark.parametrize(
    ("period", "edges", "times", "incomplete"),
    [
        ("week", WEEKS, pd.date_range("2024-02-07", "2024-04-02"), []),
        ("week", WEEKS, pd.date_range("2024-02-01", "2024-04-08"), ["2024-01-31", "2024-04-03"]),
        ("week", WEEKS, WEEKS[:-1], []),
        (None, WEEKS, WEEKS[:-1], []),
        ("month", MONTHS, MONTHS[:-1], []),
        ("month", MONTHS, pd.date_range("2024-01-01", "2024-09-29"), ["2024-09-01"]),
        ("day", LOCAL, pd.date_range(LOCAL[0], periods=200, freq="h"), ["2024-03-14"]),
        (3, np.arange(0, 27, 3), np.arange(-1, 24), ["-3"]),
    ],
)
def test_summing_into_periods(panel, period, edges, times, incomplete):
    rows = spread_over(panel, edges, times)
    found = cp.synth(rows, **STUDY | {"start": edges[5]}, period=period)
    assert_alike(found, by_pivoting(panel))
    assert found.summary["panel"]["incomplete"] == incomplete
    assert any("incomplete" in warning for warning in found.summary["warnings"]) == bool(incomplete)


WORKDAYS = pd.bdate_range("2024-01-04", periods=16)


def at_times(times):
    """A panel whose periods are at these times, and its study, which starts at the sixth."""
    panel = histories.panel(400, len(times), 5, 0, lift=0.05)
    return panel.assign(time=pd.Index(times)[panel.time]), STUDY | {"start": times[5]}


@pytest.mark.parametrize(
    ("times", "between"),
    [
        ([0, 1, 3, 4, 5, 6, 7, 8], "1 and 3"),
        ([0, 1, 2, 3, 4, 5, 6, 9], "6 and 9"),
        ([0, 0.1, 0.2, 0.3, 0.5, 0.6, 0.7, 0.9], "0.3 and 0.5"),
        (WEEKS.delete(5), "2024-03-06 and 2024-03-20"),
        (MONTHS.delete(1), "2024-01-01 and 2024-03-01"),
        (LOCAL.delete(4), "2024-03-09 and 2024-03-11"),
        (WORKDAYS.delete(9), "2024-01-16 and 2024-01-18"),
    ],
)
def test_a_period_that_every_unit_lacks_is_noticed(times, between):
    panel, study = at_times(times)
    with pytest.raises(cp.InputError, match=f"No unit has a row between {between}.*--fill-zero"):
        cp.synth(panel, **study)


@pytest.mark.parametrize("times", [MONTHS, LOCAL, WORKDAYS, [1, 2, 4, 8, 16, 32, 64, 128]])
def test_uneven_times_without_a_gap_are_each_a_period(times):
    panel, study = at_times(times)
    assert_alike(cp.synth(panel, **study), cp.synth(at_times(range(len(times)))[0], **STUDY))


def test_fill_zero_covers_a_period_that_every_unit_lacks(panel):
    absent = panel.time.isin([1, 6])
    panel.loc[absent, ["m0", "m1"]] = 0
    assert_alike(cp.synth(panel[~absent], **STUDY, fill_zero=True), by_pivoting(panel))


def where(column, value, condition):
    return lambda p: p.assign(**{column: p[column].mask(p.eval(condition), value)})


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (lambda p: p.drop(index=807), {}, "missing a row for unit 7 in period 2.*--fill-zero"),
        (lambda p: pd.concat([p, p[807:808]]), {}, "duplicate rows for unit 7.*--period 1"),
        (where("m1", np.nan, "index == 807"), {}, "'m1' is null for unit 7 in period 2"),
        (where("m1", np.inf, "index == 807"), {"fill_zero": True}, "infinite for unit 7"),
        (where("age", 9, "index == 807"), {}, "'age' changes within unit 7 before the start"),
        (where("treated", 0, "time == 7"), {}, "switches off at 7 for unit .* --end 6"),
        (lambda p: p.assign(m1=np.nan), {"fill_zero": True}, "'m1' is null in every row"),
        (None, {"end": 4}, "--end 4 is before --start 5"),
        (None, {"match_periods": 1}, "leaves nothing to match"),
        (where("treated", 0, "time < 6"), {}, "switches on at 6 for unit .* --start is 5"),
        (where("treated", 0, "time < 4"), {}, "switches on at 4"),
        (where("treated", 2, "time < 4"), {}, "must have two values"),
        (where("time", np.nan, "index == 0"), {}, "'time' has nulls"),
        (where("unit", np.nan, "index == 0"), {}, "'unit' is null in the panel"),
        (lambda p: p.assign(unit=p.unit + 2.0**60), {}, "too large to be exact"),
        (lambda p: p.assign(time=np.arange(len(p)) % 3_000), {"start": 2_900}, "--period"),
        (lambda p: p[:0], {}, "no rows"),
        (None, {"start": 8}, "outside the data, which runs from 0 to 7"),
        (None, {"start": 0}, "outside the data"),
        (None, {"start": 1}, "Lower --validation-periods"),
        (None, {"start": "2024-01-01"}, "--start must be a number"),
        (None, {"period": "week"}, "plain numbers"),
        (None, {"period": 4}, "No whole period follows"),
        (None, {"exclude": "m0@6"}, "is no column, nor one of"),
        (None, {"covariates": "m0", "metrics": "m0"}, "is an outcome"),
        (None, {"outcomes": "m0"}, "use --metrics"),
        (None, {"drop_missing": True}, "not supported"),
        (None, {"placebos": 9, "by": "age"}, "not supported with --placebos"),
        (None, {"treated_ids": [1]}, "one of --treatment and --treated-ids"),
        (None, LISTED | {"treated_ids": [1, 999]}, "absent from the panel, such as 999"),
        (None, LISTED | {"treated_ids": ["x1"]}, "cannot be in the panel.*x1"),
        (None, LISTED | {"treated_ids": []}, "--treated-ids has no rows"),
        (None, LISTED | {"treated_ids": [1], "donor_ids": [1, 2]}, "Unit 1 is both"),
        (None, LISTED | {"treated_ids": range(400)}, "No unit can be a donor"),
        (None, {"attributes": pd.DataFrame({"unit": [0], "age": 1})}, "in both"),
        (None, {"attributes": pd.DataFrame({"unit": [0], "a": 1})}, "No column of --attributes"),
        (
            None,
            {"attributes": pd.DataFrame({"unit": [0], "a": 1}), "covariates": "a"},
            "Unit 1 has no row in --attributes",
        ),
    ],
)
def test_bad_input(panel, change, settings, message):
    with pytest.raises(cp.InputError, match=message):
        cp.synth((change or pd.DataFrame.copy)(panel), **STUDY | settings)


def test_a_planted_divergence_fails_validation(panel):
    assert cp.synth(panel, **STUDY).summary["validation"] == "passed"
    panel["m1"] += (panel.time >= 4) * panel.treated
    summary = cp.synth(panel, **STUDY).summary
    assert summary["validation"] == "failed"
    assert summary["warnings"][0].startswith("Validation failed")
    assert "m1 (p =" in summary["warnings"][0]


@pytest.mark.parametrize(("z", "verdict"), [(2.1, "passed"), (2.4, "failed")])
def test_validation_allows_for_the_number_of_metrics(panel, z, verdict):
    """With two metrics, Holm's first threshold is p = 0.025, or z = 2.24."""
    held_out = cp.synth(panel, **STUDY).estimates.iloc[2]
    panel["m1"] += (panel.time == 4) * panel.treated * (z * held_out.std_error - held_out.estimate)
    assert cp.synth(panel, **STUDY).summary["validation"] == verdict


@pytest.mark.parametrize("lift", [0, 0.05])
def test_intervals_cover(lift):
    shares = panel_coverage(80, lift, units=1_000)
    assert shares == pytest.approx({"covered": 0.95, "failed": 0.05}, abs=0.07)


def test_a_panel_from_a_pipeline_meets_its_side_tables(panel, tmp_path):
    table = pa.Table.from_pandas(panel)
    settings = SynthSettings(**LISTED, treated_ids=treated_ids(panel), output=tmp_path)
    with beam.Pipeline(options=pipeline_options([])) as pipeline:
        pipeline | beam.Create([table[:999], table[999:]]) | Balance(settings, table.schema, 12)
    assert_alike(cp.Result.load(tmp_path), by_pivoting(panel))


def test_null_metrics_are_filled_by_name():
    rng = np.random.default_rng(0)
    panel = pd.DataFrame({"u": np.repeat(range(400), 5), "t": np.tile(range(5), 400)})
    panel["y"], panel["z"] = np.where(rng.random((2, 2000)) < 0.1, np.nan, rng.random((2, 2000)))
    study = {"unit": "u", "time": "t", "start": 3, "metrics": "y,z", "treated_ids": range(50)}
    with pytest.raises(cp.InputError, match="Several outcomes are null"):
        cp.synth(panel, **study, fill_outcomes=0)
    with pytest.raises(cp.InputError, match="--fill-outcomes z=0"):
        cp.synth(panel, **study, fill_outcomes="y=0")
    found, filled = (
        cp.synth(panel, **study, fill_outcomes="*=0"),
        cp.synth(panel.fillna(0), **study),
    )
    np.testing.assert_allclose(found.estimates.estimate, filled.estimates.estimate)
