"""Compiled verbs on a tile: a few dozen rows of a design, held in cache.

A tile's dense part is shifted and scaled into a float64 buffer, whatever its type and order, so
that everything after `load` is written once. Its scattered part is read where it lies.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload

from lineal.design.matrix import Design
from lineal.runtime import simd
from lineal.runtime.arrays import Floats, Integers
from lineal.runtime.portable import portable, subroutine
from lineal.runtime.simd import LANES


class CodedRows(NamedTuple):
    slots: Integers


class ScaledCodedRows(NamedTuple):
    slots: Integers
    values: Floats


class CompressedRows(NamedTuple):
    slots: Integers
    values: Floats
    starts: Integers


def scattered_rows(design: Design) -> Any:
    """The scattered part as kernels take it, or None. Unsigned slots need no test for a sign."""
    part = design.scattered
    if part is None:
        return None
    if not design.has_codes:
        slots = part.indices.view(f"u{part.indices.itemsize}")
        return CompressedRows(frozen(slots), frozen(part.data), frozen(part.indptr))
    if part.values is None:
        return CodedRows(frozen(part.slots))
    return ScaledCodedRows(frozen(part.slots), frozen(part.values))


def frozen(array: np.ndarray) -> np.ndarray:
    """A contiguous read-only view. Numba would compile again for each other kind of array."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def padded(*shape: int) -> Floats:
    """Zeros whose rows are whole vectors and start on a cache line."""
    shape = (*shape[:-1], -(-shape[-1] // LANES) * LANES)
    size = 1
    for length in shape:
        size *= length
    memory = np.zeros(size + 8)
    start = -memory.__array_interface__["data"][0] % 64 // 8
    return memory[start : start + size].reshape(shape)


def span(rows: Any, i: int) -> tuple[int, int]:
    """The range of k over which `entry` gives the scattered entries of row i."""
    return _SPANS[type(rows)](rows, i)


def entry(rows: Any, i: int, k: int) -> tuple[int, float]:
    """The slot and value of one scattered entry."""
    return _ENTRIES[type(rows)](rows, i, k)


def _compressed_span(rows: Any, i: int) -> Any:
    return np.uint64(rows.starts[i]), np.uint64(rows.starts[i + 1])


def _coded_span(rows: Any, i: int) -> Any:
    return np.uint64(0), np.uint64(len(rows.slots))


_SPANS: dict[type, Any] = {
    CodedRows: _coded_span,
    ScaledCodedRows: _coded_span,
    CompressedRows: _compressed_span,
}
_ENTRIES: dict[type, Any] = {
    CodedRows: lambda rows, i, k: (rows.slots[k, np.uint64(i)], 1.0),
    ScaledCodedRows: lambda rows, i, k: (rows.slots[k, np.uint64(i)], rows.values[k, np.uint64(i)]),
    CompressedRows: lambda rows, i, k: (rows.slots[k], rows.values[k]),
}
_INLINED = {"jit_options": {"forceinline": True, "_nrt": False}, "strict": False}


@overload(span, **_INLINED)
def _pick_span(rows: types.Type, i: types.Type) -> Any:
    return _SPANS[rows.instance_class]


@overload(entry, **_INLINED)
def _pick_entry(rows: types.Type, i: types.Type, k: types.Type) -> Any:
    return _ENTRIES[rows.instance_class]


@subroutine
def load(tile: Floats, X: Any, first: int, count: int, shift: Floats, factor: Floats) -> None:
    """Fill the tile with `count` rows of X, shifted and scaled, and fetch the next tile's."""
    rows, columns = count - count % LANES, X.shape[1] - X.shape[1] % LANES
    if X.strides[1] == X.itemsize and columns:
        for r in range(rows):
            simd.copy_row(tile, r, X, first + r, shift, factor, len(tile))
        columns = X.shape[1]
    elif X.strides[0] == X.itemsize:
        for j in range(0, columns, LANES):
            for r in range(0, rows, LANES):
                simd.copy_columns(tile, r, X, first + r, j, shift, factor, len(tile))
    else:
        columns = 0
    for j in range(0 if rows < count else columns, X.shape[1]):
        for r in range(rows if j < columns else 0, count):
            tile[np.uint64(r), j] = (X[np.uint64(first + r), j] - shift[j]) * factor[j]


@subroutine
def start_scores(eta: Floats, offset: Floats) -> None:
    """Set every score to the offset, or to zero if that is empty."""
    clear(eta)
    for score in range(len(eta)):
        for r in range(len(offset)):
            eta[score, r] = offset[r]


@subroutine
def add_scattered_scores(
    eta: Floats, rows: Any, first: int, count: int, coef: Floats, scratch: Floats
) -> None:
    """eta[:, r] += Σ value · coef[slot] over the entries of each row."""
    for r in range(count):
        start, stop = span(rows, first + r)
        if len(eta) == 1:
            total, flat = 0.0, coef.T[0]
            for k in range(start, stop):
                slot, value = entry(rows, first + r, k)
                total += value * flat[slot]
            eta[0, r] += total
            continue
        clear(scratch)
        for k in range(start, stop):
            slot, value = entry(rows, first + r, k)
            simd.add_scaled_row(scratch, 0, value, coef, slot)
        for score in range(len(eta)):
            eta[score, r] += scratch[0, score]


@subroutine
def add_scattered_sums(
    sums: Floats, rows: Any, first: int, count: int, factors: Floats, squared: bool, scratch: Floats
) -> None:
    """sums[slot] += value · factors[:, r] over the entries of each row, or the same of value²."""
    for r in range(count):
        start, stop = span(rows, first + r)
        if len(factors) == 1:
            factor, flat = factors[0, r], sums.T[0]
            for k in range(start, stop):
                slot, value = entry(rows, first + r, k)
                flat[slot] += factor * (value * value if squared else value)
            continue
        for score in range(len(factors)):
            scratch[0, score] = factors[score, r]
        for k in range(start, stop):
            slot, value = entry(rows, first + r, k)
            simd.add_scaled_row(sums, slot, value * value if squared else value, scratch, 0)


@subroutine
def add_scattered_gram(
    gram: Floats, cross: Floats, rows: Any, first: int, count: int, weight: Floats, weighted: Floats
) -> None:
    """Add each pair of a row's entries to `gram`, and each entry's dense row to `cross`.

    A row's slots ascend, so only the lower triangle of `gram` is touched.
    """
    for r in range(count):
        start, stop = span(rows, first + r)
        for k in range(start, stop):
            slot, value = entry(rows, first + r, k)
            simd.add_scaled_row(cross, slot, value, weighted, r)
            line, factor = gram[slot], weight[r] * value
            for other in range(start, k + np.uint64(1)):
                other_slot, other_value = entry(rows, first + r, other)
                line[other_slot] += factor * other_value


def assemble_gram(
    gram: Floats, slots: Integers, ones: int, dense: Floats, cross: Floats, scattered: Floats
) -> None:
    """The symmetric Gram matrix by column, from the lower triangles of its stored parts."""
    for i in range(len(slots)):
        for j in range(len(slots)):
            high, low = max(slots[i], slots[j]), min(slots[i], slots[j])
            if high <= ones:
                gram[i, j] = dense[high, low]
            elif low <= ones:
                gram[i, j] = cross[high - ones - 1, low]
            else:
                gram[i, j] = scattered[high - ones - 1, low - ones - 1]


@subroutine
def weigh(weighted: Floats, tile: Floats, weight: Floats, count: int) -> None:
    for r in range(count):
        simd.set_scaled_row(weighted, r, weight[r], tile, r)


@subroutine
def square(squared: Floats, tile: Floats, count: int) -> None:
    for r in range(count):
        for j in range(tile.shape[1]):
            squared[r, j] = tile[r, j] * tile[r, j]


@portable
def clear(matrix: Floats) -> None:
    for i in range(matrix.shape[0]):
        for j in range(matrix.shape[1]):
            matrix[i, j] = 0.0
