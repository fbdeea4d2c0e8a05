"""IPW, CBPS and the doubly robust correction, against peers and direct calculations."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import root
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from counterpoise.data.kernel.hashing import mix
from counterpoise.methods.propensity.folds import Folds, Model
from counterpoise.solvers import HessianPolicy, Newton
from tests.methods import baseline_oracles as oracle
from tests.methods.baseline_oracles import POPULATIONS, arrays, estimates, run
from tests.support import LALONDE, STUDY, make_table

pytestmark = pytest.mark.filterwarnings("ignore::counterpoise.errors.CounterpoiseWarning")


@pytest.mark.parametrize("population", POPULATIONS)
def test_ipw_matches_statsmodels(lalonde, population):
    z, t, y = arrays(lalonde, LALONDE)
    expected = oracle.effect(expit(z @ oracle.logit(z, t)), t, y, population)
    found = run(lalonde, population, LALONDE, method="ipw")
    assert estimates(found) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(("c", "l1_ratio"), [(0.01, 0), (0.05, 0.5), (0.1, 1), (1e-4, 1)])
def test_penalised_ipw_matches_scikit_learn(c, l1_ratio):
    table = make_table()
    x, (_, t, y) = oracle.design(table, STUDY["covariates"], drop_first=False), arrays(table)
    peer = LogisticRegression(
        C=c, l1_ratio=l1_ratio, solver="saga", tol=1e-10, max_iter=10_000, random_state=0
    )
    expected = oracle.effect(peer.fit(x, t).predict_proba(x)[:, 1], t, y)
    found = run(table, method="ipw", penalty_c=c, l1_ratio=l1_ratio)
    assert estimates(found) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("population", POPULATIONS)
def test_cbps_minimises_its_objective(lalonde, population):
    z, t, y = arrays(lalonde, LALONDE)
    propensity, objective = oracle.cbps(z, t, population)
    found = run(lalonde, population, LALONDE, method="cbps")
    assert found.summary["propensity_model"]["gmm_objective"] == pytest.approx(objective, rel=1e-6)
    assert estimates(found) == pytest.approx(oracle.effect(propensity, t, y, population), rel=1e-4)


def test_just_identified_cbps_is_entropy_balancing(lalonde):
    z, t, y = arrays(lalonde, LALONDE)
    solved = root(lambda b: (t - expit(z @ b)) / (1 - expit(z @ b)) @ z, oracle.logit(z, t))
    found = run(lalonde, study=LALONDE, method="entropy")
    assert estimates(found) == pytest.approx(oracle.effect(expit(z @ solved.x), t, y), rel=1e-6)


@pytest.mark.parametrize(
    "settings",
    [{"method": "ipw"}, {"method": "cbps"}, {"method": "ipw", "folds": 3}, {"tolerance": 0.1}],
)
def test_doubly_robust_is_equation_4(settings):
    table = make_table()
    z, t, y = arrays(table)
    weights = np.asarray(run(table, **settings).weights)
    residuals = y - z @ np.linalg.lstsq(z[t == 0], y[t == 0])[0]
    expected = residuals[t == 1].mean(axis=0) - weights[t == 0] @ residuals[t == 0]
    found = run(table, **settings, doubly_robust=True)
    assert estimates(found) == pytest.approx(expected, abs=1e-8)
    assert np.asarray(found.weights) == pytest.approx(weights)


@pytest.mark.parametrize("population", POPULATIONS)
@pytest.mark.parametrize("method", ["entropy", "microsynth"])
def test_doubly_robust_leaves_exact_balance_unchanged(method, population):
    plain, robust = (
        run(make_table(), population, method=method, doubly_robust=on) for on in (False, True)
    )
    for column in ("estimate", "std_error"):
        assert estimates(robust, column) == pytest.approx(estimates(plain, column), abs=1e-7)


def test_each_fold_is_weighted_by_a_model_of_the_others():
    table = make_table()
    z, t, y = arrays(table)
    fold = Folds.of([Model(folds=4)], seed=3).draw(mix(np.arange(len(t))), np.arange(4)).argmin(0)
    assert np.bincount(fold).min() > 75
    index = np.choose(fold, [z @ oracle.logit(z[fold != f], t[fold != f]) for f in range(4)])
    found = run(table, method="ipw", folds=4, seed=3)
    assert estimates(found) == pytest.approx(oracle.effect(expit(index), t, y), abs=1e-6)


def test_tuning_picks_the_grid_point_that_balances_best_in_shared_scans():
    table = make_table(1500)
    tuned = run(table, method="ipw", tune=True)
    *chosen, grid = tuned.summary["propensity_model"].items()
    grid = grid[1]
    best = min(grid, key=lambda point: point["mean_abs_smd"])
    assert len(grid) == 90
    assert dict(chosen).items() <= best.items()
    assert tuned.summary["scans"] < 30
    for point in (best, grid[40], grid[-1]):
        alone = run(table, method="ipw", **{name: point[name] for name, _ in chosen})
        smd = alone.balance["smd_after"].abs().mean()
        assert smd == pytest.approx(point["mean_abs_smd"], abs=3e-4)
    assert estimates(tuned) == pytest.approx(estimates(run(table, method="ipw", **dict(chosen))))


def test_stragglers_reach_the_same_fit(monkeypatch):
    settings = {"method": "ipw", "penalty_c": 0.1, "l1_ratio": 0.5, "folds": 5}
    expected = estimates(run(make_table(), **settings))
    monkeypatch.setattr(HessianPolicy, "choose", HessianPolicy)
    monkeypatch.setattr("counterpoise.methods.propensity.logistic._PATIENCE", 5)
    adopt, adopted = Newton.adopt, []
    monkeypatch.setattr(Newton, "adopt", lambda *given: adopted.append(adopt(*given)))
    assert estimates(run(make_table(), **settings)) == pytest.approx(expected, abs=1e-6)
    assert adopted


def test_imbalance_above_the_threshold_is_flagged(lalonde):
    found = run(lalonde, study=LALONDE, method="ipw")
    z, t, _ = arrays(lalonde, LALONDE)
    age, weights = z[:, 1], np.asarray(found.weights)
    deviation = np.sqrt((age[t == 1].var(ddof=1) + age[t == 0].var(ddof=1)) / 2)
    smd = weights @ (age * (2 * t - 1)) / deviation
    assert found.balance.set_index("feature")["smd_after"]["age"] == pytest.approx(smd)
    penalised = run(lalonde, study=LALONDE, method="ipw", penalty_c=0.001)
    assert any("leave an imbalance" in warning for warning in penalised.summary["warnings"])


def test_wide_cbps_with_sampled_hessians_reaches_the_same_minimum(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.gamma(3, size=(6000, 45))
    t = rng.random(len(x)) < expit(np.log(x[:, :9]).sum(axis=1) * 0.3 - 3)
    names = [f"x{j}" for j in range(45)]
    table = pd.DataFrame(x, columns=names).assign(t=t * 1, y=x[:, 0] ** 2 + rng.normal(size=len(x)))
    study = {"treatment": "t", "covariates": names, "outcomes": ["y"], "method": "cbps"}
    found = run(table, study=study)
    monkeypatch.setattr("counterpoise.solvers.gmm._NARROW", 100)
    whole = run(table, study=study)
    assert estimates(found) == pytest.approx(estimates(whole), abs=1e-5)
    assert estimates(found, "std_error") == pytest.approx(estimates(whole, "std_error"), rel=1e-3)
