"""Coordinate descent on the quadratic model of a loss, for supports too large for a Hessian.

Each move is along a column less its weighted mean, which costs only that column's entries and
keeps the intercept optimal. Softmax takes one class at a time, and then tells the others.
"""

import math

import numpy as np

from lineal.design.columns import compressed
from lineal.objective.loss import Curvature
from lineal.objective.penalty import elastic_net
from lineal.objective.softmax import probabilities
from lineal.runtime.arrays import Floats, Integers
from lineal.runtime.portable import compiled
from lineal.solvers.penalised.steps import MOST_FACTORED, Hessian, Steps
from lineal.solvers.problem import Point, Problem

_HISTORY = 5  # Sweeps between extrapolations.


class Coordinates(Steps):
    """Steps for proximal Newton that form no Hessian, until sweeps have proved the dearer way."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.batch = problem, problem.source.example
        self.columns = compressed(self.batch.design, problem.basis)
        size, entries = math.prod(problem.shape), len(self.columns[3]) * problem.shape[0]
        direct = size**3 / 15 + entries**2 / self.batch.rows
        self.can_factor, self.stalled = size <= MOST_FACTORED, False
        rounds = direct / (_HISTORY * (entries + 30_000)) if self.can_factor else math.inf
        self.rounds = int(np.clip(rounds, 20, 200))

    def step(self, point: Point, l1: Floats, l2: Floats, value: float) -> tuple[Floats, bool]:
        if not self.stalled:
            target, solved = self._descend(point, l1, l2, value)
            self.stalled = self.can_factor and not solved
            return target, solved
        curved = self.problem.evaluate(point.coef, Curvature.OBSERVED)
        return Hessian(self.problem).step(curved, l1, l2, value)

    def _descend(self, point: Point, l1: Floats, l2: Floats, value: float) -> tuple[Floats, bool]:
        """Near the minimum of the model at a point, and whether it got as near as it meant to."""
        model = _Model(self, point, l1, l2)
        coef, moved = point.coef.copy(), np.zeros(model.slope.shape)
        enough = max(1e-3 * model.sweep(coef, moved, True), 1e-22 * value)
        for _ in range(self.rounds):
            history = [(coef.copy(), moved.copy())]
            for number in range(_HISTORY):
                violation = model.sweep(coef, moved, number == 0)
                if violation <= enough and (
                    number == 0 or model.sweep(coef, moved, True) <= enough
                ):
                    return coef, True
                history.append((coef.copy(), moved.copy()))
            coef, moved = min((coef, moved), _extrapolated(history), key=lambda x: model.value(*x))
        return coef, False


class _Model:
    """The loss to second order about a point. `moved` is the change of the scores since then."""

    def __init__(self, owner: Coordinates, point: Point, l1: Floats, l2: Floats) -> None:
        batch, problem = owner.batch, owner.problem
        eta = batch.scores(problem.basis.to_user(point.coef))
        with np.errstate(all="ignore"):
            _, self.slope, bend = problem.loss.terms(batch.y, eta, batch.weight, Curvature.BLOCKS)
        self.bend = np.maximum(bend, 1e-9 * bend.mean() + 1e-300)
        self.p = probabilities(eta) if len(eta) > 1 else None
        self.columns, self.l1, self.l2, self.weight = owner.columns, l1[0], l2[0], batch.weights()
        self.first, self.random = int(batch.design.intercept), np.random.default_rng(0)
        self.dense = batch.design.ones > batch.design.entries_per_row
        self.moments = np.empty((len(eta), 2, problem.basis.size))
        for line, moments in zip(self.bend, self.moments, strict=True):
            compiled(_moments)(*self.columns, line, line.sum(), self.first, *moments)

    def sweep(self, coef: Floats, moved: Floats, zeros_too: bool) -> float:
        """Update both in place. Returns Σ violation² / curvature, as met on the way."""
        violation, p = 0.0, self.p
        shared = None if p is None else np.einsum("ki,ki->i", p, moved)
        for k, bend in enumerate(self.bend):
            before = self.slope[k] + bend * moved[k]
            if p is not None:
                shared -= p[k] * moved[k]
                before -= self.weight * p[k] * shared
            slope, penalty = before.copy(), (self.l1, self.l2)
            order = self.first + np.flatnonzero((coef[k, self.first :] != 0) | zeros_too)
            if self.dense:  # Dense columns share factors, on which any fixed order crawls.
                self.random.shuffle(order)
            violation += compiled(_sweep)(
                *self.columns, bend, *self.moments[k], *penalty, self.first, order, coef[k], slope
            )
            moved[k] += (slope - before) / bend
            if p is not None:
                shared += p[k] * moved[k]
        return violation

    def value(self, coef: Floats, moved: Floats) -> float:
        pull = self.bend * moved
        if self.p is not None:
            shares = self.p * moved
            pull -= self.weight * self.p * (shares.sum(axis=0) - shares)
        return float(np.vdot(moved, self.slope + pull / 2)) + elastic_net(coef, self.l1, self.l2)


def _extrapolated(history: list[tuple[Floats, Floats]]) -> tuple[Floats, Floats]:
    """Anderson's mixture of recent iterates: the one whose steps cancel best."""
    coefs, scores = (np.array(part) for part in zip(*history, strict=True))
    steps = np.diff(scores, axis=0).reshape(_HISTORY, -1)
    inner = steps @ steps.T
    inner += (1e-12 * inner.trace() + 1e-300) * np.eye(_HISTORY)
    shares = np.linalg.solve(inner / inner.trace(), np.ones(_HISTORY))
    shares /= shares.sum()
    return np.tensordot(shares, coefs[1:], 1), np.tensordot(shares, scores[1:], 1)


def _moments(
    starts: Integers,
    stops: Integers,
    rows: Integers,
    values: Floats,
    bend: Floats,
    whole: float,
    centred: int,
    means: Floats,
    curvatures: Floats,
) -> None:
    for j in range(len(means)):
        total = squares = 0.0
        for k in range(starts[j], stops[j]):
            weighted = bend[rows[k]] * values[k]
            total += weighted
            squares += weighted * values[k]
        means[j] = centred * total / whole
        curvatures[j] = max(squares - means[j] * total, 1e-13 * squares)


def _sweep(
    starts: Integers,
    stops: Integers,
    rows: Integers,
    values: Floats,
    bend: Floats,
    means: Floats,
    curvatures: Floats,
    l1: Floats,
    l2: Floats,
    first: int,
    order: Integers,
    coef: Floats,
    slope: Floats,
) -> float:
    total = whole = violation = 0.0
    for i in range(len(slope)):
        total += slope[i]
        whole += bend[i]
    for j in order:
        curvature = curvatures[j] + l2[j]
        if curvature <= 0.0:
            continue
        pull = coef[j] * curvatures[j] + means[j] * total
        for k in range(starts[j], stops[j]):
            pull -= values[k] * slope[rows[k]]
        best = np.sign(pull) * max(abs(pull) - l1[j], 0.0) / curvature
        step = best - coef[j]
        if step != 0.0:
            coef[j] = best
            violation += step * step * curvature
            total += step * means[j] * whole
            for k in range(starts[j], stops[j]):
                slope[rows[k]] += step * values[k] * bend[rows[k]]
    if first:
        coef[0] -= total / whole
        for i in range(len(slope)):
            slope[i] -= total / whole * bend[i]
    return violation
