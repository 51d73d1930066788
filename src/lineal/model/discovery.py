"""The first pass over a table: which rows can be used, and what the response holds."""

from collections.abc import Callable
from functools import partial
from typing import Any

from lineal.formula import Table
from lineal.model.options import Options
from lineal.model.result import Fit
from lineal.model.rows import (
    Census,
    Usable,
    describe_rows,
    required_columns,
    take_census,
    usable_rows,
)
from lineal.model.task import Note
from lineal.runtime.errors import LinealError, listing, quoted
from lineal.sources.chunks import Chunks
from lineal.sources.opening import Data


class Discovery:
    """The usable rows, and a census of them that rides along with the first pass."""

    def __init__(self, formula: Any, opened: Data, options: Options) -> None:
        offset = getattr(formula, "offset", None)
        required = required_columns(formula.response, offset, formula.predictors, options)
        required += [name for name in (options.cluster, options.groups) if name]
        self.columns = list(dict.fromkeys([*required, *formula.predictors]))
        self.chunks: Chunks[Usable] = opened.tables(self.columns).derive(
            partial(usable_rows, required, options)
        )
        self._census = partial(take_census, formula.response, self.columns, options)
        self._options = options
        self.parts: list[Census] = []
        self.notes: list[Note] = []

    def scan(self, function: Callable[[Table], Any]) -> list[Any]:
        found = self.chunks.scan(partial(_both, None if self.parts else self._census, function))
        if not self.parts:
            self.parts = [census for census, _ in found]
            if not any(part.rows for part in self.parts):
                raise LinealError(f"The data has no rows: {listing(self.columns)} are empty.")
            self.notes = describe_rows(self.parts, self._options)
        return [result for _, result in found]

    @property
    def rows(self) -> int:
        return sum(part.kept for part in self.parts)

    @property
    def types(self) -> dict[str, str]:
        return {name: kind for part in self.parts for name, kind in part.kinds.items()}

    @property
    def hints(self) -> dict[str, Any]:
        return {name: fact for part in self.parts for name, fact in part.hints.items()}

    def groups(self) -> dict[str, int]:
        """A number for each value of `cluster` or `groups`."""
        names = sorted(set().union(*(part.groups for part in self.parts)))
        if len(names) == 1:
            column = self._options.cluster or self._options.groups
            raise LinealError(f"Column {quoted(column)} has one value only, so it forms no groups.")
        return {name: number for number, name in enumerate(names)}

    def record(self, fit: Fit) -> Fit:
        """Add to a fit what the census knows about its rows."""
        dropped = sum(part.rows - part.kept - part.weightless for part in self.parts)
        fit.estimate.stats["rows_dropped"] = dropped
        fit.estimate.details["left_out"] = sum(part.left_out for part in self.parts)
        return fit


def _both(
    census: Callable[[Usable], Census] | None, function: Callable[[Table], Any], usable: Usable
) -> tuple[Any, Any]:
    return census and census(usable), function(usable.table)
