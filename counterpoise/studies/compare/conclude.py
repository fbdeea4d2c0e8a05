"""The findings of several methods on one table, as one summary and one set of tables."""

from dataclasses import replace
from typing import Any

import pyarrow as pa

from counterpoise.diagnostics.scorecard import MEASURES, measures_of
from counterpoise.errors import BalanceError, InputError
from counterpoise.results import Caveat, Conclusion
from counterpoise.scan.loop import Stopped, Study
from counterpoise.settings.compare import CompareSettings, weighting_of

# What is the same in every method's summary.
_COMMON = ("features", "rows", "filled_outcomes", "input", "version")
_REPLACED = ("format", "study", "settings", "estimates")
_TABLES = ("balance", "convergence")


def succeeded(studies: dict[str, Study]) -> dict[str, Conclusion]:
    return {m: study.state for m, study in studies.items() if isinstance(study.state, Conclusion)}


def compared(settings: CompareSettings, studies: dict[str, Study]) -> Conclusion:
    """From studies that are all done. It raises only if every one of them failed."""
    found = succeeded(studies)
    stopped = {m: study.state for m, study in studies.items() if isinstance(study.state, Stopped)}
    if not found:
        bad_input = all(stop.kind == InputError.__name__ for stop in stopped.values())
        reasons = [f"{method}: {stop.message}" for method, stop in stopped.items()]
        error = InputError if bad_input else BalanceError
        raise error("\n".join(["No method gave an estimate.", *reasons]))
    methods: list[dict[str, Any]] = [
        {"method": m, "status": "failed", "reason": stopped[m].message}
        if m in stopped
        else {"method": m, "status": "done", "reason": None} | _method_summary(m, found, studies[m])
        for m in studies
    ]
    first = next(iter(found.values())).facts
    estimates = [
        replace(estimate, labels=estimate.labels | {"method": method})
        for method, result in found.items()
        for estimate in result.estimates
    ]
    caveats = [
        Caveat("failed", f"{m} failed, so it has no estimate and no weights.") for m in stopped
    ]
    caveats += [
        Caveat(c.kind, f"{m}: {c.message}") for m, result in found.items() for c in result.caveats
    ]
    summary = {key: first[key] for key in _COMMON} | {"study": settings.study, "methods": methods}
    summary["settings"] = settings.recorded()
    weighted = "control" if settings.effect_on == "treated" else "treated"
    for record in methods:
        record["measures"] = measures_of(record, weighted) if record["method"] in found else {}
    tables = {"methods": _methods_table(methods)} | {n: _stacked(n, found) for n in _TABLES}
    return Conclusion(estimates, caveats, summary, tables)


def _method_summary(method: str, found: dict[str, Conclusion], study: Study) -> dict[str, Any]:
    summary = {k: v for k, v in study.findings().summary.items() if k not in _COMMON + _REPLACED}
    # A doubly robust estimate has the weights of its twin, and so their diagnostics.
    twin = found.get(weighting_of(method), found[method]).facts
    if "diagnostics" in twin:
        summary["diagnostics"] = twin["diagnostics"]
    return summary


def _methods_table(methods: list[dict[str, Any]]) -> pa.Table:
    schema = pa.schema(
        [("method", pa.string()), ("status", pa.string())]
        + [(name, pa.float64()) for name in MEASURES]
        + [("reason", pa.string())]
    )
    return pa.Table.from_pylist([method | method["measures"] for method in methods], schema)


def _stacked(name: str, found: dict[str, Conclusion]) -> pa.Table:
    tables = [
        result.tables[name].add_column(0, "method", pa.repeat(method, len(result.tables[name])))
        for method, result in found.items()
    ]
    return pa.concat_tables(tables, promote_options="permissive")
