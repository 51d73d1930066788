"""The data that a formula is evaluated on, free of any data-frame library."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from typing import Literal

import numpy as np

from lineal.runtime.arrays import Floats, Integers, Mask

_SLICE = 1 << 16  # Values that stay in cache from one reduction to the next.


@dataclass(frozen=True)
class Numbers:
    """A numeric column, with NaN for a gap. Dates and times are days since 1970-01-01."""

    values: Floats
    kind: Literal["float", "integer", "boolean", "date"] = "float"

    def gaps(self) -> Mask:
        return np.isnan(self.values)

    def extent(self) -> tuple[float, float, float]:
        """The least value, the greatest and the mean, found once. A gap makes the mean NaN."""
        if "_extent" not in self.__dict__:  # cached_property would make threads take turns.
            low, high, mean = inf, -inf, 0.0
            with np.errstate(all="ignore"):
                for start in range(0, len(self.values), _SLICE):
                    part = self.values[start : start + _SLICE]
                    low, high = min(low, float(part.min())), max(high, float(part.max()))
                    mean += float(part.sum()) / len(self.values)
            self.__dict__["_extent"] = low, high, mean
        return self.__dict__["_extent"]

    def take(self, rows: Integers | slice) -> "Numbers":
        return Numbers(self.values[rows], self.kind)


@dataclass(frozen=True)
class Labels:
    """A text column as codes into `levels`, with -1 for a gap. Some levels may be unused.

    The order of `levels` means something only if the user `declared` it, as in a pandas
    Categorical or a polars Enum. If it is `of_numbers`, they were numbers or booleans there.
    """

    codes: Integers
    levels: tuple[str, ...]
    declared: bool = False
    of_numbers: bool = False

    def gaps(self) -> Mask:
        return self.codes < 0

    def take(self, rows: Integers | slice) -> "Labels":
        return Labels(self.codes[rows], self.levels, self.declared, self.of_numbers)


Column = Numbers | Labels


class Table(ABC):
    """Named columns of equal length. A column is converted, and checked, when first asked for."""

    names: Sequence[str]
    rows: int

    @abstractmethod
    def column(self, name: str) -> Column:
        """The column of that name, or a LinealError that says why it cannot be used."""

    def locate(self, row: int) -> str:
        """Where the user finds a row (counted from 0 here), for messages."""
        return f"row {row + 1}"

    def take(self, rows: Integers) -> "Table":
        """Some of the rows. Messages still locate them in this table."""
        return _SomeRows(self, rows)

    def replace(self, name: str, column: Column) -> "Table":
        """The same table with other values in one column."""
        return _Replaced(self, name, column)


class _SomeRows(Table):
    def __init__(self, whole: Table, rows: Integers) -> None:
        self.names, self.rows = whole.names, len(rows)
        self._whole, self._kept = whole, rows
        self._columns: dict[str, Column] = {}

    def column(self, name: str) -> Column:
        if name not in self._columns:
            self._columns[name] = self._whole.column(name).take(self._kept)
        return self._columns[name]

    def locate(self, row: int) -> str:
        return self._whole.locate(int(self._kept[row]))


class _Replaced(Table):
    def __init__(self, whole: Table, name: str, column: Column) -> None:
        self.names, self.rows = whole.names, whole.rows
        self._whole, self._name, self._column = whole, name, column

    def column(self, name: str) -> Column:
        return self._column if name == self._name else self._whole.column(name)

    def locate(self, row: int) -> str:
        return self._whole.locate(row)
