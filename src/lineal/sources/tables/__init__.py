"""Tables from files and data frames, read as they come, and the writing of scored rows."""

from lineal.sources.tables.opening import estimated_bytes, is_dask, open_table
from lineal.sources.tables.options import ReadOptions
from lineal.sources.tables.paths import expand_paths
from lineal.sources.tables.table import DataTable
from lineal.sources.tables.writing import write_tables

__all__ = [
    "DataTable",
    "ReadOptions",
    "estimated_bytes",
    "expand_paths",
    "is_dask",
    "open_table",
    "write_tables",
]
