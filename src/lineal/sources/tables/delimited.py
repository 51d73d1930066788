"""CSV, TSV and their like, whole or in chunks."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import polars as pl

from lineal.runtime.arrays import Integers
from lineal.runtime.errors import LinealError, counted
from lineal.sources.tables.grid import GridTable, is_empty
from lineal.sources.tables.layout import HEAD_ROWS, Layout, find_layout, is_word
from lineal.sources.tables.options import WHITESPACE, Reading
from lineal.sources.tables.polars_frames import own_categories
from lineal.sources.tables.text import MAX_LINE, find_separator, undecodable

_QUOTED = r'"[^"]*(?:""[^"]*)*"'
_PLAIN_NUMBER = re.compile(r"-?[0-9]*\.?[0-9]*([eE][-+]?[0-9]+)?")
_SHOWS_POINT = re.compile(r"\.([0-9]{1,2}|[0-9]{4,})$|^-?(0|[0-9]{4,})\.")
_SPARE = ""  # No column has this name.


def read_delimited(
    blocks: Iterable[tuple[bytes, bool]], source: str, reading: Reading
) -> Iterator[GridTable]:
    """One table for each block."""
    parser = None
    for block, last in blocks:
        parser = parser or _Parser(block, source, reading)
        yield parser.table(block, last)


class _Parser:
    """Learns the layout from the first block, and counts lines through the rest."""

    def __init__(self, block: bytes, source: str, reading: Reading) -> None:
        self.source, self.reading, self.line = source, reading, 0
        skipped = reading.options.skip_rows or 0
        head = b"".join(islice(io.BytesIO(block), skipped + HEAD_ROWS)).decode(errors="replace")
        if head.count("\0") > len(head) // 20:
            raise undecodable(source)
        below = head.split("\n", skipped)[-1] if head.count("\n") >= skipped else ""
        one_column = below.partition("\n")[0].strip().strip('"') in reading.types
        self.separator = reading.options.separator or (
            "\t" if one_column and len(reading.types) == 1 else find_separator(below)
        )
        self.spaced = self.separator == WHITESPACE
        if self.spaced:
            self.separator, below = "\t", _tabbed(below)
        reader = self._records(below, strict=False)
        rows: list[list[str]] = [[]] * skipped
        ends = list(range(skipped + 1))
        for row in reader:
            rows.append(row)
            ends.append(skipped + reader.line_num)
        self.layout = find_layout(rows, source, reading)
        self.skip = ends[self.layout.start]
        self.names = self.layout.names
        self.padded = f'{self.separator} "' in below
        self.spare = all(row[len(self.names) :] == [""] for row in self.layout.sample[:5])
        # A model's decimal mark says nothing about files from another program.
        reading.learned["separator"] = self.separator
        if reading.hints.get("separator", self.separator) != self.separator:
            reading.hints = {**reading.hints, "decimal": None}

    def table(self, block: bytes, last: bool) -> GridTable:
        if self.spaced:
            block = _tabbed(self._decode(block)).encode()
        skip, first = self.skip, self.line == 0
        # polars overlooks an unclosed quote around a number.
        unpaired = b'"' in block and block.count(b'"') % 2
        cells = self._cells(block, skip, self.line, (False,) if unpaired else (True, False))
        spans = self._spans(block, cells, skip)
        starts = np.arange(cells.height) if spans is None else np.cumsum(spans) - spans
        fields = self._fields(block, cells, starts + skip, spans)
        lines = starts + (self.line + skip + 1)
        table = GridTable(cells, lines, f"line \0 of {self.source}", self.layout, self.reading)
        table.reread = partial(self._cells, block, skip, self.line, floats=(False,))
        # Files with semicolons mostly come from countries where 1.234 is a whole number.
        table.usual_decimal = None if self.separator == ";" else "."
        table.trim(fields, first, last)
        if first:
            self.names = list(table.names)
        table.names = self.names
        if fields is not None:
            self._refuse_short_rows(table, fields[np.searchsorted(lines, table.lines)])
        self.line += skip + (cells.height if spans is None else int(spans.sum()))
        self.skip = 0
        return table

    def _cells(self, block: bytes, skip: int, line: int, floats: tuple[bool, ...]) -> pl.DataFrame:
        """The rows of a block. `floats` says, for each attempt, whether to parse numbers."""
        spare = {_SPARE: pl.String} if self.spare else {}  # For a separator that ends each line.
        for parse in () if self.padded else floats:
            with suppress(pl.exceptions.PolarsError):
                cells = pl.read_csv(
                    block,
                    has_header=False,
                    separator=self.separator,
                    skip_lines=skip,
                    schema=_schema(self.layout, self.reading, parse) | spare,
                    missing_columns="insert",
                )
                if not spare or is_empty(cells.drop_in_place(_SPARE)).all():
                    return cells
        as_text = dict.fromkeys(self.layout.names, pl.String)
        return pl.DataFrame(self._irregular_rows(block, skip, line), as_text, orient="row")

    def _decode(self, block: bytes) -> str:
        try:
            return block.decode()
        except UnicodeDecodeError as error:
            line = self.line + block.count(b"\n", 0, error.start) + 1
            raise undecodable(f"Line {line} of {self.source}") from error

    def _records(self, text: str, strict: bool) -> Any:
        edge = re.escape(self.separator)
        if '" ' in text or ' "' in text:
            text = re.sub(rf"(?<![^{edge}\n]) *({_QUOTED}) *(?![^{edge}\r\n])", r"\1", text)
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
        return csv.reader(io.StringIO(text, newline=None), delimiter=self.separator, strict=strict)

    def _irregular_rows(self, block: bytes, skip: int, line: int) -> list[list[str | None]]:
        """Rows with padded quotes, inch marks or spare separators, or the line that is at fault."""
        *titles, body = self._decode(block).split("\n", skip)
        reader = self._records(body if len(titles) == skip else "", strict=True)
        width, rows = len(self.layout.names), []
        at = line + skip + 1
        try:
            for row in reader:
                if any(cell.strip() for cell in row[width:]):
                    raise self._ragged(at, len(row))
                rows.append([cell or None for cell in row[:width]] + [None] * (width - len(row)))
                at = line + skip + 1 + reader.line_num
        except csv.Error as error:
            raise self._unclosed(at) from error
        return rows

    def _spans(self, block: bytes, cells: pl.DataFrame, skip: int) -> Integers | None:
        """How many lines each row takes, if any takes more than one."""
        if b'"' not in block:
            return None
        if block.count(b"\n") + (not block.endswith(b"\n")) == skip + cells.height:
            return None
        text = pl.exclude(pl.Float64).cast(pl.String)
        breaks = text.str.count_matches("\n", literal=True)
        spans = cells.select(pl.sum_horizontal(breaks) + 1).to_series().to_numpy().astype(np.int64)
        # A cell that holds whole rows is two stray quotes, not a paragraph.
        separators = text.str.count_matches(self.separator, literal=True)
        holds_rows = (breaks > 0) & (separators == breaks * (cells.width - 1))
        holds_rows &= text.str.contains(
            rf"(?m)(^|[{self.separator}])-?[\d.]+([{self.separator}]|\r?$)"
        )
        swallowed = cells.select(pl.any_horizontal(holds_rows)).to_series().arg_true()
        if len(swallowed):
            raise self._unclosed(self.line + skip + 1 + int(spans[: swallowed[0]].sum()))
        return spans

    def _fields(
        self, block: bytes, cells: pl.DataFrame, starts: Integers, spans: Integers | None
    ) -> Integers | None:
        """The number of cells on each line, if any may be short. polars pads them unasked."""
        doubtful = cells[:, -1].is_null().to_numpy() & (spans is None or spans == 1)
        if not doubtful.any():
            return None
        lines = pl.Series([block]).cast(pl.String).str.split("\n")[0].gather(starts[doubtful])
        counts = lines.str.replace_all(_QUOTED, "").str.count_matches(self.separator, literal=True)
        fields = np.full(cells.height, cells.width)
        fields[doubtful] = counts.to_numpy() + 1
        return fields

    def _refuse_short_rows(self, table: GridTable, fields: Integers) -> None:
        """A row may leave out only columns that are empty throughout: else cells may have moved."""
        needed = table.cells.width
        while needed > 1 and is_empty(table.cells[:, needed - 1]).all():
            needed -= 1
        short = np.flatnonzero(fields < needed)
        if len(short):
            raise self._ragged(int(table.lines[short[0]]), int(fields[short[0]]))

    def _ragged(self, line: int, fields: int) -> LinealError:
        return LinealError(
            f"Line {line} of {self.source} has {counted(fields, 'cell')}, but the table has "
            f"{counted(len(self.layout.names), 'column')}. Correct the line, or if the layout was "
            "misjudged, pass --separator or --skip-rows."
        )

    def _unclosed(self, line: int) -> LinealError:
        return LinealError(
            f"Line {line} of {self.source} opens a quote that does not close at the end of its "
            'cell. Close it, and write a quote inside a quoted cell twice ("").'
        )


def _tabbed(text: str) -> str:
    """Runs of blanks outside quotes as single tabs."""
    if '"' not in text:
        return "\n".join("\t".join(line.split()) for line in text.split("\n"))
    cell = re.compile(r'(?:"[^"]*")+(?!\S)|\S+')
    return "\n".join("\t".join(cell.findall(line)) for line in text.split("\n"))


def _schema(layout: Layout, reading: Reading, floats: bool) -> dict[str, Any]:
    """Parse straight to floats or codes where the first rows leave no doubt."""
    options, schema = reading.options, dict[str, Any]()
    point = floats and options.decimal != "," and options.thousands != "."
    for column, name in enumerate(layout.names):
        cells = [row[column] for row in layout.sample if column < len(row) and row[column]]
        plain = all(map(_PLAIN_NUMBER.fullmatch, cells)) and any(map(_SHOWS_POINT.search, cells))
        if plain and point and reading.kind(name) in (None, "number"):
            schema[name] = pl.Float64
        elif len(set(cells)) < 0.95 * HEAD_ROWS and all(map(is_word, cells[:5])):
            schema[name] = own_categories()
        else:
            schema[name] = pl.String
    return schema
