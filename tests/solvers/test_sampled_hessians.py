"""A DataFrame that is long and wide enough never to get a whole Hessian."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import counterpoise as cp
from counterpoise.solvers import HessianPolicy

STUDY = {"treatment": "t", "covariates": "x*", "outcomes": "y", "refine": "off"}
STUDY |= {"diagnostics": "none"}


@pytest.fixture(scope="module")
def table():
    rng, rows = np.random.default_rng(0), 70_000
    x = np.exp(0.5 * (rng.normal(size=(rows, 180)) + rng.normal(size=(rows, 1))))
    t = rng.random(rows) < 1 / (1 + np.exp(1.4 - 0.5 * np.log(x[:, :3]).sum(axis=1)))
    y = x[:, :20].sum(axis=1) + t * x[:, 0] + rng.normal(0, x[:, 1])
    others = {"t": t, "y": y, "store": np.arange(rows) % 300, "count": rng.integers(1, 4, rows)}
    return pd.DataFrame(x).add_prefix("x").assign(**others)


@pytest.fixture
def shares(monkeypatch):
    """Of the rows, in each Hessian that was asked for."""
    asked, request = [], HessianPolicy.request

    def recorded(*arguments):
        if (found := request(*arguments)) is not None:
            asked.append(found.share)
        return found

    monkeypatch.setattr(HessianPolicy, "request", recorded)
    return asked


@pytest.mark.parametrize("method", ["entropy", "microsynth"])
def test_the_error_is_that_of_a_direct_regression(table, shares, method):
    result = cp.patt(table, **STUDY, method=method, variance="hc0")
    assert max(shares) < 0.6
    t, y, weights = table.t.to_numpy(), table.y.to_numpy(), result.weights.to_numpy()
    z = np.column_stack([np.ones(len(t)), table.filter(regex="^x")])
    curvature = ~t * (weights if method == "entropy" else weights > 0)
    residuals = y - z @ np.linalg.solve((z.T * curvature) @ z, z.T @ (curvature * y))
    residuals[t] -= residuals[t].mean()
    found = result.estimates.iloc[0]
    assert found.estimate == pytest.approx(weights @ np.where(t, y, -y), abs=1e-9)
    assert found.std_error == pytest.approx(np.linalg.norm(weights * residuals), rel=3e-4)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "entropy", "cluster": "store"},
        {"method": "entropy", "max_weight": 5},
        {"method": "entropy", "doubly_robust": True},
        {"frequency_weight": "count"},
        {"bootstrap": 20},
    ],
    ids=str,
)
def test_options_give_a_whole_hessians_answer(table, shares, monkeypatch, options):
    sampled = cp.patt(table, **STUDY, **options).estimates
    assert shares[0] < 1
    monkeypatch.setattr(HessianPolicy, "sampling_as", lambda policy, _: policy)
    whole = cp.patt(table, **STUDY, **options).estimates
    assert_allclose(sampled.estimate, whole.estimate, atol=1e-6)
    assert_allclose(sampled.std_error, whole.std_error, rtol=1e-3)
