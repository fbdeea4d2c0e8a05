"""Stata and SPSS files, whose numbers may stand for labels."""

import re
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import pandas as pd
import pyarrow as pa

from counterpoise.data.sources.dataframe import FrameSource
from counterpoise.data.sources.extras import library
from counterpoise.data.sources.whole_file import WholeFile

_UNTREATED = re.compile(r"0|no\b|not\b|non|un|false|control|comparison|placebo", re.IGNORECASE)


@dataclass
class LabelledFile(WholeFile):
    """A file whose numbers may have labels.

    A column whose values all have one is a category of the labels, unless the study needs it as
    numbers.
    """

    most_megabytes: ClassVar[int] = 500

    amounts: Sequence[str] = ()  # the columns that it needs as numbers
    treatment: str | None = None
    treated_value: str | None = None

    @abstractmethod
    def _frame(self, path: str, columns: list[str], *, labelled: bool) -> pd.DataFrame: ...

    def _table(self, path: str, columns: list[str]) -> pa.Table:
        frame = self._frame(path, columns, labelled=False)
        for name in frame.select_dtypes(["object", "string"]):
            frame[name] = frame[name].mask(frame[name] == "")  # their null for text
        if others := [name for name in columns if name not in self.amounts]:
            labelled = self._frame(path, others, labelled=True).select_dtypes("category")
            for name, labels in labelled.items():
                if self._is_category(name, frame[name], labels):
                    frame[name] = labels.cat.remove_unused_categories()
        return FrameSource(frame).table(columns)

    def _is_category(self, name: str, codes: pd.Series, labels: pd.Series) -> bool:
        pairs = pd.DataFrame({"code": codes, "label": labels}).dropna().drop_duplicates()
        label_of = dict(zip(pairs["code"], pairs["label"], strict=True))
        if not all(isinstance(label, str) for label in label_of.values()):
            return False
        if name != self.treatment:
            return True
        if self.treated_value is not None:
            return self.treated_value in label_of.values()
        # Codes made from a category follow its order, so 0 may as well be labelled "treated".
        return not (label_of.keys() == {0, 1} and _UNTREATED.match(label_of[0]))


@dataclass
class StataFile(LabelledFile):
    """A .dta file, read by pandas."""

    kind: ClassVar[str] = "Stata"

    def _names(self, path: str) -> list[str]:
        with pd.read_stata(path, iterator=True) as reader:
            return list(reader.variable_labels())

    def _frame(self, path: str, columns: list[str], *, labelled: bool) -> pd.DataFrame:
        with pd.read_stata(path, iterator=True) as reader:
            if labelled:
                _tell_apart(reader.value_labels().values())
            return reader.read(columns=columns, convert_categoricals=labelled)


@dataclass
class SpssFile(LabelledFile):
    """A .sav file, read by pyreadstat. Values that it declares missing are null."""

    kind: ClassVar[str] = "SPSS"

    def _names(self, path: str) -> list[str]:
        return list(self._library.read_sav(path, metadataonly=True)[1].column_names)

    def _frame(self, path: str, columns: list[str], *, labelled: bool) -> pd.DataFrame:
        frame, metadata = self._library.read_sav(path, usecols=columns)
        if not labelled:
            return frame
        _tell_apart(metadata.value_labels.values())
        return self._library.set_value_labels(frame, metadata)

    def _errors(self) -> tuple[type[Exception], ...]:
        return (*super()._errors(), self._library.ReadstatError, self._library.PyreadstatError)

    @property
    def _library(self) -> Any:
        return library("pyreadstat", "spss", self.file.location)


def _tell_apart(label_sets: Iterable[dict[Any, str]]) -> None:
    """Add the code to each label that several codes share, which would make them one level."""
    for labels in label_sets:
        uses = Counter(labels.values())
        for code, label in labels.items():
            if uses[label] > 1:
                labels[code] = f"{label} ({str(code).removesuffix('.0')})"
