"""Results on real data against published and independently solved values."""

import re

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import counterpoise as cp
from examples import demo
from tests.support import LALONDE, command, summary_of, weights_of

# The estimate, its standard error and the controls' effective sample size, solved independently to
# 1e-10 balance. WeightIt prints 1273 and 98.46 for the first, and optweight 1204 and 108.64
# for the second.
LALONDE_CASES = [
    ("patt", {"method": "entropy"}, 1273.261814, 789.744800, 98.457834),
    ("patt", {"method": "microsynth"}, 1204.264600, 791.597348, 108.642184),
    ("ate", {"method": "entropy"}, 951.671333, 1233.938737, 342.542622),
    ("mpe", {}, 532.110485, 1255.690481, 328.791620),
]
NSW = {"treatment": "treat", "covariates": demo.COVARIATES, "outcomes": ["re78"], "refine": "off"}


@pytest.fixture(scope="module")
def nsw_cps():
    return demo.trainees_and_survey()


def run(interface, study, table, folder, **settings):
    """The summary, and the weights in the table's order."""
    if interface == "python":
        result = getattr(cp, study)(table, **settings)
        return result.summary, result.weights.to_numpy()
    table.to_parquet(folder / "in.parquet")
    done = command(study, folder / "in.parquet", output=folder / "out", **settings)
    assert done.exit_code == 0, done.stderr
    return summary_of(folder / "out"), weights_of(folder / "out").sort_values(
        "row"
    ).weight.to_numpy()


@pytest.mark.parametrize("interface", ["python", "command"])
@pytest.mark.parametrize(("study", "options", "estimate", "error", "ess"), LALONDE_CASES)
def test_lalonde(lalonde, tmp_path, interface, study, options, estimate, error, ess):
    summary, weights = run(interface, study, lalonde, tmp_path, **LALONDE, **options)
    (found,) = summary["estimates"]
    assert found["estimate"] == approx(estimate, rel=1e-6)
    assert found["std_error"] == approx(error, rel=1e-6)
    assert summary["arms"]["control"]["ess"] == approx(ess, rel=1e-6)
    assert summary["max_abs_smd"] <= 1e-8
    signs = np.where(lalonde.treat == 1, 1, -1)
    assert (signs * weights) @ lalonde.re78 == approx(found["estimate"], rel=1e-10)


@pytest.mark.parametrize("interface", ["python", "command"])
def test_nsw_cps(nsw_cps, tmp_path, interface):
    summary, _ = run(interface, "patt", nsw_cps, tmp_path, **NSW, method="entropy", variance="hc0")
    (found,) = summary["estimates"]
    assert found["estimate"] == approx(1406.304229, rel=1e-6)
    assert found["std_error"] == approx(667.577881, rel=1e-6)
    assert "effective sample size" in summary["warnings"][0]


def test_square_of_an_int8_column_does_not_overflow(nsw_cps):
    assert nsw_cps.age.dtype == np.int8
    product = cp.patt(nsw_cps, **NSW | {"covariates": "age,age:age,re74"})
    widened = nsw_cps.assign(square=nsw_cps.age.astype(float) ** 2)
    expected = cp.patt(widened, **NSW | {"covariates": "age,square,re74"})
    assert product.estimates.estimate[0] == approx(expected.estimates.estimate[0], rel=1e-7)


@pytest.mark.parametrize("method", ["entropy", "microsynth"])
def test_ate_on_nsw_cps_is_refused_with_a_tolerance_that_works(nsw_cps, method):
    with pytest.raises(cp.BalanceError, match="treated rows cannot be weighted") as refusal:
        cp.ate(nsw_cps, **NSW, method=method)
    tolerance = float(str(refusal.value).split("--tolerance ")[1].split()[0])
    result = cp.ate(nsw_cps, **NSW, method=method, tolerance=tolerance)
    assert result.summary["max_abs_smd"] <= tolerance + 1e-8


OPTWEIGHT_TARGETS = {
    "age": 40, "educ": 9, "race=black": 0.2, "race=hispan": 0.2, "married": 0.6, "nodegree": 0.6,
    "re74": 1000, "re75": 2466.484443,
}  # fmt: skip


def test_given_means_match_optweight(lalonde):
    controls = lalonde[lalonde.treat == 0]
    weights = cp.calibrate(controls[LALONDE["covariates"]], OPTWEIGHT_TARGETS)
    assert 1 / (weights @ weights) == approx(71.44, abs=0.005)
    assert np.count_nonzero(weights == 0) == 307
    assert weights @ controls.re78 == approx(4725.6, abs=0.05)


def test_given_means_from_a_file(lalonde, tmp_path):
    pd.Series(OPTWEIGHT_TARGETS).to_json(tmp_path / "means.json")
    settings = {k: LALONDE[k] for k in ("covariates", "outcomes")} | {
        "targets": tmp_path / "means.json"
    }
    summary, _ = run("command", "reweight", lalonde[lalonde.treat == 0], tmp_path, **settings)
    assert summary["estimates"][0]["estimate"] == approx(4725.6, abs=0.05)


def test_mpe_cbps_documented_example():
    rng = np.random.default_rng(2606)
    x = rng.normal(size=(1200, 4))
    d = rng.binomial(1, 1 / (1 + np.exp(0.2 - x @ [0.5, -0.3, 0.2, 0.1]))).astype(np.int32)
    reward = 1 + x[:, :2] @ [0.5, -0.25] - 0.4 * d + rng.normal(scale=0.4, size=len(d))
    model = cp.MPE_CBPS(tolerance=1e-9).fit(x, d)
    assert model.estimate(reward) == approx(-0.42016527533405634, rel=1e-8)
    assert model.summary()["effective_sample_size_zero"] == approx(595.9758972943721, rel=1e-8)
    assert model.summary()["effective_sample_size_one"] == approx(460.56716642803366, rel=1e-8)


def test_entropy_weights_do_not_pile_onto_the_tail_of_an_added_feature(nsw_cps):
    """Balancing the features that are found exactly would leave 79 of 269 effective rows."""
    off, auto = (cp.patt(nsw_cps, **NSW | {"refine": r}, method="entropy") for r in ("off", "auto"))
    assert auto.summary["added_features"]
    assert auto.summary["arms"]["control"]["ess"] > off.summary["arms"]["control"]["ess"] / 2
    found = auto.estimates.iloc[0]
    assert -500 < found.ci_low < 1794 < found.ci_high  # the experiment's answer


def test_demo(tmp_path, capsys):
    demo.main(str(tmp_path / "out"))
    printed = capsys.readouterr().out
    (estimate,) = re.findall(r"entropy balancing +([\d,]+)", printed)
    assert abs(int(estimate.replace(",", "")) - 1794) < 400
    assert "1,794" in printed  # Dehejia and Wahba's experimental benchmark
