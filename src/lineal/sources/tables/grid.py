"""The cells below a header as a table, without blank rows, footnotes or totals."""

import re
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import polars as pl

from lineal.formula.columns import Column, Numbers
from lineal.runtime.arrays import Integers, Mask
from lineal.runtime.errors import LinealError, quoted
from lineal.sources.tables.layout import Layout, is_value, is_word
from lineal.sources.tables.options import Reading
from lineal.sources.tables.polars_frames import encode
from lineal.sources.tables.table import DataTable

_FOOTER_ROWS = 20
_TOTAL = re.compile(r"(grand |sub)?(totals?|totale|totaal|sum|summe|gesamt)\b.{0,12}", re.I)
_AVERAGE = re.compile(r"(average|mean|median):?", re.I)


class GridTable(DataTable):
    """Cells from a text file or a sheet, with the line that each row came from."""

    typed = False

    def __init__(
        self, cells: pl.DataFrame, lines: Integers, place: str, layout: Layout, reading: Reading
    ) -> None:
        super().__init__(layout.names, cells.height, reading)
        self.cells, self.lines, self.place, self.sample = cells, lines, place, layout.sample
        self._all_lines = lines
        self.reread: Callable[[], pl.DataFrame] | None = None  # Gives the text of parsed numbers.

    def locate(self, row: int) -> str:
        return self.place.replace("\0", str(self.lines[row]))

    def stored(self, name: str) -> Column | pl.Series:
        cells = self.cells[name]
        if cells.dtype == pl.Float64:
            self.reading.learned.setdefault("decimal", ".")
            return Numbers(cells.to_numpy())
        return cells if cells.dtype == pl.String else encode(cells, compact=not self._was_cut())

    def _was_cut(self) -> bool:
        return len(self.lines) < len(self._all_lines)

    def carried(self) -> pl.DataFrame:
        cells = self.cells
        if self.reread and pl.Float64 in cells.dtypes:
            cells = self.reread()[np.searchsorted(self._all_lines, self.lines)]
        return cells[list(self.names)].cast(pl.String)

    def blank_rows(self) -> Mask:
        blank = np.ones(self.rows, bool)
        for cells in sorted(self.cells, key=lambda cells: cells.dtype != pl.Float64):
            if blank.any():
                blank[blank] = is_empty(cells.filter(blank) if not blank.all() else cells)
        return blank

    def trim(self, fields: Integers | None, first: bool, last: bool) -> None:
        """Keep only the data. `fields` counts the cells that each line really had."""
        blank = self.blank_rows()
        end = self._data_end(blank, fields, whole=first) if last else self.rows
        # A row of empty cells is still a row to score, and in one column it is only a gap.
        if len(self.names) == 1:
            blank[:] = False
        elif self.reading.types:
            blank &= fields is not None and fields <= 1
        if blank[:end].any():
            self.reading.note("Skipped blank rows.")
        blank[end:] = True
        if blank.any():
            self.cells, self.lines = self.cells.filter(~blank), self.lines[~blank]
            self.rows = self.cells.height
        # A separator at the end of every line makes a column with no name and no values.
        self.names = [
            name
            for column, name in enumerate(self.names)
            if name != f"unnamed{column + 1}" or not first or not is_empty(self.cells[name]).all()
        ]

    def _data_end(self, blank: Mask, fields: Integers | None, whole: bool) -> int:
        filled = np.flatnonzero(~blank)[-2 * _FOOTER_ROWS :]
        tail = [
            ["" if cell is None else str(cell).strip() for cell in row]
            for row in self.cells[filled].rows()
        ]
        while len(tail) > max(1, len(filled) - _FOOTER_ROWS):
            at = int(filled[len(tail) - 1])
            short = fields is not None and fields[at] < len(self.names)
            apart = short or blank[filled[0] : at].any()
            if self._is_footnote(tail, apart):
                what = "a footnote"
            elif self._is_total(tail, at, whole):
                what = "a row of totals"
            else:
                break
            text = quoted(" ".join(filter(None, tail.pop())), 40)
            self.reading.note(f"Skipped {what} at {self.locate(at)}: {text}.")
        return int(filled[len(tail) - 1]) + 1 if tail else 0

    def _is_footnote(self, tail: list[list[str]], apart: bool) -> bool:
        first, *others = tail[-1]
        if not others or any(others) or not is_word(first):
            return False
        above = [row[0] for row in tail[:-1]]
        among_values = 2 * sum(map(bool, map(is_value, above))) > len(above)
        return first not in above and (apart or (among_values and not self.reading.types))

    def _is_total(self, tail: list[list[str]], at: int, whole: bool) -> bool:
        """Whether the last row is labelled as a summary, or holds the sums of its columns."""
        *above, row = tail
        label = next((column for column, cell in enumerate(row) if cell), 0)
        new_label = all(other[label] != row[label] for other in above)
        if new_label and len(above) > 2 and _AVERAGE.fullmatch(row[label]):
            return len(row) > 1
        values = [column for column, cell in enumerate(row) if is_value(cell)]
        if new_label and _TOTAL.fullmatch(row[label]):
            if not values or any(self._adds_up(column, at, whole) for column in values):
                return len(row) > 1
            self.reading.note(
                f"Kept {quoted(row[label])} at {self.locate(at)} as data: it is not the sum of "
                "the rows above."
            )
            return False
        if len(above) < 5 or not values or (len(values) == 1 and not new_label):
            return False
        largest = [c for c in values if _magnitude(row[c]) > max(_magnitude(r[c]) for r in above)]
        if 2 * len(largest) <= len(values) or (len(values) == 1 and len(above) < 10):
            return False
        return all(self._adds_up(column, at, whole) for column in largest)

    def _adds_up(self, column: int, at: int, whole: bool) -> bool:
        with suppress(LinealError):
            numbers = self.convert(self.names[column], "number")[0]
            assert isinstance(numbers, Numbers)
            total, above = numbers.values[at], numbers.values[:at]
            above = above[np.isfinite(above)]
            if not whole:  # Earlier chunks are gone, but a total still dwarfs the rows near it.
                return bool(abs(total) > 10 * np.abs(above).max(initial=0))
            return bool(total != 0 and abs(total - above.sum()) <= 1e-3 * abs(total))
        return False


def _magnitude(cell: str) -> float:
    """The rough size of a number, whichever decimal mark it has."""
    with suppress(ValueError):
        return abs(float(cell))
    whole = re.sub(r"[.,](\d\d?|\d{4,})\D*$", "", cell)
    return float(re.sub("[^0-9]", "", whole) or 0) if is_value(cell) else 0.0


def is_empty(cells: pl.Series) -> Mask:
    if cells.dtype == pl.Float64:
        return cells.is_null().to_numpy()
    return (cells.cast(pl.String).str.strip_chars() == "").fill_null(True).to_numpy()
