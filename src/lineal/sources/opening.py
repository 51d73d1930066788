"""The user's data as chunks of table, however large it is and wherever it lives."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from lineal.sources.chunks import Chunks, Held
from lineal.sources.tables import DataTable, ReadOptions, open_table


class Data(ABC):
    """Data whose column names are known, and whose rows have perhaps not been read yet."""

    names: Sequence[str]

    @abstractmethod
    def tables(self, columns: Sequence[str]) -> Chunks[DataTable]:
        """The rows, with at least these columns."""


class HeldData(Data):
    def __init__(self, table: DataTable) -> None:
        self.names, self.table = table.names, table

    def tables(self, columns: Sequence[str]) -> Chunks[DataTable]:
        for name in columns:
            self.table.require(name)
        self.table.prefetch(columns)
        return Held(self.table)


@contextmanager
def open_data(
    data: Any,
    options: ReadOptions,
    types: Mapping[str, str] | None = None,
    hints: Mapping[str, Any] | None = None,
    memory: int | None = None,
    scheduler: str | None = None,
) -> Iterator[Data]:
    """`types` and `hints` are those of `open_table`. `memory` is a limit in bytes."""
    yield HeldData(open_table(data, options, types, hints))
