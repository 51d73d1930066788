"""A learned encoding: the map from a table to the blocks of a design."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations
from typing import Any

import numpy as np

from lineal.design.blocks import Block
from lineal.formula import limits, stored
from lineal.formula.arithmetic import Scales
from lineal.formula.assembly import averaged_columns, blocks_of
from lineal.formula.columns import Table
from lineal.formula.factors import Factor, Term
from lineal.formula.layout import Codings, factors_of, lay_out, quantities, term_label
from lineal.formula.levels import Levels
from lineal.formula.values import Reader, Values
from lineal.formula.variables import Variable
from lineal.runtime.arrays import Floats, Integers, Mask
from lineal.runtime.errors import LinealError, quoted, suggestion

_UNSEEN = ("null", "error", "average")


@dataclass(frozen=True)
class Scored:
    """New rows as a design.

    `unscored` has a mask of rows for each cause, and `outside` one for each data column that
    leaves its training range; neither holds empty masks. The row numbers in `averaged_rows` have
    an unseen level, and their design is `averaged(rows)` rather than what the blocks hold.
    """

    blocks: list[Block]
    unscored: dict[str, Mask]
    outside: dict[str, Mask]
    averaged_rows: Integers
    averaged: Callable[[Integers], Floats]


class Encoding:
    """The columns of a design, and all that was learned to compute them."""

    def __init__(
        self,
        intercept: bool,
        terms: Sequence[Term],
        variables: Mapping[str, Variable],
        codings: Codings,
        scales: Scales,
    ) -> None:
        self.intercept, self.variables = intercept, dict(variables)
        self._terms, self._codings, self.scales = terms, codings, scales
        self._factors = factors_of(terms)
        as_numbers = quantities(self._factors, codings)
        self._quantities = [name for name in variables if name in as_numbers]
        self._pieces = lay_out(terms, intercept, codings)
        self._computed = sum(piece.computed for piece in self._pieces)
        self.terms = ["Intercept"] * intercept
        self.groups: dict[str, list[int]] = {}
        for piece in self._pieces:
            self.terms += piece.names()
            self.groups.setdefault(term_label(piece.term), []).extend(piece.columns)
        if len(set(self.terms)) < len(self.terms):
            name = Counter(self.terms).most_common(1)[0][0]
            raise LinealError(f"Two terms would be called {quoted(name)}. Rename that column.")

    @cached_property
    def group_variables(self) -> dict[str, tuple[str, ...]]:
        """The data columns that each of `groups` reads."""
        return {
            label: tuple(dict.fromkeys(name for f in term for name in f.expression.columns))
            for term in self._terms
            if (label := term_label(term)) in self.groups
        }

    @cached_property
    def droppable(self) -> list[str]:
        """The groups that no higher-order term contains."""
        terms = list(dict.fromkeys(piece.term for piece in self._pieces))
        inner = (combinations(term, k) for term in terms for k in range(1, len(term)))
        contained = {frozenset(subset) for subsets in inner for subset in subsets}
        return [term_label(term) for term in terms if frozenset(term) not in contained]

    @cached_property
    def notes(self) -> list[str]:
        """What a reader of the fit should know about its columns."""
        dates = [name for name in self._quantities if self.variables[name].kind == "date"]
        return [f"{quoted(name)} is counted in days since 1970-01-01." for name in dates] + [
            f"{quoted(factor.label)} has only one level, {quoted(levels.names[0])}, so it has no "
            "effect to estimate."
            for factor in self._factors
            if isinstance(levels := self._codings.get(factor.text), Levels)
            and len(levels.names) == 1
        ]

    def reference_of(self, variable: str) -> str | None:
        """The level of a data column that its other levels are compared with, if it has one."""
        for factor in self._factors:
            levels = self._codings.get(factor.text)
            if factor.expression.name == variable and isinstance(levels, Levels):
                return levels.names[levels.reference]
        return None

    def encode(self, table: Table) -> list[Block]:
        """The design for fitting. Any value that cannot be used is an error."""
        return self._encode(Reader(table, self.variables, self.scales, strict=True))[0]

    def encode_new(self, table: Table, unseen: str = "null") -> Scored:
        """The design for prediction. Rows that cannot be scored hold harmless finite values."""
        if unseen not in _UNSEEN:
            raise LinealError(f"unseen cannot be {quoted(unseen)}. {suggestion(unseen, _UNSEEN)}")
        reader = Reader(table, self.variables, self.scales, strict=False, unseen=unseen)
        blocks, values = self._encode(reader)
        rows = np.empty(0, np.intp)
        if reader.to_average:
            lost = np.any(list(reader.unscored.values()), axis=0)
            rows = np.flatnonzero(np.any(reader.to_average, axis=0) & ~lost)
        averaged = partial(self._averaged, values)
        return Scored(blocks, reader.unscored, reader.outside, rows, averaged)

    def derivative(self, table: Table, variable: str) -> list[Block]:
        """The exact derivative of the design by a numeric column. Absent columns are zero."""
        if variable not in self._quantities or self.variables[variable].kind == "text":
            raise LinealError(f"{quoted(variable)} is not a numeric predictor, so it has no slope.")
        reader = Reader(table, self.variables, self.scales, strict=True)
        with np.errstate(all="ignore"):
            found = {
                f: reader.slopes(f, self._codings.get(f.text), variable) for f in self._factors
            }
            slopes = {factor: slope for factor, slope in found.items() if slope is not None}
            pieces = [p for p in self._pieces if any(part.factor in slopes for part in p.parts)]
            factors = factors_of(piece.term for piece in pieces)
            reader.check_columns(quantities(factors, self._codings))
            values = {f: reader.read(f, self._codings.get(f.text)) for f in factors}
            return [b for p in pieces for b in blocks_of(p, values, reader.finite, slopes)]

    def _encode(self, reader: Reader) -> tuple[list[Block], dict[Factor, Values]]:
        size = self._computed * reader.table.rows
        limits.require_within(size, limits.COMPUTED, "values in its bases and products")
        with np.errstate(all="ignore"):
            reader.check_columns(self._quantities)
            values = {f: reader.read(f, self._codings.get(f.text)) for f in self._factors}
            return [b for p in self._pieces for b in blocks_of(p, values, reader.finite)], values

    def _averaged(self, values: dict[Factor, Values], rows: Integers) -> Floats:
        dense = np.ones((len(rows), len(self.terms)))
        for piece in self._pieces:
            dense[:, piece.columns.start : piece.columns.stop] = averaged_columns(
                piece, values, rows
            )
        return dense

    def to_json(self) -> dict[str, Any]:
        return stored.dump(self.intercept, self._terms, self.variables, self._codings, self.scales)

    @classmethod
    def from_json(cls, data: object) -> "Encoding":
        """The encoding that `to_json` described. Anything else is a LinealError."""
        return cls(*stored.load(data))
