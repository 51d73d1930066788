"""A design taken column by column, for solvers that work on a few columns of many."""

from functools import cached_property
from typing import Any

import numpy as np

from lineal.design.basis import Basis
from lineal.design.matrix import PIECE_CELLS, Design
from lineal.runtime.arrays import Floats, Integers
from lineal.runtime.threads import parallel_map, ranges

_FREE_BYTES = 1 << 24  # A copy this small is nobody's concern.


class Columns:
    def __init__(self, design: Design) -> None:
        self.design = design

    @cached_property
    def _scattered(self) -> Any:
        return self.design.scattered.tocsr().tocsc()

    def extract(self, columns: Integers) -> Design:
        """Some columns, stored on their own unless that would copy much of a large array."""
        design, slots = self.design, self.design.slots[columns]
        dense, ones = design.dense, design.ones
        numeric, spread = slots < ones, slots > ones
        size = int(numeric.sum()) * design.rows * dense.itemsize
        if size <= max(dense.nbytes // 5, _FREE_BYTES) or ones > design.rows:
            dense, ones = _take_columns(dense, slots[numeric]), int(numeric.sum())
            places = np.where(numeric, np.cumsum(numeric) - 1, ones)
        else:
            places = np.minimum(slots, ones)
        if not spread.any():
            return Design(dense, None, places)
        scattered = self._scattered[:, slots[spread] - design.ones - 1].tocsr()
        return Design(dense, scattered, places + spread * np.cumsum(spread))

    def products(self, values: Floats) -> Floats:
        """values @ X, with the threads sharing out the columns."""
        design = self.design
        if design.scattered is not None or design.dense.dtype != float:
            return design.rmatvec(values)
        stored = np.empty((len(values), design.ones + 1))
        stored[:, -1] = values.sum(axis=1)
        parts = ranges(design.ones, min(design.dense.size // PIECE_CELLS, design.ones // 200))
        parallel_map(lambda j: np.matmul(values, design.dense[:, j], out=stored[:, j]), parts)
        return stored.take(design.slots, axis=1)


def compressed(design: Design, basis: Basis) -> tuple[Integers, Integers, Integers, Floats]:
    """Z as (starts, stops, rows, values), where column j has the entries starts[j]:stops[j]."""
    numeric = np.flatnonzero(design.slots <= design.ones)
    size = len(numeric) * design.rows
    edges = np.arange(len(numeric) + 1) * design.rows
    if design.scattered is not None:
        scattered = design.scattered.tocsr().tocsc()
        edges = np.concatenate([edges[:-1], scattered.indptr.astype(np.int64) + size])
    rows, values = np.empty(edges[-1], np.uint32), np.empty(edges[-1])
    if design.scattered is not None:
        rows[size:], values[size:] = scattered.indices, scattered.data
    rows[:size].reshape(-1, design.rows)[:] = np.arange(design.rows)
    dense = Design(design.dense, None, design.slots[numeric])
    for piece in dense.pieces():
        written = (dense.take(piece).toarray() - basis.shift[numeric]) / basis.scale[numeric]
        values[:size].reshape(-1, design.rows)[:, piece] = written.T
    places = design.slots - design.ones - 1 + len(numeric)
    places[numeric] = np.arange(len(numeric))
    return edges[places].astype(np.uint64), edges[places + 1].astype(np.uint64), rows, values


def _take_columns(dense: np.ndarray, columns: Integers) -> np.ndarray:
    return dense.take(columns, axis=1) if dense.flags.c_contiguous else dense[:, columns]
