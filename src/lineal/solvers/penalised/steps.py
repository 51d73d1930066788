"""Where proximal Newton gets its steps: the minimum of a quadratic model plus the penalty."""

import math
from abc import ABC, abstractmethod

import numpy as np

from lineal.objective.families import SQUARED
from lineal.objective.loss import Curvature
from lineal.runtime.arrays import Floats, Integers
from lineal.solvers import linalg
from lineal.solvers.penalised import active_set
from lineal.solvers.problem import NotFinite, Point, Problem
from lineal.solvers.schedule import Prices

MOST_FACTORED = 3000  # The most coefficients whose Hessian is formed.


class Steps(ABC):
    """Unless a subclass says otherwise, the model is made anew at each point."""

    @abstractmethod
    def step(self, point: Point, l1: Floats, l2: Floats, value: float) -> tuple[Floats, bool]:
        """The model's minimum, and whether it was found. `value` is the scale of the objective."""

    @property
    def wanted(self) -> Curvature:
        """What the next pass should add up."""
        return Curvature.NONE

    def refresh(self) -> bool:
        """Ask for a better model, and say whether there is one."""
        return False

    def learn(self, before: Point, after: Point, slow: bool) -> None:  # noqa: B027
        """Take in a step that was made."""


class Hessian(Steps):
    """Steps from a whole Hessian, kept up by BFGS until slow steps have paid for a new one."""

    def __init__(self, problem: Problem, exact: bool = False) -> None:
        prices = Prices.of(problem)
        self.problem, self.constant = problem, problem.loss == SQUARED
        price = prices.hessian_per_row / prices.gradient_per_row / 2
        self.price = 0.0 if exact or (price < 0.2 and not self.constant) else price
        self.matrix, self.fresh, self.debt = np.empty(0), False, math.inf

    @property
    def wanted(self) -> Curvature:
        return Curvature.OBSERVED if self.debt >= self.price else Curvature.NONE

    def refresh(self) -> bool:
        self.debt = self.debt if self.fresh else math.inf
        return not self.fresh

    def learn(self, before: Point, after: Point, slow: bool) -> None:
        if self.constant or after.sums.curvature.size:
            return
        self.debt += slow
        step, turn = (after.coef - before.coef).ravel(), (after.gradient - before.gradient).ravel()
        expected = self.matrix @ step
        seen, modelled = float(step @ turn), float(step @ expected)
        if seen > 0.05 * modelled > 1e-14 * after.value:
            pair = np.array([turn, expected])
            self.matrix += (pair.T / [seen, -modelled]) @ pair

    def step(self, point: Point, l1: Floats, l2: Floats, value: float) -> tuple[Floats, bool]:
        problem, self.fresh = self.problem, self.constant
        if point.sums.curvature.size:
            self.matrix, self.fresh, self.debt = problem.hessian(point.sums.curvature), True, 0.0
            if not math.isfinite(self.matrix.trace()):
                raise NotFinite
            if not problem.loss.canonical and linalg.cholesky(self.matrix) is None:
                information = problem.evaluate(point.coef, Curvature.EXPECTED).sums.curvature
                self.matrix = problem.hessian(information)
            if len(l1) > 1:
                _hold_sums(self.matrix, np.flatnonzero(l1[0] + l2[0] == 0), len(l1))
        gradient, coef, l1, l2 = (part.ravel() for part in (point.gradient, point.coef, l1, l2))
        target, solved = active_set.minimise(self.matrix, gradient, coef, l1, l2, 1e-22 * value)
        return target.reshape(problem.shape), solved


def _hold_sums(hessian: Floats, free: Integers, classes: int) -> None:
    """Softmax is flat where an unpenalised column moves alike in all classes, so resist that."""
    size = len(hessian) // classes
    for column in free:
        block = hessian[column::size, column::size]
        block += block.trace() / classes**2
