"""The solvers against finite differences, a general convex solver, and each other."""

import cvxpy as cvx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import counterpoise as cp
from counterpoise.solvers.hessian_policy import HessianPolicy
from counterpoise.solvers.links import LINKS, Capped
from counterpoise.solvers.proximal import proximal_step

METHODS = ["entropy", "microsynth"]


def arms(seed, rows=300, columns=5, shift=0.25):
    rng = np.random.default_rng(seed)
    mixing = np.eye(columns) + 0.3 * rng.normal(size=(columns, columns))
    return rng.normal(size=(rows, columns)) @ mixing, (
        rng.normal(size=(90, columns)) + shift
    ) @ mixing


def worst_smd(controls, treated, weights):
    pooled = np.sqrt((controls.var(axis=0, ddof=1) + treated.var(axis=0, ddof=1)) / 2)
    return np.abs((weights @ controls - treated.mean(axis=0)) / pooled).max()


@pytest.mark.parametrize(
    "link", [*LINKS.values(), *(Capped(LINKS[m], np.array(1.7)) for m in METHODS)]
)
def test_links_by_finite_differences(link):
    index, h = np.linspace(-2.013, 2.013, 40), 1e-6
    up, down, slope = index + h, index - h, link.slope(index)
    rise = link.value(up, link.slope(up)) - link.value(down, link.slope(down))
    assert_allclose(rise / (2 * h), slope, atol=1e-7)
    assert_allclose(
        (link.slope(up) - link.slope(down)) / (2 * h), link.curvature(index, slope), atol=1e-7
    )


@pytest.mark.parametrize("seed", range(5))
def test_proximal_step_meets_the_optimality_conditions(seed):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(40, 30)) + rng.normal(size=(40, 1))
    hessian, gradient = root.T @ root / 40, rng.normal(size=30)
    dual, slack = rng.normal(size=30) * (rng.random(30) < 0.5), rng.choice([0, 0.3, 1.0], 30)
    step = proximal_step(hessian, gradient, dual, slack)
    slope, point = gradient + hessian @ step, dual + step
    assert (point == 0).any()
    assert_allclose((slope + slack * np.sign(point))[point != 0], 0, atol=1e-8)
    assert (np.abs(slope) <= slack + 1e-8).all()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "options",
    [
        {"tolerance": 0.05},
        {"tolerance": {"*": 0.1, "x0": 0, "x1": 0.02}},
        {"max_weight": 2.2},
        {"base": True},
        {"tolerance": 0.03, "max_weight": 2.5, "base": True},
    ],
    ids=str,
)
def test_options_match_a_convex_solver(method, seed, options):
    (controls, treated), options = arms(seed), dict(options)
    rows = len(controls)
    base = np.random.default_rng(seed).uniform(0.5, 2, rows) if options.pop("base", 0) else None
    ours = cp.calibrate(controls, treated, method, base_weight=base, **options)

    given = options.get("tolerance", 0)
    allowed = (
        [given.get(f"x{j}", given["*"]) for j in range(5)] if isinstance(given, dict) else given
    )
    pooled = np.sqrt((controls.var(axis=0, ddof=1) + treated.var(axis=0, ddof=1)) / 2)
    w, q = cvx.Variable(rows, nonneg=True), np.ones(rows) if base is None else base / base.mean()
    distance = cvx.rel_entr(w, q) if method == "entropy" else cvx.square(w - q) / q
    gap = (w @ controls / rows - treated.mean(axis=0)) / pooled
    limits = [
        cvx.sum(w) == rows,
        gap <= allowed,
        -gap <= allowed,
        w <= options.get("max_weight", rows),
    ]
    tight = dict.fromkeys(["tol_gap_abs", "tol_gap_rel", "tol_feas"], 1e-9)
    cvx.Problem(cvx.Minimize(cvx.sum(distance)), limits).solve(cvx.CLARABEL, **tight)
    assert_allclose(ours * rows, w.value, atol=2e-4)
    if "max_weight" in options and "tolerance" not in options:
        assert ours.max() * rows == pytest.approx(options["max_weight"])


@pytest.mark.parametrize("method", METHODS)
def test_momentum_reaches_newtons_weights(method):
    controls, treated = arms(0)
    momentum = cp.calibrate(controls, treated, method, solver="momentum")
    assert worst_smd(controls, treated, momentum) <= 1e-6
    assert_allclose(momentum * 300, cp.calibrate(controls, treated, method) * 300, atol=1e-3)


@pytest.mark.parametrize("method", METHODS)
def test_momentum_decays_a_learning_rate_that_oscillates(method):
    # 450 near copies of one column put the largest curvature beyond what a rate of 0.01 allows.
    rng = np.random.default_rng(0)
    x = np.tile(rng.normal(size=(500, 3)), 450)[:, :1348]
    controls, treated = x[:400], x[400:] + 0.2
    weights = cp.calibrate(controls, treated, method, solver="momentum")
    assert worst_smd(controls, treated, weights) <= 1e-6


def awkward(kind, rows=12_000, columns=40):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(rows, columns))
    if kind == "heavy tails":
        x = np.exp(1.2 * (0.7 * x + 0.7 * x[:, :1]))
    elif kind == "nearly collinear":
        x[:, 1:6] = x[:, 6:11] + 1e-5 * x[:, 1:6]
    elif kind == "collinear":
        x[:, 1], x[:, 2] = x[:, 3] - x[:, 4], 3 * x[:, 0]
    elif kind == "rare indicators":
        x[:, 5:] = x[:, 5:] > 2.7
    elif kind == "odd scales":
        x = x * np.logspace(-12, 12, columns) + 1e6 * (np.arange(columns) == 20)
    score = (np.argsort(np.argsort(x[:, [0, 3, 7]], axis=0), axis=0) / rows - 0.5).sum(axis=1)
    treated = rng.random(rows) < 1 / (1 + np.exp(0.5 - 2 * score))
    return x, treated, np.sin(score) + x[:, 1] / x[:, 1].std() + rng.normal(size=rows)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "kind", ["heavy tails", "nearly collinear", "collinear", "rare indicators", "odd scales"]
)
def test_approximate_hessians_give_exact_newtons_answer(monkeypatch, method, kind):
    x, treated, y = awkward(kind)
    table = pd.DataFrame(x).add_prefix("x").assign(t=treated, y=y)
    results = {}
    for plan in ("exact", "updated", "late", "quasi-newton", "sampled"):
        choose = lambda _, *sizes, plan=plan, **__: HessianPolicy(plan, *sizes)  # noqa: E731
        monkeypatch.setattr(HessianPolicy, "choose", choose)
        results[plan] = cp.patt(
            table, treatment="t", covariates="x*", outcomes="y", method=method, refine="off"
        )
    exact = results.pop("exact")
    for result in results.values():
        assert worst_smd(x[~treated], x[treated], result.weights[~treated].to_numpy()) <= 1.01e-8
        # Balance to 1e-8 pins a direction in which the columns differ by 1e-5 only to 1e-3.
        slack = 1e-3 if kind == "nearly collinear" else 1e-6
        assert result.estimates.estimate[0] == pytest.approx(exact.estimates.estimate[0], abs=slack)
        assert result.estimates.std_error[0] == pytest.approx(
            exact.estimates.std_error[0], rel=1e-4
        )
