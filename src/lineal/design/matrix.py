"""The design matrix: a dense part and a scattered part, neither ever copied into the other."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from lineal.design.blocks import Block, Categorical, Numeric
from lineal.runtime.arrays import Floats, Integers
from lineal.runtime.threads import parallel_map, ranges, serial_blas

PIECE_CELLS = 1 << 18  # Rows are handled in pieces of about this size, which stay in cache.


class Codes(NamedTuple):
    """Categorical blocks. Row i holds values[k, i], or 1, in slot slots[k, i] for each block k."""

    slots: Integers
    values: Floats | None
    width: int

    def take(self, rows: Integers | slice) -> "Codes":
        values = None if self.values is None else self.values[:, rows]
        return Codes(self.slots[:, rows], values, self.width)

    def tocsr(self) -> Any:
        from scipy.sparse import csr_array

        blocks, rows = self.slots.shape
        values = np.ones(blocks * rows) if self.values is None else self.values.T.ravel()
        starts = np.arange(rows + 1) * blocks
        return csr_array((values, self.slots.T.ravel(), starts), shape=(rows, self.width))

    def toarray(self) -> Floats:
        full = np.zeros((self.slots.shape[1], self.width))
        full[np.arange(len(full)), self.slots] = 1.0 if self.values is None else self.values
        return full

    def matvec(self, coef: Floats) -> Floats:
        if len(coef) > 8:
            return (self.tocsr() @ coef.T).T
        total = np.zeros((len(coef), self.slots.shape[1]))
        for k, slots in enumerate(self.slots):
            picked = coef.take(slots, axis=1)
            total += picked if self.values is None else picked * self.values[k]
        return total

    def rmatvec(self, values: Floats) -> Floats:
        total = np.zeros((len(values), self.width))
        for k, slots in enumerate(self.slots):
            for line, weights in zip(total, values, strict=True):
                scaled = weights if self.values is None else weights * self.values[k]
                line += np.bincount(slots, scaled, self.width)
        return total


@dataclass(frozen=True)
class Design:
    """Rows by columns, stored in slots: the dense columns, a column of ones, the scattered ones.

    `scattered` is Codes, a CSR matrix or None. `slots[j]` says where column j is stored, so a
    column is dropped without touching the rows. The intercept, if there is one, is column 0.
    """

    dense: np.ndarray
    scattered: Any
    slots: Integers

    @staticmethod
    def from_array(X: Any, intercept: bool = True) -> "Design":
        """Wrap a two-dimensional array of any real type and order, or a SciPy sparse matrix."""
        rows, columns = X.shape
        if isinstance(X, np.ndarray):
            return Design(_as_numbers(X), None, np.arange(-intercept, columns) % (columns + 1))
        return Design(np.empty((rows, 0)), _as_csr(X), np.arange(1 - intercept, columns + 1))

    @staticmethod
    def constant(rows: int) -> "Design":
        """The intercept alone."""
        return Design(np.empty((rows, 0)), None, np.zeros(1, np.intp))

    @staticmethod
    def from_blocks(blocks: Sequence[Block], rows: int, columns: int, intercept: bool) -> "Design":
        """Assemble encoded terms. A column that no block covers is zero."""
        numeric = [block for block in blocks if isinstance(block, Numeric)]
        categorical = [_compact(block) for block in blocks if isinstance(block, Categorical)]
        starts = np.cumsum([0] + [len(block.columns) for block in categorical])
        slots = np.full(columns + 1, -1)  # Codes with no column write to the spare last entry.
        slots[: int(intercept)] = len(numeric)
        slots[[block.column for block in numeric]] = np.arange(len(numeric))
        for block, start in zip(categorical, starts, strict=False):
            slots[block.columns] = len(numeric) + 1 + start + np.arange(len(block.columns))
        empty = np.flatnonzero(slots[:-1] < 0)
        slots[empty] = len(numeric) + 1 + starts[-1] + np.arange(len(empty))
        dense, codes = _gather(numeric, categorical, starts, rows, int(starts[-1]) + len(empty))
        return Design(dense, codes if codes.width else None, slots[:-1])

    @property
    def rows(self) -> int:
        return len(self.dense)

    @property
    def columns(self) -> int:
        return len(self.slots)

    @property
    def ones(self) -> int:
        """The slot of the column of ones, which is also the number of dense columns."""
        return int(self.dense.shape[1])

    @property
    def intercept(self) -> bool:
        return self.columns > 0 and bool(self.slots[0] == self.ones)

    @property
    def scattered_width(self) -> int:
        if self.scattered is None:
            return 0
        return int(self.scattered.width if self.has_codes else self.scattered.shape[1])

    @property
    def has_codes(self) -> bool:
        return isinstance(self.scattered, Codes)

    @cached_property
    def entries_per_row(self) -> float:
        """The mean number of scattered entries in a row."""
        if self.scattered is None:
            return 0.0
        return (
            len(self.scattered.slots) if self.has_codes else self.scattered.nnz / max(self.rows, 1)
        )

    def take(self, rows: Integers | slice) -> "Design":
        """Some of the rows. A slice of a dense or categorical design is a view."""
        scattered = self.scattered
        if scattered is not None:
            scattered = scattered.take(rows) if self.has_codes else scattered[rows]
        if isinstance(rows, slice) or not self.dense.flags.f_contiguous:
            return Design(self.dense[rows], scattered, self.slots)
        return Design(self.dense.T.take(rows, axis=1).T, scattered, self.slots)

    def select(self, columns: Integers) -> "Design":
        """Some of the columns, without a copy."""
        return replace(self, slots=self.slots[columns])

    def pieces(self, width: float | None = None) -> list[slice]:
        """Ranges of rows that stay in cache when each row takes `width` numbers."""
        width = self.ones + self.entries_per_row + 4 if width is None else width
        return ranges(self.rows, -int(-self.rows // max(PIECE_CELLS // max(width, 1), 64)))

    def to_slots(self, values: Floats, fill: float = 0.0) -> Floats:
        """Spread the last axis from columns over slots."""
        spread = np.full((*values.shape[:-1], self.ones + 1 + self.scattered_width), fill)
        spread[..., self.slots] = values
        return spread

    def toarray(self) -> Floats:
        """Every column written out in float64, column-major. Meant for few rows."""
        stored = np.empty((self.ones + 1 + self.scattered_width, self.rows))
        stored[: self.ones], stored[self.ones] = self.dense.T, 1.0
        if self.scattered is not None:
            stored[self.ones + 1 :] = self.scattered.toarray().T
        return stored[self.slots].T

    def tocsr(self) -> Any:
        from scipy.sparse import csr_array, hstack

        parts = [csr_array(np.column_stack([self.dense, np.ones(self.rows)]))]
        if self.scattered is not None:
            parts.append(self.scattered.tocsr())
        return hstack(parts, format="csr")[:, self.slots]

    def matvec(self, coef: Floats) -> Floats:
        """coef @ Xᵀ, for coef with a row per score."""
        spread = self.to_slots(coef)
        if self.scattered is not None and not self.has_codes:
            return self._dense_matvec(spread) + (self.scattered @ spread[:, self.ones + 1 :].T).T
        if len(pieces := self.pieces()) == 1:
            return self._stored_matvec(spread)
        eta = np.empty((len(coef), self.rows))

        def fill(rows: slice) -> None:
            eta[:, rows] = self.take(rows)._stored_matvec(spread)

        with serial_blas():
            parallel_map(fill, pieces)
        return eta

    def rmatvec(self, values: Floats) -> Floats:
        """values @ X, for values with a line per score."""
        parts = [sum(values[:, rows] @ self.dense[rows] for rows in self.pieces())]
        parts.append(values.sum(axis=1, keepdims=True))
        if self.scattered is not None:
            parts.append(
                self.scattered.rmatvec(values) if self.has_codes else values @ self.scattered
            )
        return np.hstack(parts)[:, self.slots]

    def group_sums(self, values: Floats, group: Integers, groups: int) -> Any:
        """Σ values[i] · X[i] over the rows of each group, as a sparse matrix."""
        from scipy.sparse import csc_array, csr_array, hstack

        members = csc_array((values, group, np.arange(self.rows + 1)), shape=(groups, self.rows))
        if self.dense.flags.c_contiguous and self.dense.dtype == float:
            dense = members @ self.dense
        else:
            dense = np.reshape([members @ column for column in self.dense.T], (-1, groups)).T
        parts = [csr_array(np.column_stack([dense, members.sum(axis=1)]))]
        if self.scattered is not None:
            parts.append(members.tocsr() @ self.scattered.tocsr())
        return hstack(parts, format="csr")[:, self.slots]

    def squared_lengths(self, root: Floats) -> Floats:
        """‖x @ root‖² for each row x."""

        def of_piece(rows: slice) -> Floats:
            turned = self.take(rows).matvec(root.T)
            return np.einsum("ki,ki->i", turned, turned)

        return np.concatenate(parallel_map(of_piece, self.pieces(root.shape[1] / 4)))

    def _dense_matvec(self, spread: Floats) -> Floats:
        eta = spread[:, : self.ones] @ self.dense.astype(float, copy=False).T
        eta += spread[:, self.ones, None]
        return eta

    def _stored_matvec(self, spread: Floats) -> Floats:
        eta = self._dense_matvec(spread)
        if self.scattered is not None:
            eta += self.scattered.matvec(spread[:, self.ones + 1 :])
        return eta


def concatenate(designs: Sequence[Design]) -> Design:
    """The rows of several designs with the same columns."""
    first = designs[0]
    if len(designs) == 1:
        return first
    if all(np.array_equal(design.slots, first.slots) for design in designs):
        dense = np.concatenate([design.dense for design in designs])
        parts = [design.scattered for design in designs]
        if first.scattered is None:
            return Design(dense, None, first.slots)
        if first.has_codes:
            slots, values, widths = zip(*parts, strict=True)
            joined = None if values[0] is None else np.hstack(values)
            return Design(dense, Codes(np.hstack(slots), joined, max(widths)), first.slots)
    return _concatenate_unlike(designs)


def _concatenate_unlike(designs: Sequence[Design]) -> Design:
    """Each chunk of a table may number its levels in its own way, but shares the dense part."""
    from scipy.sparse import vstack

    first = designs[0]
    scattered = np.flatnonzero(first.slots > first.ones)
    slots = first.slots.copy()
    slots[scattered] = first.ones + 1 + np.arange(len(scattered))
    stacked = vstack([design.select(scattered).tocsr() for design in designs])
    return Design(np.concatenate([design.dense for design in designs]), _as_csr(stacked), slots)


def _as_numbers(X: np.ndarray) -> np.ndarray:
    if X.dtype.kind == "b":
        return X.view(np.uint8)
    supported = X.dtype.kind in "iu" or X.dtype in (np.float32, np.float64)
    return X if supported and X.dtype.isnative and X.flags.aligned else X.astype(np.float64)


def _as_csr(X: Any) -> Any:
    X = X.tocsr().astype(np.float64, copy=False)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def _compact(block: Categorical) -> Categorical:
    """Merge the codes that have no column, if there are enough of them to bloat the Hessian."""
    used = block.columns >= 0
    if len(used) <= 1.1 * used.sum() + 8:
        return block
    renumbered = np.where(used, np.cumsum(used), 0).astype(np.int32)
    columns = np.concatenate([[-1], block.columns[used]])
    return Categorical(renumbered[block.codes], columns, block.factor)


def _side_by_side(columns: list[Floats]) -> Floats | None:
    """Columns as one array without a copy, if they lie evenly in one, as a pandas frame's do."""
    if not columns or any(c.dtype != float or not c.flags.c_contiguous for c in columns):
        return None
    first = columns[0]
    if len(columns) == 1:
        return first[None]
    gaps = set(np.diff([column.__array_interface__["data"][0] for column in columns]).tolist())
    if first.base is None or any(c.base is not first.base for c in columns) or len(gaps) > 1:
        return None
    gap = gaps.pop()
    shape = len(columns), len(first)
    return as_strided(first, shape, (gap, 8), writeable=False) if gap >= first.nbytes else None


def _gather(
    numeric: list[Numeric], categorical: list[Categorical], starts: Integers, rows: int, width: int
) -> tuple[Floats, Codes]:
    view = _side_by_side([block.values for block in numeric]) if rows > 10_000 else None
    dense, copied = (np.empty((len(numeric), rows)), numeric) if view is None else (view, [])
    slots = np.empty((len(categorical), rows), np.uint16 if width < 1 << 16 else np.uint32)
    scaled = any(block.factor is not None for block in categorical)
    values = np.empty(slots.shape) if scaled else None

    def fill(part: slice) -> None:
        for j, column in enumerate(copied):
            dense[j, part] = column.values[part]
        for k, block in enumerate(categorical):
            slots[k, part] = block.codes[part]
            slots[k, part] += int(starts[k])
            if values is not None:
                values[k, part] = 1.0 if block.factor is None else block.factor[part]

    parallel_map(fill, ranges(rows, rows // PIECE_CELLS))
    return dense.T, Codes(slots, values, width)
