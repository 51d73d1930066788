"""What is learned about each data column, chunk by chunk."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import fsum, isfinite

import numpy as np

from lineal.formula.columns import Column, Labels, Numbers, Table
from lineal.formula.levels import MISSING, Levels, count_levels, gaps_as_level, ordered
from lineal.runtime.errors import LinealError, quoted


@dataclass(frozen=True)
class Variable:
    """A data column as it was in training.

    `kind` is "text" or a kind of Numbers. Text has levels and counts; numbers have a range and a
    mean, and levels too if they are used as nothing but a category.
    """

    kind: str
    min: float = 0.0
    max: float = 0.0
    mean: float = 0.0
    levels: tuple[str, ...] = ()
    counts: tuple[int, ...] = ()
    gaps: int = 0

    @property
    def categorical(self) -> bool:
        return bool(self.levels)

    @cached_property
    def _levels(self) -> Levels:
        return Levels(self.levels, self.counts)

    def conform(self, column: Column) -> Column:
        """A column in the form that this one had in training, with gaps filled if they were."""
        if self.kind == "text" and isinstance(column, Numbers):
            column = self._levels.name_numbers(column)
        elif self.kind != "text" and isinstance(column, Labels) and column.gaps().all():
            column = Numbers(np.full(len(column.codes), np.nan))
        if not self.gaps:
            return column
        if isinstance(column, Labels):
            return gaps_as_level(column)
        return Numbers(np.where(column.gaps(), self.mean, column.values), column.kind)


class Conformed(Table):
    """A table whose columns have the form that they had in training."""

    def __init__(self, raw: Table, variables: Mapping[str, Variable]) -> None:
        self.names, self.rows, self.raw = raw.names, raw.rows, raw
        self._variables = variables
        self._columns: dict[str, Column] = {}

    def column(self, name: str) -> Column:
        if name not in self._columns:
            self._columns[name] = self._variables[name].conform(self.raw.column(name))
        return self._columns[name]

    def locate(self, row: int) -> str:
        return self.raw.locate(row)


@dataclass
class Survey:
    """One column of one chunk."""

    kind: str
    where: str
    gaps: int = 0
    present: int = 0
    extent: tuple[float, float, float] = (0.0, 0.0, 0.0)
    counts: dict[str, int] = field(default_factory=dict)
    declared: tuple[str, ...] = ()


def survey(table: Table, name: str, allow_gaps: bool) -> Survey:
    column = table.column(name)
    if isinstance(column, Labels):
        counts = count_levels(column)
        gaps = int(column.gaps().sum()) if MISSING in counts else 0
        declared = tuple(level.strip() for level in column.levels) if column.declared else ()
        found = Survey("text", table.locate(0), gaps, counts=counts, declared=declared)
    else:
        found = _survey_numbers(table, name, column)
    if found.gaps and not allow_gaps:
        raise LinealError(
            f"Column {quoted(name)} has a gap in {table.locate(int(column.gaps().argmax()))}. "
            'Fill it, or use missing="drop" or missing="indicate".'
        )
    found.present = table.rows - found.gaps
    return found


def _survey_numbers(table: Table, name: str, column: Numbers) -> Survey:
    extent, gaps = column.extent(), 0
    if not all(map(isfinite, extent)):
        if (infinite := np.isinf(column.values)).any():
            raise LinealError(
                f"Column {quoted(name)} is infinite in {table.locate(int(infinite.argmax()))}. "
                "Correct or remove that row."
            )
        present = column.values[~column.gaps()]
        gaps = table.rows - len(present)
        # Dividing first keeps the sum of huge values finite.
        extent = (*Numbers(present).extent()[:2], float((present / max(len(present), 1)).sum()))
    return Survey(column.kind, table.locate(0), gaps, extent=extent)


def merged_kind(kinds: set[str]) -> str:
    return next(iter(kinds)) if len(kinds) == 1 else "float"


def merge_surveys(name: str, surveys: Sequence[Survey]) -> Variable:
    parts = [part for part in surveys if part.present]
    if not parts:
        raise LinealError(f"Column {quoted(name)} has nothing but gaps. Leave it out.")
    gaps = sum(part.gaps for part in surveys)
    is_text = {part.kind == "text": part.where for part in reversed(parts)}
    if len(is_text) > 1:
        raise LinealError(
            f"Column {quoted(name)} has numbers in the part of the data from {is_text[False]} "
            f"and text in the part from {is_text[True]}. Give it one type throughout."
        )
    if True in is_text:
        counts = Counter({MISSING: sum(part.gaps for part in surveys if not part.present)})
        for part in parts:
            counts.update(part.counts)
        levels = ordered(list(+counts), max((part.declared for part in parts), key=len))
        totals = tuple(counts[level] for level in levels)
        return Variable("text", levels=tuple(levels), counts=totals, gaps=gaps)
    present = sum(part.present for part in parts)
    low, high = min(part.extent[0] for part in parts), max(part.extent[1] for part in parts)
    mean = fsum(part.extent[2] * (part.present / present) for part in parts)
    kind = merged_kind({part.kind for part in parts})
    return Variable(kind, low, high, min(max(mean, low), high), gaps=gaps)
