"""Everything that gets timed. To add one, write a function and list it in `CONTENDERS`.

Imports are inside the functions, so that a process holds one contender's libraries only and a
peer that is not installed fails alone.
"""

import json
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from benchmarks.dataset import Dataset
from benchmarks.entry import Entry, on_arms, on_mpe_model, with_treated

METHODS = ("entropy", "microsynth", "mpe")
COMMAND = [sys.executable, "-m", "counterpoise"]


@dataclass(frozen=True)
class Contender:
    prepare: Callable[[Dataset, str, Path], Entry]
    methods: tuple[str, ...] = METHODS
    ours: bool = False
    # The harness's own process only waits for such a contender, so its memory is left out.
    external: bool = False

    @property
    def tolerance(self) -> float:
        """We are held to what we promise, rounding aside; a peer may stop 100 times sooner."""
        return 1.01e-8 if self.ours else 1e-6


def arrays(data: Dataset, method: str, scratch: Path) -> Entry:
    import counterpoise as cp

    if method == "mpe":
        return on_mpe_model(data, cp.MPE_CBPS())
    return on_arms(data, partial(cp.calibrate, method=method))


def frame(data: Dataset, method: str, scratch: Path, refine: str = "off") -> Entry:
    import counterpoise as cp

    table = data.table().to_pandas()
    import_module("counterpoise.studies.cross_section.phases")  # or the call would
    study = cp.mpe if method == "mpe" else partial(cp.patt, method=method)
    return Entry(
        lambda: study(
            table, treatment="treated", covariates=["x_*"], outcomes=data.outcomes, refine=refine
        ),
        lambda result: np.asarray(result.weights),
        int(table.memory_usage().sum()),
    )


def command(data: Dataset, method: str, scratch: Path, refine: str = "off") -> Entry:
    output = scratch / "output"
    study = ["mpe"] if method == "mpe" else ["patt", "--method", method]
    arguments = [*COMMAND, *study, str(data.folder), "--treatment", "treated", "--id", "user_id"]
    arguments += ["--covariates", "x_*", "--outcomes", ",".join(data.outcomes)]
    arguments += ["--output", str(output), "--refine", refine]

    def summary() -> dict:
        return json.loads((output / "summary.json").read_text())

    def weights(_: None) -> np.ndarray:
        written = pq.read_table(output / summary()["weights"], columns=["user_id", "weight"])
        by_row = np.full(len(written), np.nan)
        by_row[written["user_id"].to_numpy()] = written["weight"].to_numpy()
        return by_row

    return Entry(partial(_run, arguments), weights, scans=lambda: summary()["scans"])


def imports(data: Dataset, method: str, scratch: Path) -> Entry:
    """What any program on these libraries pays before it does anything."""
    return Entry(partial(_run, [sys.executable, "-c", "import apache_beam, pandas, scipy"]), None)


def command_help(data: Dataset, method: str, scratch: Path) -> Entry:
    return Entry(partial(_run, [*COMMAND, "--help"]), None)


def scipy(data: Dataset, method: str, scratch: Path) -> Entry:
    from benchmarks import scipy_baseline

    if method == "mpe":
        x = data.matrix()
        return Entry(lambda: scipy_baseline.mpe(x, data.treated), np.asarray, x.nbytes)
    return on_arms(data, getattr(scipy_baseline, method))


def scipy_parquet(data: Dataset, method: str, scratch: Path) -> Entry:
    """Reading is timed too. Unlike our command, it gives no errors and writes nothing."""
    from benchmarks import scipy_baseline

    def read_and_solve() -> np.ndarray:
        # Parquet is columnar, so column-major arrays spare it a transposition.
        fresh = Dataset(data.folder, "fortran")
        if method == "mpe":
            return scipy_baseline.mpe(fresh.matrix(), fresh.treated)
        return with_treated(fresh, getattr(scipy_baseline, method)(*fresh.arms()))

    return Entry(read_and_solve, np.asarray)


def empirical_calibration(data: Dataset, method: str, scratch: Path) -> Entry:
    import empirical_calibration as ec

    objective = ec.Objective.ENTROPY if method == "entropy" else ec.Objective.QUADRATIC
    # Its entropy solver diverges on the engagement data once that is scaled to [0, 1].
    solve = partial(ec.calibrate, objective=objective, autoscale=method != "entropy")
    return on_arms(data, lambda controls, treated: solve(controls, treated)[0])


def ebal(data: Dataset, method: str, scratch: Path) -> Entry:
    from ebal import ebal_bin

    x = data.matrix()
    arm: np.ndarray = data.treated.astype(int)
    outcome = data.table(["y0"])["y0"].to_numpy()
    # Its default PCA drops covariates. Base weights that sum to 1 save it a dozen Newton steps.
    model = ebal_bin(PCA=False, print_level=-1, constraint_tolerance=1e-8)
    controls = len(arm) - arm.sum()
    base = np.full(controls, 1 / controls)
    return Entry(lambda: model.ebalance(arm, x, outcome, base), lambda fit: fit["w"], x.nbytes)


def crabbymetrics(data: Dataset, method: str, scratch: Path) -> Entry:
    import crabbymetrics as cm

    float64 = partial(np.asarray, dtype=np.float64)  # the only type that it takes
    if method == "mpe":
        return on_mpe_model(data, cm.MPE_CBPS(), float64)
    model = cm.BalancingWeights("entropy" if method == "entropy" else "quadratic", autoscale=True)

    def solve(controls: np.ndarray, treated: np.ndarray) -> np.ndarray:
        model.fit(float64(controls), float64(treated))
        return model.get_weights()

    return on_arms(data, solve)


def double_ml(data: Dataset, method: str, scratch: Path) -> Entry:
    """The first outcome's effect alone, as it fits its models again for each."""
    from benchmarks.double_ml import effect_on_treated

    x, y = data.table(data.covariates).to_pandas(), data.table(["y0"])["y0"].to_numpy()
    return Entry(partial(effect_on_treated, x, data.treated, y, cores=-1), None)


def _run(arguments: list[str]) -> None:
    # It has already said why on stderr, which a traceback from here would bury.
    if status := subprocess.run(arguments, check=False).returncode:
        sys.exit(status)


CONTENDERS = {
    "arrays": Contender(arrays, ours=True),
    "frame": Contender(frame, ours=True),
    "command": Contender(command, ours=True, external=True),
    "frame-refined": Contender(partial(frame, refine="auto"), ours=True),
    "command-refined": Contender(partial(command, refine="auto"), ours=True, external=True),
    "help": Contender(command_help, ours=True, external=True),
    "imports": Contender(imports, external=True),
    "scipy": Contender(scipy),
    "scipy-parquet": Contender(scipy_parquet),
    "empirical_calibration": Contender(empirical_calibration, ("entropy", "microsynth")),
    "ebal": Contender(ebal, ("entropy",)),
    "crabbymetrics": Contender(crabbymetrics),
    "doubleml": Contender(double_ml),
}
