"""Tables from files and data frames, read as they come, and the writing of scored rows."""

from lineal.sources.tables.opening import column_names, estimated_bytes, open_table, read_chunks
from lineal.sources.tables.options import ReadOptions
from lineal.sources.tables.paths import expand_paths
from lineal.sources.tables.table import DataTable
from lineal.sources.tables.writing import write_tables

__all__ = [
    "DataTable",
    "ReadOptions",
    "column_names",
    "estimated_bytes",
    "expand_paths",
    "open_table",
    "read_chunks",
    "write_tables",
]
