"""Nonlinear least squares: minimise Σ weight · (y − mean(coef))², with exact derivatives J.

The QR factor of [residual, J] holds all that a step needs, in one row more than there are
parameters, so the rows are read in pieces and the trust region works on that small triangle.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lineal.formula import NonlinearFormula, Table
from lineal.runtime import progress
from lineal.runtime.arrays import Floats, Integers, Mask
from lineal.runtime.threads import parallel_map, ranges
from lineal.solvers.linalg import triangle

_PIECE_ROWS = 16_384
_LEAST_SINGULAR = 1e-12  # Of J with columns of unit length. Anything less is rounding.


class Tangent:
    """Residuals and derivatives at `coef`, turned so that all residuals but the first are 0."""

    def __init__(self, coef: Floats, factor: Floats) -> None:
        self.coef, self.residual, self.jacobian = coef, factor[:, 0], factor[:, 1:]
        self.lengths = np.linalg.norm(self.jacobian, axis=0)
        self.squares = float(self.residual @ self.residual)
        if not math.isfinite(self.squares + self.lengths.sum()):
            self.squares = math.inf

    @cached_property
    def _singular(self) -> tuple[Floats, Floats, Floats]:
        left, values, right = np.linalg.svd(self.jacobian / self.units, full_matrices=False)
        rank = np.count_nonzero(values > _LEAST_SINGULAR)
        return left[:, :rank], values[:rank], right[:rank]

    @property
    def units(self) -> Floats:
        return np.where(self.lengths > 0, self.lengths, 1.0)

    @property
    def rank(self) -> int:
        return len(self._singular[1])

    @property
    def undetermined(self) -> Mask:
        """The parameters that can move without changing the fit."""
        return (self._singular[2] ** 2).sum(axis=0) < 1 - 1e-10

    @property
    def gain(self) -> float:
        """What a Gauss-Newton step would take from the sum of squares."""
        return float(np.sum((self.residual @ self._singular[0]) ** 2))

    def step(self) -> Floats:
        left, values, right = self._singular
        return (self.residual @ left / values) @ right / self.units


class Rows(NamedTuple):
    table: Table
    y: Floats
    weight: Floats

    def take(self, rows: Integers) -> "Rows":
        return Rows(self.table.take(rows), self.y[rows], self.weight[rows])


class Curve:
    """A formula and the rows to fit it to. Use under np.errstate(all="ignore")."""

    def __init__(self, formula: NonlinearFormula, rows: Rows) -> None:
        self.formula, self.rows, self.count = formula, rows, len(rows.y)
        self.weight = float(rows.weight.sum())
        self.spread = float(rows.weight @ (rows.y - rows.weight @ rows.y / self.weight) ** 2)
        self._length = math.sqrt(rows.weight @ rows.y**2)
        parts = ranges(self.count, self.count // _PIECE_ROWS)
        self._pieces = [rows.take(np.arange(part.start, part.stop)) for part in parts]

    def weighted(self, coef: Floats, rows: Rows) -> Floats:
        """The residuals and then each derivative, as lines, times the roots of the weights."""
        value, jacobian = self.formula.value_and_jacobian(rows.table, coef)
        return np.vstack([rows.y - value, jacobian.T]) * np.sqrt(rows.weight)

    def at(self, coef: Floats) -> Tangent:
        parts = parallel_map(lambda rows: triangle(self.weighted(coef, rows).T), self._pieces)
        return Tangent(coef, parts[0] if len(parts) == 1 else triangle(np.vstack(parts)))

    def rounding(self, point: Tangent) -> float:
        """The sum of squares that the rounding of the response and the parameters can cause."""
        return float(1e-15 * (self._length + np.abs(point.coef) @ point.lengths)) ** 2

    def error(self, point: Tangent) -> float:
        """The length of the Gauss-Newton step that is still to go, in standard errors."""
        if point.gain <= self.rounding(point):
            return 0.0
        return math.sqrt(point.gain / point.squares * max(self.count - point.rank, 1))

    def is_stranded(self, point: Tangent, start: Tangent) -> bool:
        """Whether parameters have no effect here, though the formula gives them one elsewhere."""
        if point.rank == len(point.coef) or point.squares <= self.rounding(point):
            return False
        noise = np.random.default_rng(0).uniform(0.1, 0.3, len(point.coef))
        nearby = self.at(point.coef + noise * np.where(point.coef == 0, 1.0, point.coef))
        usual = max(other.rank for other in (start, nearby) if other.squares < math.inf)
        return point.rank < usual or not point.lengths.all()

    def is_optimum(self, point: Tangent, start: Tangent) -> bool:
        return self.error(point) <= 1e-3 and not self.is_stranded(point, start)


class Search(NamedTuple):
    """Where a search ended, and the coefficients and sum of squares after each of its steps."""

    end: Tangent
    path: list[tuple[Floats, float]]


def trust_region(curve: Curve, start: Tangent, evaluations: int) -> Search:
    """The first search that ends at an optimum no worse than those before it, or else the best."""
    best = None
    for units in _scalings(start):
        found = _search(curve, start, units, evaluations)
        if best is None or found.end.squares <= best.end.squares * (1 + 1e-9):
            best = found
            if curve.is_optimum(best.end, start):
                break
    assert best is not None
    return best


def from_sample(curve: Curve, start: Tangent, evaluations: int) -> Search | None:
    """Search a sample of many rows, and finish on all of them, if that leads to an optimum."""
    if curve.count < 4 * _PIECE_ROWS:
        return None
    chosen = np.random.default_rng(0).integers(curve.count, size=_PIECE_ROWS)
    sample = Curve(curve.formula, curve.rows.take(chosen))
    rough, path = trust_region(sample, sample.at(start.coef), min(evaluations, 200))
    point = curve.at(rough.coef)
    # A sample leaves about √(rows / its rows) standard errors to go in each parameter.
    expected = len(start.coef) * curve.count / _PIECE_ROWS
    if not point.squares < start.squares or curve.error(point) ** 2 > 20 * expected:
        return None
    found = _finish(curve, Search(point, path), evaluations, 1e-4)
    return found if curve.is_optimum(found.end, start) else None


def _scalings(start: Tangent) -> Iterator[Floats | str]:
    """Shapes of the trust region. A long first step along a weak parameter can strand it."""
    fallback = np.where(start.lengths > 0, math.sqrt(start.squares) / start.units, 0.0)
    yield np.where(start.coef != 0, np.abs(start.coef), np.where(fallback > 0, fallback, 1.0))
    yield "jac"
    yield np.ones(len(start.coef))


def _search(curve: Curve, start: Tangent, units: Floats | str, evaluations: int) -> Search:
    from scipy.optimize import least_squares

    trial = point = start
    path: list[tuple[Floats, float]] = []
    size = math.sqrt(start.squares) or 1.0  # SciPy's thresholds are absolute.

    def residual(coef: Floats) -> Floats:
        nonlocal trial
        trial = start if np.array_equal(coef, start.coef) else curve.at(coef.copy())
        return (
            trial.residual / size
            if trial.squares < math.inf
            else np.full_like(start.residual, np.inf)
        )

    def jacobian(_: Floats) -> Floats:  # It is asked for only where a trial has just been accepted.
        nonlocal point
        if (point := trial) is not start:
            _note(path, point)
        return -point.jacobian / size

    if curve.error(start) > 0:
        stops = {"ftol": 1e-13, "xtol": 1e-15, "gtol": 1e-15, "max_nfev": evaluations + 1}
        least_squares(residual, start.coef, jacobian, x_scale=units, **stops)
    return _finish(curve, Search(point, path), evaluations, 0.0)


def _finish(curve: Curve, search: Search, evaluations: int, enough: float) -> Search:
    """Gauss-Newton steps, whose gain still falls when the sum of squares is flat to rounding."""
    point, path = search
    while len(path) < evaluations and curve.error(point) > enough:
        trial = curve.at(point.coef + point.step())
        noise = 1e-12 * point.squares + 2 * math.sqrt(point.squares * curve.rounding(point))
        if not (trial.squares <= point.squares + noise and trial.gain < 0.95 * point.gain):
            break
        _note(path, point := trial)
    return Search(point, path)


def _note(path: list[tuple[Floats, float]], point: Tangent) -> None:
    path.append((point.coef, point.squares))
    progress.report("Fitting, step", len(path))
