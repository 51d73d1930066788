"""Profile intervals: the values of a coefficient that a likelihood-ratio test does not reject."""

import math
from collections.abc import Callable

import numpy as np

from lineal.runtime.arrays import Floats
from lineal.solvers.problem import Problem

# Minimises a problem from a start, and gives the coefficients and the value there.
Minimiser = Callable[[Problem, Floats], tuple[Floats, float]]


def profile_limit(
    problem: Problem,
    coef: Floats,
    place: tuple[int, int],
    first_step: float,
    rise: float,
    minimise: Minimiser,
) -> float:
    """Where the least value, with one coefficient held fixed, has risen by `rise`.

    `coef` is the optimum in the user's units and `place` is (score, column of the basis). The
    search goes in the direction of `first_step`, and gives infinity if the value never rises.
    """
    from scipy.optimize import brentq

    problem, (score, column), per_unit = _isolate(problem, place)
    estimate = float(coef[score, problem.basis.kept[place[1]]])
    best = problem.basis.from_user(coef)
    lowest, solved = problem.evaluate(best).value, {0.0: best}

    def excess(distance: float) -> float:
        if distance == 0:
            return -math.sqrt(rise)
        near = sorted(solved, key=lambda known: abs(known - distance))[:2]
        start = solved[near[0]].copy()
        if len(near) == 2:  # The path of the other coefficients is nearly straight.
            start += (start - solved[near[1]]) * (distance - near[0]) / (near[0] - near[1])
        start[score, column] = best[score, column] + distance * per_unit
        if not problem.evaluate(start).finite:
            return math.sqrt(rise)
        solved[distance], value = minimise(problem, start)
        return math.sqrt(max(value - lowest, 0)) - math.sqrt(rise)

    inner, outer = 0.0, first_step
    for _ in range(45):
        if excess(outer) > 0:
            return estimate + brentq(excess, inner, outer, xtol=1e-10 * abs(first_step))
        inner, outer = outer, outer * 1.6
    return math.copysign(math.inf, first_step)


def _isolate(problem: Problem, place: tuple[int, int]) -> tuple[Problem, tuple[int, int], float]:
    """The problem with one frozen coordinate that alone sets the user's coefficient.

    Returns also that coordinate's place and its change per unit of the user's coefficient.
    """
    basis, (score, column) = problem.basis, place
    effect = basis.to_user(np.eye(basis.size))[:, basis.kept[column]]
    per_unit = 1 / effect[column]
    if np.count_nonzero(effect) > 1:
        turn, length = np.linalg.qr(effect[:, None], mode="complete")
        basis = basis.rotate(turn if basis.rotation is None else basis.rotation @ turn)
        column, per_unit = 0, 1 / length[0, 0]
    frozen = np.zeros(problem.shape, bool)
    frozen[score, column] = True
    return problem.but(basis=basis, frozen=frozen), (score, column), float(per_unit)
