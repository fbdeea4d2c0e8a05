"""Verdicts in words on balance, overlap and the weights, and on any validation."""

from dataclasses import dataclass

from counterpoise.diagnostics.summary import METRICS, SMD_THRESHOLD, THIN
from counterpoise.inference.intervals import FEWEST_UNITS
from counterpoise.report.data import Record, ReportData
from counterpoise.report.wording import counted, listing, number, share

_APART = SMD_THRESHOLD * (1 + 1e-4)  # a tolerance at the threshold is met only to rounding
_RATIO = 2  # a variance ratio should lie between this and its inverse
_HEAVY, _DOMINANT = 0.05, 0.2  # one row's share of its arm's weight
_KEPT = 0.5  # of a small arm's rows, as its effective size
_SAMPLING = 2.5  # over the root of the sample's size: how far off a sampled KS distance may be


@dataclass
class Verdict:
    """A judgement of one topic, with its reasons."""

    topic: str
    status: str  # good, caution or bad
    label: str
    sentences: list[str]


def verdicts(reading: ReportData) -> list[Verdict]:
    return [*validation(reading), balance(reading), overlap(reading), weights(reading)]


def validation(reading: ReportData) -> list[Verdict]:
    """None unless the study is of a panel."""
    found = reading.summary.get("validation")
    return [] if found is None else [Verdict("Validation", *_VALIDATION[found])]


_VALIDATION = {
    "passed": (
        "good",
        "Passed",
        ["In held-out periods before the start, the gap is shown to be under half the effect."],
    ),
    "failed": (
        "bad",
        "Failed",
        ["The synthetic control missed the treated in held-out periods before the start."],
    ),
    "inconclusive": (
        "caution",
        "Inconclusive",
        ["The gap in held-out periods before the start is not shown to be small beside an effect."],
    ),
    "untested": (
        "caution",
        "Untested",
        ["Nothing tests whether the synthetic control tracks the treated beyond what it matched."],
    ),
}


def balance(reading: ReportData) -> Verdict:
    added = set(reading.summary.get("added_features", []))
    balanced = [row for row in reading.features if row["balanced"] and row["feature"] not in added]
    before = max((abs(row["smd_before"]) for row in balanced), default=None)
    after, count = (
        reading.summary["max_abs_smd"],
        counted(len(balanced), "requested feature" if added else "feature"),
    )
    now = "zero" if after < 1e-5 else number(after, 2)
    gaps = f"The largest gap in means is {now} standard deviations."
    if before is not None:
        gaps = (
            f"The largest gap in means was {before:.2f} standard deviations before weighting, "
            f"and is now {now}."
        )
    if after > _APART:
        sentences = [gaps]
        if names := _apart(balanced):
            sentences.append(f"Still apart: {listing(names)}.")
        elif balanced and reading.group_rows:
            sentences.append("Some groups are still apart.")
        return Verdict("Balance", "bad", "Not balanced", sentences)
    sentences = [f"Means agree on {'all ' * (len(balanced) > 1)}{count}.", gaps]
    doubts = []
    if names := _apart([row for row in reading.features if not row["balanced"]]):
        doubts.append(f"Not balanced, and still apart: {listing(names)}.")
    if names := _apart([row for row in reading.features if row["feature"] in added]):
        doubts.append(
            f"Added, but left to a regression, as the arms differ too much: {listing(names)}."
        )
    if reading.diagnostics is not None:
        asked = [row for row in reading.rows("balance") if row["feature"] not in added]
        doubts += _shape_doubts(asked, reading.diagnostics)
    if doubts:
        return Verdict("Balance", "caution", "Means only", sentences + doubts)
    if reading.diagnostics is not None and reading.compares:
        sentences.append("Spreads and shapes are within the usual thresholds too.")
    return Verdict("Balance", "good", "Balanced", sentences)


def _apart(features: list[Record]) -> list[str]:
    worst = sorted(features, key=lambda row: -abs(row["smd_after"]))
    return [row["feature"] for row in worst if abs(row["smd_after"]) > _APART]


def _shape_doubts(features: list[Record], diagnostics: Record) -> list[str]:
    draws, doubts = diagnostics["sampled_rows"], []
    most = METRICS["ks"].threshold + (_SAMPLING / draws**0.5 if draws else 0)
    names = [
        row["feature"]
        for row in sorted(features, key=lambda row: -(row["ks_after"] or 0))
        if (row["ks_after"] or 0) > most
        or not (
            row["variance_ratio_after"] is None
            or 1 / _RATIO <= row["variance_ratio_after"] <= _RATIO
        )
    ]
    if names:
        doubts.append(f"Spread or shape still differs for {listing([*dict.fromkeys(names)])}.")
    summarised = diagnostics["balance"].items()
    if missed := [name for name, own in summarised if (own["after"] or 0) > own["threshold"]]:
        topics = list(dict.fromkeys(METRICS[name].topic.lower() for name in missed))
        doubts.append(f"On average, {listing(topics)} are past the usual threshold.")
    return doubts


def overlap(reading: ReportData) -> Verdict:
    arms, unit = reading.weighted_arms, reading.unit
    if reading.joint:  # the thinnest come first, as only a few are named
        arms = dict(sorted(arms.items(), key=lambda own: own[1]["ess"] / own[1]["rows"]))
    counts = [
        f"{counted(arm['rows'], f'{name} {unit}')} count as {arm['ess']:,.0f} "
        f"({share(arm['ess'] / arm['rows'])})"
        for name, arm in arms.items()
    ]
    sentences = [f"Once weighted, {listing(counts)}."]
    if few := [arm for arm in arms.values() if arm["ess"] + 1e-6 < FEWEST_UNITS]:
        # An arm that is merely small is no fault of the weights, and the intervals allow for it.
        bounded = any(record["ci_low"] is not None for record in reading.overall)
        if bounded and all(arm["ess"] > _KEPT * arm["rows"] for arm in few):
            return Verdict(
                "Overlap", "caution", "Few", [*sentences, "The intervals allow for so few."]
            )
        return Verdict("Overlap", "bad", "Too few", [*sentences, "That is too few to rely on."])
    if any(arm["ess"] < THIN * arm["rows"] for arm in arms.values()):
        thin = "Few of them resemble the target, so the answer rests on that minority."
        return Verdict("Overlap", "caution", "Thin", [*sentences, thin])
    enough = "Enough of them resemble the target to support the comparison."
    return Verdict("Overlap", "good", "Sufficient", [*sentences, enough])


def weights(reading: ReportData) -> Verdict:
    unit = reading.unit
    name, arm = max(reading.weighted_arms.items(), key=lambda a: a[1]["max_weight"] / a[1]["rows"])
    heaviest = arm["max_weight"] / arm["rows"]
    sentences = [
        f"The heaviest {name} {unit} carries {share(heaviest)} of its arm's weight, "
        f"{number(arm['max_weight'], 2)} times the average."
    ]
    if reading.diagnostics and (zeros := reading.diagnostics["weights"][name]["zeros"]):
        sentences.append(f"{share(zeros / arm['rows']).capitalize()} have no weight.")
    if heaviest <= _HEAVY and arm["ess"] < THIN * arm["rows"]:
        spread = f"Most of the weight is on a minority, but no one {unit} dominates."
        return Verdict("Weights", "caution", "Uneven", [*sentences, spread])
    if heaviest <= _HEAVY:
        return Verdict("Weights", "good", "Stable", [*sentences, f"No one {unit} dominates."])
    extreme = heaviest > _DOMINANT and arm["max_weight"] > 1 / _KEPT
    status, label = ("bad", "Extreme") if extreme else ("caution", "Uneven")
    return Verdict("Weights", status, label, [*sentences, f"One {unit} can move the answer."])
