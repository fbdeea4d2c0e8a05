"""Problems that no weights can solve: refused early, explained, and with remedies that work."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog

import counterpoise as cp
from counterpoise.data.sources.dataframe import FrameSource
from counterpoise.methods.calibration.weights import CalibrationWeights
from counterpoise.registry import start_study
from counterpoise.scan.in_process import run_in_process
from counterpoise.scan.store import MemoryStore
from counterpoise.settings.patt import PattSettings
from counterpoise.solvers.hessian_policy import HessianPolicy
from tests.support import STUDY, command, make_table


def treated_only_level():
    table = make_table(600)
    table.loc[table.index[table.t == 1][:6], "kind"] = "violet"
    table.loc[table.index[:25], "kind"] = table.kind[:25].where(table.kind == "violet", "grey")
    return table, {}


def out_of_range():
    table = make_table(600)
    return table.assign(b=table.b + 12 * table.t), {}


def only_together():
    table = make_table(600)
    return table.assign(b=table.a + np.sin(table.id) * 0.1 + 0.6 * table.t), {}


def too_many_features():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(100, 60))).add_prefix("x")
    return table.assign(t=np.arange(100) < 60, y=1.0, z=2.0), {"covariates": "x*"}


def low_cap():
    return make_table(600), {"max_weight": 1.15}


def separating():
    table = make_table(600)
    return table.assign(b=3 * table.t), {}


CASES = [
    (
        treated_only_level,
        ["kind=violet", "none of them has it"],
        {"effect_on", "tolerance", "min_category_rows"},
    ),
    (
        out_of_range,
        ["b: the target", "outside their range", "SD out of reach"],
        set(),
    ),
    (only_together, ["not all together", "a by", "b by"], {"effect_on"}),
    (too_many_features, ["more features (60) than 40"], set()),
    (low_cap, ["is too low"], {"tolerance", "max_weight"}),
    (separating, ["b: the target", "separates the arms"], set()),
]


@pytest.mark.parametrize("method", ["entropy", "microsynth"])
@pytest.mark.parametrize(
    ("make", "phrases", "remedies"), CASES, ids=lambda c: getattr(c, "__name__", "")
)
def test_refused_early_with_remedies_that_work(method, make, phrases, remedies):
    table, options = make()
    settings = STUDY | {"method": method} | options
    study = start_study(PattSettings(**settings), FrameSource(table))
    with pytest.raises(cp.BalanceError) as refusal:
        run_in_process(study, MemoryStore())
    assert study.scans <= 25
    reasons, _, advice = str(refusal.value).partition("What to try:")
    assert [phrase for phrase in phrases if phrase not in reasons] == []
    offered = {
        flag.replace("-", "_"): value for flag, value in re.findall(r"--([a-z-]+) (\S+)", advice)
    }
    assert offered.keys() == remedies
    # The advice sees only separation by one feature, and in `only_together` it takes two.
    if offered.pop("effect_on", None) and make is not only_together:
        overlap = cp.patt(table, **STUDY, effect_on="overlap")
        assert overlap.estimates.estimate.notna().all()
    for name, value in offered.items():
        assert cp.patt(table, **settings | {name: value}).estimates.estimate.notna().all()


@pytest.mark.parametrize("method", ["entropy", "microsynth"])
def test_refusals_agree_with_linear_programming(method):
    verdicts = set()
    for seed in range(60):
        rng = np.random.default_rng(seed)
        x, target = rng.normal(size=(40, 6)), rng.normal(size=6) * 0.6
        cap = [None, 4][seed % 2]
        equations = {"A_eq": np.vstack([x.T, np.ones(40)]), "b_eq": [*target, 1]}
        feasible = linprog(np.zeros(40), **equations, bounds=(0, cap and cap / 40)).success
        verdicts.add(feasible)
        if feasible:
            assert cp.calibrate(x, target, method, max_weight=cap) @ x == pytest.approx(
                target, abs=1e-7
            )
        else:
            with pytest.raises(cp.BalanceError, match="--tolerance"):
                cp.calibrate(x, target, method, max_weight=cap)
    assert verdicts == {True, False}


@pytest.mark.parametrize(
    ("study", "options"), [("mpe", {}), ("ate", {}), ("patt", {"solver": "momentum"})]
)
def test_other_studies_offer_a_tolerance_that_works(study, options):
    table, run = only_together()[0], getattr(cp, study)
    with pytest.raises(cp.BalanceError) as refusal:
        run(table, **STUDY, **options)
    tolerance = float(re.findall(r"--tolerance (\S+)", str(refusal.value))[0])
    assert run(table, **STUDY, tolerance=tolerance).summary["max_abs_smd"] <= tolerance + 1e-8


def test_the_command_exits_3_and_publishes_nothing(tmp_path):
    out_of_range()[0].to_parquet(tmp_path / "in.parquet")
    done = command("patt", tmp_path / "in.parquet", **STUDY, output=tmp_path / "out")
    assert (done.exit_code, done.stdout) == (3, "")
    assert "b: the target" in done.stderr
    assert not list((tmp_path / "out").glob("*"))


def test_the_final_weights_decide_success_whatever_the_solver_says(monkeypatch):
    apply = CalibrationWeights.apply

    def spoiled(self, rows):
        self.fits[0].dual[1] += 1e-4 * (rows.arm == 0)
        return apply(self, rows)

    monkeypatch.setattr(CalibrationWeights, "apply", spoiled)
    with pytest.raises(cp.BalanceError, match=r"final weights miss balance.*: a \("):
        cp.patt(make_table(), **STUDY)


@pytest.mark.parametrize("plan", ["exact", "updated", "late", "quasi-newton", "sampled"])
def test_hard_small_problems_are_solved_or_given_a_tolerance_that_works(monkeypatch, plan):
    def choose(wanted, *sizes, **_):
        return HessianPolicy(wanted if wanted == "exact" else plan, *sizes)

    monkeypatch.setattr(HessianPolicy, "choose", choose)
    for seed in range(40):
        rng = np.random.default_rng(seed)
        rows, columns = rng.choice([15, 300]), rng.choice([1, 10, 30])
        z = rng.normal(size=(rows + 5, columns))
        z[rows:] += rng.choice([0.1, 2]) * rng.normal(size=columns)
        x = [z, np.exp(2 * z), z / np.abs(rng.normal(size=z.shape))][seed % 3]
        options = {
            "method": ["entropy", "microsynth"][seed % 2],
            "max_weight": rng.choice([None, 3]),
        }
        tolerance = 0
        try:
            weights = cp.calibrate(x[:rows], x[rows:], **options)
        except cp.BalanceError as refusal:
            assert "did not converge" not in str(refusal)
            tolerance = float(re.findall(r"--tolerance (\S+)", str(refusal))[0])
            weights = cp.calibrate(x[:rows], x[rows:], tolerance=tolerance, **options)
        pooled = np.sqrt((x[:rows].var(axis=0, ddof=1) + x[rows:].var(axis=0, ddof=1)) / 2)
        assert (abs(weights @ x[:rows] - x[rows:].mean(axis=0)) / pooled <= tolerance + 1e-8).all()
