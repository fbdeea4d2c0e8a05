"""`synth` and `mpe --horizons`: time and memory against peers, and coverage.

    python -m benchmarks.over_time speed [--scale 0.1] [--only panel|rollout|log]
    python -m benchmarks.over_time coverage [--draws 1000]

All start from the same Parquet files, in a process of their own. pandas with SciPy finds only the
estimates. counterpoise also finds their intervals and diagnostics, and writes the weights. It is
run twice: as the study that the peer does, and under defaults, which fit three readings of a panel
and search a log for features to add.
"""

import argparse
import json
import sys
import tempfile
import time
import warnings
from functools import partial
from operator import itemgetter
from pathlib import Path

import numpy as np
import pandas as pd

import counterpoise as cp
from benchmarks import histories, panel_designs, scipy_baseline
from benchmarks.process import FINISHED, STARTED, Limits, pretouch, supervise
from benchmarks.trial import GB, Status

PERIODS, START, METRICS = 20, 13, 10
STEPS, HORIZONS = 100, [0, 7, 28]
STARTS = (6, 8, 10, 12, 14, 16)
UNITS = {"panel": 1_000_000, "rollout": 500_000, "log": 200_000}
PEERS = {"panel": "pandas + SciPy", "rollout": "diff-diff", "log": "pandas + SciPy"}
# The rollout's peer adjusts for the covariate by another method, so it agrees only roughly.
LARGEST_GAP = {"panel": 1e-5, "rollout": 0.01, "log": 1e-5}
AS_THE_PEER = {
    "panel": {"selection": "matched"},
    "rollout": {"selection": "level", "match_periods": 1, "validation_periods": 0},
    "log": {"refine": "off"},
}
TITLES = {
    "panel": f"synth: {{:,}} units x {PERIODS} periods x {METRICS} metrics",
    "rollout": f"synth: {{:,}} units x {PERIODS} periods, {len(STARTS)} cohorts",
    "log": f"mpe: {{:,}} units x {STEPS} events, {len(HORIZONS)} horizons",
}
FILES = 20
_MOST_GB = 7  # that either tool takes
REPEATS = 3  # in turns; each tool's fastest is reported


def write(kind: str, units: int, folder: Path) -> None:
    size = units // FILES
    for part in range(FILES):
        own = {"seed": part, "first_id": part * size}
        if kind == "log":
            frame = histories.event_log(size, STEPS, **own)
        elif kind == "rollout":
            frame = panel_designs.rollout(np.random.default_rng(part), size, PERIODS, STARTS).data
            frame = frame.drop(columns="effect").assign(unit=frame.unit + part * size)
        else:
            frame = histories.panel(size, PERIODS, START, metrics=METRICS, lift=0.01, **own)
            frame = frame.astype({f"m{i}": np.float32 for i in range(METRICS)})
        frame.to_parquet(folder / f"part-{part:02}.parquet", row_group_size=250_000)


def ours(kind: str, folder: Path, output: Path, *, defaults: bool = False) -> list[float]:
    if kind == "log":
        study = histories.LOG | ({} if defaults else AS_THE_PEER[kind])
        result = cp.mpe(folder, **study, horizons=HORIZONS, output=output)
        return result.estimates.estimate.tolist()
    study = histories.panel_study(START) if kind == "panel" else panel_designs.ROLLOUT
    result = cp.synth(folder, **study | ({} if defaults else AS_THE_PEER[kind]), output=output)
    post = result.estimates.query("window == 'post'")
    return post["estimate" if kind == "panel" else "estimate_per_period"].tolist()


def peer(kind: str, folder: Path, output: Path) -> list[float]:
    peers = {"panel": peer_on_panel, "rollout": peer_on_rollout, "log": peer_on_log}
    return peers[kind](pd.read_parquet(folder))


def peer_on_rollout(long: pd.DataFrame) -> list[float]:
    """Callaway and Sant'Anna's estimator, against units that are not yet treated."""
    from diff_diff import CallawaySantAnna

    long["adopted"] = long.adopted.fillna(0).astype(int)
    estimator = CallawaySantAnna(control_group="not_yet_treated")
    return [float(estimator.fit(long, "y", "unit", "time", "adopted", ["age"]).overall_att)]


def peer_on_panel(long: pd.DataFrame) -> list[float]:
    metrics = [name for name in long if name.startswith("m")]
    units = long.groupby("unit")[["age", "treated"]].first()
    wide = long.pivot(index="unit", columns="time", values=metrics)
    times, treated = wide.columns.get_level_values("time"), units.treated.to_numpy() == 1
    x = np.column_stack([units.age, wide.loc[:, times < START - 1]])
    weights = scipy_baseline.microsynth(x[~treated], x[treated])
    sums = [wide[m].loc[:, START:].to_numpy().sum(axis=1, dtype=float) for m in metrics]
    return [y[treated].mean() - weights @ y[~treated] for y in sums]


def peer_on_log(log: pd.DataFrame) -> list[float]:
    """Like counterpoise, it does not assume that a unit has one event in every step."""
    log = log.sort_values(["unit", "time"], ignore_index=True)
    last = log.time.max()
    key = (log.unit * (last + 1) + log.time).to_numpy()
    kept = (log.time <= last - max(HORIZONS)).to_numpy()
    running = np.append(0, log.spend.cumsum())
    before = running[np.searchsorted(key, key[kept])]
    treated = log.delayed.to_numpy()[kept] == 1
    weights = scipy_baseline.mpe(log.loc[kept, ["state", "load"]].to_numpy(), treated)
    signed = np.where(treated, weights, -weights) / len(weights)
    ends = (np.searchsorted(key, key[kept] + horizon, "right") for horizon in HORIZONS)
    return [signed @ (running[end] - before) for end in ends]


def trial(contender: str, kind: str, folder: str, scratch: str) -> None:
    """In the child process. Imports that a contender makes as it runs count as its time."""
    pretouch(_MOST_GB)
    Path(scratch, STARTED).touch()
    began, used = time.perf_counter(), time.process_time()
    contenders = {"ours": ours, "defaults": partial(ours, defaults=True), "peer": peer}
    estimates = contenders[contender](kind, Path(folder), Path(scratch, "out"))
    report = {"seconds": time.perf_counter() - began, "cpu": time.process_time() - used}
    Path(scratch, FINISHED).write_text(json.dumps(report | {"estimates": estimates}))


def measure(contender: str, kind: str, folder: str, memory: float) -> dict:
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "benchmarks.over_time", "trial", contender, kind, folder]
        command += [scratch]
        end = supervise(command, Path(scratch), Limits(3600, int(memory * GB)))
        if end.status is not Status.OK:
            raise SystemExit(f"{contender} on the {kind}: {end.status.value} {end.message}")
        return json.loads(Path(scratch, FINISHED).read_text()) | {"gb": end.peak_bytes / GB}


def speed(scale: float, only: str | None, memory: float, *, alone: bool) -> None:
    print("| Study | Tool | Seconds | CPU seconds | Peak GB | Time / ours | Largest gap |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for kind in [only] if only else UNITS:
        units = int(UNITS[kind] * scale)
        with tempfile.TemporaryDirectory() as folder:
            write(kind, units, Path(folder))
            tools = {"counterpoise": "ours", "counterpoise, defaults": "defaults"}
            tools |= {} if alone else {PEERS[kind]: "peer"}
            turns = [
                {tool: measure(name, kind, folder, memory) for tool, name in tools.items()}
                for _ in range(REPEATS)
            ]
        runs = {t: min((turn[t] for turn in turns), key=itemgetter("seconds")) for t in tools}
        own = runs["counterpoise"]
        for tool, run in runs.items():
            gap = np.abs(np.subtract(run["estimates"], own["estimates"])).max()
            cells = [
                TITLES[kind].format(units),
                tool,
                *(f"{run[k]:.1f}" for k in ("seconds", "cpu")),
            ]
            cells += [f"{run['gb']:.2f}", f"{run['seconds'] / own['seconds']:.2f}", f"{gap:.0e}"]
            print("| " + " | ".join(cells) + " |", flush=True)
            if tool == PEERS[kind] and gap > LARGEST_GAP[kind]:
                raise SystemExit(f"The estimates differ: {run['estimates']}, {own['estimates']}")
        if alone:
            print(f"\nEstimates: {np.round(own['estimates'], 4).tolist()}\n")


def panel_coverage(draws: int, lift: float, units: int = 2_000) -> dict[str, float]:
    """The shares of draws whose interval holds the lift, and whose validation fails."""
    covered = failed = 0
    for seed in range(draws):
        data = histories.panel(units, 8, 5, seed, lift=lift)
        result = cp.synth(data, **histories.panel_study(5), selection="matched", diagnostics="none")
        post = result.summary["estimates"][1]
        covered += post["lift_ci_low"] <= lift <= post["lift_ci_high"]
        failed += result.summary["validation"] == "failed"
    return {"covered": covered / draws, "failed": failed / draws}


def log_coverage(
    draws: int, horizons: list[int], units: int = 300, denominator: str | float | None = None
) -> np.ndarray:
    """For each horizon, the share of draws whose interval holds the true effect."""
    truth, covered = np.array([histories.true_effect(k) for k in horizons]), 0
    settings, steps_kept = {"denominator": denominator, "diagnostics": "none"}, 30 - max(horizons)
    if isinstance(denominator, str):
        truth /= histories.event_log(100_000, steps_kept, draws)[denominator].mean()
    elif denominator:
        truth *= units * steps_kept / denominator
    for seed in range(draws):
        data = histories.event_log(units, 30, seed)
        found = cp.mpe(data, **histories.LOG, horizons=horizons, **settings)
        covered += found.estimates.ci_low.le(truth) & found.estimates.ci_high.ge(truth)
    return np.asarray(covered) / draws


def placebo_rejections(draws: int, treated: int, units: int = 150) -> float:
    """The share of p-values up to 0.1 with no effect, among the studies that can be balanced."""
    p_values = []
    for seed in range(draws):
        data = histories.panel(units, 5, 3, seed, metrics=1)
        study = histories.panel_study(3) | {"treatment": None, "treated_ids": range(treated)}
        study |= {"selection": "matched", "variance": "hc0"}
        try:
            result = cp.synth(data, **study, placebos=39, seed=seed, diagnostics="none")
        except cp.BalanceError:
            continue
        p_values.append(result.summary["estimates"][1]["p_value"])
    return float(np.mean(np.array(p_values) <= 0.1))


def coverage(draws: int) -> None:
    warnings.simplefilter("ignore", cp.CounterpoiseWarning)
    print(f"| Share of {draws:,} draws | Nominal | Found |\n|---|--:|--:|")

    def row(what: str, nominal: float, found: float) -> None:
        print(f"| {what} | {nominal:.0%} | {found:.1%} |", flush=True)

    for lift in (0, 0.05):
        shares = panel_coverage(draws, lift)
        row(f"synth: the interval holds a lift of {lift:.0%}", 0.95, shares["covered"])
    row("synth: validation fails with no divergence", 0.05, shares["failed"])
    for treated in (1, 5):
        found = placebo_rejections(draws, treated)
        row(f"synth: placebo p <= 0.1 with no effect, {treated} treated", 0.1, found)
    for horizon, share in zip((0, 3, 10), log_coverage(draws, [0, 3, 10]), strict=True):
        row(f"mpe: the interval holds the effect at horizon {horizon}", 0.95, share)
    for denominator in ("spend", 1_000):
        (share,) = log_coverage(draws, [3], denominator=denominator)
        row(f"mpe: the same at horizon 3, with --denominator {denominator}", 0.95, share)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", nargs="?", default="speed", choices=["speed", "coverage", "trial"])
    parser.add_argument("trial", nargs="*", help=argparse.SUPPRESS)
    parser.add_argument("--scale", type=float, default=1.0, help="a share of the full sizes")
    parser.add_argument("--only", choices=list(UNITS))
    parser.add_argument("--alone", action="store_true", help="leave the peer out")
    parser.add_argument("--memory", type=float, default=16, help="address space allowed, in GB")
    parser.add_argument("--draws", type=int, default=1_000)
    given = parser.parse_args()
    if given.what == "trial":
        trial(*given.trial)
    elif given.what == "coverage":
        coverage(given.draws)
    else:
        speed(given.scale, given.only, given.memory, alone=given.alone)


if __name__ == "__main__":
    main()
