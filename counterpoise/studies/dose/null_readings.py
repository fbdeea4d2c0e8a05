"""`--missing unknown` for a dose: the curve's band spans both readings, as the slope's does."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pyarrow as pa

from counterpoise.methods import Plan
from counterpoise.results import Conclusion, Estimate
from counterpoise.scan.loop import Phase, Steps
from counterpoise.studies.cross_section import null_readings

Record = dict[str, Any]
_FIGURES = ("estimate", "std_error", "ci_low", "ci_high")


def start(plan: Plan, estimation: type[Steps]) -> Phase | Conclusion:
    found = null_readings.start(plan, estimation)
    if isinstance(found, null_readings.NullReadingsPhase):
        return DoseReadingsPhase(found.studies)
    return found


@dataclass
class DoseReadingsPhase(null_readings.NullReadingsPhase):
    """Both readings of a dose's study, whose conclusion also has the curve's band widened."""

    def advance(self, sums: dict[str, Any]) -> Phase | Conclusion:
        found = super().advance(sums)
        _, complete = (study.state for study in self.studies.values())
        if not (isinstance(found, Conclusion) and isinstance(complete, Conclusion)):
            return found
        curve = found.tables["curve"]
        points = curve.to_pylist()
        others = _interpolated(complete.tables["curve"].to_pylist(), points)
        pointwise = replace(found, estimates=list(map(_as_estimate, points)))
        widened = null_readings.spanning(pointwise, list(map(_as_estimate, others))).estimates
        for point, estimate in zip(points, widened, strict=True):
            point.update(ci_low=estimate.ci_low, ci_high=estimate.ci_high)
        table = pa.Table.from_pylist(points, curve.schema)
        return replace(found, tables=found.tables | {"curve": table})


def _interpolated(curves: list[Record], points: list[Record]) -> list[Record]:
    """The curves at those of the points that they reach."""
    by_curve: dict[tuple[Any, str], list[list[float | None]]] = {}
    for record in curves:
        figures = [record[name] for name in ("dose", *_FIGURES)]
        by_curve.setdefault((record.get("group"), record["outcome"]), []).append(figures)
    lines = {key: np.array(records, float).T for key, records in by_curve.items()}
    found = []
    for point in points:
        if (curve := lines.get((point.get("group"), point["outcome"]))) is not None:
            doses, *columns = curve
            at = [np.interp(point["dose"], doses, line, np.nan, np.nan) for line in columns]
            if np.isfinite(at).all():
                found.append(point | dict(zip(_FIGURES, map(float, at), strict=True)))
    return found


def _as_estimate(point: Record) -> Estimate:
    figures: Record = {field.name: point.get(field.name) for field in fields(Estimate)}
    labels = {"group": point.get("group"), "dose": point["dose"]}
    figures.update(labels=labels, details={})
    return Estimate(**figures)
