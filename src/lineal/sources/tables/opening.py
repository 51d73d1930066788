"""Choosing the reader for a file or a frame. polars is imported only by those that need it."""

import os
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, BinaryIO

from lineal.formula.columns import Table
from lineal.runtime.errors import LinealError
from lineal.sources.tables.arrays import ArrayTable, from_dict
from lineal.sources.tables.layout import distinct_names
from lineal.sources.tables.libsvm import LibsvmTable, is_libsvm
from lineal.sources.tables.options import NO_OPTIONS, Reading, ReadOptions
from lineal.sources.tables.paths import STDIN, expand_paths, open_bytes, peek, source_name
from lineal.sources.tables.stacked import StackedTable
from lineal.sources.tables.table import DataTable

_LAYOUT_OPTIONS = ("separator", "encoding", "header", "skip_rows", "sheet")
_HEAD_BYTES = 2**16
_GZIP_RATIO = 5
_PARQUET = b"PAR1"


def open_table(
    data: Any,
    options: ReadOptions = NO_OPTIONS,
    types: Mapping[str, str] | None = None,
    hints: Mapping[str, Any] | None = None,
) -> DataTable:
    """A path, a glob, "-", a data frame or a dict of columns as a table.

    `types` and `hints` come from a saved model: the kind of each column ("number", "boolean",
    "date" or "text"), and the `conventions()` of its training data.
    """
    reading = Reading(options, types or {}, hints or {})
    if isinstance(data, str | os.PathLike):
        paths = expand_paths(data)
        parts = [table for path in paths for table in _read(path, None, None, reading)]
        if len(parts) == 1:
            return parts[0]
        return StackedTable(parts, [source_name(path) for path in paths], reading)
    if isinstance(data, Table):
        return data  # type: ignore[return-value]
    if options is not NO_OPTIONS:
        options.forbid("data in memory", *_LAYOUT_OPTIONS)
    return from_dict(data, reading) if isinstance(data, Mapping) else _from_frame(data, reading)


def _from_frame(data: Any, reading: Reading) -> DataTable:
    import narwhals as nw
    from narwhals import dependencies

    # narwhals refuses repeated names, which pandas and pyarrow allow.
    if dependencies.is_pandas_dataframe(data):
        names, columns = data.columns, [series for _, series in data.items()]
    elif dependencies.is_pyarrow_table(data):
        names, columns = data.column_names, data.columns
    else:
        frame = nw.from_native(data, pass_through=True)
        if not isinstance(frame, nw.DataFrame | nw.LazyFrame):
            raise LinealError(
                "data must be a path, a data frame or a dict of columns, "
                f"not {type(data).__name__}."
            )
        data = (frame.collect() if isinstance(frame, nw.LazyFrame) else frame).to_polars()
        names, columns = data.columns, data.get_columns()
    names = distinct_names([str(name) for name in names], reading)
    return ArrayTable(dict(zip(names, columns, strict=True)), len(data), reading)


def read_chunks(
    path: str | os.PathLike[str],
    columns: Sequence[str] | None,
    options: ReadOptions,
    chunk_bytes: int,
    types: Mapping[str, str] | None = None,
    hints: Mapping[str, Any] | None = None,
) -> Generator[DataTable, None, None]:
    """A file as tables of about `chunk_bytes`, which share their notes and conventions.

    There is at least one, perhaps empty. A workbook or a libsvm file comes whole.
    """
    reading = Reading(options, types or {}, hints or {})
    for table in _read(Path(path), columns, max(chunk_bytes, 1), reading):
        if columns is not None:
            for name in columns:
                table.require(name, source_name(Path(path)))
            table.names = list(columns)
        yield table


def column_names(path: str | os.PathLike[str], options: ReadOptions = NO_OPTIONS) -> list[str]:
    with closing(read_chunks(path, None, options, _HEAD_BYTES)) as chunks:
        return list(next(chunks).names)


def estimated_bytes(paths: Sequence[Path], columns: Sequence[str] | None = None) -> int:
    """Roughly the memory that reading the files whole takes. Pipes count as nothing."""
    total = 0
    for path in filter(Path.is_file, map(Path, paths)):
        with open_bytes(path) as stream:
            if peek(stream, 4) == _PARQUET:
                from lineal.sources.tables.polars_frames import parquet_row_bytes, scan_parquet

                scan, rows = scan_parquet(_parquet_file(path, stream), source_name(path))
                total += rows * parquet_row_bytes(scan, columns, source_name(path))
            else:  # The text is held beside the cells parsed from it.
                total += 3 * path.stat().st_size * (_GZIP_RATIO if hasattr(stream, "packed") else 1)
    return total


def _read(
    path: Path, columns: Sequence[str] | None, chunk_bytes: int | None, reading: Reading
) -> Iterator[DataTable]:
    """The format is told by the contents, since names often lie and pipes have none."""
    source = source_name(path)
    with open_bytes(path) as stream:
        head = peek(stream, _HEAD_BYTES)
        if head.startswith(b"PK\x03\x04"):
            from lineal.sources.tables.workbook import read_workbook

            yield read_workbook(stream.read(), source, reading)
            return
        if head.startswith(b"\xd0\xcf\x11\xe0"):
            raise LinealError(f"{source} is an old or encrypted workbook. Save it as xlsx or CSV.")
        reading.options.forbid(f"{source}, which is not a workbook", "sheet")
        if head.startswith(_PARQUET):
            yield from _read_parquet(
                _parquet_file(path, stream), source, columns, chunk_bytes, reading
            )
        elif reading.options.separator is None and is_libsvm(head):
            yield LibsvmTable(stream.read(), source, reading)
        else:
            from lineal.sources.tables.delimited import read_delimited
            from lineal.sources.tables.text import read_blocks

            yield from read_delimited(
                read_blocks(stream, chunk_bytes, source, reading), source, reading
            )


def _parquet_file(path: Path, stream: BinaryIO) -> Path | bytes:
    on_disk = path != STDIN and path.is_file() and not hasattr(stream, "packed")
    return path.absolute() if on_disk else stream.read()


def _read_parquet(
    file: Path | bytes,
    source: str,
    columns: Sequence[str] | None,
    chunk_bytes: int | None,
    reading: Reading,
) -> Iterator[DataTable]:
    from lineal.sources.tables.polars_frames import ParquetTable, parquet_row_bytes, scan_parquet

    reading.options.forbid("a Parquet file", *_LAYOUT_OPTIONS)
    scan, rows = scan_parquet(file, source)
    step = max(chunk_bytes // parquet_row_bytes(scan, columns, source) if chunk_bytes else rows, 1)
    for start in range(0, max(rows, 1), step):
        yield ParquetTable(scan, range(start, min(start + step, rows)), source, reading)
