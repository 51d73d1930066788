"""Rows that are in memory together."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lineal.design import matrix
from lineal.design.matrix import Design
from lineal.runtime.arrays import Floats, Integers


class Batch(NamedTuple):
    """y is a number, or a class counted from 0. `cluster` numbers each row's group from 0."""

    design: Design
    y: Floats
    weight: Floats | None = None
    offset: Floats | None = None
    cluster: Integers | None = None

    @property
    def rows(self) -> int:
        return len(self.y)

    def take(self, rows: Integers | slice) -> "Batch":
        vectors = [None if vector is None else vector[rows] for vector in self[1:]]
        return Batch(self.design.take(rows), *vectors)  # type: ignore[arg-type]

    def pieces(self, width: float | None = None) -> list["Batch"]:
        ranges = self.design.pieces(width)
        return [self] if len(ranges) == 1 else [self.take(rows) for rows in ranges]

    def weights(self) -> Floats:
        return np.ones(self.rows) if self.weight is None else self.weight

    def scores(self, coef: Floats) -> Floats:
        """eta, with a line per score, from coefficients in the user's units."""
        eta = self.design.matvec(coef)
        return eta if self.offset is None else eta + self.offset


def concatenate(batches: Sequence[Batch]) -> Batch:
    designs, *fields = zip(*batches, strict=True)
    vectors = [None if parts[0] is None else np.concatenate(parts) for parts in fields]
    return Batch(matrix.concatenate(designs), *vectors)  # type: ignore[arg-type]
