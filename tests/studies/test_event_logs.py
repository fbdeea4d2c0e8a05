"""`mpe --horizons`, against windows that are summed by brute force."""

from functools import reduce

import numpy as np
import pandas as pd
import pytest

import counterpoise as cp
from benchmarks import histories
from benchmarks.over_time import log_coverage
from counterpoise.data import source
from counterpoise.data.sources.dataframe import FrameSource
from counterpoise.registry import start_study
from counterpoise.scan.loop import measure
from counterpoise.scan.merging import merge
from counterpoise.scan.store import FolderStore
from counterpoise.settings.mpe import MpeSettings
from counterpoise.studies.event_log import events, shuffled
from counterpoise.studies.long_form import regroup
from tests.support import command, summary_of, weights_of

STUDY = {"treatment": "d", "covariates": ["x", "kind"], "unit": "who", "time": "t"}
STUDY |= {"outcomes": ["y", "z"], "horizons": [2, 9]}
NUMBERS = ["estimate", "std_error", "ci_low", "ci_high"]


def make_log(rows=900, times=40, seed=0):
    """Irregular events, some of a unit's at the same time."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=rows)
    log = {"who": rng.integers(0, 60, rows), "t": rng.integers(0, times, rows), "x": x}
    log |= {"kind": rng.choice(["a", "b"], rows), "d": (x + 2 * rng.normal(size=rows) > 0) * 1}
    return pd.DataFrame(log | {"y": 3 + x + rng.normal(size=rows), "z": rng.poisson(2, rows)})


def by_brute_force(log, horizons=(2, 9), *, after=False, end=None, **settings):
    """The ordinary study on the events that are kept, each compared with every other."""
    ahead = log.t.to_numpy() - log.t.to_numpy()[:, None]
    own = (log.who.to_numpy() == log.who.to_numpy()[:, None]) & (ahead > 0 if after else ahead >= 0)
    sums = {f"{y}{k}": (own & (ahead <= k)) @ log[y].to_numpy() for y in "yz" for k in horizons}
    kept = log.assign(**sums)[log.t + max(horizons) <= (log.t.max() if end is None else end)]
    study = {"treatment": "d", "covariates": ["x", "kind"], "cluster": "who"} | settings
    return cp.mpe(kept, outcomes=list(sums), **study)


def assert_alike(found, expected, columns=NUMBERS):
    np.testing.assert_allclose(found.estimates[columns], expected.estimates[columns], rtol=1e-6)


@pytest.fixture
def small_tasks(monkeypatch):
    monkeypatch.setattr(regroup, "CELLS_PER_TASK", 9_000)
    monkeypatch.setattr(source, "_FEWEST_CELLS", 1)
    monkeypatch.setattr(source, "_MOST_ROWS", 1024)


@pytest.mark.parametrize("times", [40, 400], ids=["dense", "sparse"])
@pytest.mark.parametrize("after", [False, True])
def test_windows_match_brute_force(times, after, small_tasks):
    log = make_log(2_200, times).set_axis(np.arange(2_200)[::-1])
    found, expected = cp.mpe(log, **STUDY, after_event=after), by_brute_force(log, after=after)
    assert_alike(found, expected, [*NUMBERS, "p_value_adjusted"])
    labels = found.estimates[["outcome", "horizon"]].to_numpy().tolist()
    assert labels == [["y", 2], ["y", 9], ["z", 2], ["z", 9]]
    pd.testing.assert_series_equal(found.weights, expected.weights.reindex(log.index).fillna(0))
    left_out = int((log.t > times - 10).sum())
    events = {"kept": 2_200 - left_out, "left_out": left_out, "log_end": str(times - 1)}
    assert found.summary["events"] == events | {"units": 60}


@pytest.mark.parametrize(
    "settings",
    [
        {"denominator": "y", "policy_derivative": 0.01},
        {"denominator": 500.0},
        {"policy_derivative": "w"},
        {"sample_weight": "w"},
        {"by": "half"},
        {"cluster": "pair"},
        {"bootstrap": 30},
        {"tolerance": 0.02},
    ],
    ids=str,
)
def test_settings_act_on_the_kept_events(settings):
    log = make_log().assign(w=lambda f: 1 + f.z, half=lambda f: f.t % 2, pair=lambda f: f.who // 2)
    assert_alike(cp.mpe(log, **STUDY, **settings), by_brute_force(log, **settings))


@pytest.mark.parametrize("end", [30, 45])
def test_log_end(end):
    log = make_log()
    assert_alike(cp.mpe(log, **STUDY, log_end=end), by_brute_force(log, end=end))


DAYS = pd.Timestamp("2024-03-01") + pd.to_timedelta(np.arange(40), "D")


@pytest.mark.parametrize(
    ("times", "horizons"),
    [
        (DAYS.date, [9, 2]),
        (DAYS.date, ["2d", "9d"]),
        (DAYS.as_unit("ns"), ["48h", "9d"]),
        (DAYS.tz_localize("UTC").tz_convert("America/New_York"), ["2d", "9d"]),
        (DAYS.strftime("%Y-%m-%d"), ["2d", "9d"]),
        (np.arange(40) / 10, [0.2, 0.9]),
        ((np.arange(40) / 10).astype(np.float32), [0.2, 0.9]),
        (np.arange(40) + 2**60, [2, 9]),
    ],
)
def test_kinds_of_time(times, horizons):
    log = make_log()
    timed = log.assign(t=pd.Series(times).take(log.t).set_axis(log.index))
    assert_alike(cp.mpe(timed, **STUDY | {"horizons": horizons}), by_brute_force(log))


def test_a_huge_unit_costs_the_others_no_digits():
    log = make_log(times=400)
    huge = log[:1].assign(who=[77], t=399, y=1e18)
    assert_alike(cp.mpe(pd.concat([huge, log]), **STUDY), by_brute_force(log, end=399))


def test_patterns_pass_over_the_unit_and_time():
    found = cp.mpe(make_log(), **STUDY | {"covariates": "*"})
    assert set(found.balance.feature) == {"x", "kind=a", "kind=b"}


def test_nulls_are_filled_or_dropped_on_request():
    log = make_log()
    holed = log.assign(y=log.y.mask(log.index < 9))
    filled = cp.mpe(holed, **STUDY, fill_outcomes=0)
    assert_alike(filled, by_brute_force(holed.fillna(0)))
    assert filled.summary["filled_outcomes"] == {"y": 9}
    with pytest.raises(cp.InputError, match="'y' is null in every row"):
        cp.mpe(holed.assign(y=np.nan), **STUDY, fill_outcomes="y=0")
    assert_alike(cp.mpe(holed, **STUDY, drop_missing=True), by_brute_force(log[9:]))


def test_events_that_are_left_out_need_no_treatment():
    log = make_log()
    assert_alike(cp.mpe(log.assign(d=log.d.mask(log.t > 35)), **STUDY), by_brute_force(log))


def test_batches_are_cut_to_hold_their_windows_and_leave_only_staged_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(events, "_STAGED_CELLS", 4 * 300)
    store = FolderStore(str(tmp_path / "store"), str(tmp_path / "weights"), discards=True)
    log = make_log()
    study = start_study(MpeSettings(**STUDY), FrameSource(log))
    while (scan := study.scan()) is not None:
        for _ in range(2):  # as when a run is resumed from the last checkpoint
            sums = reduce(merge, (measure(scan.request, task, store) for task in scan.tasks), None)
        study.advance(sums)
    found = pd.DataFrame(study.findings().summary["estimates"])
    np.testing.assert_allclose(found[NUMBERS], by_brute_force(log).estimates[NUMBERS], rtol=1e-6)
    assert len(list((tmp_path / "weights").iterdir())) == 3
    kinds = {path.name.split("-")[0] for path in (tmp_path / "store").iterdir()}
    assert kinds == {"rows", "clusters"}


def test_files_in_any_order_give_the_same(tmp_path):
    log = make_log().assign(event=np.arange(900))
    shuffled = log.sample(frac=1, random_state=1)
    (tmp_path / "in").mkdir()
    for i, part in enumerate([shuffled[:100], shuffled[100:]]):
        part.to_parquet(tmp_path / "in" / f"{i}.parquet", row_group_size=250)
    settings = STUDY | {"id": "event", "bootstrap": 20}
    ran = command("mpe", tmp_path / "in", **settings, output=tmp_path / "out")
    assert ran.exit_code == 0
    expected = cp.mpe(log, **settings)
    assert_alike(cp.Result.load(tmp_path / "out"), expected)
    weights = weights_of(tmp_path / "out").set_index("event").weight
    np.testing.assert_allclose(weights.sort_index(), expected.weights, atol=1e-10)
    assert summary_of(tmp_path / "out")["events"] == expected.summary["events"]


def holed(column):
    return lambda log: log.assign(**{column: log[column].mask(log.t == 3)})


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (holed("y"), {}, "outcome 'y' is null.*--fill-outcomes"),
        (holed("t"), {}, "time 't' is null"),
        (holed("who"), {}, "unit 'who' is null"),
        (holed("d"), {}, "treatment 'd' is null"),
        (lambda log: log.assign(y=np.inf), {}, "infinite"),
        (lambda log: log[:0], {}, "no rows"),
        (lambda log: log.assign(t=DAYS[log.t]), {}, "needs a unit.*2d"),
        (lambda log: log.assign(e=1), {"id": "e"}, "not unique.*or leave --id out"),
        (None, {"horizons": "7d"}, "plain numbers"),
        (None, {"horizons": 40}, "No event's window of 40 fits.*0 to 39"),
        (None, {"horizons": -1}, "--horizons cannot be"),
        (None, {"horizons": 1.5}, "finer"),
        (None, {"horizons": 0, "after_event": True}, "holds no time"),
        (None, {"horizons": None}, "without --horizons"),
        (None, {"time": None}, "needs --time"),
        (None, {"log_end": "2024-01-01"}, "must be a number"),
        (None, {"cluster": "t"}, "changes within a unit"),
        (None, {"id": "who"}, "must identify an event"),
    ],
)
def test_bad_input(change, settings, message):
    with pytest.raises(cp.InputError, match=message):
        cp.mpe((change or pd.DataFrame.copy)(make_log()), **STUDY | settings)


def test_each_horizon_of_an_autoregressive_state_is_recovered():
    horizons = [0, 1, 4, 12]
    found = cp.mpe(histories.event_log(8_000, 30, 0), **histories.LOG, horizons=horizons).estimates
    errors = found.estimate - [histories.true_effect(k) for k in horizons]
    assert (errors.abs() < 3 * found.std_error).all()
    assert found.std_error.max() < 0.05


def test_clustered_intervals_cover():
    assert log_coverage(100, [0, 8], units=150) == pytest.approx([0.95, 0.95], abs=0.06)


def with_huge_units(log):
    return log.assign(who=log.who.mask(log.index % 10 > 0, -1).mask(log.index % 10 == 1, -2))


@pytest.mark.parametrize("times", [12, 400, 10**6], ids=["tied", "sparse", "distinct"])
@pytest.mark.parametrize("after", [False, True])
def test_a_huge_units_windows_match_brute_force(times, after, small_tasks, monkeypatch):
    monkeypatch.setattr(regroup, "CELLS_PER_TASK", 2_000)
    monkeypatch.setattr(events, "_STAGED_CELLS", 4 * 300)
    log, horizons = with_huge_units(make_log(2_200, times)), (times // 12, times // 4)
    if after:  # real times
        log, horizons = log.assign(t=log.t / 4), tuple(horizon / 4 for horizon in horizons)
    found = cp.mpe(log, **STUDY | {"horizons": horizons}, after_event=after)
    expected = by_brute_force(log, horizons, after=after)
    assert_alike(found, expected, ["estimate", "treated_mean"])
    pd.testing.assert_series_equal(found.weights, expected.weights.reindex(log.index).fillna(0))
    assert found.summary["events"]["units"] == log.who.nunique()


def test_no_task_holds_a_huge_unit_whole(small_tasks, monkeypatch, tmp_path):
    held, join = [], shuffled._joined
    monkeypatch.setattr(
        shuffled, "_joined", lambda parts: held.append(sum(len(p) for _, p in parts)) or join(parts)
    )
    log = with_huge_units(make_log(20_000, 5_000))
    log.assign(home=log.who // 2).to_parquet(tmp_path / "log.parquet", row_group_size=1_000)
    found = cp.mpe(tmp_path / "log.parquet", **STUDY, cluster="home", diagnostics="none")
    assert found.summary["events"]["kept"] == (log.t <= log.t.max() - 9).sum()
    assert max(held) <= 2 * regroup.CELLS_PER_TASK // 14
    with pytest.raises(cp.InputError, match="changes within a unit"):
        cp.mpe(log.assign(home=log.who.mask(log.index == 19_999, 7)), **STUDY, cluster="home")


def test_a_bare_fill_is_refused_if_several_outcomes_have_nulls():
    log = make_log()
    holed = log.assign(y=log.y.mask(log.index < 9), z=log.z.mask(log.index > 890))
    with pytest.raises(cp.InputError, match="Several outcomes are null"):
        cp.mpe(holed, **STUDY, fill_outcomes=0)
    assert_alike(cp.mpe(holed, **STUDY, fill_outcomes="*=0"), by_brute_force(holed.fillna(0)))
