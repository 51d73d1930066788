"""Polynomial and spline bases. Each gives its columns, and their slopes, as rows of an array."""

from dataclasses import dataclass

import numpy as np

from lineal.runtime.arrays import Floats


@dataclass(frozen=True)
class Powers:
    degree: int

    @property
    def fields(self) -> range:
        return range(self.degree)

    def values(self, x: Floats) -> Floats:
        return np.array([np.power(x, k + 1) for k in self.fields])

    def slopes(self, x: Floats) -> Floats:
        return np.array([(k + 1) * np.power(x, k) for k in self.fields])


@dataclass(frozen=True)
class Polynomial:
    """Orthonormal: p₀ = 1 / norms₀, and normsₖ₊₁ pₖ₊₁ = (x − center − shiftsₖ) pₖ − normsₖ pₖ₋₁."""

    center: float
    shifts: tuple[float, ...]
    norms: tuple[float, ...]

    @property
    def fields(self) -> range:
        return range(1, len(self.norms))

    def values(self, x: Floats) -> Floats:
        return self._recur(x, 1 / self.norms[0], None)[2:]

    def slopes(self, x: Floats) -> Floats:
        return self._recur(x, 0.0, self._recur(x, 1 / self.norms[0], None))[2:]

    def _recur(self, x: Floats, first: float, added: Floats | None) -> Floats:
        p = np.zeros((len(self.norms) + 1, len(x)))
        p[1], centered = first, x - self.center
        for k, shift in enumerate(self.shifts):
            step = (centered - shift) * p[k + 1] - self.norms[k] * p[k]
            p[k + 2] = (step if added is None else step + added[k + 1]) / self.norms[k + 1]
        return p


@dataclass(frozen=True)
class Spline:
    """B-splines on `knots`, bounds included. Past the bounds the end pieces continue."""

    knots: tuple[float, ...]
    degree: int
    intercept: bool

    @property
    def fields(self) -> range:
        return range(not self.intercept, len(self.knots) + self.degree - 1)

    def values(self, x: Floats) -> Floats:
        return self._basis(x, slopes=False)

    def slopes(self, x: Floats) -> Floats:
        return self._basis(x, slopes=True)

    def _basis(self, x: Floats, slopes: bool) -> Floats:
        t = np.array(self.knots[:1] * self.degree + self.knots + self.knots[-1:] * self.degree)
        wide = np.flatnonzero(t[1:] > t[:-1])
        basis = np.zeros((self.fields.stop, len(x)))
        for start in range(0, len(x), _SLICE):
            part = x[start : start + _SLICE]
            span = wide[np.searchsorted(t[wide[1:]], part, side="right")]
            rows = np.arange(start, start + len(part))
            for k, values in enumerate(self._nonzero(part, t, span, slopes)):
                basis[span + (k - self.degree), rows] = values
        return basis[self.fields.start :]

    def _nonzero(self, x: Floats, t: Floats, span: np.ndarray, slopes: bool) -> list[Floats]:
        """The degree + 1 splines that are not zero at each x, by de Boor's recurrence."""
        near = {k: t[span + k] for k in range(1 - self.degree, self.degree + 1)}
        splines = [np.full(len(x), 0.0 if slopes and not self.degree else 1.0)]
        for d in range(1, self.degree + 1):
            raised = [np.zeros(len(x))]
            for k, spline in enumerate(splines):
                low, high = near[k + 1 - d], near[k + 1]
                share = spline / (high - low)
                falling, rising = (-d, d) if slopes and d == self.degree else (high - x, x - low)
                raised[k] += share * falling
                raised.append(share * rising)
            splines = raised
        return splines


_SLICE = 1 << 13  # Rows whose temporaries stay in cache.
Basis = Powers | Polynomial | Spline
