"""A study's result, in memory or in an output folder."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import pandas as pd
import pyarrow as pa

from counterpoise.files import absolute
from counterpoise.output import files
from counterpoise.output.tables import estimates_table
from counterpoise.report.figures import as_plotly
from counterpoise.results import Findings
from counterpoise.scan.store import MemoryStore


class Result:
    """A study's estimates, balance, weights and report.

    `summary` is the content of summary.json. The other attributes are made on first use.
    """

    def __init__(
        self, findings: Findings, weights: Callable[[], pa.Table], index: pd.Index | None = None
    ) -> None:
        self.findings, self.summary = findings, findings.summary
        self._weights, self._index = weights, index

    @classmethod
    def load(cls, folder: Any) -> "Result":
        """The result in an output folder."""
        folder = absolute(str(folder))
        findings = files.read_findings(folder)
        return cls(findings, partial(files.read_weights, folder, findings.summary))

    @classmethod
    def in_memory(cls, findings: Findings, store: MemoryStore, data: Any) -> "Result":
        parts = [store.weights[name] for name in sorted(store.weights)]
        by_row = findings.summary.get("weights_of", "rows") == "rows"
        index = data.index if isinstance(data, pd.DataFrame) else pd.RangeIndex(len(data))
        return cls(findings, partial(pa.concat_tables, parts), index if by_row else None)

    @cached_property
    def estimates(self) -> pd.DataFrame:
        """A row for each outcome, with the columns of the summary's records."""
        return _frame(estimates_table(self.summary))

    @cached_property
    def balance(self) -> pd.DataFrame:
        """A row for each feature, before and after weighting."""
        return _frame(self.findings.tables["balance"])

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Every table that the output folder has as a CSV file."""
        tables = {name: _frame(table) for name, table in self.findings.tables.items()}
        return {"estimates": self.estimates} | tables

    @cached_property
    def weights_table(self) -> pd.DataFrame:
        """The weights as written: the key, `treated` and `weight`."""
        return self._weights().to_pandas()

    @cached_property
    def weights(self) -> pd.Series | pd.DataFrame:
        """Each row's weight, in the input's order. The index is a DataFrame's own, else the key.

        A study of several methods has a column for each.
        """
        table = self.weights_table
        index = pd.Index(table.iloc[:, 0]) if self._index is None else self._index
        if "weight" not in table:
            by_method = table.iloc[:, 2:].rename(columns=lambda name: name.removeprefix("weight_"))
            return by_method.set_axis(index)
        return pd.Series(table["weight"].to_numpy(), index, name="weight")

    @cached_property
    def charts(self) -> dict[str, Any]:
        """The report's charts by name, as Plotly figures."""
        figures = files.view_of(self.findings).charts(self.findings)
        return {name: as_plotly(figure) for name, figure in figures.items()}

    def to_html(self) -> str:
        """The content of report.html."""
        return files.page_of(self.findings)

    def _repr_html_(self) -> str:
        from counterpoise.report.page import notebook_frame

        return notebook_frame(self.to_html())

    def __repr__(self) -> str:
        return files.view_of(self.findings).text(self.summary)


def _frame(table: pa.Table) -> pd.DataFrame:
    frame = table.to_pandas()
    # The pooled rows' null would turn whole-number groups into floats.
    if "group" in frame and pa.types.is_integer(table["group"].type):
        frame["group"] = pd.array(table["group"].to_pylist(), "Int64")
    return frame
